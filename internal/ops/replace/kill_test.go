package replace

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/test/sim/kubesim"
)

var commands = map[string]struct {
	prepare, run  func(*world, mode) error
	before, after []string
}{
	"move":    {nil, (*world).move, untouched, moved},
	"revert":  {nil, (*world).revert, untouched, reverted},
	"go back": {(*world).move, (*world).goBack, moved, movedBack},
}

// press plays a StatefulSet that wants its pod, from the check until the hold is released.
func (w *world) press() {
	pressing := false
	w.space.Progress = func(line string) {
		pressing = (pressing || strings.HasSuffix(line, "check that nothing uses it")) && !strings.HasSuffix(line, "admit pods again")
	}
	w.AfterWrite = func() {
		if pressing {
			assert.ErrorContains(w.t, w.Add(kubesim.Claim("shop", "data", "one")), "is held by csi-driver")
			assert.ErrorContains(w.t, w.Add(kubesim.Pod("shop", "db-0", "data")), "is held by csi-driver")
		}
	}
}

func TestKilledAnywhereACommandEndsTheSame(t *testing.T) {
	for name, c := range commands {
		for _, then := range []mode{apply, abort} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				for n, died := 0, true; died; n++ {
					w := newWorld(t)
					if c.prepare != nil {
						require.NoError(t, c.prepare(w, apply))
					}
					w.press()
					died = w.Kill(n, func() { require.NoError(t, c.run(w, apply)) })
					claim, _ := w.Kube.CoreV1().PersistentVolumeClaims("shop").Get(t.Context(), "data", metav1.GetOptions{})
					swapped := claim.Name != "" && (claim.Spec.VolumeName == w.first.Name) == (c.prepare != nil)

					want, err := c.after, c.run(w, then)
					switch {
					case then == abort && !swapped:
						want = c.before
					case then == abort && err != nil:
						require.ErrorContains(t, err, "it has its new volume already")
						err = c.run(w, apply)
					}
					require.NoError(t, err, "killed at %d", n)
					require.Equal(t, want, w.state(), "killed at %d", n)
					require.NoError(t, w.Add(kubesim.Pod("shop", "db-0", "data")))
				}
			})
		}
	}
}

func TestAnAbortCanBeKilledToo(t *testing.T) {
	for _, then := range []mode{apply, abort} {
		for n, died := 0, true; died; n++ {
			w := newWorld(t)
			w.killAt("create the claim again", w.move)
			died = w.Kill(n, func() { require.NoError(t, w.move(abort)) })
			require.NoError(t, w.move(then), "killed at %d", n)
			require.Equal(t, map[mode][]string{apply: moved, abort: untouched}[then], w.state(), "killed at %d", n)
		}
	}
}

func TestACopyIsMadeAgainIfTheHoldWasRemoved(t *testing.T) {
	for _, step := range []string{"detach it", "delete the claim"} {
		w := newWorld(t)
		w.killAt(step, w.move)
		w.removeHold()
		w.Disks[w.first.Spec.CSI.VolumeHandle].Data = "tonight"

		require.NoError(t, w.move(apply))
		assert.Equal(t, []string{"bound: two san2 Delete tonight", "kept: one san1 Retain tonight"}, w.state())
	}
}

func TestOfTwoRunsOnlyTheLaterGoesOn(t *testing.T) {
	w := newWorld(t)
	w.space.Progress = func(line string) {
		if strings.HasSuffix(line, "detach it") {
			w.space.Progress = func(string) {}
			require.NoError(t, w.move(apply))
		}
	}
	assert.ErrorContains(t, w.move(apply), "another run has taken this claim over")
	assert.Equal(t, moved, w.state())
}

func TestOneCommandAtATime(t *testing.T) {
	w := newWorld(t)
	w.killAt("detach it", w.move)
	const unfinished = `"move --to-class two" has begun on it`
	assert.ErrorContains(t, w.revert(apply), unfinished)
	assert.ErrorContains(t, w.revert(abort), unfinished)
	assert.ErrorContains(t, w.moveTo("one", apply), unfinished)
	require.NoError(t, w.move(plan))
	assert.Contains(t, w.out.String(), "is unfinished, at step detach")
}

func (w *world) removeHold() {
	bindings, err := w.Kube.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().List(w.t.Context(), metav1.ListOptions{})
	require.NoError(w.t, err)
	w.Delete(&bindings.Items[0])
}
