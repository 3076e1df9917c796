package fleet

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/lunar-csi/lunar/pkg/array"
)

// ErrWrongArray is an array other than the one that its name stands for.
var ErrWrongArray = errors.New("wrong array")

// Array is a configured array. Call Verify before using its Backend, and Doubt after an outage.
type Array struct {
	Config

	serials *serials
	// failures counts the calls of Doubt.
	failures atomic.Uint64
	// verifiedAt is what failures was when the last successful check began, or nil before the first. A failure
	// during a check thus voids it, as a later one does.
	verifiedAt atomic.Pointer[uint64]
}

// Verify checks that the array has the right serial, unless that was done since the last reload and the last Doubt.
func (a *Array) Verify(ctx context.Context) error {
	if a.verified() {
		return a.checkNotLost()
	}
	return a.VerifyNow(ctx)
}

// VerifyNow asks the array for its serial, and compares it with the configured one and with the first that
// was seen under this name. Its errors never match array.ErrNotFound, which a delete would take for success.
// A lost array is [ErrLost], and is not asked.
func (a *Array) VerifyNow(ctx context.Context) error {
	failures := a.failures.Load()
	if err := a.compareSerial(ctx); err != nil {
		a.Doubt()
		return err
	}
	a.verifiedAt.Store(&failures)
	return a.checkNotLost()
}

func (a *Array) verified() bool {
	at := a.verifiedAt.Load()
	return at != nil && *at == a.failures.Load()
}

// ProvenSerial returns the serial that the array's name stands for, or "" before the first Verify.
func (a *Array) ProvenSerial() string { return a.serials.lookUp(a.Name).serial }

// InDoubt reports whether the array has failed, and not passed Verify since.
func (a *Array) InDoubt() bool { return a.failures.Load() > 0 && !a.verified() }

// Doubt makes the next Verify ask again: what answers after an outage may be another array.
func (a *Array) Doubt() { a.failures.Add(1) }

func (a *Array) compareSerial(ctx context.Context) error {
	if !a.serials.losses.wereRead() {
		if _, err := a.serials.readLosses(ctx); err != nil {
			return unreadableNote(err)
		}
	}
	if loss, lost := a.serials.losses.of(a.Name); lost {
		return loss.Err()
	}
	serial, err := Timed(a.Name, "Serial", func() (string, error) { return a.Backend.Serial(ctx) })
	switch {
	case errors.Is(err, array.ErrDenied):
		return fmt.Errorf("read its serial: %w", err)
	case err != nil:
		return array.Errorf(array.ErrUnavailable, "read its serial: %s; if the array is gone for good, the last resort is "+
			"csi-driver declare-lost %s", err.Error(), a.Name)
	case serial == "":
		return array.Errorf(array.ErrUnavailable, "it reports no serial")
	case a.Serial != "" && serial != a.Serial:
		return array.Errorf(ErrWrongArray, "it has serial %q, and the config wants %q: correct its address or its serial", serial, a.Serial)
	}
	first, err := a.serials.remember(ctx, a.Name, serial)
	switch {
	case err != nil:
		return unreadableNote(err)
	case first != serial:
		return array.Errorf(ErrWrongArray, "it has serial %q, and had %q before: point the name back at the array that holds "+
			"its volumes, and give a new array a new name; if nothing is left of the old one, run csi-driver forget-serial", serial, first)
	}
	return nil
}

func unreadableNote(err error) error {
	return array.Errorf(array.ErrUnavailable, "compare its serial with the first that was seen: %s", err.Error())
}
