package remote

import (
	"context"
	"fmt"

	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/ops/driverpods"
	"github.com/lunar-csi/lunar/pkg/array"
)

// Purpose is what the arrays are opened for.
type Purpose bool

// The purposes. Only the second allows Import and Release.
const (
	ToLook     Purpose = false
	ToTakeOver Purpose = true
)

// Arrays is a [config.Arrays] whose back ends are in a controller's pod. Its config has only the common keys.
type Arrays struct {
	config     *config.Config
	fleet      *fleet.Fleet
	connection *connection
}

// Open reaches a controller, and no array yet. The context bounds only that.
func Open(ctx context.Context, pods *driverpods.Set, purpose Purpose) (*Arrays, error) {
	c := &connection{pods: pods, purpose: purpose}
	first, err := c.session(ctx)
	if err != nil {
		return nil, fmt.Errorf("reach the arrays through the controller: %w", err)
	}
	opened := &Arrays{config: &config.Config{Cluster: first.greeting.Cluster}, connection: c}
	var members []fleet.Config
	for _, m := range first.greeting.Arrays {
		opened.config.Arrays = append(opened.config.Arrays, config.Array{Common: m.Common})
		members = append(members, fleet.Config{Name: m.Name, Backend: c.backendFor(m), Serial: m.Serial, Topology: m.Topology, PortalNetworks: m.PortalNetworks})
	}
	opened.fleet, err = fleet.New(first.greeting.Cluster, members, nil)
	if err != nil {
		opened.Close()
		return nil, fmt.Errorf("the config of pod %s: %w", first.pod.Name, err)
	}
	opened.fleet.KeepSerialsIn(&notes{losses: first.greeting.Losses})
	return opened, nil
}

// notes has the losses that the pod knows of. The pod itself compares each serial with the controller's note.
type notes struct {
	fleet.SerialMemory
	losses []fleet.Loss
}

func (n *notes) Losses(context.Context) ([]fleet.Loss, error) { return n.losses, nil }

func (c *connection) backendFor(m member) array.Array {
	if m.LocatesTargets {
		return targetLocator{backend{m, c}}
	}
	return backend{m, c}
}

// Config implements [config.Arrays].
func (a *Arrays) Config() *config.Config { return a.config }

// Fleet implements [config.Arrays].
func (a *Arrays) Fleet() *fleet.Fleet { return a.fleet }

// Namespace is that of the controller's pods.
func (a *Arrays) Namespace() string { return a.connection.pods.Namespace }

// Close ends the process in the pod.
func (a *Arrays) Close() { a.connection.close() }
