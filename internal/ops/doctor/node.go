package doctor

import (
	"context"
	"net/netip"
	"slices"
	"sync"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/fleet"
)

// Route is what a node, which has no config, must be told in order to check its way to an array.
type Route struct {
	Array          string         `json:"array"`
	Portals        []string       `json:"portals"`
	PortalNetworks []netip.Prefix `json:"portalNetworks,omitempty"`
	// Topology is set if the node may lie outside it.
	Topology map[string]string `json:"topology,omitempty"`
}

// Node checks this host, and its way to each array's portals.
func Node(ctx context.Context, options HostOptions, routes []Route) []Check {
	host := sync.OnceValue(func() []Check { return Host(ctx, options) })
	ways := wait.All(routes, func(route Route) []Check {
		a := &fleet.Array{Config: fleet.Config{Name: route.Array, Topology: route.Topology, PortalNetworks: route.PortalNetworks}}
		checks := examination{a, host}.portals(ctx, route.Portals)
		for i := range checks {
			checks[i].Detail = "array " + route.Array + ": " + checks[i].Detail
		}
		return checks
	})
	return slices.Concat(host(), slices.Concat(ways...))
}
