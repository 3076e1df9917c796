package repair

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/ops/journal"
	"github.com/lunar-csi/lunar/test/sim/kubesim"
)

// world has the encrypted claim shop/data, whose disk holds "broken".
type world struct {
	*kubesim.Cluster
	t    *testing.T
	disk *kubesim.Disk
	out  strings.Builder
}

func newWorld(t *testing.T) *world {
	w := &world{Cluster: kubesim.New(t), t: t}
	w.MustAdd(kubesim.Class("secret", map[string]string{"encryption": "luks2"}), kubesim.Claim("shop", "data", "secret"))
	_, _, w.disk = w.Bound("shop", "data")
	w.disk.Data = "broken"
	w.RunJob = func(job *batchv1.Job, devices map[string]kubesim.Device) kubesim.Outcome {
		device, repairs := devices["/dev/lunar/volume"], slices.Contains(job.Spec.Template.Spec.Containers[0].Args, "--repair=true")
		assert.Equal(t, map[string]string{"version": "1", "encryption": "luks2"}, device.View.Spec.CSI.VolumeAttributes)
		assert.Equal(t, !repairs, device.View.Spec.CSI.ReadOnly)
		assert.ErrorContains(t, w.Add(kubesim.Pod("shop", "db-0", "data")), "is held by csi-driver repair")
		result := Result{Version: resultVersion, FSType: "ext4", Verdict: Clean}
		switch {
		case device.Data == "broken" && repairs:
			device.Data, result.Verdict = "mended", Repaired
		case device.Data == "broken":
			result.Verdict = Damaged
		}
		return kubesim.Outcome{Message: result.Encode()}
	}
	return w
}

func (w *world) run(o Options) error {
	o.Claim, o.Out = types.NamespacedName{Namespace: "shop", Name: "data"}, &w.out
	return Run(w.t.Context(), w.Workspace(), o)
}

func (w *world) snapshots() (contents []string) {
	for disk := range maps.Values(w.Snapshots("shop")) {
		contents = append(contents, disk.Data)
	}
	return contents
}

func TestACheckChangesNothingWhereverItIsKilled(t *testing.T) {
	for n, died := 0, true; died; n++ {
		w := newWorld(t)
		died = w.Kill(n, func() { require.ErrorIs(t, w.run(Options{}), ErrDamaged) })
		require.ErrorIs(t, w.run(Options{}), ErrDamaged)
		require.Equal(t, "broken", w.disk.Data)
		require.Empty(t, append(w.Leftovers(), w.snapshots()...), "killed at %d", n)
	}
}

func TestARepairFollowsItsSnapshotWhereverItIsKilled(t *testing.T) {
	for _, first := range []Options{{}, {Apply: true}} {
		for n, died := 0, true; died; n++ {
			w := newWorld(t)
			died = w.Kill(n, func() { _ = w.run(first) })
			// Killed after its last write, it has ended.
			if ended := w.disk.Data == "mended" && len(w.Leftovers()) == 0; !ended {
				require.NoError(t, w.run(Options{Apply: true}))
			}
			require.Equal(t, "mended", w.disk.Data)
			require.Equal(t, []string{"broken"}, w.snapshots(), "killed at %d", n)
			require.Empty(t, w.Leftovers())
		}
	}
}

func TestAnAbortKeepsTheSnapshotOfWhatItHasChanged(t *testing.T) {
	for n, died := 0, true; died; n++ {
		w := newWorld(t)
		died = w.Kill(n, func() { require.NoError(t, w.run(Options{Apply: true})) })
		require.NoError(t, w.run(Options{Abort: true}))
		require.Contains(t, append(w.snapshots(), w.disk.Data), "broken", "killed at %d", n)
		require.Empty(t, w.Leftovers())
	}
}

func TestWithoutASnapshotItRepairsOnlyWhenToldTo(t *testing.T) {
	w := newWorld(t)
	w.Refusals["san1"] = "rpc error: code = InvalidArgument desc = array san1 has no snapshots"
	err := w.run(Options{Apply: true})
	assert.ErrorContains(t, err, "array san1 has no snapshots")
	assert.ErrorContains(t, err, "add --no-snapshot")
	assert.Equal(t, "broken", w.disk.Data)
	assert.Empty(t, append(w.Leftovers(), w.snapshots()...))

	require.NoError(t, w.run(Options{Apply: true, NoSnapshot: true}))
	assert.Equal(t, "mended", w.disk.Data)
}

func TestRefusals(t *testing.T) {
	w := newWorld(t)
	w.MustAdd(kubesim.Pod("shop", "db-0", "data"))
	assert.ErrorContains(t, w.run(Options{}), "pod db-0 uses the claim")

	_, pv, _ := w.Bound("shop", "data")
	pv.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	w.Update(pv)
	assert.ErrorContains(t, w.run(Options{Apply: true}), "it is raw block")
	assert.Empty(t, w.Leftovers())
}

// A later release finishes what this one began.
func TestGoldenJournal(t *testing.T) {
	w := newWorld(t)
	j, err := journal.Open[record](t.Context(), w.Kube.CoreV1().ConfigMaps(kubesim.Namespace), types.NamespacedName{Namespace: "shop", Name: "data"}, command, "")
	require.NoError(t, err)
	require.NoError(t, j.Save(t.Context()))
	golden, err := os.ReadFile("testdata/journal-v1.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(golden, &j.Entry))
	require.NoError(t, j.Save(t.Context()))

	require.NoError(t, w.run(Options{Apply: true}))
	for _, want := range []string{"Root inode is not a directory", "is repaired", "lost+found. Move them back", "--to before-repair-0123456789"} {
		assert.Contains(t, w.out.String(), want)
	}
}
