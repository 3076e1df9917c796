package replace

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/ops/workspace"
	"github.com/lunar-csi/lunar/test/sim/kubesim"
)

// world has the claim shop/data, which holds "today", and its snapshot "nightly", which holds "yesterday".
type world struct {
	*kubesim.Cluster
	t     *testing.T
	space *workspace.Workspace
	first *corev1.PersistentVolume
	out   strings.Builder
	// jobs has the devices of each Job that ran.
	jobs []map[string]kubesim.Device
}

func newWorld(t *testing.T, edits ...func(*kubesim.Cluster, *corev1.PersistentVolumeClaim)) *world {
	w := &world{Cluster: kubesim.New(t), t: t}
	w.space = w.Workspace()
	w.RunJob = func(job *batchv1.Job, devices map[string]kubesim.Device) kubesim.Outcome {
		w.jobs = append(w.jobs, devices)
		if args := job.Spec.Template.Spec.Containers[0].Args; args[1] == "copy" {
			devices[args[3]].Data = devices[args[2]].Data
		}
		return kubesim.Outcome{}
	}
	claim := kubesim.Claim("shop", "data", "one")
	claim.Labels = map[string]string{"app": "db"}
	for _, edit := range edits {
		edit(w.Cluster, claim)
	}
	w.MustAdd(claim)
	_, pv, disk := w.bound()
	disk.Data = "yesterday"
	w.MustAdd(kubesim.Snapshot("shop", "nightly", "data"))
	w.first, disk.Data = pv, "today"
	return w
}

func (w *world) bound() (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume, *kubesim.Disk) {
	w.t.Helper()
	return w.Bound("shop", "data")
}

type mode int

const (
	plan mode = iota
	apply
	abort
)

func (w *world) request(m mode) Request {
	return Request{Claim: types.NamespacedName{Namespace: "shop", Name: "data"}, Apply: m == apply, Abort: m == abort, Out: &w.out}
}

func (w *world) moveTo(class string, m mode) error {
	return Move(w.t.Context(), w.space, w.request(m), class, nil)
}

func (w *world) move(m mode) error { return w.moveTo("two", m) }

func (w *world) revert(m mode) error {
	return Revert(w.t.Context(), w.space, w.request(m), "nightly", false)
}

func (w *world) goBack(m mode) error {
	return RevertToKept(w.t.Context(), w.space, w.request(m), w.first.Name)
}

// state tells of each volume whether the claim has it, its class, array and policy, and what it holds.
func (w *world) state() []string {
	w.t.Helper()
	claim, _, _ := w.bound()
	assert.Equal(w.t, "db", claim.Labels["app"])
	volumes, err := w.Kube.CoreV1().PersistentVolumes().List(w.t.Context(), metav1.ListOptions{})
	require.NoError(w.t, err)
	lines := w.Leftovers()
	for _, pv := range volumes.Items {
		role := "kept"
		switch {
		case pv.Name == claim.Spec.VolumeName:
			role = "bound"
			assert.Equal(w.t, pv.Spec.StorageClassName, *claim.Spec.StorageClassName)
		case pv.Spec.ClaimRef.UID == "":
			role = "reserved"
		}
		lines = append(lines, fmt.Sprintf("%s: %s %s %s %s", role, pv.Spec.StorageClassName, workspace.ArrayOf(&pv),
			pv.Spec.PersistentVolumeReclaimPolicy, w.Disks[pv.Spec.CSI.VolumeHandle].Data))
	}
	slices.Sort(lines)
	assert.Equal(w.t, "yesterday", w.Snapshots("shop")["nightly"].Data)
	return lines
}

// killAt runs a command until its journal has reached a step.
func (w *world) killAt(step string, command func(mode) error) {
	w.t.Helper()
	defer func() {
		w.space.Progress = func(string) {}
		require.Equal(w.t, step, recover())
	}()
	w.space.Progress = func(line string) {
		if strings.HasSuffix(line, ": "+step) {
			panic(step)
		}
	}
	_ = command(apply)
}

func (w *world) writes() (verbs []string) {
	for _, action := range append(w.Kube.Actions(), w.Dynamic.Actions()...) {
		isTrial := action.Matches("create", "persistentvolumeclaims") && action.GetNamespace() == "shop"
		if verb := action.GetVerb(); verb != "get" && verb != "list" && !isTrial {
			verbs = append(verbs, verb+" "+action.GetResource().Resource)
		}
	}
	return verbs
}

var (
	untouched = []string{"bound: one san1 Delete today"}
	moved     = []string{"bound: two san2 Delete today", "kept: one san1 Retain today"}
	reverted  = []string{"bound: one san1 Delete yesterday", "kept: one san1 Retain today"}
	movedBack = []string{"bound: one san1 Delete today", "kept: two san2 Retain today"}
)
