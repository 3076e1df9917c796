// Package fleet holds the configured arrays, checks by their serials that none has been swapped for another,
// and knows which have been declared lost.
package fleet

import (
	"fmt"
	"maps"
	"net/netip"
	"strings"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/pkg/array"
)

// Config is one array's entry in the config.
type Config struct {
	Name    string
	Backend array.Array
	// Serial, if set, refuses any other array.
	Serial string
	// Topology holds the labels of the nodes that reach the array; without any, all do.
	Topology map[string]string
	// PortalNetworks, if set, leaves out the portals in other networks.
	PortalNetworks []netip.Prefix
}

// Fleet is the arrays of one version of the config. It does not change.
type Fleet struct {
	cluster string
	arrays  []*Array
	serials *serials
}

// New builds a fleet without contacting any array. On a reload, previous is the fleet in use, which hands
// on the serials that it has seen; at the start it is nil.
func New(cluster string, configs []Config, previous *Fleet) (*Fleet, error) {
	f := &Fleet{cluster: cluster, serials: &serials{store: &SerialMemory{}}}
	if previous != nil {
		if previous.cluster != cluster {
			return nil, fmt.Errorf("cluster cannot change from %q to %q: the existing volumes would belong to another cluster",
				previous.cluster, cluster)
		}
		f.serials = previous.serials
	}
	for _, config := range configs {
		if _, taken := f.Lookup(config.Name); taken {
			return nil, fmt.Errorf("two arrays are named %s", config.Name)
		}
		if err := checkLengths(cluster, config); err != nil {
			return nil, err
		}
		f.arrays = append(f.arrays, &Array{Config: config, serials: f.serials})
	}
	return f, nil
}

// checkLengths makes sure, before anything is created, that every name and ID will fit.
func checkLengths(cluster string, config Config) error {
	traits := config.Backend.Traits()
	if excess := ids.ShortestName(cluster) - traits.MaxNameLength; excess > 0 {
		return fmt.Errorf("array %s allows names of %d characters: shorten cluster %q by %d",
			config.Name, traits.MaxNameLength, cluster, excess)
	}
	if excess := len(ids.ID{Array: config.Name}.String()) + traits.MaxHandleLength - ids.MaxIDLength; excess > 0 {
		return fmt.Errorf("array %s would have volume IDs over %d bytes: shorten its name by %d", config.Name, ids.MaxIDLength, excess)
	}
	return nil
}

// TopologyOf adds to an array's configured topology what its back end knows to hold.
func TopologyOf(backend array.Array, configured map[string]string) (map[string]string, error) {
	fixed := backend.Traits().Topology
	if len(fixed) == 0 {
		return configured, nil
	}
	topology := maps.Clone(fixed)
	for key, value := range configured {
		if known, isFixed := fixed[key]; isFixed && known != value {
			return nil, fmt.Errorf("topology key %s is %q, and its volumes are in %q: leave the key out", key, value, known)
		}
		topology[key] = value
	}
	return topology, nil
}

// Cluster returns the name that marks what this cluster owns.
func (f *Fleet) Cluster() string { return f.cluster }

// Arrays returns the arrays in the config's order, lost ones included. The caller must not change the slice.
func (f *Fleet) Arrays() []*Array { return f.arrays }

// Lookup finds an array by name.
func (f *Fleet) Lookup(name string) (*Array, bool) {
	for _, a := range f.arrays {
		if a.Name == name {
			return a, true
		}
	}
	return nil, false
}

// Names lists arrays for a message.
func Names(arrays []*Array) string {
	names := make([]string, len(arrays))
	for i, a := range arrays {
		names[i] = a.Name
	}
	return strings.Join(names, ", ")
}
