package failover

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/fleet"
)

// notesOfLoss has the world's one array as lost.
type notesOfLoss struct{ fleet.SerialMemory }

func (*notesOfLoss) Losses(context.Context) ([]fleet.Loss, error) {
	return []fleet.Loss{{Array: "san", Serial: "1", Declared: time.Now()}}, nil
}

func (w *world) declareLost() {
	w.arrayDown = true
	w.controller.arrays.KeepSerialsIn(&notesOfLoss{})
	require.NoError(w, w.controller.arrays.ReadLosses(w.Context()))
}

// Without the Node and the attachments, nothing shows that the node ever had the volumes.
func (w *world) eraseFirst() {
	w.deleteFirst()
	for _, name := range volumeNames {
		w.remove(newAttachment(name, first))
	}
}

func (w *world) assertPodStays() {
	w.Helper()
	w.run(2 * connectedGrace)
	w.locked(func() { assert.EqualValues(w, "pod-1", w.pod().UID) })
	w.assertTold("FailoverHeld: .*declared lost, which is no fence")
	assert.NotContains(w, strings.Join(w.events(), "\n"), "NodeFenced")
}

func TestALostArrayStartsNoFailover(t *testing.T) {
	inWorld(t, options{}, func(w *world) {
		w.locked(func() { w.declareLost(); w.cutOff(first, 0) })
		w.assertPodStays()
		assert.Empty(t, w.failovers())
	})
}

func TestAFailoverThatALossOvertakesWaitsForTheOperator(t *testing.T) {
	inWorld(t, options{}, func(w *world) {
		w.locked(func() { w.revokeFails = true; w.cutOff(first, connectedGrace) })
		require.True(t, w.runUntil(time.Minute, func() bool { return len(w.failovers()) > 0 }))
		w.run(askPause)
		w.locked(func() { w.declareLost(); w.eraseFirst() })
		w.assertPodStays()

		w.locked(func() { w.remove(w.pod()) })
		assert.True(t, w.runUntil(5*time.Minute, func() bool { return len(w.failovers()) == 0 }), "%q", w.events())
	})
}

type unreadableNotes struct{ fleet.SerialMemory }

func (*unreadableNotes) Losses(context.Context) ([]fleet.Loss, error) {
	return nil, errors.New("the API is down")
}

func TestALossThatANewLeaderHasNotReadIsNoFence(t *testing.T) {
	for says, notes := range map[string]fleet.SerialStore{"which is no fence": &notesOfLoss{}, "the API is down": &unreadableNotes{}} {
		inWorld(t, options{}, func(w *world) {
			w.locked(func() { w.revokeFails = true; w.cutOff(first, connectedGrace) })
			require.True(t, w.runUntil(time.Minute, func() bool { return len(w.failovers()) > 0 }))
			w.run(askPause)
			w.locked(func() {
				w.killController()
				w.arrayDown = true
				w.eraseFirst()
				w.startController()
				w.controller.arrays.KeepSerialsIn(notes)
			})
			w.run(2 * connectedGrace)
			w.locked(func() { assert.EqualValues(t, "pod-1", w.pod().UID) })
			assert.NotContains(t, strings.Join(w.events(), "\n"), actionFenced)
			// An event takes its name from the clock, which here stands still between two steps.
			report := w.controller.manager.report
			report.mu.Lock()
			defer report.mu.Unlock()
			assert.Contains(t, report.states[placement{first, "v1:san:data"}].message, says)
		})
	}
}
