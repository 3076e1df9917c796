package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lunar-csi/lunar/pkg/array"
)

// ErrLost is an array that an operator has declared lost.
var ErrLost = errors.New("declared lost")

// Loss is the declaration that retires an array's name. Nothing undoes it.
type Loss struct {
	Array string
	// Serial is empty if none was known. Such an array cannot be recognized when it returns.
	Serial   string
	Declared time.Time
	// Revoked is when the array, having returned, lost its old grants. Until then it is zero.
	Revoked time.Time
}

// Err returns the [ErrLost] that says so.
func (l Loss) Err() error {
	return array.Errorf(ErrLost, "array %s was declared lost on %s, and its name is retired", l.Array, l.Declared.UTC().Format(time.DateOnly))
}

// GrantsRemain reports whether there are grants to revoke, should the array return.
func (l Loss) GrantsRemain() bool { return l.Serial != "" && l.Revoked.IsZero() }

// Merge adds what another record of the same loss knows. So a stale one can take nothing back.
func (l Loss) Merge(other Loss) Loss {
	if l.Declared.IsZero() {
		return other
	}
	if l.Revoked.IsZero() {
		l.Revoked = other.Revoked
	}
	return l
}

// LossReader is a [SerialStore] that also knows which arrays are lost.
type LossReader interface {
	Losses(ctx context.Context) ([]Loss, error)
}

// LossStore is the [LossReader] of a controller.
type LossStore interface {
	LossReader
	// NoteLosses merges losses with those that are noted: all of them, or none.
	NoteLosses(ctx context.Context, losses ...Loss) error
	// NotePortals keeps an array's portals for the day that it can no longer be asked for them.
	NotePortals(ctx context.Context, name string, portals []string) error
	// Revocation returns what NoteRevocation has last stored for a lost array, or the zero value.
	Revocation(ctx context.Context, name string) (Revocation, error)
	NoteRevocation(ctx context.Context, name string, r Revocation) error
}

// losses caches the store's, so that no call depends on the store once that has been read. It only grows.
type losses struct {
	mu     sync.Mutex
	read   bool
	byName map[string]Loss
}

func (l *losses) add(found []Loss) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byName == nil {
		l.byName = map[string]Loss{}
	}
	for _, loss := range found {
		l.byName[loss.Array] = l.byName[loss.Array].Merge(loss)
	}
	l.read = true
}

func (l *losses) wereRead() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.read
}

func (l *losses) of(name string) (Loss, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	loss, lost := l.byName[name]
	return loss, lost
}

func (l *losses) all() []Loss {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.SortedFunc(maps.Values(l.byName), func(a, b Loss) int { return cmp.Compare(a.Array, b.Array) })
}

func (s *serials) readLosses(ctx context.Context) (noted []Loss, err error) {
	if reader, ok := s.store.(LossReader); ok {
		noted, err = reader.Losses(ctx)
	}
	if err == nil {
		s.losses.add(noted)
	}
	return noted, err
}

// ReadLosses takes up the losses that the store has now. [Array.Verify] reads them only once.
func (f *Fleet) ReadLosses(ctx context.Context) error {
	_, err := f.serials.readLosses(ctx)
	return err
}

// SyncLosses is ReadLosses for the active controller, which also writes back what the store has forgotten.
func (f *Fleet) SyncLosses(ctx context.Context) error {
	noted, err := f.serials.readLosses(ctx)
	if err != nil {
		return err
	}
	return f.noteLosses(ctx, slices.DeleteFunc(f.Losses(), func(known Loss) bool {
		return slices.ContainsFunc(noted, func(n Loss) bool { return n.Array == known.Array && n.Revoked.IsZero() == known.Revoked.IsZero() })
	}))
}

func (f *Fleet) noteLosses(ctx context.Context, changed []Loss) error {
	if len(changed) == 0 {
		return nil
	}
	store, ok := f.serials.store.(LossStore)
	if !ok {
		return fmt.Errorf("the note of array %s is read-only here", changed[0].Array)
	}
	if err := store.NoteLosses(ctx, changed...); err != nil {
		return err
	}
	f.serials.losses.add(changed)
	return nil
}

// Losses returns the known losses in the order of their names, also those of arrays that have left the config.
func (f *Fleet) Losses() []Loss { return f.serials.losses.all() }

// Loss looks a name up among the [Fleet.Losses].
func (f *Fleet) Loss(name string) (Loss, bool) { return f.serials.losses.of(name) }

// InService returns the arrays that are not lost, in the config's order.
func (f *Fleet) InService() []*Array {
	return slices.DeleteFunc(slices.Clone(f.arrays), func(a *Array) bool {
		_, lost := f.Loss(a.Name)
		return lost
	})
}

// checkNotLost also holds back a lost array that returns under a new name: revoking its old grants would take
// any new ones with them.
func (a *Array) checkNotLost() error {
	if loss, lost := a.serials.losses.of(a.Name); lost {
		return loss.Err()
	}
	for _, loss := range a.serials.losses.all() {
		if loss.GrantsRemain() && loss.Serial == a.ProvenSerial() {
			return array.Errorf(array.ErrUnavailable, "it is the array that was declared lost as %s, and is not used until its old grants "+
				"are revoked: if that takes over a minute, csi-driver declare-lost %[1]s says why", loss.Array)
		}
	}
	return nil
}

// WaysBack returns the config's entries at which a lost array may answer again, under its old name or a new one.
// They are only for revoking its grants: they verify as long as they lead to its serial, though it is lost.
func (f *Fleet) WaysBack(loss Loss) (ways []*Array) {
	if !loss.GrantsRemain() {
		return nil
	}
	for _, a := range f.arrays {
		if a.Name == loss.Array || a.ProvenSerial() == loss.Serial {
			way := &Array{Config: a.Config, serials: &serials{store: &SerialMemory{}}}
			way.Serial = loss.Serial
			ways = append(ways, way)
		}
	}
	return ways
}

// NoteRevoked records that the array of this serial has none of its old grants left. Only once the store has that
// may it be used under a new name, or the next controller would revoke again.
func (f *Fleet) NoteRevoked(ctx context.Context, serial string) error {
	changed := f.Unrevoked(serial)
	for i := range changed {
		changed[i].Revoked = time.Now()
	}
	return f.noteLosses(ctx, changed)
}

// NotePortals asks an array for its portals and stores them, where the store can hold losses.
func (a *Array) NotePortals(ctx context.Context) error {
	store, stores := a.serials.store.(LossStore)
	describer, describes := a.Backend.(array.Describer)
	if !stores || !describes {
		return nil
	}
	if err := a.VerifyNow(ctx); err != nil {
		return err
	}
	description, err := describer.Describe(ctx)
	if err != nil || len(description.Portals) == 0 {
		return err
	}
	return store.NotePortals(ctx, a.Name, description.Portals)
}
