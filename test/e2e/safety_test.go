//go:build lab

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/lunar-csi/lunar/test/lab/rig"
)

// reuseLUN gives a volume's LUN number to another, behind the node's back, as an array that reuses numbers would.
func reuseLUN(t *testing.T, node *rig.Node, old, next *rig.Volume) {
	t.Helper()
	require.NoError(t, next.Grant(node))
	require.NoError(t, old.Revoke(node))
	given, reused := next.PublishContext(node)["lun"], old.PublishContext(node)["lun"]
	require.NotEqual(t, given, reused, "the agent itself does not reuse a number")

	const move = `cd "$tpg/acls/$1"; to=$(readlink -f "lun_$2/lunar")
		rm "lun_$2/lunar"; rmdir "lun_$2"; mkdir "lun_$3"; ln -s "$to" "lun_$3/lunar"
		# A new mapping is read-only, which would keep the other volume safe whatever the node did.
		echo 0 >"lun_$3/write_protect"`
	initiator := rig.Initiator(t, node.VM)
	suite.Files.Sh(t, move, initiator, given, reused)
	next.PublishContext(node)["lun"] = reused
	t.Cleanup(func() {
		require.NoError(t, next.Unpublish(node))
		require.NoError(t, next.Unstage(node))
		suite.Files.Sh(t, move, initiator, reused, given)
	})
}

func TestReusedLUNNeverReachesTheWrongVolume(t *testing.T) {
	// The stale filesystem writes only when it is told to, and healing is off, so each call meets it as it is.
	quiet := rig.Claim{
		MountFlags: []string{"commit=3600", "noatime"},
		Parameters: map[string]string{"array": "files", "mkfsOptions": "-E lazy_itable_init=0"},
	}
	prepare := func(t *testing.T) (node *rig.Node, stale, next *rig.Volume, unchanged func()) {
		suite.Begin(t)
		node = suite.Node1
		node.Restart(t, "--heal-interval", "0")
		rig.Sh(t, node.VM, `sysctl -w vm.dirty_writeback_centisecs=0`)
		t.Cleanup(func() { rig.Sh(t, node.VM, `sysctl -w vm.dirty_writeback_centisecs=500`) })

		stale, next = suite.Create(t, quiet), suite.Create(t, rig.Claim{Parameters: rig.OnFiles(), Block: true})
		const checksum = `md5sum <"$(bytes "$1")"`
		before := suite.Files.Sh(t, `echo next | dd of="$(bytes "$1")" conv=notrunc,fsync status=none; `+checksum, next.Handle())
		stale.Mount(t, node)
		rig.Sh(t, node.VM, `head -c 1M /dev/urandom >"$1"`, stale.DataPath())
		reuseLUN(t, node, stale, next)
		return node, stale, next, func() { assert.Equal(t, before, suite.Files.Sh(t, checksum, next.Handle())) }
	}

	t.Run("the new volume is staged", func(t *testing.T) {
		node, stale, next, unchanged := prepare(t)
		require.NoError(t, next.Stage(node))
		require.NoError(t, next.Publish(node))
		assert.Equal(t, 2, next.Paths(t, node))
		assert.Equal(t, "next", rig.Sh(t, node.VM, `head -c 4 "$1"`, next.Path()))

		assert.NotContains(t, rig.Sh(t, node.VM, `dmsetup table "$1"`, stale.PublishContext(node)["wwid"]), "queue_if_no_path")
		require.Error(t, stale.Write(node))
		stale.Unmount(t, node)
		assert.Equal(t, 2, next.Paths(t, node), "the stale volume's teardown leaves the new disks alone")
		unchanged()
	})
	t.Run("the stale volume is unstaged with dirty pages", func(t *testing.T) {
		node, stale, _, unchanged := prepare(t)
		rig.RequireCode(t, stale.PublishAt(node, stale.Path()+"2", false), codes.FailedPrecondition, "dead")
		stale.Unmount(t, node)
		unchanged()
	})
}

func TestLUNWithAnotherWWIDIsRefused(t *testing.T) {
	suite.Begin(t)
	node := suite.Node2
	v := suite.Create(t, rig.Claim{Parameters: rig.OnFiles()})
	require.NoError(t, v.Grant(node))
	actual, expected := v.PublishContext(node)["wwid"], "36001405000000000000000000000beef"
	v.PublishContext(node)["wwid"] = expected

	rig.RequireCode(t, v.Stage(node), codes.NotFound, actual, expected)
	require.NoError(t, rig.CheckNodeClean(t.Context(), node.VM))
	assert.Equal(t, "0", suite.Files.Sh(t, `stat -c %b "$(bytes "$1")"`, v.Handle()), "blocks written")
}

func TestWipedSuperblockIsRefusedUnchanged(t *testing.T) {
	suite.Begin(t)
	node := suite.Node2
	v := suite.Create(t, rig.Claim{Parameters: rig.OnFiles()})
	v.Mount(t, node)
	v.Fill(t, node)
	v.Unmount(t, node)

	const checksum = `md5sum <"$(bytes "$1")"`
	before := suite.Files.Sh(t, `dd if=/dev/zero of="$(bytes "$1")" bs=4k count=1 conv=notrunc,fsync status=none; `+checksum, v.Handle())
	require.NoError(t, v.Grant(node))
	rig.RequireCode(t, v.Stage(node), codes.FailedPrecondition, "not blank", "left unchanged")
	assert.Equal(t, before, suite.Files.Sh(t, checksum, v.Handle()))
	require.NoError(t, rig.CheckNodeClean(t.Context(), node.VM))
}
