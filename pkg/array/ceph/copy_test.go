package ceph_test

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/sim/cephsim"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/ceph"
)

// cloneRequest makes a source that holds text, and asks for a larger clone of it.
func (f *fixture) cloneRequest() array.CreateRequest {
	req := request("clone")
	req.Source.Volume, req.SizeBytes = f.create("source"), 2*size
	require.NoError(f.t, write(f.attach(req.Source.Volume, node1, array.CHAP{}), "copied"))
	require.NoError(f.t, f.Revoke(f.t.Context(), req.Source.Volume, node1))
	return req
}

// requireClone does as the controller would on its next try.
func (f *fixture) requireClone(req array.CreateRequest, text string) {
	f.t.Helper()
	clone, err := f.Find(f.t.Context(), req.Name)
	if err != nil {
		clone, err = f.Create(f.t.Context(), req)
	}
	require.NoError(f.t, err)
	assert.Equal(f.t, req.SizeBytes, clone.SizeBytes)
	f.requireContent(clone.Handle, text)
	require.NoError(f.t, f.Delete(f.t.Context(), req.Source.Volume))
	require.Equal(f.t, []string{clone.Handle}, f.sim.Contents())
}

func TestUnfinishedCopyIsNoVolume(t *testing.T) {
	endings := map[string]func(*cephsim.Cluster){"finishes": (*cephsim.Cluster).FinishTasks, "is lost": (*cephsim.Cluster).RestartManager}
	for _, task := range []string{"rbd/snap/edit", "rbd/clone", "rbd/edit", "rbd/flatten"} {
		for ending, end := range endings {
			t.Run(task+" "+ending, func(t *testing.T) {
				f := newFixture(t)
				req := f.cloneRequest()
				f.sim.SetFaults(cephsim.Faults{HeldTask: task})
				_, err := f.Create(giveUpWhen(t, func() bool { return f.sim.RunningTasks() > 0 }), req)
				requireOnly(t, err, array.ErrUnavailable, "")
				_, err = f.Find(t.Context(), req.Name)
				require.ErrorIs(t, err, array.ErrNotFound)

				end(f.sim)
				f.requireClone(req, "copied")
			})
		}
	}
}

func TestTaskThatVanishesIsNotTakenForDone(t *testing.T) {
	for _, task := range []string{"rbd/clone", "rbd/edit", "rbd/flatten"} {
		f := newFixture(t)
		req := f.cloneRequest()
		f.sim.SetFaults(cephsim.Faults{HeldTask: task})
		f.intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if f.sim.RunningTasks() > 0 {
				f.sim.RestartManager()
			}
			next.ServeHTTP(w, r)
		})
		_, err := f.Create(t.Context(), req)
		requireOnly(t, err, array.ErrUnavailable, "")
		f.requireClone(req, "copied")
	}
}

// cutAfter lets this many changes through, and loses the answer of the last and all calls after it.
// It reports, when asked, whether that point was reached, and then ends the outage.
func (f *fixture) cutAfter(changes int32) (mend func() bool) {
	ceph.SetSettleTime(f.t, 0)
	var seen atomic.Int32
	f.intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch {
		case seen.Load() >= changes:
		case r.Method != http.MethodGet && seen.Add(1) == changes:
			next.ServeHTTP(httptest.NewRecorder(), r)
		default:
			next.ServeHTTP(w, r)
			return
		}
		panic(http.ErrAbortHandler)
	})
	return func() bool { f.proxy.Store(nil); return seen.Load() >= changes }
}

func TestCopyResumesAfterEveryStep(t *testing.T) {
	for step, cut := int32(1), true; cut; step++ {
		f := newFixture(t)
		req := f.cloneRequest()
		mend := f.cutAfter(step)
		_, err := f.Create(t.Context(), req)
		if cut = mend(); cut {
			requireOnly(t, err, array.ErrUnavailable, "")
		}
		f.requireClone(req, "copied")
	}
}

func TestSnapshotIsKeptWhileItIsCopied(t *testing.T) {
	f := newFixture(t)
	source := f.create("source")
	snapshot, err := f.CreateSnapshot(t.Context(), array.SnapshotRequest{Name: name("s"), Volume: source})
	require.NoError(t, err)
	req := request("restored")
	req.Source.Snapshot = snapshot.Handle
	f.sim.SetFaults(cephsim.Faults{HeldTask: "rbd/flatten"})
	_, err = f.Create(giveUpWhen(t, func() bool { return f.sim.RunningTasks() > 0 }), req)
	require.ErrorIs(t, err, array.ErrUnavailable)

	assert.ErrorIs(t, f.DeleteSnapshot(t.Context(), snapshot.Handle), array.ErrHasDependents)
	assert.ErrorIs(t, f.Delete(t.Context(), source), array.ErrHasDependents)
	f.sim.FinishTasks()
	assert.NoError(t, f.DeleteSnapshot(t.Context(), snapshot.Handle))
}

func TestAbandonedCloneDoesNotPinItsSource(t *testing.T) {
	f := newFixture(t)
	req := f.cloneRequest()
	f.sim.SetFaults(cephsim.Faults{HeldTask: "rbd/snap/edit"})
	_, err := f.Create(giveUpWhen(t, func() bool { return f.sim.RunningTasks() > 0 }), req)
	require.ErrorIs(t, err, array.ErrUnavailable)
	f.sim.FinishTasks()

	snapshots, _, err := f.ListSnapshots(t.Context(), "", array.Page{})
	require.NoError(t, err)
	assert.Empty(t, snapshots)
	require.NoError(t, f.Delete(t.Context(), req.Source.Volume))
	assert.Empty(t, f.sim.Contents())
}
