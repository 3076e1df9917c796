package backup

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/lunar-csi/lunar/test/sim/kubesim"
)

func (w *world) restore(ctx context.Context, o RestoreOptions, claims ...string) error {
	o.Claims, o.Secret, o.Apply, o.Out = inShop(claims...), DefaultSecret, !o.Abort, &w.out
	return Restore(ctx, w.space, o)
}

func (w *world) holds(namespace, claim string) string {
	_, _, disk := w.Bound(namespace, claim)
	return disk.Data
}

func TestARestoreKeepsTheFilesystemAndTheEncryption(t *testing.T) {
	inWorld(t, func(w *world) {
		w.MustAdd(kubesim.Class("secret", map[string]string{
			"encryption": "luks2", "csi.storage.k8s.io/fstype": "xfs",
			"csi.storage.k8s.io/node-stage-secret-name": "luks", "csi.storage.k8s.io/node-stage-secret-namespace": "lunar",
		}))
		w.addClaim("db", "secret", "rows", "app", "db")
		w.backUp("db")
		assert.Equal(t, []string{"ciphertext"}, w.views)
		w.Delete(w.claim("db"))

		require.NoError(t, w.restore(w.t.Context(), RestoreOptions{ToNamespace: "trial", ToClass: "two"}, "db"))
		claim, pv, disk := w.Bound("trial", "db")
		assert.Equal(t, "rows", disk.Data)
		assert.Equal(t, map[string]string{"app": "db"}, claim.Labels)
		assert.Equal(t, "two", *claim.Spec.StorageClassName)
		assert.Contains(t, pv.Spec.CSI.VolumeHandle, ":san2:")
		assert.Equal(t, "xfs", pv.Spec.CSI.FSType)
		assert.Equal(t, map[string]string{"version": "1", "encryption": "luks2"}, pv.Spec.CSI.VolumeAttributes, "it may never be formatted")
		assert.Equal(t, &corev1.SecretReference{Namespace: "lunar", Name: "luks"}, pv.Spec.CSI.NodeStageSecretRef)
		w.requireNothingLeft()
	})
}

func TestARestoreKilledAtEachStep(t *testing.T) {
	for _, namespace := range []string{"shop", "trial"} {
		for n, died := 1, true; died; n++ {
			inWorld(t, func(w *world) {
				w.addClaim("db", "one", "yesterday")
				w.backUp("db")
				_, _, old := w.Bound("shop", "db")
				old.Data = "today"
				restore := func(ctx context.Context) error { return w.restore(ctx, RestoreOptions{ToNamespace: namespace}, "db") }
				died = w.kill(n, restore)
				require.NoError(w.t, restore(w.t.Context()), "killed at %d", n)
				require.Equal(w.t, "yesterday", w.holds(namespace, "db"), "killed at %d", n)
				require.Len(w.t, w.Disks, 2, "killed at %d", n)
				require.Equal(w.t, "today", old.Data)
				w.requireNothingLeft()
			})
			require.False(t, t.Failed())
		}
	}
}

func TestRepeatingARestoreDiscardsNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addClaim("db", "one", "yesterday")
		w.backUp("db")
		require.NoError(t, w.restore(w.t.Context(), RestoreOptions{}, "db"))
		w.write("db", "today")
		require.NoError(t, w.restore(w.t.Context(), RestoreOptions{}, "db"))
		assert.Equal(t, "today", w.holds("shop", "db"))
		require.NoError(t, w.restore(w.t.Context(), RestoreOptions{Again: true}, "db"))
		assert.Equal(t, "yesterday", w.holds("shop", "db"))
	})
}

func TestARefusedRestoreLeavesTheClaimsAsTheyWere(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addClaim("data", "one", "yesterday", GroupLabel, "db")
		w.addClaim("log", "one", "yesterday", GroupLabel, "db")
		w.backUp("data")
		before := w.claim("data")
		refused := func(why string, o RestoreOptions, claims ...string) {
			t.Helper()
			require.ErrorContains(t, w.restore(w.t.Context(), o, claims...), why)
			assert.Equal(t, before, w.claim("data"))
			assert.Equal(t, corev1.PersistentVolumeReclaimDelete, w.Volume(before.Spec.VolumeName).Spec.PersistentVolumeReclaimPolicy)
			w.requireNothingLeft()
		}
		w.MustAdd(kubesim.Pod("shop", "logger", "log"))
		refused("logger", RestoreOptions{}, "data", "log")
		refused("two claims would be restored as shop/one", RestoreOptions{ToName: "one"}, "data", "log")
		refused("there is no StorageClass three", RestoreOptions{ToClass: "three"}, "data")
		refused("leave --luks-secret out", RestoreOptions{LUKSSecret: &corev1.SecretReference{}}, "data")

		w.Refusals["san2"] = "rpc error: code = ResourceExhausted desc = the pool is full"
		refused("the pool is full", RestoreOptions{ToClass: "two"}, "data")
		w.refuse = func(t task) string {
			if t.Load != nil {
				return "the repository is damaged"
			}
			return ""
		}
		refused("the repository is damaged", RestoreOptions{}, "data")
		w.refuse = func(task) string { return "the password is wrong" }
		refused("the password is wrong", RestoreOptions{}, "data")
		assert.NoError(t, w.restore(w.t.Context(), RestoreOptions{Abort: true}, "data"), "undoing needs no repository")
	})
}

func TestAResumedRestoreKeepsToItsBackup(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addClaim("db", "one", "yesterday")
		w.backUp("db")
		o := RestoreOptions{ToNamespace: "trial"}
		require.True(t, w.kill(20, func(ctx context.Context) error { return w.restore(ctx, o, "db") }))
		w.write("db", "today")
		w.backUp("db")
		require.ErrorContains(t, w.restore(w.t.Context(), RestoreOptions{ToNamespace: "trial", Backup: "00000001"}, "db"),
			`"restore shop/db --backup 00000000" has begun`)
		require.NoError(t, w.restore(w.t.Context(), o, "db"))
		assert.Equal(t, "yesterday", w.holds("trial", "db"))
	})
}

func TestHalfAGroupIsNotFinishedFromALaterBackup(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addClaim("data", "one", "good", GroupLabel, "db")
		w.addClaim("log", "one", "good", GroupLabel, "db")
		w.backUp("data")
		w.write("log", "damaged")
		require.NoError(t, w.restore(w.t.Context(), RestoreOptions{}, "data"))
		w.backUp("data")
		require.ErrorContains(t, w.restore(w.t.Context(), RestoreOptions{}, "data", "log"), "finish that with --backup 00000000")
		require.NoError(t, w.restore(w.t.Context(), RestoreOptions{Backup: "00000000"}, "data", "log"))
		assert.Equal(t, "good", w.holds("shop", "log"))
		assert.NoError(t, w.restore(w.t.Context(), RestoreOptions{}, "data", "log"))
	})
}

func TestNoPodGetsHalfARestoredGroup(t *testing.T) {
	for n, died := 1, true; died; n++ {
		inWorld(t, func(w *world) {
			w.addClaim("data", "one", "yesterday", GroupLabel, "db")
			w.addClaim("log", "one", "yesterday", GroupLabel, "db")
			w.backUp("data")
			w.write("data", "today")
			w.write("log", "today")
			restore := func(ctx context.Context) error { return w.restore(ctx, RestoreOptions{}, "data", "log") }
			died = w.kill(n, restore)
			for _, claim := range []string{"data", "log"} {
				if pod := kubesim.Pod("shop", "db", claim); w.Add(pod) == nil {
					require.Equal(w.t, w.holds("shop", "data"), w.holds("shop", "log"), "killed at %d", n)
					w.Delete(pod)
				}
			}
			require.NoError(w.t, restore(w.t.Context()), "killed at %d", n)
			require.Equal(w.t, "yesterday yesterday", w.holds("shop", "data")+" "+w.holds("shop", "log"))
			w.requireNothingLeft()
		})
		require.False(t, t.Failed())
	}
}

func TestAGroupWhoseSecondClaimFailsStaysHeld(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addClaim("data", "one", "", GroupLabel, "db")
		w.addClaim("log", "one", "", GroupLabel, "db")
		w.backUp("data")
		w.refuse = func(t task) string {
			if t.Load != nil && t.Load.Name == "log" {
				return "the repository is damaged"
			}
			return ""
		}
		require.ErrorContains(t, w.restore(w.t.Context(), RestoreOptions{}, "data", "log"), "all stay held")
		require.ErrorContains(t, w.Add(kubesim.Pod("shop", "db", "data")), "is held by csi-driver restore")
		require.NoError(t, w.restore(w.t.Context(), RestoreOptions{Abort: true}, "data", "log"))
		w.requireNothingLeft()
	})
}

func TestAClassWithoutAnArrayKeepsClaimsTogether(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addClaim("data", "two", "")
		w.addClaim("log", "two", "")
		w.backUp("data", "log")
		w.Delete(kubesim.Class("two", nil))
		w.MustAdd(kubesim.Class("two", nil))
		w.Delete(w.claim("log"))
		require.NoError(t, w.restore(w.t.Context(), RestoreOptions{}, "data", "log"))
		for _, claim := range []string{"data", "log"} {
			_, pv, _ := w.Bound("shop", claim)
			assert.Contains(t, pv.Spec.CSI.VolumeHandle, ":san2:", claim)
		}
	})
}
