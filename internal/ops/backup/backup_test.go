package backup

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	kubetesting "k8s.io/client-go/testing"

	"github.com/lunar-csi/lunar/internal/driver/events"
	"github.com/lunar-csi/lunar/internal/ops/backup/restic"
	"github.com/lunar-csi/lunar/test/sim/kubesim"
)

func TestThePlanChangesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addClaim("data", "one", "", GroupLabel, "db")
		w.addClaim("log", "one", "", GroupLabel, "db")
		w.MustAdd(kubesim.Claim("shop", "pending", "none"))
		o := w.options()
		o.Apply, o.Keep = false, restic.Policy{Daily: 7}
		assert.False(t, w.kill(1, func(ctx context.Context) error { return Run(ctx, w.space, o) }))
		assert.Equal(t, `CLAIM      SIZE  HOLDS       GROUP
shop/data  1Gi   filesystem  db
shop/log   1Gi   filesystem  db
Passing over shop/pending: it is not bound to a volume of Lunar's.
Each is read whole, from a temporary snapshot, into the repository of Secret lunar/lunar-backup.
Then their older backups expire, by --keep-daily=7.
Nothing was changed. Add --apply to back up.
`, w.out.String())
		o.Claims = inShop("pending")
		assert.ErrorIs(t, Run(w.t.Context(), w.space, o), errNotOurs)
	})
}

func TestAGroupIsReadFromOneMoment(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addClaim("data", "one", "data", GroupLabel, "db")
		w.addClaim("log", "one", "log", GroupLabel, "db")
		w.addClaim("web", "one", "web")
		w.MustAdd(kubesim.Pod("shop", "db", "data"))
		w.refuse = func(t task) string {
			if t.Save != nil {
				w.write("log", "later")
			}
			return ""
		}
		w.backUp("log")
		assert.Equal(t, map[string]string{"data": "data", "log": "log"}, w.lastBackups())
		assert.Equal(t, w.catalog.Backups[0].Group, w.catalog.Backups[1].Group)
		assert.Equal(t, []string{"data", "log"}, w.catalog.Backups[0].Group.Claims)
		assert.Nil(t, w.expiry)
		w.requireNothingLeft()
	})
}

func TestABackupKilledAtEachStep(t *testing.T) {
	for n, died := 1, true; died; n++ {
		inWorld(t, func(w *world) {
			w.addClaim("data", "one", "before", GroupLabel, "db")
			w.addClaim("log", "one", "before", GroupLabel, "db")
			w.addClaim("web", "two", "before")
			o := w.options()
			o.Keep.Last = 1
			died = w.kill(n, func(ctx context.Context) error { return Run(ctx, w.space, o) })
			for _, name := range []string{"data", "log", "web"} {
				w.write(name, "after "+name)
			}
			require.NoError(w.t, Run(w.t.Context(), w.space, o), "killed at %d", n)
			require.Equal(w.t, map[string]string{"data": "after data", "log": "after log", "web": "after web"}, w.lastBackups(), "killed at %d", n)
			w.requireNothingLeft()
		})
		require.False(t, t.Failed())
	}
}

func TestWhatADeadRunLeftGoesWhicheverClaimsAreChosen(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addClaim("gone", "one", "")
		w.addClaim("web", "one", "")
		w.MustAdd(kubesim.Snapshot("shop", "mine", "gone"))
		require.True(t, w.kill(16, func(ctx context.Context) error { return Run(ctx, w.space, w.options("gone")) }))
		require.Len(t, w.Snapshots("shop"), 2)
		w.backUp("web")
		w.requireNothingLeft()
		assert.Contains(t, w.Snapshots("shop"), "mine")
	})
}

func TestAnInterruptedRunCleansUpAndHasNotFailed(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addClaim("web", "one", "")
		ctx, interrupt := context.WithCancel(w.t.Context())
		w.refuse = func(t task) string {
			if t.Save == nil {
				return ""
			}
			interrupt()
			return "interrupted"
		}
		require.ErrorIs(t, Run(ctx, w.space, w.options("web")), context.Canceled)
		w.requireNothingLeft()
		assert.Empty(t, w.warned)
	})
}

func TestRunsTakeTurns(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addClaim("web", "one", "")
		go func() {
			assert.NoError(t, inTurn(w.t.Context(), w.space, func(context.Context) error {
				time.Sleep(3 * leaseDuration)
				return nil
			}))
		}()
		synctest.Wait()
		began := time.Now()
		require.ErrorContains(t, Run(w.t.Context(), w.space, w.options("web")), "still holds the Lease lunar/lunar-backup")
		w.backUp("web")
		assert.WithinRange(t, w.catalog.Backups[0].Time, began.Add(3*leaseDuration), began.Add(3*leaseDuration+3*retryPeriod))
	})
}

func TestAFailureIsToldAndStopsNoOtherClaim(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addClaim("good", "one", "good")
		w.addClaim("refused", "two", "refused")
		w.addClaim("unsaved", "one", "unsaved")
		w.Refusals["san2"] = "rpc error: code = ResourceExhausted desc = the pool is full"
		w.refuse = func(t task) string {
			if t.Save != nil && t.Save.Record.Name == "unsaved" {
				return "the repository is full"
			}
			return ""
		}
		o := w.options()
		o.Keep.Last = 1
		err := Run(w.t.Context(), w.space, o)
		require.EqualError(t, err, "shop/refused: the driver refuses: the pool is full\nshop/unsaved: the repository is full")
		assert.Equal(t, []string{"refused BackupFailed the driver refuses: the pool is full", "unsaved BackupFailed the repository is full"}, w.warned)
		assert.Equal(t, map[string]string{"good": "good"}, w.lastBackups())
		assert.Equal(t, []types.UID{w.claim("good").UID}, w.expiry.Claims)
		assert.Equal(t, map[string]string{events.LastBackupAnnotation: "2000-01-01T00:00:00Z"}, w.claim("good").Annotations)
		assert.Equal(t, map[string]string{events.BackupFailedAnnotation: "2000-01-01T00:00:00Z"}, w.claim("unsaved").Annotations)
		w.requireNothingLeft()

		w.refuse = nil
		w.backUp("unsaved")
		assert.NotContains(t, w.claim("unsaved").Annotations, events.BackupFailedAnnotation)
	})
}

func TestABadRepositoryIsEveryClaimsFailure(t *testing.T) {
	for step, failing := range map[string]func(task) bool{
		"prepare": func(t task) bool { return t.Prepare },
		"expire":  func(t task) bool { return t.Expire != nil },
	} {
		inWorld(t, func(w *world) {
			w.addClaim("web", "one", "")
			w.refuse = func(t task) string {
				if failing(t) {
					return "it is bad (restic check: file of another tenant)"
				}
				return ""
			}
			o := w.options()
			o.Keep.Last = 1
			require.ErrorContains(t, Run(w.t.Context(), w.space, o), "it is bad", step)
			require.Len(t, w.warned, 1, step)
			assert.Regexp(t, "it is bad$", w.warned[0])
			assert.Contains(t, w.claim("web").Annotations, events.BackupFailedAnnotation, step)
			w.requireNothingLeft()
		})
	}
}

func TestForget(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addClaim("web", "one", "")
		w.backUp("web")
		w.backUp("web")
		forget := func(ids string, apply bool) error {
			return Forget(w.t.Context(), w.space, DefaultSecret, strings.Fields(ids), apply, &w.out)
		}
		require.NoError(t, forget("00000000", false))
		require.ErrorContains(t, forget("00000000 00000007", true), "there is no backup 00000007")
		require.Len(t, w.catalog.Backups, 2)
		require.NoError(t, forget("00000000", true))
		require.Len(t, w.catalog.Backups, 1)
		assert.Equal(t, "00000001", w.catalog.Backups[0].ID)
		w.requireNothingLeft()
	})
}

func TestARepositoryThatHasVanishedIsAFailure(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addClaim("web", "one", "")
		w.isNew = true
		w.backUp()
		require.ErrorIs(t, Run(w.t.Context(), w.space, w.options()), errRepositoryNew)
		assert.Len(t, w.catalog.Backups, 2)
		assert.Contains(t, w.claim("web").Annotations, events.BackupFailedAnnotation)
	})
}

func TestAnArrayThatIsDownDoesNotTakeTheWholeNight(t *testing.T) {
	inWorld(t, func(w *world) {
		for _, name := range strings.Fields("a b c d e") {
			w.addClaim(name, "two", "")
		}
		w.addClaim("web", "one", "web")
		w.Refusals["san2"] = "rpc error: code = Unavailable desc = no answer"
		began := time.Now()
		require.ErrorContains(t, Run(w.t.Context(), w.space, w.options()), "shop/d: array san2 has not finished the last 3 snapshots")
		assert.Less(t, time.Since(began), 4*w.space.Timeout)
		assert.Equal(t, map[string]string{"web": "web"}, w.lastBackups())
		assert.Len(t, w.warned, 5)
		w.requireNothingLeft()
	})
}

func TestARunGoesOnAfterItHasLostItsTurn(t *testing.T) {
	inWorld(t, func(w *world) {
		downUntil, turns := time.Now().Add(leaseDuration), 0
		w.Kube.PrependReactor("update", "leases", func(kubetesting.Action) (bool, runtime.Object, error) {
			return time.Now().Before(downUntil), nil, errors.New("connection refused")
		})
		require.NoError(t, inTurn(w.t.Context(), w.space, func(ctx context.Context) error {
			turns++
			time.Sleep(leaseDuration)
			return ctx.Err()
		}))
		assert.Equal(t, 2, turns)
	})
}

func TestAClaimThatIsBeingDeletedFailsAtOnce(t *testing.T) {
	inWorld(t, func(w *world) {
		w.addClaim("going", "one", "")
		claim := w.claim("going")
		claim.DeletionTimestamp = new(metav1.Now())
		w.Update(claim)
		require.ErrorContains(t, Run(w.t.Context(), w.space, w.options()), "it is being deleted")
		assert.Empty(t, w.catalog.Backups)
	})
}
