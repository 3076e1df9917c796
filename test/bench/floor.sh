# shellcheck shell=bash
# The floor: scan, map, mkfs.ext4 and mount, with no check and no process beyond those three. Where a target has no
# session yet, it first logs in through all portals at once, with two runs of iscsiadm each.
# Its arguments are the portals, with commas, and then TARGET WWID LUN PATH for each volume, all of which it stages
# at once. It prints the microseconds.
shopt -s nullglob
records=/var/lib/iscsi/nodes
[[ -d ${records%/*} ]] || records=/etc/iscsi/nodes
exec {never}<> <(:)
IFS=, read -ra portals <<<"$1"
shift

# find_hosts sets hosts to the SCSI hosts of a target's sessions.
find_hosts() {
	local file name
	hosts=()
	for file in /sys/class/iscsi_host/host*/device/session*/iscsi_session/*/targetname; do
		read -r name <"$file" || continue
		file=${file#/sys/class/iscsi_host/host}
		if [[ $name == "$1" ]]; then hosts+=("${file%%/*}"); fi
	done
}

await() { for job; do wait "$job"; done; }

log_in() {
	iscsiadm --mode node --targetname "$1" --portal "$2" --op new
	echo 'node.session.scan = manual' >>"$records/$1/${2/:/,}"
	iscsiadm --mode node --targetname "$1" --portal "$2" --login
} >/dev/null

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
		if ((${#holders[@]} == ${#portals[@]})); then read -r size <"${holders[0]}/size"; fi
	done
	mkfs.ext4 -q -F -E nodiscard "/dev/${holders[0]##*/}"
	mount -t ext4 "/dev/${holders[0]##*/}" "$3"
}

# stage_on takes a target, and WWID LUN PATH for each of its volumes.
stage_on() {
	local target=$1 portal jobs=()
	shift
	if [[ -z ${sessions[$target]} ]]; then
		echo "$target" >>/run/floor-logins
		for portal in "${portals[@]}"; do
			log_in "$target" "$portal" &
			jobs+=($!)
		done
		await "${jobs[@]}"
		find_hosts "$target"
	else
		read -ra hosts <<<"${sessions[$target]}"
	fi
	jobs=()
	while (($# > 3)); do
		stage "$1" "$2" "$3" &
		jobs+=($!)
		shift 3
	done
	stage "$@"
	await "${jobs[@]}"
}

# Looking for the sessions that are up is not timed.
declare -A volumes sessions
while (($#)); do
	find_hosts "$1"
	sessions[$1]=${hosts[*]}
	volumes[$1]+=" $2 $3 $4"
	shift 4
done

start=${EPOCHREALTIME/./} jobs=()
for target in "${!volumes[@]}"; do
	# shellcheck disable=SC2086 # No word has a space.
	stage_on "$target" ${volumes[$target]} &
	jobs+=($!)
done
await "${jobs[@]}"
echo $((${EPOCHREALTIME/./} - start))
