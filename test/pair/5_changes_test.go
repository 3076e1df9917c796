//go:build pair

package pair

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/test/lab/rig"
)

func TestChangesJustBeforeAFailoverHoldAfterIt(t *testing.T) {
	active, standby := begin(t)
	w := startWriter(t)
	old, next := driver.Node1, driver.Node2
	v := driver.Create(t, rig.Claim{Block: true})
	v.Mount(t, old)
	content := v.Fill(t, old)
	snapshot := v.Snapshot(t)
	require.NoError(t, v.Revoke(old))
	require.NoError(t, v.Grant(next))
	require.NoError(t, active.PowerOff(t.Context()))

	require.NoError(t, pair.AwaitReady(t.Context()))
	require.NoError(t, v.Stage(next))
	require.NoError(t, v.Publish(next))
	// A refusal counts only from a node that has found the array again.
	rig.Sh(t, old.VM, `until [[ $(sort -u /sys/class/iscsi_session/*/state) == LOGGED_IN ]]; do sleep 1; done`)
	v.AwaitFindings(t, old, "VolumeRevoked")
	require.Error(t, v.Write(old))
	assert.Equal(t, content, v.Checksum(t, next))
	assert.Equal(t, "2", rig.Sh(t, standby, `ls -d /sys/kernel/config/target/iscsi/*/tpgt_1/acls/*/lun_* | wc -l`), "the exports, with the writer's")

	v.Fill(t, next)
	restored := driver.Create(t, rig.Claim{Block: true, Source: snapshot})
	restored.Mount(t, next)
	assert.Equal(t, content, restored.Checksum(t, next))
	w.finish()
}

// retried makes a call as a sidecar does, and notes whether it had to be made again.
func retried[Request, Response any](t *testing.T, retries *atomic.Int64, rpc rig.RPC[Request, Response], request *Request) *Response {
	retries.Add(-1)
	response, err := rig.Retry(t.Context(), func(ctx context.Context) (*Response, error) {
		retries.Add(1)
		return rpc(ctx, request)
	})
	assert.NoError(t, err, "only a call's retry may hide a failover")
	return response
}

func TestCallsInFlightEndAsRetries(t *testing.T) {
	active, standby := begin(t)
	w := startWriter(t)
	controller, capability := driver.Controller, rig.Claim{Block: true}.Capability()
	var retries, rounds atomic.Int64
	var over atomic.Bool
	var callers sync.WaitGroup
	// Each caller takes volumes through their whole life, so that the cut finds calls of several kinds.
	for caller := range 8 {
		callers.Go(func() {
			for round := 0; !over.Load() && !t.Failed(); round++ {
				name := fmt.Sprintf("pvc-%d-%d", caller, round)
				id := retried(t, &retries, controller.CreateVolume, &csi.CreateVolumeRequest{
					Name: name, CapacityRange: &csi.CapacityRange{RequiredBytes: rig.MiB}, VolumeCapabilities: []*csi.VolumeCapability{capability},
				}).GetVolume().GetVolumeId()
				retried(t, &retries, controller.ControllerPublishVolume, &csi.ControllerPublishVolumeRequest{
					VolumeId: id, NodeId: driver.Node2.ID, VolumeCapability: capability,
				})
				snapshot := retried(t, &retries, controller.CreateSnapshot, &csi.CreateSnapshotRequest{Name: "snapshot-" + name, SourceVolumeId: id})
				retried(t, &retries, controller.ControllerUnpublishVolume, &csi.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: driver.Node2.ID})
				retried(t, &retries, controller.DeleteSnapshot, &csi.DeleteSnapshotRequest{SnapshotId: snapshot.GetSnapshot().GetSnapshotId()})
				retried(t, &retries, controller.DeleteVolume, &csi.DeleteVolumeRequest{VolumeId: id})
				rounds.Add(1)
			}
		})
	}
	rig.Eventually(t, func() error {
		if rounds.Load() < 12 && !t.Failed() {
			return fmt.Errorf("only %d rounds have ended", rounds.Load())
		}
		return nil
	})
	before := retries.Load()
	assert.NoError(t, active.PowerOff(t.Context()))
	over.Store(true)
	callers.Wait()
	assert.Greater(t, retries.Load(), before, "the cut must have met calls")
	t.Logf("%d retries", retries.Load())

	// Of each kind of thing, only the writer's is left. A twin would have outlived the delete of its namesake.
	assert.Equal(t, "1\n1\n1\n1", rig.Sh(t, standby, `cd "$(findmnt --noheadings --output TARGET /dev/drbd0)"
		for kind in 'lunar-*/*.img' 'state/objects/*' '/dev/mapper/lunar_gate_*' '/sys/kernel/config/target/iscsi/*/tpgt_1/lun/*'; do
			compgen -G "$kind" | wc -l
		done`))
	w.finish()
}
