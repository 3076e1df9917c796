//go:build lab

package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/lunar-csi/lunar/test/lab/rig"
)

func TestRestoreAndCloneBesideTheSource(t *testing.T) {
	suite.Begin(t)
	node := suite.Node1
	source := suite.Create(t, rig.Claim{FSType: "xfs", SizeMiB: 320})
	source.Mount(t, node)
	atSnapshot := source.Fill(t, node)
	snapshot := source.Snapshot(t)
	atClone := source.Fill(t, node)

	restore := suite.Create(t, rig.Claim{FSType: "xfs", SizeMiB: 640, Source: snapshot})
	clone := suite.Create(t, rig.Claim{FSType: "xfs", SizeMiB: 320, Source: source.AsSource()})
	latest := source.Fill(t, node)
	restore.Mount(t, node)
	clone.Mount(t, node)

	assert.Equal(t, atSnapshot, restore.Checksum(t, node))
	assert.Equal(t, atClone, clone.Checksum(t, node))
	assert.Equal(t, latest, source.Checksum(t, node))
	assert.Greater(t, restore.SizeOn(t, node), source.SizeOn(t, node)+300*rig.MiB)
}

func TestGrowthUnderWrites(t *testing.T) {
	suite.Begin(t)
	node := suite.Node2
	encrypted := map[string]string{"encryption": "luks2"}
	key := map[string]string{"luksPassphrase": "grow me"}
	volumes := []*rig.Volume{
		suite.Create(t, rig.Claim{Parameters: rig.OnThin()}),
		suite.Create(t, rig.Claim{Parameters: rig.OnFiles(), FSType: "xfs", SizeMiB: 320}),
		suite.Create(t, rig.Claim{Parameters: rig.OnFiles(), Block: true}),
		suite.Create(t, rig.Claim{Parameters: encrypted, Secrets: key}),
	}
	for _, v := range volumes {
		v.Mount(t, node)
	}
	writer := node.StartWriter(t, volumes...)
	for _, v := range volumes {
		before := v.SizeOn(t, node)
		require.NoError(t, v.Expand(node, max(v.SizeMiB, 64)+128))
		assert.Greater(t, v.SizeOn(t, node), before+110*rig.MiB)
		assert.Equal(t, 2, v.Paths(t, node))
	}
	writer.Stop(t)
}

func TestEncryption(t *testing.T) {
	suite.Begin(t)
	node1, node2 := suite.Node1, suite.Node2
	class := map[string]string{"array": "files", "encryption": "luks2"}
	const plain = "what the array must never see"
	v := suite.Create(t, rig.Claim{Parameters: class, Secrets: map[string]string{"luksPassphrase": "first phrase"}})
	v.Mount(t, node1)
	written := v.Fill(t, node1)
	rig.Sh(t, node1.VM, `for _ in {1..1000}; do echo "$2"; done | dd of="$1/plain" conv=fsync status=none`, v.Path(), plain)
	v.Unmount(t, node1)

	assert.Equal(t, "LUKS 0 0", suite.Files.Sh(t, `f=$(bytes "$1")
		echo "$(head -c 4 "$f") $(grep -acF "$2" "$f") $(grep -acF lost+found "$f")"`, v.Handle(), plain))

	// A larger clone opens on the other node, and takes a new passphrase without touching its source's.
	rotating := map[string]string{"luksPassphrase": "second phrase", "previousLuksPassphrase": "first phrase"}
	clone := suite.Create(t, rig.Claim{Parameters: class, Secrets: rotating, SizeMiB: 192, Source: v.AsSource()})
	clone.Mount(t, node2)
	assert.Equal(t, written, clone.Checksum(t, node2))
	assert.Greater(t, clone.SizeOn(t, node2), int64(128*rig.MiB))
	require.NoError(t, clone.Unpublish(node2))
	require.NoError(t, clone.Unstage(node2))

	clone.Secrets = v.Secrets
	const checksum = `head -c 24M "$(bytes "$1")" | md5sum`
	before := suite.Files.Sh(t, checksum, clone.Handle())
	rig.RequireCode(t, clone.Stage(node2), codes.InvalidArgument, "passphrase does not open")
	assert.Equal(t, before, suite.Files.Sh(t, checksum, clone.Handle()))
	clone.Secrets = map[string]string{"luksPassphrase": "second phrase"}
	clone.Mount(t, node2)
	assert.Equal(t, written, clone.Checksum(t, node2))
	for _, node := range suite.Nodes() {
		assert.Empty(t, rig.Sh(t, node.VM, `grep -rlE '(first|second) phrase' /var/log/lab "$1" || true`, rig.StateDir))
	}
}

func TestGroupSnapshotsKeepWriteOrder(t *testing.T) {
	suite.Begin(t)
	node := suite.Node1
	claim := rig.Claim{Parameters: rig.OnThin(), Block: true, SizeMiB: 4}
	data, log := suite.Create(t, claim), suite.Create(t, claim)
	data.Mount(t, node)
	log.Mount(t, node)
	writer := node.StartWriter(t, data, log)

	var members []string
	for i := range 20 {
		response, err := suite.Groups.CreateVolumeGroupSnapshot(t.Context(), &csi.CreateVolumeGroupSnapshotRequest{
			Name: fmt.Sprint("group-", i), SourceVolumeIds: []string{data.ID, log.ID},
		})
		require.NoError(t, err)
		group, ids := response.GetGroupSnapshot(), map[string]string{}
		for _, snapshot := range group.GetSnapshots() {
			ids[snapshot.GetSourceVolumeId()] = snapshot.GetSnapshotId()
		}
		members = append(members, rig.Handle(ids[data.ID]), rig.Handle(ids[log.ID]))
		t.Cleanup(func() {
			_, err := rig.Call(suite.Groups.DeleteVolumeGroupSnapshot, &csi.DeleteVolumeGroupSnapshotRequest{
				GroupSnapshotId: group.GetGroupSnapshotId(), SnapshotIds: []string{ids[data.ID], ids[log.ID]},
			})
			require.NoError(t, err)
		})
	}
	writer.Stop(t)

	// The snapshots are read on the array: restoring and mounting all 40 would take many minutes.
	require.NoError(t, suite.Lab.Array.Install(t.Context(), "./test/lab/cmd/scribe"))
	highest := strings.Fields(suite.Thin.Sh(t, `lvchange -ay -K --noudevsync "${@/#/`+rig.VolumeGroup+`/lunar_}"
		udevadm settle
		while (($#)); do scribe check "$(bytes "$1")" "$(bytes "$2")"; shift 2; done`, members...))
	require.Len(t, highest, 20)
	first, _ := strconv.Atoi(highest[0])
	last, _ := strconv.Atoi(highest[19])
	assert.Greater(t, last, first+10, "the writer ran between the snapshots")
	t.Log("the highest record in each group:", highest)
}

func TestSharedRawVolume(t *testing.T) {
	suite.Begin(t)
	node1, node2 := suite.Node1, suite.Node2
	v := suite.Create(t, rig.Claim{Parameters: rig.OnFiles(), Block: true, Mode: csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER})
	v.Mount(t, node1)
	v.Mount(t, node2)
	assert.Equal(t, v.Fill(t, node1), v.Checksum(t, node2))
	written := v.Fill(t, node2)
	assert.Equal(t, written, v.Checksum(t, node1))

	view := v.Path() + "-read-only"
	require.NoError(t, v.PublishAt(node1, view, true))
	assert.Equal(t, written, rig.Sh(t, node1.VM, `! dd if=/dev/zero of="$1" bs=4k count=1 conv=fsync 2>/dev/null || exit 1
		head -c 2M "$1" | md5sum`, view))
	require.NoError(t, v.UnpublishAt(node1, view))
}

func TestReadOnlyOnManyNodes(t *testing.T) {
	suite.Begin(t)
	v := suite.Create(t, rig.Claim{Parameters: rig.OnFiles()})
	v.Mount(t, suite.Node1)
	written := v.Fill(t, suite.Node1)
	v.Unmount(t, suite.Node1)

	v.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	for _, node := range suite.Nodes() {
		v.Mount(t, node)
		assert.Equal(t, written, v.Checksum(t, node))
		require.ErrorContains(t, v.Write(node), "Read-only file system")
		assert.Equal(t, "1", rig.Sh(t, node.VM, `cat /sys/block/{dm-,sd}*/ro | sort -u`), "the map and its paths are read-only")
		assert.Empty(t, v.Findings(t, node))
	}
}

func TestTrimGivesSpaceBack(t *testing.T) {
	suite.Begin(t)
	node := suite.Node2
	// Otherwise ext4 fills 8 MiB of inode tables at a random moment after the mount.
	v := suite.Create(t, rig.Claim{SizeMiB: 128, Parameters: map[string]string{"array": "thin", "mkfsOptions": "-E lazy_itable_init=0"}})
	v.Mount(t, node)
	usedMiB := func() int {
		// The pool's status has its used and total blocks, which are 64 KiB.
		blocks, err := strconv.Atoi(suite.Thin.Sh(t, `dmsetup status `+rig.VolumeGroup+`-thin-tpool | awk '{ print int($6) }'`))
		require.NoError(t, err)
		return blocks / 16
	}
	rig.Sh(t, node.VM, `dd if=/dev/zero of="$1" bs=1M count=32 conv=fsync status=none; rm "$1"; sync -f "${1%/*}"`, v.DataPath())
	before := usedMiB()
	require.GreaterOrEqual(t, before, 32)

	node.Restart(t, "--trim-interval", "2s")
	rig.Eventually(t, func() error {
		if now := usedMiB(); now > before-30 {
			return fmt.Errorf("the pool holds %d MiB, after %d", now, before)
		}
		return nil
	})
	t.Logf("the pool's usage fell from %d to %d MiB", before, usedMiB())
}
