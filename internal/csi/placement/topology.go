// Package placement decides where a volume goes and how large it is, without contacting any array.
package placement

import (
	"maps"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/fleet"
)

// Candidates returns the arrays that meet the requirement: first by preferred topology, then by requisite, then
// as given. The same request always gets the same order, so a retry goes where the first try went.
func Candidates(arrays []*fleet.Array, requirement *csi.TopologyRequirement) []*fleet.Array {
	requisite := requirement.GetRequisite()
	wanted := slices.Concat(requirement.GetPreferred(), requisite)
	rank := map[*fleet.Array]int{}
	var ordered []*fleet.Array
	for _, a := range arrays {
		if len(requisite) == 0 || firstReaching(requisite, a) < len(requisite) {
			ordered, rank[a] = append(ordered, a), firstReaching(wanted, a)
		}
	}
	slices.SortStableFunc(ordered, func(a, b *fleet.Array) int { return rank[a] - rank[b] })
	return ordered
}

// firstReaching returns the index of the first topology that reaches the array, else their count.
func firstReaching(topologies []*csi.Topology, a *fleet.Array) int {
	reaches := func(t *csi.Topology) bool {
		return labels.SelectorFromSet(a.Topology).Matches(labels.Set(t.GetSegments()))
	}
	if i := slices.IndexFunc(topologies, reaches); i >= 0 {
		return i
	}
	return len(topologies)
}

// Topology returns where the array's volumes can be used. It always asks for the key that every node reports: the
// scheduler goes by labels alone, and would otherwise put a pod on a node where the driver has never registered.
func Topology(a *fleet.Array) []*csi.Topology {
	segments := map[string]string{ids.TopologyKey: "true"}
	maps.Copy(segments, a.Topology)
	return []*csi.Topology{{Segments: segments}}
}
