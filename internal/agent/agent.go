// Package agent is an iSCSI array with a REST API: it keeps volumes in a pool and exports them through a target.
//
// Its state directory is the truth, and the pool and the target are made to match it. Every change writes its
// intent there first, so that Open can finish or undo whatever a crash interrupted.
//
// Locks are taken in this order: a name, objects by handle, a host.
package agent

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/agent/pool"
	"github.com/lunar-csi/lunar/internal/keylock"
	"github.com/lunar-csi/lunar/pkg/array"
)

// Options are what an Agent is made of.
type Options struct {
	// StateDir was prepared by Init.
	StateDir string
	Pool     pool.Pool
	Target   Target
	// Overcommit bounds the sum of the volumes' sizes, as a multiple of the pool's size.
	Overcommit float64
	// FixedCapacity, if set, bounds that sum instead, and the pool's real space is not looked at.
	FixedCapacity int64
	// BeforeStep is called before each durable step of a change. Tests panic in it to simulate a crash.
	BeforeStep func(step string)
}

// Agent is an array. Only one at a time, in any process, can have a state directory open.
type Agent struct {
	options Options
	pool    pool.Pool
	target  Target
	state   *state
	locks   keylock.Set
	routes  *http.ServeMux
}

// Open loads the state and restores every export.
func Open(ctx context.Context, options Options) (*Agent, error) {
	a := &Agent{options: options, pool: options.Pool, target: options.Target}
	var err error
	if a.state, err = openState(options.StateDir, a.step); err != nil {
		return nil, err
	}
	if err := a.restore(ctx); err != nil {
		return nil, errors.Join(err, a.Close())
	}
	a.routes = a.newRoutes()
	return a, nil
}

// Close releases the state directory, and leaves the exports as they are. No request may be running.
func (a *Agent) Close() error { return a.state.close() }

func (a *Agent) step(name string) {
	if a.options.BeforeStep != nil {
		a.options.BeforeStep(name)
	}
}

func (a *Agent) restore(ctx context.Context) error {
	if err := a.pool.Recover(ctx); err != nil {
		return err
	}
	var exports []Export
	for _, volume := range a.state.all((*object).granted) {
		exports = append(exports, a.reopen(ctx, volume)...)
	}
	if err := a.target.Restore(a.state.credentials(), exports); err != nil {
		return fmt.Errorf("restore the iSCSI target: %w", err)
	}

	opened, err := a.pool.Opened(ctx)
	for _, handle := range opened {
		if volume := a.state.get(handle); volume == nil || !volume.granted() {
			err = errors.Join(err, a.pool.Close(ctx, handle))
		}
	}
	if err != nil {
		klog.ErrorS(err, "Could not close the volumes that have no grant")
	}
	a.Sweep(ctx)
	return nil
}

// reopen returns what a volume's grants need of the target. A volume that fails to open stops no other.
func (a *Agent) reopen(ctx context.Context, volume *object) (exports []Export) {
	path, err := a.pool.Open(ctx, volume.Handle, volume.SizeBytes)
	if err != nil {
		klog.ErrorS(err, "Could not open a volume", "volume", volume.Name)
	}
	for _, g := range volume.Grants {
		if !g.Revoking {
			export := volume.export(g)
			if err == nil {
				export.Path = path
			}
			exports = append(exports, export)
		}
	}
	return exports
}

// Sweep finishes the removals and revokes that failed or were interrupted. It skips objects that are busy.
func (a *Agent) Sweep(ctx context.Context) {
	if a.options.FixedCapacity == 0 {
		if err := a.state.keepSpare(); err != nil {
			klog.V(2).InfoS("Could not set room aside for the state", "err", err)
		}
	}
	for _, o := range a.state.all((*object).unsettled) {
		if ctx.Err() != nil {
			return
		}
		if err := a.settle(context.WithoutCancel(ctx), o.Handle); err != nil {
			klog.ErrorS(err, "Could not finish an interrupted change", "name", o.Name, "handle", o.Handle)
		}
	}
}

func (a *Agent) settle(ctx context.Context, handle string) error {
	unlock, ok := a.locks.TryLock(handle)
	if !ok {
		return nil
	}
	defer unlock()
	o := a.state.get(handle)
	if o == nil {
		return nil
	}
	if o.Phase != phaseReady {
		return a.destroy(ctx, o)
	}
	var err error
	for _, g := range o.Grants {
		if g.Revoking {
			err = errors.Join(err, a.revokeLocked(ctx, handle, g))
		}
	}
	return err
}

// lock takes the keys in order, and fails once the caller has gone: a late request must not start a change.
func (a *Agent) lock(ctx context.Context, keys ...string) (unlock func(), err error) {
	var held []func()
	unlock = func() {
		for _, release := range held {
			release()
		}
	}
	for _, key := range keys {
		release, err := a.locks.Lock(ctx, key)
		if err != nil {
			unlock()
			return nil, callerGone(err)
		}
		held = append(held, release)
	}
	return unlock, nil
}

func callerGone(err error) error {
	return array.Errorf(array.ErrUnavailable, "the caller gave up before the request began: %w", err)
}

// unknownOutcome marks a failure that may have left a change behind.
func unknownOutcome(step string, err error) error {
	if err == nil {
		return nil
	}
	return array.Errorf(array.ErrUnavailable, "%s: %w", step, err)
}
