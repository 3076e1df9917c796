//go:build faults

package faults

import (
	"context"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

// killAfter runs the plugin so that it is killed on logging its nth step or program.
const killAfter = `n=$1; shift
exec "$@" 2> >(while read -r line; do
	echo "$line"
	case $line in *'"Finished a step"'* | *'"Ran a program"'*) ((--n)) || kill -9 $$ ;; esac
done)`

func TestNodeKilledAtEveryStep(t *testing.T) {
	suite.Begin(t)
	node := suite.Node1
	for n, killed := 1, true; killed; n++ {
		v := suite.Create(t, rig.Claim{Parameters: rig.OnFiles()})
		require.NoError(t, v.Grant(node))
		killed = false
		survive := func(operation func(*rig.Node) error) {
			t.Helper()
			require.NoError(t, node.StartUnder(t.Context(), killAfter, strconv.Itoa(n)))
			err := operation(node)
			if killed = killed || err != nil; err != nil {
				rig.RequireCode(t, err, codes.Unavailable)
			}
			require.NoError(t, node.Start(t.Context()))
			require.NoError(t, operation(node), "after a kill at step %d", n)
		}
		survive(v.Stage)
		require.NoError(t, v.Publish(node))
		require.Empty(t, v.Findings(t, node))
		require.Equal(t, v.Fill(t, node), v.Checksum(t, node))
		require.NoError(t, v.Unpublish(node))
		survive(v.Unstage)
		require.NoError(t, rig.CheckNodeClean(t.Context(), node.VM), "after a kill at step %d", n)
		v.Unmount(t, node)
		t.Logf("step %d: killed %t", n, killed)
	}
}

func TestWhatAKilledISCSIAdmLeavesStopsNoStage(t *testing.T) {
	suite.Begin(t)
	node := suite.Node1
	v := suite.Create(t, rig.Claim{Parameters: rig.OnFiles(), Block: true})
	require.NoError(t, v.Grant(node))
	rig.Sh(t, node.VM, `mkdir -p "$1" /run/lock/iscsi; : >"$1/$2,3260"
		cd /run/lock/iscsi; touch lock; ln lock lock.write`,
		node.Guest().ISCSIDatabase()+"/nodes/"+v.PublishContext(node)["target"], suite.Lab.Array.IP6(lab.PathA))
	v.Mount(t, node)
	assert.Empty(t, v.Findings(t, node))
	rig.Sh(t, node.VM, `[[ ! -e /run/lock/iscsi/lock.write ]]`)
}

func TestUnstageAfterALogoutByHand(t *testing.T) {
	suite.Begin(t)
	node := suite.Node2
	node.Restart(t, "--heal-interval", "0")
	v := mounted(t, node, rig.Claim{})
	rig.Sh(t, node.VM, `iscsiadm -m session -u`)
	v.Unmount(t, node)
}

func TestRemovedDisksStayAwayAndStraysAreSwept(t *testing.T) {
	suite.Begin(t)
	node := suite.Node2
	node.Restart(t, "--heal-interval", "1s")
	stays, goes := mounted(t, node, rig.Claim{Block: true}), mounted(t, node, rig.Claim{Block: true})
	require.NoError(t, goes.Unpublish(node))
	require.NoError(t, goes.Unstage(node))

	// Still granted, it is found neither by another stage nor by a new login.
	const disks = `ls /sys/class/scsi_device | wc -l`
	third := mounted(t, node, rig.Claim{Block: true})
	third.Unmount(t, node)
	rig.Sh(t, node.VM, `set -- /sys/class/iscsi_session/*; iscsiadm -m session -r "${1##*session}" -u`)
	stays.AwaitFindings(t, node)
	assert.Equal(t, "2", rig.Sh(t, node.VM, disks))

	rig.Sh(t, node.VM, `for host in /sys/class/scsi_host/host*; do echo "0 0 $1" >"$host/scan"; done`, goes.PublishContext(node)["lun"])
	require.Equal(t, "4", rig.Sh(t, node.VM, disks))
	require.NoError(t, goes.Revoke(node))
	awaitOutput(t, node.VM, "2", disks)
	require.NoError(t, stays.Write(node))
}

func TestPartitionsAndLVMInsideARawVolume(t *testing.T) {
	suite.Begin(t)
	node := suite.Node1
	v := mounted(t, node, rig.Claim{Block: true})
	rig.Sh(t, node.VM, `echo ',16M' | sfdisk --no-reread --no-tell-kernel "$1"`, v.Path())
	v.Unmount(t, node)
	v.Mount(t, node)
	awaitOutput(t, node.VM, "2", `dmsetup ls | wc -l`)
	assert.Equal(t, strconv.Itoa(64*rig.MiB), rig.Sh(t, node.VM, `blockdev --getsize64 "$1"`, v.Path()), "the whole disk, not its partition")
	v.Unmount(t, node)
	require.NoError(t, rig.CheckNodeClean(context.Background(), node.VM))

	held := mounted(t, node, rig.Claim{Block: true})
	rig.Sh(t, node.VM, `vgcreate guest "/dev/mapper/$1"; lvcreate -n data -L 8m guest`, held.PublishContext(node)["wwid"])
	require.NoError(t, held.Unpublish(node))
	rig.RequireCode(t, held.Unstage(node), codes.FailedPrecondition, "held by guest-data", "lvm.conf")
	rig.Sh(t, node.VM, `dd if=/dev/guest/data of=/dev/null count=1 bs=4k iflag=direct status=none; vgchange -an guest`)
}
