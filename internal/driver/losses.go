package driver

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/fleet"
)

const (
	// lossPause is how soon the controller sees a declaration, or a lost array's return. It may not watch its notes.
	lossPause = 5 * time.Second
	// A round that is cut short goes on where it stopped, since what it has revoked stays so.
	revokeTimeout = 10 * time.Minute

	portalsLifetime = 10 * time.Minute
	portalsRetry    = time.Minute
	portalsTimeout  = 30 * time.Second
)

// followLosses runs three loops, so that an array that hangs cannot keep a declaration from being seen.
func (d *Driver) followLosses(tasks *tasks) {
	current := d.options.Config.Fleet
	tasks.run(repeating("Cannot read which arrays are lost", func(ctx context.Context) error {
		if d.active() {
			return current().SyncLosses(ctx)
		}
		return current().ReadLosses(ctx)
	}))
	tasks.run(repeating("A lost array has returned, and still has old grants", func(ctx context.Context) error {
		if !d.active() {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, revokeTimeout)
		defer cancel()
		return d.controller.RevokeOldGrants(ctx)
	}))
	tasks.run(func(ctx context.Context) {
		var due map[*fleet.Array]time.Time
		wait.Every(ctx, lossPause, func(ctx context.Context) {
			if d.active() {
				due = notePortals(ctx, current().InService(), due)
			}
		})
	})
}

// repeating logs a failure only when it differs from the last.
func repeating(failure string, work func(context.Context) error) func(context.Context) {
	return func(ctx context.Context) {
		last := ""
		round := func(ctx context.Context) {
			switch err := work(ctx); {
			case err == nil:
				last = ""
			case err.Error() != last && ctx.Err() == nil:
				last = err.Error()
				klog.ErrorS(err, failure)
			}
		}
		round(ctx)
		wait.Every(ctx, lossPause, round)
	}
}

// notePortals asks the arrays that are due, as all are after a reload, and returns when each is due next.
func notePortals(ctx context.Context, arrays []*fleet.Array, due map[*fleet.Array]time.Time) map[*fleet.Array]time.Time {
	ctx, cancel := context.WithTimeout(ctx, portalsTimeout)
	defer cancel()
	times := wait.All(arrays, func(a *fleet.Array) time.Time {
		if time.Now().Before(due[a]) {
			return due[a]
		}
		if err := a.NotePortals(ctx); err != nil {
			klog.V(2).InfoS("Cannot note an array's portals for now", "array", a.Name, "err", err)
			return time.Now().Add(portalsRetry)
		}
		return time.Now().Add(portalsLifetime)
	})
	next := map[*fleet.Array]time.Time{}
	for i, a := range arrays {
		next[a] = times[i]
	}
	return next
}
