# shellcheck shell=bash
# The floor: scan, map, mkfs.ext4 and mount, with no check and no process beyond those three.
# Its arguments are WWID LUN PATH for each volume, all of which it stages at once. It prints the microseconds.
shopt -s nullglob
exec {never}<> <(:)

hosts=(/sys/class/iscsi_host/host*)
hosts=("${hosts[@]##*host}")

# Like Lunar, it takes the kernel's own node for the map, and does not wait for udev's link.
# Polling more often would only take the processor from udev.
stage() {
	local host holders=() size=0
	multipath -a "$1" >/dev/null
	for host in "${hosts[@]}"; do echo "0 0 $2" >"/sys/class/scsi_host/host$host/scan"; done
	until ((size)); do
		read -rt 0.1 -u "$never" || true
		holders=()
		for host in "${hosts[@]}"; do holders+=("/sys/class/scsi_device/$host:0:0:$2/device/block"/*/holders/*); done
		if ((${#holders[@]} == 2)); then read -r size <"${holders[0]}/size"; fi
	done
	mkfs.ext4 -q -F -E nodiscard "/dev/${holders[0]##*/}"
	mount -t ext4 "/dev/${holders[0]##*/}" "$3"
}

start=${EPOCHREALTIME/./} jobs=()
while (($#)); do
	stage "$1" "$2" "$3" &
	jobs+=($!)
	shift 3
done
for job in "${jobs[@]}"; do wait "$job"; done
echo $((${EPOCHREALTIME/./} - start))
