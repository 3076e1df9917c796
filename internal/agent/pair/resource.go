package pair

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/agent/pair/drbd"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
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

// Link runs on both hosts, and does its work when it is monitored.
type Link struct{ Member }

const linkRunningFile = "/run/array-agent-link"

func (Link) Start(ctx context.Context) error {
	// This only spares a failover the time. The agent tells of any module that it lacks.
	_, _ = hostexec.Run(ctx, "modprobe", "--all", "xfs", "loop", "dm_mod", "iscsi_target_mod", "target_core_file", "target_core_iblock")
	return os.WriteFile(linkRunningFile, nil, 0o600)
}

func (l Link) Monitor(ctx context.Context) (bool, error) {
	if _, err := os.Stat(linkRunningFile); err != nil {
		return false, ignoreAbsent(err)
	}
	if err := l.tend(ctx); err != nil {
		// A restart would mend none of this, and the next monitor tries again.
		klog.ErrorS(err, "Could not tend the replication link")
	}
	return true, nil
}

func (l Link) tend(ctx context.Context) error {
	state, err := drbd.Read()
	if err != nil {
		return err
	}
	err = noteTime(state.Connected())
	if mayYield(state) {
		err = errors.Join(err, l.answerPeer(ctx))
	}
	if command := linkCommand(state); command != "" {
		err = errors.Join(err, drbd.Admin(ctx, command))
	}
	return err
}

// linkCommand returns what DRBD needs to be told, if anything.
func linkCommand(state drbd.State) string {
	switch hasFailed := state.Own.Disk == drbd.Diskless; {
	case hasFailed && state.Up() && !state.Own.Primary && !state.StandsAlone():
		// Only beside a peer that is gone does the good disk note that it is the newer, which it needs to serve after a reboot.
		return "disconnect"
	case !hasFailed && state.StandsAlone():
		// DRBD stops trying once it has met a second primary, such as a host that is about to be reset.
		return "connect"
	}
	return ""
}

func (Link) Stop(context.Context) error { return ignoreAbsent(os.Remove(linkRunningFile)) }

func ignoreAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
