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

func TestPoweredOffNodeStaysAwayFromAMovedVolume(t *testing.T) {
	suite.Begin(t)
	lost, next := suite.Node1, suite.Node2
	// As on Red Hat, the host logs in at boot to whatever it has a record of.
	rig.Sh(t, lost.VM, `sed -i 's/^node.startup = manual/node.startup = automatic/' /etc/iscsi/iscsid.conf`)
	t.Cleanup(func() {
		rig.Sh(t, lost.VM, `sed -i 's/^node.startup = automatic/node.startup = manual/' /etc/iscsi/iscsid.conf`)
	})
	v := mounted(t, lost, rig.Claim{})
	rig.Sh(t, lost.VM, `sync`)
	writer := lost.StartWriter(t, v)
	acknowledged, _ := writer.Status(t)
	require.NoError(t, lost.PowerOff(t.Context()))

	require.NoError(t, v.Revoke(lost))
	v.Mount(t, next)
	highest := writer.Verify(t, next, acknowledged)

	require.NoError(t, lost.PowerOn(t.Context()))
	assert.Empty(t, rig.Sh(t, lost.VM, `iscsiadm -m node --loginall=automatic >/dev/null 2>&1 || true
		compgen -G '/sys/class/iscsi_session/*' || true`))
	lost.Restart(t, "--heal-interval", "100ms")
	rig.RequireCode(t, v.Publish(lost), codes.FailedPrecondition, "not a mount of this volume")
	rig.Eventually(t, func() error { return rig.CheckNodeClean(t.Context(), lost.VM) })
	assert.Equal(t, highest, writer.Verify(t, next, acknowledged))
}

func TestFencedWriterIsRefusedAndCutOff(t *testing.T) {
	suite.Begin(t)
	old, next := suite.Node1, suite.Node2
	v := mounted(t, old, rig.Claim{})
	writer := old.StartWriter(t, v)

	require.NoError(t, v.Revoke(old))
	const checksum = `md5sum <"$(bytes "$1")"`
	fenced := suite.Files.Sh(t, checksum, v.Handle())
	acknowledged := awaitFailure(t, writer)
	v.AwaitFindings(t, old, "VolumeRevoked")
	assert.Equal(t, fenced, suite.Files.Sh(t, checksum, v.Handle()))

	v.Mount(t, next)
	writer.Verify(t, next, acknowledged)
}

// The node misses the whole time that the volume is away, so its writes are still queued when it returns.
func TestQueuedWritesNeverLandWhenTheVolumeReturns(t *testing.T) {
	suite.Begin(t)
	old, next := suite.Node1, suite.Node2
	noPathRetry(t, old, "queue")
	old.Restart(t, "--heal-interval", "0")
	v := mounted(t, old, rig.Claim{Block: true})
	writer := old.StartWriter(t, v)
	old.CutForTest(t, lab.PathA, lab.PathB)
	v.AwaitFindings(t, old, "AllPathsDown")

	require.NoError(t, v.Revoke(old))
	v.Mount(t, next)
	newer := v.Fill(t, next)
	v.Unmount(t, next)
	require.NoError(t, v.Grant(old))
	restore(t, old, lab.PathA, lab.PathB)
	awaitOutput(t, old.VM, "LOGGED_IN", `sort -u /sys/class/iscsi_session/*/state`)

	rig.RequireCode(t, v.Stage(old), codes.FailedPrecondition, "delete that pod")
	awaitFailure(t, writer)
	require.NoError(t, v.Unpublish(old))
	require.NoError(t, v.Publish(old))
	assert.Equal(t, newer, v.Checksum(t, old))
	assert.Empty(t, v.Findings(t, old))
}
