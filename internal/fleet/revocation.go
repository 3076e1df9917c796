package fleet

import (
	"context"
	"errors"
	"slices"

	"github.com/lunar-csi/lunar/pkg/array"
)

// OldGrant is a grant on a lost array.
type OldGrant struct {
	Handle string
	Host   array.Host
}

// Revocation is how far the controller has come with the old grants of a lost array that has returned.
type Revocation struct {
	// Unconfirmed are the grants whose revoke has begun. The array may no longer list one, and yet serve its session.
	Unconfirmed []OldGrant
	// Failure is why the last try failed, for the operator.
	Failure string
}

var errNoLossStore = errors.New("the notes of lost arrays are read-only here")

// Unrevoked returns the losses of this serial whose grants remain: one for each name that the array had.
func (f *Fleet) Unrevoked(serial string) []Loss {
	return slices.DeleteFunc(f.Losses(), func(loss Loss) bool { return !loss.GrantsRemain() || loss.Serial != serial })
}

// Revocation reads from the store what is noted for the array of this serial.
func (f *Fleet) Revocation(ctx context.Context, serial string) (all Revocation, _ error) {
	store, ok := f.serials.store.(LossStore)
	if !ok {
		return Revocation{}, errNoLossStore
	}
	for _, loss := range f.Unrevoked(serial) {
		noted, err := store.Revocation(ctx, loss.Array)
		if err != nil {
			return Revocation{}, err
		}
		all.Add(noted.Unconfirmed...)
		if noted.Failure != "" {
			all.Failure = noted.Failure
		}
	}
	return all, nil
}

// NoteRevocation stores r under each name of the array of this serial.
func (f *Fleet) NoteRevocation(ctx context.Context, serial string, r Revocation) error {
	store, ok := f.serials.store.(LossStore)
	if !ok {
		return errNoLossStore
	}
	for _, loss := range f.Unrevoked(serial) {
		if err := store.NoteRevocation(ctx, loss.Array, r); err != nil {
			return err
		}
	}
	return nil
}

// Add counts grants as unconfirmed, and reports whether any was not yet.
func (r *Revocation) Add(grants ...OldGrant) (added bool) {
	for _, grant := range grants {
		if !slices.Contains(r.Unconfirmed, grant) {
			r.Unconfirmed, added = append(r.Unconfirmed, grant), true
		}
	}
	return added
}

// Holders returns the hosts of a volume's unconfirmed grants.
func (r *Revocation) Holders(handle string) (hosts []array.Host) {
	for _, grant := range r.Unconfirmed {
		if grant.Handle == handle {
			hosts = append(hosts, grant.Host)
		}
	}
	return hosts
}

// Settle forgets the grants of a volume.
func (r *Revocation) Settle(handle string) {
	r.Unconfirmed = slices.DeleteFunc(r.Unconfirmed, func(grant OldGrant) bool { return grant.Handle == handle })
}
