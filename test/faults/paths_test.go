//go:build faults

package faults

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

func TestPathCutTenTimesUnderWrites(t *testing.T) {
	suite.Begin(t)
	node := suite.Node1
	v := mounted(t, node, rig.Claim{})
	writer := node.StartWriter(t, v)
	for i := range 10 {
		network := []lab.Network{lab.PathA, lab.PathB}[i%2]
		node.CutForTest(t, network)
		v.AwaitFindings(t, node, "PathsMissing")
		writer.AwaitProgress(t)
		restore(t, node, network)
		v.AwaitFindings(t, node)
		require.Equal(t, 2, v.Paths(t, node))
	}
	writer.Stop(t)
}

func TestPortalDownAtStageIsAddedLater(t *testing.T) {
	suite.Begin(t)
	node := suite.Node2
	secrets := map[string]string{"chapUser": "cluster-user", "chapPassword": "for-the-late-path"}
	strict := suite.Create(t, rig.Claim{Parameters: map[string]string{"array": "files", "minPaths": "2"}, Secrets: secrets})
	node.CutForTest(t, lab.PathB)
	require.NoError(t, strict.Grant(node))
	rig.RequireCode(t, strict.Stage(node), codes.Unavailable, "1 of 2 paths", "array-b:3260: unreachable")

	v := mounted(t, node, rig.Claim{Secrets: secrets})
	assert.Equal(t, []string{"PathsMissing"}, v.Findings(t, node))
	assert.Contains(t, node.Metrics(t), `lunar_node_volume_paths_up{volume="`+v.ID+`"} 1`)
	writer := node.StartWriter(t, v)

	// The restart also shows that the late login needs no secret from the plugin's memory.
	node.Restart(t)
	restore(t, node, lab.PathB)
	v.AwaitFindings(t, node)

	// This time the portal dies after the login, and before the session knows.
	node.CutForTest(t, lab.PathA)
	second := mounted(t, node, rig.Claim{Secrets: secrets, Block: true})
	restore(t, node, lab.PathA)
	second.AwaitFindings(t, node)
	writer.Stop(t)
}

func TestLostSessionAndLostDiskComeBack(t *testing.T) {
	suite.Begin(t)
	node := suite.Node1
	v := mounted(t, node, rig.Claim{})
	writer := node.StartWriter(t, v)
	for _, damage := range []string{
		`set -- /sys/class/iscsi_session/*; iscsiadm -m session -r "${1##*session}" -u`,
		`set -- /sys/class/scsi_device/*; echo 1 >"$1/device/delete"`,
		`set -- /sys/class/scsi_device/*; echo offline >"$2/device/state"`,
	} {
		rig.Sh(t, node.VM, damage)
		v.AwaitFindings(t, node)
		require.Equal(t, 2, v.Paths(t, node))
	}
	writer.Stop(t)
}

func TestSessionsMadeByHandAreSharedAndLeftAlone(t *testing.T) {
	suite.Begin(t)
	node := suite.Node2
	v := suite.Create(t, rig.Claim{Parameters: rig.OnThin()})
	require.NoError(t, v.Grant(node))
	target, portal := v.PublishContext(node)["target"], suite.Lab.Array.IP(lab.PathA)
	rig.Sh(t, node.VM, `iscsiadm -m node -T "$1" -p "$2" -o new; iscsiadm -m node -T "$1" -p "$2" --login; udevadm settle`, target, portal)

	v.Mount(t, node)
	assert.Equal(t, 2, v.Paths(t, node))
	require.NoError(t, v.Write(node))
	v.Unmount(t, node)
	assert.Equal(t, portal, rig.Sh(t, node.VM, `cat /sys/class/iscsi_connection/*/persistent_address`))
	rig.Sh(t, node.VM, `iscsiadm -m node -T "$1" --logout; iscsiadm -m node -T "$1" -o delete; rm -df "$2/$1"`, target, node.Records())
}

func TestAnotherRecordVanishesUnderISCSIAdm(t *testing.T) {
	// To iscsiadm, a dangling link is a record that it listed and then could not read. It goes once that has happened.
	const (
		failures = `failures() { grep -c 'exit status 6"' /var/log/lab/"$2".log || true; }` + "\n"
		plant    = failures + `mkdir -p "${1%/*}"; ln -s gone "$1"; failures "$@"`
		vanish   = failures + `trap 'rm -r "${1%/*}"' EXIT; until (($(failures "$@") > $3)); do ((SECONDS < 60)); sleep 0.1; done`
	)
	suite.Begin(t)
	node := suite.Node2
	record := node.Records() + "/iqn.2001-04.com.example:other/192.0.2.1,3260"
	v := suite.Create(t, rig.Claim{})
	require.NoError(t, v.Grant(node))
	survive := func(operation func(*rig.Node) error) {
		t.Helper()
		before := rig.Sh(t, node.VM, plant, record, rig.NodeDaemon)
		result := make(chan error, 1)
		go func() { result <- operation(node) }()
		rig.Sh(t, node.VM, vanish, record, rig.NodeDaemon, before)
		require.NoError(t, <-result)
	}
	survive(v.Stage)
	assert.Equal(t, 2, v.Paths(t, node))
	survive(v.Unstage)
	require.NoError(t, rig.CheckNodeClean(t.Context(), node.VM))
}

func TestNoSilentFallbackToOnePath(t *testing.T) {
	suite.Begin(t)
	node := suite.Node1
	v := suite.Create(t, rig.Claim{Parameters: rig.OnFiles()})
	require.NoError(t, v.Grant(node))
	t.Run("multipathd is stopped", func(t *testing.T) {
		stopDaemon(t, node.VM, "multipathd")
		rig.RequireCode(t, v.Stage(node), codes.FailedPrecondition, "multipathd is not running")
		require.NoError(t, rig.CheckNodeClean(t.Context(), node.VM))
	})
	for _, setting := range []string{"yes", "no"} {
		t.Run("find_multipaths "+setting+" with one path up", func(t *testing.T) {
			awaitOutput(t, node.VM, "idle", `multipathd show daemon | grep -o idle || true`)
			configureMultipath(t, node, "defaults {\n\tfind_multipaths "+setting+"\n\tuser_friendly_names yes\n}\n")
			node.CutForTest(t, lab.PathB)
			v.Mount(t, node)
			assert.Contains(t, rig.Sh(t, node.VM, `findmnt -no SOURCE "$1"`, v.Path()), "/dev/mapper/mpath")
			v.Unmount(t, node)
			require.NoError(t, rig.CheckNodeClean(t.Context(), node.VM))
		})
	}
}

func TestOnePortalNeedsNoMultipath(t *testing.T) {
	suite.Begin(t)
	node := suite.Node2
	stopDaemon(t, node.VM, "multipathd")
	v := suite.Create(t, rig.Claim{Parameters: rig.OnFiles()})
	require.NoError(t, v.Grant(node))
	v.PublishContext(node)["portals"] = "array-b:3260"
	require.NoError(t, v.Stage(node))
	require.NoError(t, v.Publish(node))
	assert.Regexp(t, `^/dev/sd[a-z]+$`, rig.Sh(t, node.VM, `findmnt -no SOURCE "$1"`, v.Path()))
	written := v.Fill(t, node)

	// The disk comes back under another name, and a restarted pod gets that one.
	rig.Sh(t, node.VM, `iscsiadm -m session -u`)
	assert.Contains(t, v.Findings(t, node), "NotMounted")
	require.NoError(t, v.Unpublish(node))
	require.NoError(t, v.Publish(node))
	assert.Equal(t, written, v.Checksum(t, node))
	assert.Equal(t, "1", rig.Sh(t, node.VM, `grep -cF " $1 " /proc/mounts`, v.StagingPath()))
}

func TestGrowthWaitsForEveryPath(t *testing.T) {
	suite.Begin(t)
	node := suite.Node2
	v := mounted(t, node, rig.Claim{})
	before := v.SizeOn(t, node)
	node.CutForTest(t, lab.PathA)
	v.AwaitFindings(t, node, "PathsMissing")
	rig.RequireCode(t, v.Expand(node, 192), codes.Unavailable, "every path")

	restore(t, node, lab.PathA)
	v.AwaitFindings(t, node)
	require.NoError(t, v.Expand(node, 192))
	assert.Greater(t, v.SizeOn(t, node), before+110*rig.MiB)
}

func TestCHAPRotationAndANewInitiatorName(t *testing.T) {
	suite.Begin(t)
	node := suite.Node1
	old := mounted(t, node, rig.Claim{Secrets: map[string]string{"chapUser": "cluster-user", "chapPassword": "the-old-password"}})
	writer := node.StartWriter(t, old)
	rotated := map[string]string{"chapUser": "cluster-user", "chapPassword": "the-new-password"}
	next := mounted(t, node, rig.Claim{Secrets: rotated, Block: true})

	// This session logged in with the old password, so it cannot reconnect by itself.
	node.CutForTest(t, lab.PathA)
	old.AwaitFindings(t, node, "PathsMissing")
	restore(t, node, lab.PathA)
	old.AwaitFindings(t, node)
	next.AwaitFindings(t, node)
	writer.Stop(t)
	next.Unmount(t, node)

	// A reinstall: nothing is unstaged, and the node comes back empty under another name.
	written := old.Fill(t, node)
	require.NoError(t, rig.ResetNode(t.Context(), node.VM))
	rename := func(name string) {
		rig.Sh(t, node.VM, `echo "InitiatorName=$1" >/etc/iscsi/initiatorname.iscsi`, name)
		require.NoError(t, node.Start(t.Context()))
	}
	original := rig.Initiator(t, node.VM)
	rename(original + "-reinstalled")
	require.Contains(t, node.ID, "-reinstalled")
	old.Secrets = rotated
	old.Mount(t, node)
	assert.Equal(t, written, old.Checksum(t, node))
	rig.Sh(t, node.VM, `set -- /sys/class/iscsi_session/*; iscsiadm -m session -r "${1##*session}" -u`)
	old.AwaitFindings(t, node)
	old.Unmount(t, node)
	rename(original)
}
