package replace

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubetesting "k8s.io/client-go/testing"

	"github.com/lunar-csi/lunar/internal/ops/journal"
	"github.com/lunar-csi/lunar/internal/ops/swap"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
	"github.com/lunar-csi/lunar/test/sim/kubesim"
)

type values = map[string]string

func TestAPlanChangesNothing(t *testing.T) {
	w := newWorld(t)
	require.NoError(t, errors.Join(w.move(plan), w.revert(plan), w.move(abort)))
	assert.Empty(t, w.writes())
	assert.Contains(t, w.out.String(), `a new volume of 1Gi in class "two"`)
}

func TestRefusals(t *testing.T) {
	w := newWorld(t)
	foreign := kubesim.Class("foreign", nil)
	foreign.Provisioner = "other.csi"
	w.MustAdd(foreign, kubesim.Class("secret", values{"encryption": "luks2"}), kubesim.Claim("shop", "logs", "one"), kubesim.Snapshot("shop", "logs", "logs"))
	_, logs, _ := w.Bound("shop", "logs")
	for want, err := range map[string]error{
		"belongs to other.csi":      w.moveTo("foreign", apply),
		"the data is in clear":      w.moveTo("secret", apply),
		`"missing" not found`:       w.moveTo("missing", apply),
		"leave --luks-secret out":   Move(t.Context(), w.space, w.request(apply), "two", &corev1.SecretReference{Name: "key"}),
		"is of claim logs":          Revert(t.Context(), w.space, w.request(apply), "logs", false),
		"read snapshot shop/weekly": Revert(t.Context(), w.space, w.request(apply), "weekly", false),
		"was not this claim's":      RevertToKept(t.Context(), w.space, w.request(apply), logs.Name),
	} {
		assert.ErrorContains(t, err, want)
	}
	w.MustAdd(kubesim.Pod("shop", "db-0", "data"))
	assert.ErrorContains(t, w.move(apply), "claim shop/data: pod db-0 uses the claim")
	assert.ErrorContains(t, w.revert(plan), "pod db-0 uses the claim")
	assert.Empty(t, w.writes())
}

func TestAFailureLeavesTheClaimAsItWas(t *testing.T) {
	const full = "rpc error: code = ResourceExhausted desc = the pool is full"
	for name, test := range map[string]struct {
		spoil func(*world)
		run   func(*world, mode) error
		want  string
	}{
		"no room to move":   {func(w *world) { w.Refusals["san2"] = full }, (*world).move, "make the new volume: the driver refuses: the pool is full"},
		"no room to revert": {func(w *world) { w.Refusals["san1"] = full }, (*world).revert, "the pool is full"},
		"a failed copy": {func(w *world) {
			w.RunJob = func(*batchv1.Job, map[string]kubesim.Device) kubesim.Outcome {
				return kubesim.Outcome{Failed: true, Message: "no space left on device"}
			}
		}, (*world).move, "fill it, and verify it: no space left on device"},
		"a pod that comes before the hold": {func(w *world) {
			w.AfterWrite = func() {
				if len(w.Leftovers()) > 0 {
					_ = w.Add(kubesim.Pod("shop", "db-0", "data"))
				}
			}
		}, (*world).move, "check that nothing uses it: pod db-0 uses the claim"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			before, _, _ := w.bound()
			test.spoil(w)
			require.ErrorContains(t, test.run(w, apply), test.want)
			after, _, _ := w.bound()
			assert.Equal(t, before, after)
			assert.Equal(t, untouched, w.state())
		})
	}
}

func TestAnOutageOfTheAPIServerUndoesNothing(t *testing.T) {
	w := newWorld(t)
	down := true
	w.Kube.PrependReactor("create", "jobs", func(kubetesting.Action) (bool, runtime.Object, error) {
		return down, nil, apierrors.NewServiceUnavailable("restarting")
	})
	require.ErrorContains(t, w.move(apply), "The move is unfinished")
	down = false
	require.NoError(t, w.move(apply))
	assert.Equal(t, moved, w.state())
}

func TestANewVolumeThatSomebodyDeletedIsNeverSwappedIn(t *testing.T) {
	w := newWorld(t)
	w.killAt("set it aside for the claim", w.move)
	claims, err := w.Kube.CoreV1().PersistentVolumeClaims(kubesim.Namespace).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	w.Delete(&claims.Items[0])
	require.ErrorContains(t, w.move(apply), "something else has deleted volume")
	assert.Equal(t, untouched, w.state())
}

func TestARepeatDiscardsNothingUnlessToldTo(t *testing.T) {
	w := newWorld(t)
	require.NoError(t, w.revert(apply))
	_, _, disk := w.bound()
	disk.Data = "tomorrow"
	require.NoError(t, w.revert(apply))
	assert.Equal(t, "bound: one san1 Delete tomorrow", w.state()[0])
	require.NoError(t, Revert(t.Context(), w.space, w.request(apply), "nightly", true))
	assert.Equal(t, append(reverted[:2:2], "kept: one san1 Retain tomorrow"), w.state())
}

func encrypted(c *kubesim.Cluster, claim *corev1.PersistentVolumeClaim) {
	class := kubesim.Class("secret", values{
		"encryption": "luks2", "csi.storage.k8s.io/fstype": "xfs",
		"csi.storage.k8s.io/node-stage-secret-name": "key", "csi.storage.k8s.io/node-stage-secret-namespace": "keys",
	})
	class.MountOptions = []string{"logbufs=8"}
	c.MustAdd(class)
	claim.Spec.StorageClassName = &class.Name
}

func TestAVolumeKeepsItsFilesystemAndEncryption(t *testing.T) {
	for _, run := range []func(*world, mode) error{(*world).move, (*world).revert} {
		w := newWorld(t, encrypted)
		require.NoError(t, run(w, apply))
		_, pv, _ := w.bound()
		settings, err := workspace.SettingsOf(pv)
		require.NoError(t, err)
		key := &corev1.SecretReference{Namespace: "keys", Name: "key"}
		assert.Equal(t, workspace.Settings{FSType: "xfs", Encryption: "luks2", LUKSSecret: key, MountOptions: []string{"logbufs=8"}}, settings)
		assert.NotContains(t, pv.Spec.CSI.VolumeAttributes, "formatIfBlank")
	}
}

func TestTheCopyIsOfCiphertextAndAnotherSecretIsTried(t *testing.T) {
	w := newWorld(t, encrypted)
	require.NoError(t, Move(t.Context(), w.space, w.request(apply), "two", &corev1.SecretReference{Namespace: "keys", Name: "other"}))
	require.Len(t, w.jobs, 2)
	source, target, opened := w.jobs[0]["/dev/lunar/source"].View.Spec.CSI, w.jobs[0]["/dev/lunar/target"].View.Spec.CSI, w.jobs[1]["/dev/lunar/opened"].View.Spec.CSI
	assert.Equal(t, values{"version": "1", "encryption": "ciphertext"}, source.VolumeAttributes)
	assert.Equal(t, source.VolumeAttributes, target.VolumeAttributes)
	assert.Equal(t, values{"version": "1", "encryption": "luks2"}, opened.VolumeAttributes)
	assert.Equal(t, "other", opened.NodeStageSecretRef.Name)
	assert.Equal(t, []bool{true, false, true}, []bool{source.ReadOnly, target.ReadOnly, opened.ReadOnly})
}

func TestWhatTheOwnerHasSetIsKept(t *testing.T) {
	w := newWorld(t, func(_ *kubesim.Cluster, claim *corev1.PersistentVolumeClaim) {
		claim.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	})
	w.first.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	w.first.Labels = values{"tier": "gold", corev1.LabelTopologyZone: "a"}
	w.Update(w.first)
	w.MustAdd(kubesim.Class("per-tenant", values{
		"csi.storage.k8s.io/node-stage-secret-name": "${pvc.name}-chap", "csi.storage.k8s.io/node-stage-secret-namespace": "${pvc.namespace}",
	}))
	require.NoError(t, w.moveTo("per-tenant", apply))
	_, pv, _ := w.bound()
	assert.Equal(t, corev1.PersistentVolumeReclaimRetain, pv.Spec.PersistentVolumeReclaimPolicy)
	assert.Equal(t, corev1.PersistentVolumeBlock, *pv.Spec.VolumeMode)
	assert.Equal(t, values{"tier": "gold"}, pv.Labels)
	assert.Equal(t, &corev1.SecretReference{Namespace: "shop", Name: "data-chap"}, pv.Spec.CSI.NodeStageSecretRef)
}

func TestGoingBackFitsAClaimThatHasGrown(t *testing.T) {
	w := newWorld(t)
	require.NoError(t, w.move(apply))
	assert.ErrorContains(t, w.revert(apply), "is on array san1, which the claim has left")
	claim, _, _ := w.bound()
	claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("5Gi")
	w.Update(claim)
	require.NoError(t, w.goBack(apply))
	claim, _, _ = w.bound()
	assert.Equal(t, "1Gi", claim.Spec.Resources.Requests.Storage().String())
}

func TestAQuotaIsAskedBeforeTheClaimIsDeleted(t *testing.T) {
	w := newWorld(t)
	gib := resource.MustParse("1Gi")
	w.MustAdd(&corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "storage"}, Status: corev1.ResourceQuotaStatus{
		Hard: corev1.ResourceList{"requests.storage": gib, "two.storageclass.storage.k8s.io/requests.storage": resource.MustParse("0")},
		Used: corev1.ResourceList{"requests.storage": gib},
	}})
	w.Kube.PrependReactor("create", "persistentvolumeclaims", func(action kubetesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "data", errors.New("exceeded quota: storage"))
	})
	assert.NoError(t, w.revert(plan), "the claim takes its own place")
	assert.ErrorContains(t, w.move(apply), "ResourceQuota storage allows 0 of two.storageclass")
	assert.Empty(t, w.writes())
}

func TestAClaimThatDoesNotExistIsMade(t *testing.T) {
	for _, then := range []mode{apply, abort} {
		for n, died := 0, true; died; n++ {
			w := newWorld(t)
			run := func(m mode) error {
				req := w.request(m)
				req.Command, req.Claim.Name = "restore", "new"
				req.Plan = func(context.Context, *corev1.PersistentVolumeClaim, *corev1.PersistentVolume) (Plan, error) {
					if claim, _ := swap.Find(t.Context(), w.Kube.CoreV1().PersistentVolumeClaims("shop").Get, "new"); claim != nil {
						return Plan{Done: "it exists"}, nil
					}
					return Plan{Volume: workspace.Volume{Class: kubesim.Class("two", nil)}, NewClaim: kubesim.Claim("shop", "new", "two")}, nil
				}
				return Run(t.Context(), w.space, req)
			}
			died = w.Kill(n, func() { require.NoError(t, run(apply)) })
			if err := run(then); err != nil {
				require.ErrorContains(t, err, "it has its new volume already")
			}
			require.NoError(t, run(apply))
			_, pv, _ := w.Bound("shop", "new")
			require.Equal(t, "two", pv.Spec.StorageClassName)
			require.Len(t, w.Disks, 3, "killed at %d", n)
			require.Empty(t, w.Leftovers())
		}
	}
}

// A later release finishes what this one began.
func TestGoldenJournal(t *testing.T) {
	const path = "testdata/journal-v1.json"
	w := newWorld(t)
	w.killAt("create the claim again", w.move)
	journals, err := w.Kube.CoreV1().ConfigMaps(kubesim.Namespace).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	stored := journals.Items[0]
	j, err := journal.Open[record](t.Context(), w.Kube.CoreV1().ConfigMaps(kubesim.Namespace), w.request(apply).Claim, "move", "")
	require.NoError(t, err)
	text := stored.Name + "\n" + strings.Join([]string{journal.Label, swap.HoldLabel, workspace.Label, GoalAnnotation, snapshotAnnotation, keptAnnotation}, "\n") + "\n"
	names, err := os.ReadFile("testdata/names-v1.golden")
	require.NoError(t, err)
	assert.Equal(t, string(names), text)

	golden, err := os.ReadFile(path)
	require.NoError(t, err)
	stored.Data["journal.json"] = strings.ReplaceAll(string(golden), "move-0123456789", j.ID)
	w.Update(&stored)
	require.NoError(t, w.move(apply))
	assert.Equal(t, moved, w.state())
}

func TestATargetThatIsDownKeepsNeitherPodsNorCommandsFromTheClaim(t *testing.T) {
	synctest.Test(t, testATargetThatIsDown)
}

func testATargetThatIsDown(t *testing.T) {
	w := newWorld(t)
	attachment := &storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: "csi-1"}}
	w.RunJob = func(_ *batchv1.Job, devices map[string]kubesim.Device) kubesim.Outcome {
		attachment.Spec.Source.PersistentVolumeName = &devices["/dev/lunar/target"].View.Name
		require.NoError(t, w.Kube.Tracker().Add(attachment))
		return kubesim.Outcome{Failed: true, Message: "input/output error"}
	}
	require.ErrorContains(t, w.move(apply), "move --abort removes them")
	pod := kubesim.Pod("shop", "db-0", "data")
	w.MustAdd(pod)
	w.Delete(pod)
	require.NoError(t, w.revert(apply))

	w.Delete(attachment)
	require.NoError(t, w.move(abort))
	assert.Equal(t, reverted, w.state())
}

func TestASweepSparesARunThatIsUnfinished(t *testing.T) {
	w := newWorld(t)
	w.killAt("detach it", w.move)
	before, other := w.Leftovers(), w.request(abort)
	other.Claim.Name = "other"
	require.NoError(t, Move(t.Context(), w.space, other, "", nil))
	assert.ElementsMatch(t, before, w.Leftovers())
}

func TestAVolumeThatAPodMayHaveWrittenIsNeverDestroyed(t *testing.T) {
	w := newWorld(t)
	w.killAt("wait for the claim to bind", w.move)
	w.removeHold()
	claim, _, disk := w.bound()
	disk.Data = "tonight"
	w.Delete(claim)
	require.NoError(t, w.move(abort))
	assert.Equal(t, append(untouched[:1:1], "kept: two san2 Retain tonight"), w.state())
}

func TestAVolumeThatDoesNotOpenIsNotSwappedIn(t *testing.T) {
	w := newWorld(t, encrypted)
	require.NoError(t, w.revert(apply))
	before := w.state()
	w.RunJob = func(*batchv1.Job, map[string]kubesim.Device) kubesim.Outcome {
		return kubesim.Outcome{Failed: true, Message: "no way in"}
	}
	assert.ErrorContains(t, w.goBack(apply), "no way in")
	assert.ErrorContains(t, Revert(t.Context(), w.space, w.request(apply), "nightly", true), "no way in")
	assert.Equal(t, before, w.state())
}
