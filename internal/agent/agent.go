// Package agent is an iSCSI array with a REST API: it keeps volumes in a pool and exports them through a target.
//
// The pool is the truth: it holds the records too, in a ledger, and the target is made to match them. Every change
// writes its intent there first, so that Open can finish or undo whatever a crash interrupted. The state directory
// holds a copy of each record. Where the two disagree, one of them was lost or put back from a backup, and the
// agent changes nothing until Rebuild has run.
//
// Locks are taken in this order: a name, contents by handle, a record, a host. A revoke takes no content's lock.
package agent

import (
	"context"
	"errors"
	"net/http"
	"os"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/agent/pool"
	"github.com/lunar-csi/lunar/internal/agent/wire"
	"github.com/lunar-csi/lunar/internal/base/keylock"
	"github.com/lunar-csi/lunar/pkg/array"
)

// Options are what an Agent is made of.
type Options struct {
	// StateDir was prepared by Init.
	StateDir string
	// Serial, if set, is the number that the pool shows, for when the state directory has lost its own.
	Serial string
	Pool   pool.Pool
	Target Target
	// Overcommit bounds the sum of the volumes' sizes, as a multiple of the pool's size.
	Overcommit float64
	// FixedCapacity, if set, bounds that sum instead, and the pool's real space is not looked at.
	FixedCapacity int64
	// HostFindings, if set, returns what is wrong under the pool, and so touches every volume. It must not wait.
	HostFindings func() []wire.Finding
	// BeforeStep is called before each durable step of a change. Tests panic in it to simulate a crash.
	BeforeStep func(step string)
	// BeforeAllocate is called before each write of a record that needs free space. Tests fail it to fill the disks.
	BeforeAllocate func() error
}

// Agent is an array. Only one at a time, in any process, can have a state directory open.
type Agent struct {
	options  Options
	pool     pool.Pool
	target   Target
	state    *state
	locks    keylock.Set
	routes   *http.ServeMux
	dirLock  *os.File
	recorder *recorder
	// stale tells why the agent refuses all requests about objects, if it does. It lasts until a restart.
	stale error
	// noLedger tells why the pool could not be given a ledger.
	noLedger error
}

// Close unlocks the state directory and the pool, and leaves the exports as they are. No request may be running.
func (a *Agent) Close() (err error) {
	if a.recorder.ledger != nil {
		err = a.recorder.ledger.Close()
	}
	return errors.Join(err, unlockDir(a.dirLock))
}

func (a *Agent) step(name string) {
	if a.options.BeforeStep != nil {
		a.options.BeforeStep(name)
	}
}

// Sweep finishes the removals, revokes and copies of records that failed or were interrupted. It skips objects that are busy.
func (a *Agent) Sweep(ctx context.Context) {
	if a.stale != nil {
		return
	}
	defer a.recorder.catchUp()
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
		for _, unlockKey := range held {
			unlockKey()
		}
	}
	for _, key := range keys {
		unlockKey, err := a.locks.Lock(ctx, key)
		if err != nil {
			unlock()
			return nil, callerGone(err)
		}
		held = append(held, unlockKey)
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
