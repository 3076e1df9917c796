//go:build lab

package e2e

import (
	"maps"
	"strconv"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

func TestDataMovesBetweenNodesAndOnlyTheGrantedOneReachesIt(t *testing.T) {
	suite.Begin(t)
	node1, node2 := suite.Node1, suite.Node2
	v := suite.Create(t, rig.Claim{MountFlags: []string{"noatime"}})
	v.Mount(t, node1)
	require.Equal(t, 2, v.Paths(t, node1))
	assert.Contains(t, rig.Sh(t, node1.VM, `findmnt -rno FSTYPE,OPTIONS "$1"`, v.Path()), "ext4 rw,noatime")
	written := v.Fill(t, node1)

	// Node 2 is logged in for a volume of its own, and looks at every LUN.
	own := suite.Create(t, rig.Claim{Block: true})
	own.Mount(t, node2)
	rig.Sh(t, node2.VM, `for host in /sys/class/scsi_host/host*; do echo "- - -" >"$host/scan"; done`)
	visible := rig.Sh(t, node2.VM, `cat /sys/class/scsi_device/*/device/wwid | sort -u`)
	assert.Equal(t, "naa."+own.PublishContext(node2)["wwid"][1:], visible)
	rig.RequireCode(t, v.Grant(node2), codes.FailedPrecondition, "node1")

	// The array alone must stop the writes, so the node's own watch is off.
	node1.Restart(t, "--heal-interval", "0")
	require.NoError(t, v.Revoke(node1))
	assert.Equal(t, "LOGGED_IN", rig.Sh(t, node1.VM, `sort -u /sys/class/iscsi_session/*/state`))
	refused := rig.Sh(t, node1.VM, `for disk in /sys/block/sd*; do
		dd if=/dev/zero of="/dev/${disk##*/}" bs=1M count=8 oflag=direct 2>/dev/null && echo wrote || echo refused; done`)
	assert.Equal(t, "refused\nrefused", refused)

	v.Mount(t, node2)
	require.Equal(t, 2, v.Paths(t, node2))
	assert.Equal(t, written, v.Checksum(t, node2))
}

func TestEightVolumesAtOnce(t *testing.T) {
	suite.Begin(t)
	node := suite.Node1
	volumes := make([]*rig.Volume, 8)
	for i := range volumes {
		volumes[i] = suite.Create(t, rig.Claim{Parameters: rig.OnFiles(), Block: i == 1})
	}
	all := func(volumes []*rig.Volume, steps ...func(*rig.Volume, *rig.Node) error) {
		t.Helper()
		var group errgroup.Group
		for _, v := range volumes {
			group.Go(func() error {
				for _, step := range steps {
					if err := step(v, node); err != nil {
						return err
					}
				}
				return nil
			})
		}
		require.NoError(t, group.Wait())
	}
	all(volumes, (*rig.Volume).Grant, (*rig.Volume).Stage, (*rig.Volume).Publish)
	for _, v := range volumes {
		v.AwaitFindings(t, node)
	}

	writer := node.StartWriter(t, volumes[1:]...)
	volumes[0].Unmount(t, node)
	writer.Stop(t)
	assert.Equal(t, "7", rig.Sh(t, node.VM, `dmsetup ls --target multipath | wc -l`))

	all(volumes[1:], (*rig.Volume).Unpublish, (*rig.Volume).Unstage)
	require.NoError(t, rig.CheckNodeClean(t.Context(), node.VM))
}

func TestCHAP(t *testing.T) {
	suite.Begin(t)
	node := suite.Node2
	const marker = "Marker5ecret"
	oneWay := map[string]string{"chapUser": "cluster-user", "chapPassword": marker + "-one"}
	mutual := map[string]string{"mutualChapUser": "array-user", "mutualChapPassword": marker + "-two"}
	maps.Copy(mutual, oneWay)
	v := suite.Create(t, rig.Claim{Parameters: rig.OnFiles(), Block: true})

	stageWith := func(key, value string) error {
		right := v.Secrets
		defer func() { v.Secrets = right }()
		v.Secrets = maps.Clone(right)
		v.Secrets[key] = value
		return v.Stage(node)
	}
	for _, test := range []struct {
		secrets  map[string]string
		wrongKey string
	}{{oneWay, "chapPassword"}, {mutual, "mutualChapPassword"}} {
		v.Secrets = test.secrets
		require.NoError(t, v.Grant(node))
		err := stageWith(test.wrongKey, marker+"-wrong")
		rig.RequireCode(t, err, codes.PermissionDenied, "refused the login", "CHAP")
		assert.NotContains(t, err.Error(), marker)
		require.NoError(t, rig.CheckNodeClean(t.Context(), node.VM))

		v.Mount(t, node)
		require.Equal(t, 2, v.Paths(t, node))
		require.NoError(t, v.Write(node))
		assert.NotContains(t, rig.Sh(t, node.VM, `cat "$1"/volumes/*`, rig.StateDir), marker)
		assert.Equal(t, "600", rig.Sh(t, node.VM, `grep -rl "$1" "$2" | xargs stat -c %a | sort -u`, marker, node.Guest().ISCSIDatabase()))
		for _, value := range v.PublishContext(node) {
			assert.NotContains(t, value, marker)
		}
		v.Unmount(t, node)
	}

	require.NoError(t, v.Grant(node))
	node.CutForTest(t, lab.PathA, lab.PathB)
	err := v.Stage(node)
	rig.RequireCode(t, err, codes.Unavailable, "unreachable", suite.Lab.Array.IP6(lab.PathA), "array-b")
	assert.NotContains(t, err.Error(), "CHAP")

	// At this verbosity the logs hold every request, and every program's arguments.
	assert.NotContains(t, suite.ControllerLog(t), marker)
	for _, vm := range suite.Lab.VMs() {
		assert.Empty(t, rig.Sh(t, vm, `grep -rl "$1" /var/log/lab || true`, marker))
	}
}

func TestDataAndGrantsSurviveAnArrayReboot(t *testing.T) {
	suite.Begin(t)
	node1, node2 := suite.Node1, suite.Node2
	secrets := map[string]string{"chapUser": "cluster-user", "chapPassword": "across-a-reboot"}
	mounted := suite.Create(t, rig.Claim{Parameters: rig.OnThin(), Secrets: secrets})
	mounted.Mount(t, node1)
	granted := suite.Create(t, rig.Claim{Parameters: rig.OnFiles(), Block: true})
	granted.Mount(t, node2)
	sums := []string{mounted.Fill(t, node1), granted.Fill(t, node2)}
	require.NoError(t, granted.Unpublish(node2))
	require.NoError(t, granted.Unstage(node2))

	// Stock multipath settings give up sooner than an emulated array may take to boot.
	require.NoError(t, node1.Freeze())
	suite.RebootArray(t)
	require.NoError(t, node1.Thaw())

	assert.Equal(t, sums[0], mounted.Checksum(t, node1))
	mounted.AwaitFindings(t, node1)
	require.NoError(t, granted.Stage(node2))
	require.NoError(t, granted.Publish(node2))
	assert.Equal(t, sums[1], granted.Checksum(t, node2))

	got, err := rig.Retry(t.Context(), rig.Bind(suite.Controller.ControllerGetVolume, &csi.ControllerGetVolumeRequest{VolumeId: mounted.ID}))
	require.NoError(t, err)
	assert.Equal(t, []string{node1.ID}, got.GetStatus().GetPublishedNodeIds())
}

func TestUnstageNeedsNoRecord(t *testing.T) {
	suite.Begin(t)
	node := suite.Node1
	volumes := []*rig.Volume{
		suite.Create(t, rig.Claim{Parameters: rig.OnFiles()}),
		suite.Create(t, rig.Claim{Parameters: rig.OnFiles(), Block: true}),
	}
	for _, v := range volumes {
		v.Mount(t, node)
	}
	require.NoError(t, node.KillDaemon(t.Context(), rig.NodeDaemon))
	rig.Sh(t, node.VM, `rm -r "$1"`, rig.StateDir)
	require.NoError(t, node.Start(t.Context()))

	rig.RequireCode(t, volumes[1].Unstage(node), codes.FailedPrecondition, volumes[1].Path())
	volumes[0].Unmount(t, node)
	require.NoError(t, volumes[1].Write(node), "the other volume still has its sessions")
}

func TestTargetWithoutLUNOrWWID(t *testing.T) {
	suite.Begin(t)
	node := suite.Node2
	v := suite.Create(t, rig.Claim{Parameters: rig.OnFiles(), Block: true})
	require.NoError(t, v.Grant(node))
	told := v.PublishContext(node)
	wwid := told["wwid"]
	told["lun"], told["wwid"] = "any", ""

	told["sizeBytes"] = strconv.Itoa(128 * rig.MiB)
	require.ErrorContains(t, v.Stage(node), "should have 134217728")
	told["sizeBytes"] = strconv.Itoa(64 * rig.MiB)
	require.NoError(t, v.Stage(node))
	require.NoError(t, v.Publish(node))
	require.NoError(t, v.Write(node))
	assert.Contains(t, rig.Sh(t, node.VM, `cat "$1"/volumes/*`, rig.StateDir), wwid)
}
