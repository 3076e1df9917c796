// Package fleet holds the configured arrays, and proves that each is the array that its name stands for.
package fleet

import (
	"fmt"
	"net/netip"

	"github.com/lunar-csi/lunar/internal/ids"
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
	f := &Fleet{cluster: cluster, serials: &serials{}}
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
		if most := config.Backend.Traits().MaxNameLength; most < ids.ShortestName(cluster) {
			return nil, fmt.Errorf("array %s allows names of %d characters: shorten cluster %q by %d",
				config.Name, most, cluster, ids.ShortestName(cluster)-most)
		}
		f.arrays = append(f.arrays, &Array{Config: config, serials: f.serials})
	}
	return f, nil
}

// Cluster returns the name that marks what this cluster owns.
func (f *Fleet) Cluster() string { return f.cluster }

// Arrays returns the arrays in the config's order. The caller must not change the slice.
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
