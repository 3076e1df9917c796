package pair

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/agent/pair/drbd"
)

// Resource is what Pacemaker starts, watches and stops. It bounds each call, and resets a host whose Stop fails.
type Resource interface {
	Start(ctx context.Context) error
	// Monitor returns an error for a resource that has failed.
	Monitor(ctx context.Context) (running bool, err error)
	Stop(ctx context.Context) error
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

// Link runs on both hosts, and does its work when it is monitored: it answers FencePeer, and reconnects DRBD.
type Link struct{ Member }

const linkRunningFile = "/run/array-agent-link"

func (Link) Start(context.Context) error { return os.WriteFile(linkRunningFile, nil, 0o600) }

func (l Link) Monitor(ctx context.Context) (bool, error) {
	if _, err := os.Stat(linkRunningFile); err != nil {
		return false, ignoreAbsent(err)
	}
	state, err := drbd.Read()
	if err == nil {
		err = l.answerPeer(ctx, state)
	}
	// DRBD stops trying once it has met a second primary, such as a host that is about to be reset.
	if err == nil && state.StandsAlone() && state.Own.Primary {
		err = drbd.Admin(ctx, "connect")
	}
	if err != nil {
		// A restart would mend none of this, and the next monitor tries again.
		klog.ErrorS(err, "Could not tend the replication link")
	}
	return true, nil
}

func (Link) Stop(context.Context) error { return ignoreAbsent(os.Remove(linkRunningFile)) }

func ignoreAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
