# shellcheck shell=bash
# The floor: scan, map, mkfs.ext4 and mount, with no check and no process beyond those three.
# Its arguments are WWID LUN PATH for each volume, all of which it stages at once. It prints the microseconds.
shopt -s nullglob
exec {never}<> <(:)

stage() {
	local host paths=()
	multipath -a "$1" >/dev/null
	for host in /sys/class/iscsi_host/*; do echo "0 0 $2" >"/sys/class/scsi_host/${host##*/}/scan"; done
	until ((${#paths[@]} == 2)) && [[ -e /dev/mapper/$1 ]]; do
		read -rt 0.02 -u "$never" || true
		paths=(/sys/class/scsi_device/*:0:0:"$2"/device/block/*/holders/*)
	done
	mkfs.ext4 -q -E nodiscard "/dev/mapper/$1"
	mount "/dev/mapper/$1" "$3"
}

start=${EPOCHREALTIME/./} jobs=()
while (($#)); do
	stage "$1" "$2" "$3" &
	jobs+=($!)
	shift 3
done
for job in "${jobs[@]}"; do wait "$job"; done
echo $((${EPOCHREALTIME/./} - start))
