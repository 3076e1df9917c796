package pair

import (
	"context"
	"errors"
	"fmt"

	"github.com/lunar-csi/lunar/internal/agent/pair/drbd"
)

// Resource is what Pacemaker starts, watches and stops. It bounds each call, and resets a host whose Stop fails.
type Resource interface {
	Start(ctx context.Context) error
	// Monitor returns an error for a resource that has failed.
	Monitor(ctx context.Context) (running bool, err error)
	Stop(ctx context.Context) error
}

// Open returns the resource of this kind: "link", or else the array.
func Open(kind string) Resource {
	switch m, err := Load(); {
	case err != nil:
		state, _ := drbd.Read()
		return unusable{cause: err, mayRun: kind != "link" && state.Own.Primary}
	case kind == "link":
		return Link{m}
	default:
		return Array{m}
	}
}

// unusable is a resource on a host without a config. It stops where nothing can be running, so that the host is not reset at each boot.
type unusable struct {
	cause  error
	mayRun bool
}

func (u unusable) Start(context.Context) error { return u.cause }

func (u unusable) Monitor(ctx context.Context) (bool, error) { return false, u.Stop(ctx) }

func (u unusable) Stop(context.Context) error {
	if u.mayRun {
		return u.cause
	}
	return nil
}

// Array is the agent with its pool, on the host that has the device.
type Array struct{ Member }

func (a Array) Start(ctx context.Context) error {
	if state, err := drbd.Read(); err != nil || !state.Own.Primary {
		return errors.Join(fmt.Errorf("%s does not have the replicated device: see array-agent status", a.Self.Name), err)
	}
	return a.Agent().Start(ctx)
}

func (a Array) Monitor(context.Context) (bool, error) {
	if !a.Agent().Mounted() {
		return false, nil
	}
	return true, a.Agent().Check()
}

func (a Array) Stop(ctx context.Context) error { return a.Agent().StandDown(ctx) }
