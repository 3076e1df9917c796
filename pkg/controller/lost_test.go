package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/test/agenttest"
)

// lossNotes outlives the controller.
type lossNotes struct {
	fleet.SerialMemory
	losses               map[string]fleet.Loss
	revocation           fleet.Revocation
	readOnly, unreadable bool
}

func (n *lossNotes) Losses(context.Context) ([]fleet.Loss, error) {
	if n.unreadable {
		return nil, errors.New("the API is down")
	}
	return slices.Collect(maps.Values(n.losses)), nil
}

func (n *lossNotes) NoteLosses(_ context.Context, losses ...fleet.Loss) error {
	if n.readOnly {
		return errors.New("the API is down")
	}
	for _, loss := range losses {
		n.losses[loss.Array] = n.losses[loss.Array].Merge(loss)
	}
	return nil
}

func (*lossNotes) NotePortals(context.Context, string, []string) error { return nil }

func (n *lossNotes) Revocation(context.Context, string) (fleet.Revocation, error) {
	return fleet.Revocation{Unconfirmed: slices.Clone(n.revocation.Unconfirmed), Failure: n.revocation.Failure}, nil
}

func (n *lossNotes) NoteRevocation(_ context.Context, _ string, r fleet.Revocation) error {
	if n.readOnly {
		return errors.New("the API is down")
	}
	n.revocation = fleet.Revocation{Unconfirmed: slices.Clone(r.Unconfirmed), Failure: r.Failure}
	return nil
}

// disaster has the arrays san, which holds a volume that node1 has, and spare.
type disaster struct {
	*rig
	notes       *lossNotes
	mock, other *agenttest.Mock
	volume      string
}

func newDisaster(t *testing.T) *disaster {
	d := &disaster{rig: &rig{t: t}, notes: &lossNotes{losses: map[string]fleet.Loss{}}, mock: newMock(t), other: newMock(t)}
	d.boot(san(d.mock), d.spare())
	d.volume = d.create("data", parameters(values{"array": "san"}))
	require.NoError(t, d.tryPublish(d.volume, node1))
	return d
}

func (d *disaster) spare() fleet.Config { return fleet.Config{Name: "spare", Backend: d.other} }

// boot starts a controller that has read no note yet.
func (d *disaster) boot(configs ...fleet.Config) {
	d.current.Store(nil)
	d.reload(configs...)
	d.current.Load().KeepSerialsIn(d.notes)
	d.restart()
}

func (d *disaster) declare() {
	failAll(d.mock, array.ErrUnavailable)
	a, _ := d.current.Load().Lookup("san")
	d.notes.losses["san"] = fleet.Loss{Array: "san", Serial: a.ProvenSerial(), Declared: time.Now()}
	require.NoError(d.t, d.current.Load().ReadLosses(d.t.Context()))
}

func (d *disaster) bringBack() {
	d.mock.OnRequest(func(*http.Request) agenttest.Fault { return agenttest.Fault{} })
}

func grantsOn(t testing.TB, backend array.Array) (grants int) {
	for _, volume := range held(t, backend) {
		grants += len(volume.Grants)
	}
	return grants
}

const lostMetric = `# HELP lunar_array_lost Whether the array was declared lost.
# TYPE lunar_array_lost gauge
lunar_array_lost{array="san"} 1
lunar_array_lost{array="spare"} 0
`

func TestWhatALostArrayHeldCanGo(t *testing.T) {
	for _, inConfig := range []bool{true, false} {
		t.Run(fmt.Sprint("in the config: ", inConfig), func(t *testing.T) {
			d := newDisaster(t)
			snapshot := d.snapshot("snap", d.volume)
			group, _ := d.group(d.volume)
			onChange(d.mock, agenttest.Fault{Fail: array.ErrUnavailable})
			expect(t, d.tryCreate("pending"), codes.Unavailable, "array san")
			failAll(d.mock, array.ErrUnavailable)
			expect(t, d.tryUnpublish(d.volume, node1), codes.Unavailable, "last resort", "csi-driver declare-lost san")

			d.declare()
			if !inConfig {
				d.reload(d.spare())
			}
			assert.NoError(t, d.tryUnpublish(d.volume, node1))
			assert.NoError(t, d.tryDelete(d.volume))
			assert.NoError(t, d.tryDeleteSnapshot(snapshot))
			assert.NoError(t, d.tryDeleteGroup(group))
			assert.NoError(t, d.Sweep(t.Context()))
			elsewhere := d.create("pending")
			assert.Equal(t, "spare", parsed(t, elsewhere).Array)
			assert.Equal(t, []string{elsewhere}, d.listedVolumes())
			assert.Empty(t, d.listedSnapshots(&csi.ListSnapshotsRequest{}))

			expect(t, d.tryCreate("pinned", parameters(values{"array": "san"})), codes.InvalidArgument, "san was declared lost")
			expect(t, d.tryCreate("copy", restoreOf(snapshot)), codes.FailedPrecondition, "san was declared lost")
			expect(t, d.tryPublish(d.volume, node2), codes.FailedPrecondition, "restore from a backup")
			room, err := d.GetCapacity(t.Context(), &csi.GetCapacityRequest{Parameters: values{"array": "san"}})
			require.NoError(t, err)
			assert.Zero(t, room.GetAvailableCapacity())
			health, err := d.ControllerGetVolumeHealth(t.Context(), &csi.ControllerGetVolumeHealthRequest{VolumeId: d.volume})
			require.NoError(t, err)
			assert.Equal(t, "ArrayLost", health.GetVolumeHealth().GetHealthStatuses()[0].GetReason())
			assert.NoError(t, testutil.CollectAndCompare(d.Collector(), strings.NewReader(lostMetric), "lunar_array_lost"))
			assert.Equal(t, 1, testutil.CollectAndCount(d.Collector(), "lunar_array_up"))
		})
	}
}

func TestALossIsNoFence(t *testing.T) {
	d := newDisaster(t)
	d.declare()
	expect(t, d.Fence(t.Context(), d.volume, node1), codes.FailedPrecondition, "declared lost")
	expect(t, errorOf(d.Presence(t.Context(), d.volume, node1)), codes.FailedPrecondition, "declared lost")
}

func TestAReturnedArrayLosesItsGrantsAndKeepsItsData(t *testing.T) {
	d := newDisaster(t)
	d.snapshot("snap", d.volume)
	d.declare()
	require.NoError(t, d.tryDelete(d.volume))
	require.NoError(t, d.RevokeOldGrants(t.Context()))

	d.bringBack()
	d.boot(san(d.mock), d.spare())
	assert.ErrorContains(t, d.tryPublish(d.volume, node2), "declared lost", "a controller that has only just started")
	require.Equal(t, 1, grantsOn(t, d.mock))
	require.NoError(t, d.RevokeOldGrants(t.Context()))
	assert.Zero(t, grantsOn(t, d.mock))
	require.NoError(t, d.tryDelete(d.volume))
	assert.Len(t, held(t, d.mock), 1)
	snapshots, _, err := d.mock.ListSnapshots(t.Context(), "", array.Page{})
	require.NoError(t, err)
	assert.Len(t, snapshots, 1)
	expect(t, d.tryPublish(d.volume, node2), codes.FailedPrecondition, "declared lost")
}

func TestAnotherArrayUnderARetiredNameIsLeftAlone(t *testing.T) {
	d := newDisaster(t)
	require.NoError(t, d.tryPublish(d.create("kept", parameters(values{"array": "spare"})), node1))
	d.declare()
	d.reload(san(d.other), d.spare())
	require.NoError(t, d.RevokeOldGrants(t.Context()))
	assert.Equal(t, 1, grantsOn(t, d.other))
	assert.True(t, d.notes.losses["san"].GrantsRemain())
	expect(t, d.tryCreate("new", parameters(values{"array": "san"})), codes.InvalidArgument, "name is retired")
}

func TestANewNameWaitsUntilTheOldGrantsAreRevoked(t *testing.T) {
	d := newDisaster(t)
	d.declare()
	d.bringBack()
	found := fleet.Config{Name: "found", Backend: d.mock}
	renamed := "v1:found:" + parsed(t, d.volume).Handle
	d.boot(found)
	expect(t, d.tryPublish(renamed, node1), codes.Unavailable, "declared lost as san")

	d.notes.readOnly = true
	require.ErrorContains(t, d.RevokeOldGrants(t.Context()), "the API is down")
	require.Equal(t, 1, grantsOn(t, d.mock), "no revoke begins without its note")
	expect(t, d.tryPublish(renamed, node2), codes.Unavailable, "declared lost as san")
	d.notes.readOnly = false
	require.NoError(t, d.RevokeOldGrants(t.Context()))
	require.NoError(t, d.tryPublish(renamed, node2))

	d.boot(san(d.mock), found)
	require.NoError(t, d.current.Load().ReadLosses(t.Context()))
	require.NoError(t, d.RevokeOldGrants(t.Context()))
	require.NoError(t, d.tryUnpublish(d.volume, ""))
	require.NoError(t, d.tryDelete(d.volume))
	assert.Equal(t, []string{node2}, d.nodes(renamed), "nothing under the old name touches the new grant")
}

// lingering is an array that removes a grant, and then answers with outcome.
type lingering struct {
	array.Array
	outcome func() error
}

func (l *lingering) Revoke(ctx context.Context, handle string, host array.Host) error {
	return errors.Join(l.Array.Revoke(ctx, handle, host), l.outcome())
}

func TestARevokeCountsOnlyOnceItIsConfirmed(t *testing.T) {
	d := newDisaster(t)
	d.declare()
	d.bringBack()
	backend := &lingering{Array: d.mock, outcome: func() error {
		assert.Len(t, d.notes.revocation.Unconfirmed, 1, "the controller may die here")
		return array.Errorf(array.ErrUnavailable, "the session stays")
	}}
	for range 2 {
		d.boot(fleet.Config{Name: "san", Backend: backend})
		require.NoError(t, d.ReadLosses(t.Context()))
		require.ErrorContains(t, d.RevokeOldGrants(t.Context()), "the session stays")
		require.Zero(t, grantsOn(t, d.mock))
		require.True(t, d.notes.losses["san"].GrantsRemain())
		assert.Contains(t, d.notes.revocation.Failure, "the session stays")
		assert.Equal(t, 1, testutil.CollectAndCount(d.Collector(), "lunar_array_health_finding"))
	}

	backend.outcome = func() error { return nil }
	require.NoError(t, d.RevokeOldGrants(t.Context()))
	assert.False(t, d.notes.losses["san"].GrantsRemain())
	assert.Empty(t, d.notes.revocation.Unconfirmed)
	assert.Empty(t, d.notes.revocation.Failure)
	assert.Zero(t, testutil.CollectAndCount(d.Collector(), "lunar_array_health_finding"))
}

func TestRefusedCredentialsAreNotTakenForSilence(t *testing.T) {
	d := newDisaster(t)
	d.declare()
	failAll(d.mock, array.ErrDenied)
	require.ErrorIs(t, d.RevokeOldGrants(t.Context()), array.ErrDenied)
	assert.Contains(t, d.notes.revocation.Failure, "refuses to tell its serial")
	assert.True(t, d.notes.losses["san"].GrantsRemain())
}

func TestANewLeaderDoesNotRevokeOnWhatItReadAsAStandby(t *testing.T) {
	d := newDisaster(t)
	d.declare()
	d.bringBack()
	standby := d.current.Load()

	renamed := "v1:found:" + parsed(t, d.volume).Handle
	d.boot(san(d.mock), fleet.Config{Name: "found", Backend: d.mock})
	require.NoError(t, d.ReadLosses(t.Context()))
	require.NoError(t, d.RevokeOldGrants(t.Context()))
	require.NoError(t, d.tryPublish(renamed, node2))

	d.current.Store(standby)
	d.restart()
	d.notes.unreadable = true
	require.ErrorContains(t, d.RevokeOldGrants(t.Context()), "the API is down")
	d.notes.unreadable = false
	require.NoError(t, d.RevokeOldGrants(t.Context()))
	assert.Equal(t, 1, grantsOn(t, d.mock))
}
