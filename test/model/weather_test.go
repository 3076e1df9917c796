package model

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/lunar-csi/lunar/internal/agent"
	"github.com/lunar-csi/lunar/pkg/array"
)

const (
	// Requests set out on a tick, which hides the REST client's unseeded back-off from the replay of a seed.
	tick        = 10 * time.Second
	callTimeout = 20 * tick
)

// weather is one array's random faults.
type weather struct {
	mu     sync.Mutex
	random *rand.Rand
	late   []*lateRequest
	faults map[string]int
}

// lateRequest is a change that the array has yet to see, and whose caller it will think is still there.
// Nothing could guard against one that stays away for ever, so it lands before the array's next change.
type lateRequest struct {
	land   func()
	landed chan struct{}
}

func (w *weather) upTo(most time.Duration) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return time.Duration(w.random.Int64N(int64(most)))
}

func (w *weather) strikes(fault string, oneIn int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.random.IntN(oneIn) != 0 {
		return false
	}
	w.faults[fault]++
	return true
}

func untilTick() time.Duration { return time.Until(time.Now().Truncate(tick).Add(tick)) }

func (w *weather) step() (crash bool) {
	time.Sleep(w.upTo(tick / 20))
	if w.strikes("slow step", 60) {
		time.Sleep(w.upTo(2 * callTimeout))
	}
	return w.strikes("agent crash", 50)
}

func (w *weather) network(reply http.ResponseWriter, r *http.Request, san http.Handler) {
	time.Sleep(untilTick() + w.upTo(tick/2))
	changes := r.Method != http.MethodGet
	if w.strikes("slow request", 60) {
		// If its caller has hung up by then, the array sees that.
		time.Sleep(w.upTo(5 * callTimeout))
	}
	if changes {
		w.awaitLate()
	}
	switch {
	case w.strikes("lost request", 50):
		hangUp()
	case w.strikes("outage", 50):
		agent.Refuse(reply, r, array.Errorf(array.ErrUnavailable, "simulated outage"))
	case changes && w.strikes("lost reply", 15):
		san.ServeHTTP(reply, r)
		hangUp()
	case changes && r.Context().Err() == nil && w.strikes("late request", 15):
		w.postpone(func() { serveUnheard(san, r.WithContext(context.WithoutCancel(r.Context()))) })
		hangUp()
	default:
		san.ServeHTTP(reply, r)
		if w.strikes("slow reply", 100) {
			time.Sleep(w.upTo(2 * callTimeout))
		}
	}
}

func (w *weather) postpone(serve func()) {
	late := &lateRequest{landed: make(chan struct{})}
	late.land = sync.OnceFunc(func() {
		go func() {
			serve()
			w.mu.Lock()
			defer w.mu.Unlock()
			w.late = slices.DeleteFunc(w.late, func(other *lateRequest) bool { return other == late })
			close(late.landed)
		}()
	})
	w.mu.Lock()
	defer w.mu.Unlock()
	w.late = append(w.late, late)
}

func (w *weather) landLate() []*lateRequest {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, late := range w.late {
		late.land()
	}
	return slices.Clone(w.late)
}

func (w *weather) awaitLate() {
	for pending := w.landLate(); len(pending) > 0; pending = w.landLate() {
		// Those who wait draw their turns first, since they all wake at once.
		turn := w.upTo(tick / 20)
		<-pending[0].landed
		time.Sleep(turn)
	}
}
