package rig

import (
	"context"
	"net"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/test/lab"
)

// Foreign is a thin volume that the array exports without Lunar, over both paths, for comparison.
type Foreign struct {
	// Source is the thin volume on the array.
	Source string
	// Path is its multipath device on the node.
	Path string
}

// ForeignSpec describes a Foreign, which has a thin pool of its own.
type ForeignSpec struct {
	Name    string
	SizeMiB int
	// Disk is as in AgentSpec.
	Disk string
}

func (s ForeignSpec) target() string { return "iqn.2004-10.com.example.lab:" + s.Name }
func (s ForeignSpec) volume() string { return "/dev/" + VolumeGroup + "/" + s.Name + "_volume" }

// The arguments of each export's script are the target, the volume, the initiator and the portals.
const (
	volatilePrelude = `
root=/sys/kernel/config/target
tpg=$root/iscsi/$1/tpgt_1 store=$root/core/iblock_0/volatile acl=$root/iscsi/$1/tpgt_1/acls/$3
`
	volatileScript = volatilePrelude + `
modprobe target_core_mod
mkdir -p "$store" "$tpg/lun/lun_1" "$acl/lun_1"
echo "udev_path=$2" >"$store/control"
echo 1 >"$store/enable"
echo 0123456789abcdef012345678 >"$store/wwn/vpd_unit_serial"
ln -s "$store" "$tpg/lun/lun_1/link"
ln -s "$tpg/lun/lun_1" "$acl/lun_1/link"
echo 0 >"$tpg/attrib/authentication"
mkdir "$tpg/np/$4" "$tpg/np/$5"
echo 1 >"$tpg/enable"`
	removeVolatileScript = volatilePrelude + `
echo 0 >"$tpg/enable"
rm "$acl/lun_1/link"; rmdir "$acl/lun_1" "$acl"
rm "$tpg/lun/lun_1/link"; rmdir "$tpg/lun/lun_1" "$tpg"/np/* "$tpg" "${tpg%/*}" "$store"`

	tgtScript = `
until tgtadm --mode system --op show >/dev/null 2>&1; do sleep 0.5; done
tgtadm --lld iscsi --mode target --op new --tid 1 --targetname "$1"
tgtadm --lld iscsi --mode logicalunit --op new --tid 1 --lun 1 --backing-store "$2" --bsoflags direct:sync
tgtadm --lld iscsi --mode target --op bind --tid 1 --initiator-name "$3"`
)

// The WWIDs follow from the unit serial above, and from tgt's numbers for the target and the LUN.
const (
	volatileWWID = "360014050123456789abcdef012345678"
	tgtWWID      = "360000000000000000e00000000010001"
)

const loginScript = `
target=$1 wwid=$2; shift 2
multipath -a "$wwid"
for portal; do
	iscsiadm --mode node --targetname "$target" --portal "$portal" --op new
	iscsiadm --mode node --targetname "$target" --portal "$portal" --login
done
for _ in {1..30}; do
	udevadm settle
	if [[ -e /dev/mapper/$wwid && $(dmsetup deps "$wwid") == "$# dependencies"* ]]; then exit; fi
	sleep 1
done
multipathd show paths >&2
exit 1`

const logoutScript = `
udevadm settle
multipath -w "$2"
multipath -f "$2"
iscsiadm --mode node --targetname "$1" --logout
iscsiadm --mode node --targetname "$1" --op delete`

// ExportVolatile exports through LIO's iblock, which acknowledges a write that a power cut can still lose.
// It comes back when the array boots. There can be one at a time.
func ExportVolatile(t testing.TB, l *lab.Lab, node *lab.VM, spec ForeignSpec) Foreign {
	t.Helper()
	const hook = lab.BootHooks + "/30-volatile"
	spec.create(t, l)
	portals := bothPaths(l, 3261)
	args := append([]string{spec.target(), spec.volume(), Initiator(t, node)}, portals...)
	require.NoError(t, nowAndAtBoot(t.Context(), l.Array, hook, volatileScript, args...))
	t.Cleanup(func() { Sh(t, l.Array, "rm "+hook+removeVolatileScript, args...) })
	return spec.logIn(t, node, volatileWWID, portals)
}

// ExportWithTgt exports through tgt, with direct and synchronous I/O. There can be one at a time.
func ExportWithTgt(t testing.TB, l *lab.Lab, node *lab.VM, spec ForeignSpec) Foreign {
	t.Helper()
	spec.create(t, l)
	portals := bothPaths(l, 3262)
	argv := []string{"tgtd", "--foreground", "--iscsi", "portal=" + portals[0] + ",portal=" + portals[1]}
	require.NoError(t, l.Array.StartDaemon(t.Context(), lab.Daemon{Name: "tgtd", Argv: argv}))
	// It ignores SIGTERM.
	t.Cleanup(func() { require.NoError(t, l.Array.KillDaemon(context.Background(), "tgtd")) })
	Sh(t, l.Array, tgtScript, spec.target(), spec.volume(), Initiator(t, node))
	// Stock settings would leave one of its paths idle.
	ConfigureMultipath(t, node, "tgt", "devices {\n device {\n vendor IET\n product VIRTUAL-DISK\n path_grouping_policy multibus\n }\n}\n")
	return spec.logIn(t, node, tgtWWID, portals)
}

// ConfigureMultipath adds a file of settings to a node's stock ones, for the length of a test.
func ConfigureMultipath(t testing.TB, node *lab.VM, name, settings string) {
	t.Helper()
	file := "/etc/multipath/conf.d/" + name + ".conf"
	Sh(t, node, `mkdir -p "${1%/*}"; printf %s "$2" >"$1"; multipathd reconfigure`, file, settings)
	t.Cleanup(func() { Sh(t, node, `rm "$1"; multipathd reconfigure`, file) })
}

func bothPaths(l *lab.Lab, port int) []string {
	return []string{
		net.JoinHostPort(l.Array.IP(lab.PathA), strconv.Itoa(port)),
		net.JoinHostPort(l.Array.IP(lab.PathB), strconv.Itoa(port)),
	}
}

func (s ForeignSpec) create(t testing.TB, l *lab.Lab) {
	t.Helper()
	Sh(t, l.Array, thinPoolScript+`
		lvcreate --virtualsize "${size}m" --name "${name}_volume" --thinpool "$group/$name"`, s.Name, strconv.Itoa(s.SizeMiB), s.Disk)
	t.Cleanup(func() { Sh(t, l.Array, removeThinPoolScript, s.Name, s.Disk) })
}

func (s ForeignSpec) logIn(t testing.TB, node *lab.VM, wwid string, portals []string) Foreign {
	t.Helper()
	Sh(t, node, loginScript, append([]string{s.target(), wwid}, portals...)...)
	t.Cleanup(func() { Sh(t, node, logoutScript, s.target(), wwid) })
	return Foreign{Source: s.volume(), Path: "/dev/mapper/" + wwid}
}
