package rig

import (
	"context"
	"fmt"
	"strings"

	"github.com/lunar-csi/lunar/test/lab"
)

// StateDir is the driver's state directory on the nodes.
const StateDir = "/var/lib/lunar"

const leftoversScript = `
shopt -s nullglob
grep -E '^/dev/(mapper/|dm-|sd)' /proc/mounts | sed 's/^/mount: /' || true
awk '$4 ~ /^\/(dm-|sd|loop)/ { print "bound device: " $5 }' /proc/self/mountinfo
for f in /sys/block/dm-*/dm/name; do echo "map: $(<"$f")"; done
for f in /sys/block/loop*/loop/backing_file; do echo "loop device: $(<"$f")"; done
for f in /sys/class/scsi_device/*; do echo "SCSI device: ${f##*/}"; done
for f in /sys/class/iscsi_session/*; do echo "session: ${f##*/}"; done
for f in "$2"/{nodes,static}/*; do echo "node record: $f"; done
for f in "$1"/volumes/*; do echo "volume record: $f"; done
grep -s '^/' /etc/multipath/wwids | sed 's/^/WWID: /' || true
`

// CheckNodeClean fails, listing them, if a node has any mount, map, SCSI device, session or record left.
func CheckNodeClean(ctx context.Context, vm *lab.VM) error {
	output, err := vm.Script(ctx, leftoversScript, StateDir, vm.Guest().ISCSIDatabase())
	if output = strings.TrimSpace(output); err == nil && output != "" {
		return fmt.Errorf("%s is not clean:\n%s", vm.Name, output)
	}
	return err
}

// resetScript removes by force what an earlier run left on a node of a lab that was kept up.
const resetScript = `
set +e
shopt -s nullglob
for f in /sys/block/dm-*/dm/name; do dmsetup message "$(<"$f")" 0 fail_if_no_path; done
awk '$5 ~ "^" dir { print $5 }' dir="$2" /proc/self/mountinfo | sort -r | xargs -r umount
losetup -D
dmsetup remove_all --force
for f in /sys/class/iscsi_session/*; do iscsiadm -m session -u; break; done
rm -rf "$3"/{nodes,static}/* /etc/multipath/wwids "$1" "$2"
true
`

// agentPrelude takes an agent's directory off the front of a script's arguments.
const agentPrelude = `
dir=$1; shift
serial=$(grep -oE '[0-9a-f]{16}' "$dir/state/identity.json" 2>/dev/null || echo none)
tpg=/sys/kernel/config/target/iscsi/iqn.2026-12.csi.lunar:$serial/tpgt_1
# Lists the portal groups of all the agent's targets. $tpg is the first's.
tpgs() { compgen -G "${tpg%/*}*/tpgt_1" || true; }
# Lists the gates over the agent's thin LVs and files.
gates() {
	local f name
	for f in /sys/block/dm-*/dm/name; do
		name=$(cat "$f" 2>/dev/null) || continue
		if [[ $name == lunar_gate_$serial* ]] || grep -qs "/lunar-$serial/" "${f%/dm/name}"/slaves/loop*/loop/backing_file; then echo "$name"; fi
	done
}
bytes() {
	local file=$dir/state/pool/lunar-$serial/$1.img
	if [[ -e $file ]]; then echo "$file"; else echo "/dev/mapper/` + VolumeGroup + `-lunar_$1"; fi
}
`

const agentLeftoversScript = agentPrelude + `
shopt -s nullglob
for f in "$dir"/state/objects/* "$dir"/state/pool/*/*.img "${tpg%/*}"*/tpgt_1/{lun/*,acls/*/lun_*}; do echo "$f"; done
gates
grep -s "/lunar-$serial/" /sys/block/loop*/loop/backing_file </dev/null || true
[[ -d $dir/state/pool ]] || lvs --noheadings -o lv_name -S "pool_lv=$1 && lv_name!=lunar_ledger_$serial"
`

const removeAgentScript = agentPrelude + `
shopt -s nullglob
stores=()
for tpg in $(tpgs); do
	for link in "$tpg"/lun/*/lunar; do stores+=("$(readlink -f "$link")"); done
	[[ $(<"$tpg/enable") == 0 ]] || echo 0 >"$tpg/enable"
	for link in "$tpg"/acls/*/lun_*/lunar "$tpg"/lun/*/lunar; do rm "$link"; rmdir "${link%/*}"; done
	for d in "$tpg"/acls/*/lun_* "$tpg"/lun/* "$tpg"/acls/* "$tpg"/np/* "$tpg" "${tpg%/*}"; do [[ ! -d $d ]] || rmdir "$d"; done
done
for d in "${stores[@]}"; do [[ ! -d $d ]] || rmdir "$d"; done
for gate in $(gates); do dmsetup remove --retry "$gate"; done
# udev gives the loop devices their nodes back.
udevadm settle
`
