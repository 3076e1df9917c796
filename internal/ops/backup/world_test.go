package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kubetesting "k8s.io/client-go/testing"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
	"github.com/lunar-csi/lunar/test/sim/kubesim"
)

func TestMain(m *testing.M) {
	// The elector logs each turn.
	klog.SetLogger(klog.Logger{})
	m.Run()
}

var groupContents = groups.WithResource("volumegroupsnapshotcontents")

// world is a simulated cluster whose Jobs keep backups in memory. Its clock is synctest's.
type world struct {
	*kubesim.Cluster
	t     *testing.T
	space *workspace.Workspace
	out   strings.Builder

	catalog Catalog
	stored  map[string]string
	expiry  *expireTask
	isNew   bool
	// views has the encryption through which each backup was read.
	views []string
	// refuse, if set, returns why a Job fails.
	refuse func(task) string

	mu sync.Mutex
	// moments is how many are left before the command dies: one lies before each write, and one after. Below 0, it lives.
	moments int
	die     func()
	warned  []string
}

func inWorld(t *testing.T, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, stored: map[string]string{}, moments: -1}
		w.Cluster = kubesim.New(t, map[schema.GroupVersionResource]string{
			groups.snapshots(): "VolumeGroupSnapshotList", groups.classes(): "VolumeGroupSnapshotClassList", groupContents: "VolumeGroupSnapshotContentList",
		})
		w.space, w.RunJob = w.Workspace(), w.runJob
		w.MustAdd(&corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: kubesim.Namespace, Name: "lunar-config"}, Data: map[string]string{"config.yaml": "cluster: prod"},
		})
		for _, api := range []snapshotAPI{singles, groups} {
			w.MustAdd(&unstructured.Unstructured{Object: map[string]any{
				"apiVersion": api.String(), "kind": api.kind + "Class", "metadata": map[string]any{"name": "deleting"},
				"driver": ids.DriverName, "deletionPolicy": "Delete",
			}})
		}
		w.Dynamic.PrependReactor("*", groups.snapshots().Resource, w.snapshotGroup)
		w.Kube.PrependReactor("create", "events", func(action kubetesting.Action) (bool, runtime.Object, error) {
			event := action.(kubetesting.CreateAction).GetObject().(*corev1.Event)
			w.warned = append(w.warned, event.InvolvedObject.Name+" "+event.Reason+" "+event.Message)
			return true, event, nil
		})
		w.guard(&w.Kube.Fake)
		w.guard(&w.Dynamic.Fake)
		test(w)
	})
}

// guard has the simulator take one request at a time, and none from a command that is dead.
func (w *world) guard(client *kubetesting.Fake) {
	chain := client.ReactionChain
	errDead := errors.New("killed")
	dead := func(action kubetesting.Action) bool {
		isWrite := action.GetVerb() != "get" && action.GetVerb() != "list"
		if w.moments > 0 && isWrite && action.GetResource().Resource != "leases" {
			w.moments--
		}
		if w.moments == 0 {
			w.die()
		}
		return w.moments == 0
	}
	client.PrependReactor("*", "*", func(action kubetesting.Action) (handled bool, result runtime.Object, err error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if dead(action) {
			return true, nil, errDead
		}
		for _, reactor := range chain {
			if !handled && reactor.Handles(action) {
				handled, result, err = reactor.React(action)
			}
		}
		if dead(action) {
			return true, nil, errDead
		}
		return handled, result, err
	})
}

// kill ends a command at its nth moment, with no clean-up. It is false if there are fewer.
func (w *world) kill(n int, command func(context.Context) error) (died bool) {
	ctx, cancel := context.WithCancel(w.t.Context())
	defer cancel()
	w.moments, w.die = n, cancel
	err := command(ctx)
	died, w.moments = w.moments == 0, -1
	if !died {
		require.NoError(w.t, err)
	}
	return died
}

// snapshotGroup does the snapshot controller's part, and lets the simulator store or delete the group snapshot itself.
func (w *world) snapshotGroup(action kubetesting.Action) (bool, runtime.Object, error) {
	switch action := action.(type) {
	case kubetesting.CreateActionImpl:
		group := action.Object.(*unstructured.Unstructured)
		value, _, _ := unstructured.NestedString(group.Object, "spec", "source", "selector", "matchLabels", GroupLabel)
		claims, err := w.Kube.Tracker().List(corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
			corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"), action.Namespace)
		require.NoError(w.t, err)
		var members []any
		for _, claim := range slices.Backward(claims.(*corev1.PersistentVolumeClaimList).Items) {
			if claim.Labels[GroupLabel] == value {
				_, pv, disk := w.Bound(claim.Namespace, claim.Name)
				id := pv.Spec.CSI.VolumeHandle + "-member"
				w.Disks[id] = new(*disk)
				members = append(members, map[string]any{"volumeHandle": pv.Spec.CSI.VolumeHandle, "snapshotHandle": id, "restoreSize": int64(1 << 30)})
			}
		}
		group.Object["status"] = map[string]any{"readyToUse": true, "boundVolumeGroupSnapshotContentName": group.GetName()}
		require.NoError(w.t, w.Dynamic.Tracker().Add(&unstructured.Unstructured{Object: map[string]any{
			"apiVersion": group.GetAPIVersion(), "kind": "VolumeGroupSnapshotContent", "metadata": map[string]any{"name": group.GetName()},
			"status": map[string]any{"volumeSnapshotInfoList": members},
		}}))
	case kubetesting.DeleteActionImpl:
		require.NoError(w.t, w.Dynamic.Tracker().Delete(groupContents, "", action.Name))
		for id := range w.Disks {
			if strings.HasSuffix(id, "-member") {
				delete(w.Disks, id)
			}
		}
	}
	return false, nil, nil
}

func (w *world) runJob(job *batchv1.Job, devices map[string]kubesim.Device) kubesim.Outcome {
	args := job.Spec.Template.Spec.Containers[0].Args
	if args[1] != "restic" {
		return kubesim.Outcome{}
	}
	t, err := decodeTask(args[2])
	require.NoError(w.t, err)
	if w.refuse != nil && w.refuse(t) != "" {
		return kubesim.Outcome{Failed: true, Message: w.refuse(t)}
	}
	switch device := devices[t.Device]; {
	case t.Prepare && w.isNew:
		return kubesim.Outcome{Message: createdRepository}
	case t.Save != nil:
		b := Backup{ID: fmt.Sprintf("%08d", len(w.stored)), Record: t.Save.Record}
		b.SizeBytes = 1 << 30
		w.catalog.Backups, w.stored[b.ID] = append(w.catalog.Backups, b), device.Data
		w.views = append(w.views, device.View.Spec.CSI.VolumeAttributes["encryption"])
	case t.Load != nil:
		device.Data = w.stored[t.Load.ID]
	case t.Expire != nil:
		w.expiry = t.Expire
	case t.Forget != nil:
		w.catalog.Backups = slices.DeleteFunc(w.catalog.Backups, func(b Backup) bool { return slices.Contains(t.Forget, b.ID) })
	case t.List != nil:
		text, err := json.Marshal(w.catalog)
		require.NoError(w.t, err)
		return kubesim.Outcome{Log: resultPrefix + string(text) + "\n"}
	}
	return kubesim.Outcome{}
}

// addClaim adds one to the namespace shop, with a label and its value.
func (w *world) addClaim(name, class, data string, label ...string) {
	claim := kubesim.Claim("shop", name, class)
	if len(label) > 0 {
		claim.Labels = map[string]string{label[0]: label[1]}
	}
	w.MustAdd(claim)
	w.write(name, data)
}

func (w *world) write(claim, data string) {
	_, _, disk := w.Bound("shop", claim)
	disk.Data = data
}

func (w *world) claim(name string) *corev1.PersistentVolumeClaim {
	claim, _, _ := w.Bound("shop", name)
	return claim
}

func (w *world) options(claims ...string) Options {
	return Options{Claims: inShop(claims...), Secret: DefaultSecret, Apply: true, Out: &w.out}
}

func (w *world) backUp(claims ...string) {
	w.t.Helper()
	require.NoError(w.t, Run(w.t.Context(), w.space, w.options(claims...)))
}

// lastBackups tells what each claim's last backup holds.
func (w *world) lastBackups() map[string]string {
	last := map[string]string{}
	for _, b := range w.catalog.Backups {
		last[b.Name] = w.stored[b.ID]
	}
	return last
}

func (w *world) requireNothingLeft() {
	w.t.Helper()
	snapshots, err := listSnapshots(w.t.Context(), w.space, snapshotLabel)
	require.NoError(w.t, err)
	require.Empty(w.t, snapshots)
	require.Equal(w.t, []string{"ConfigMap lunar-config"}, w.Leftovers())
}
