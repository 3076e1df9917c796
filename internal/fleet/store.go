package fleet

import (
	"context"
	"sync"
	"time"

	"k8s.io/klog/v2"
)

// noteLifetime is how long a cached serial is trusted. Asking the store again also writes the serial back,
// should the store have lost it.
const noteLifetime = 10 * time.Minute

// SerialStore keeps the first serial that was seen under each array's name.
type SerialStore interface {
	// Remember returns the serial that is noted for a name. If there is none, it notes this one first.
	Remember(ctx context.Context, name, serial string) (first string, err error)
}

// KeepSerialsIn replaces the fleet's own [SerialMemory], also for later reloads. Call it before any array is used.
func (f *Fleet) KeepSerialsIn(store SerialStore) { f.serials.store = store }

// SerialMemory is a [SerialStore] that ends with the process.
type SerialMemory struct{ byName sync.Map }

// Remember implements [SerialStore].
func (m *SerialMemory) Remember(_ context.Context, name, serial string) (string, error) {
	first, _ := m.byName.LoadOrStore(name, serial)
	return first.(string), nil
}

// serials outlives reloads, also those that drop a name for a while. It caches the store's notes, so that a
// fence does not depend on the store.
type serials struct {
	store  SerialStore
	cached sync.Map
	losses losses
}

type note struct {
	serial string
	read   time.Time
}

// lookUp returns the zero note for a name that has not been seen.
func (s *serials) lookUp(name string) note {
	stored, _ := s.cached.Load(name)
	cached, _ := stored.(note)
	return cached
}

// remember asks the store whenever the serial differs from the cached one: forget-serial may have removed that.
func (s *serials) remember(ctx context.Context, name, serial string) (first string, err error) {
	cached := s.lookUp(name)
	if cached.serial == serial && time.Since(cached.read) < noteLifetime {
		return serial, nil
	}
	first, err = s.store.Remember(ctx, name, serial)
	switch {
	case err != nil && cached == note{}:
		return "", err
	case err != nil:
		klog.ErrorS(err, "Going by the last known note of an array's serial", "array", name)
		first = cached.serial
	}
	s.cached.Store(name, note{serial: first, read: time.Now()})
	return first, nil
}
