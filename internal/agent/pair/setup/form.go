package setup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lunar-csi/lunar/internal/agent/daemon"
	"github.com/lunar-csi/lunar/internal/agent/pair/cluster"
	"github.com/lunar-csi/lunar/internal/agent/pair/drbd"
	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
)

const settleTimeout = 5 * time.Minute

// await takes a check's error for a reason to try again, and reports the last one if the time runs out.
func await(ctx context.Context, what string, check func(context.Context) (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	var cause error
	gaveUp := wait.UntilRemote(ctx, func() (done bool, _ error) {
		done, err := check(ctx)
		if ctx.Err() == nil {
			cause = err
		}
		return done && err == nil, nil
	})
	if gaveUp != nil {
		return fmt.Errorf("wait for %s: %w: see array-agent status and crm_mon -1 on both hosts, and repeat each init or join that has not succeeded", what, errors.Join(gaveUp, cause))
	}
	return nil
}

// awaitCluster returns Pacemaker's status once both hosts are in it, and so have the same config.
func (h host) awaitCluster(ctx context.Context) (status cluster.Status, err error) {
	h.printer.Line(report.Plain, "Waiting for the cluster.")
	err = await(ctx, "both hosts and the witness to be in the cluster", func(ctx context.Context) (_ bool, err error) {
		if votes := cluster.ReadVotes(ctx); !votes[h.Self.Name] || !votes[h.Peer.Name] {
			return false, nil
		}
		status, err = cluster.Read(ctx)
		return status.Leader.Quorate && status.Host(h.Self.Name).Online && status.Host(h.Peer.Name).Online, err
	})
	return status, err
}

// connect brings DRBD up by hand only while Pacemaker does not look after it yet.
func (h host) connect(ctx context.Context, status cluster.Status) error {
	if status.Array().ID == "" {
		if err := drbd.Admin(ctx, "adjust"); err != nil {
			return err
		}
	}
	return await(ctx, "DRBD to connect to "+h.Peer.Name, func(context.Context) (bool, error) {
		state, err := drbd.Read()
		return state.Connected(), err
	})
}

func (h host) awaitPeer(ctx context.Context) error {
	status, err := h.awaitCluster(ctx)
	if err != nil {
		return err
	}
	return h.connect(ctx, status)
}

// form makes the array, unless the cluster has it, and waits until it is served.
func (h host) form(ctx context.Context) (daemon.Handover, error) {
	// A new token must not have to wait for a peer or a witness that is away.
	if status, err := cluster.Read(ctx); err == nil && status.Active() == h.Self.Name {
		return h.Agent().Init(ctx, agentSetup(h.Config))
	}
	status, err := h.awaitCluster(ctx)
	if err != nil {
		return daemon.Handover{}, err
	}
	if status.Array().ID == "" {
		if err := h.makeArray(ctx, status); err != nil {
			return daemon.Handover{}, fmt.Errorf("make the array: %w", err)
		}
	}
	err = await(ctx, "a host to serve", func(ctx context.Context) (_ bool, err error) {
		status, err = cluster.Read(ctx)
		return status.Active() != "", err
	})
	if err != nil || status.Active() != h.Self.Name {
		return daemon.Handover{}, err
	}
	return h.Agent().Init(ctx, agentSetup(h.Config))
}

// makeArray leaves this host primary, which Pacemaker then keeps.
func (h host) makeArray(ctx context.Context, status cluster.Status) error {
	if err := h.connect(ctx, status); err != nil {
		return err
	}
	h.printer.Line(report.Plain, "Making the pool.")
	state, err := drbd.Read()
	if err == nil && state.Own.Disk == drbd.Inconsistent && state.Peer.Disk == drbd.Inconsistent {
		// Both disks are all zeros, and so equal without a resync.
		err = drbd.Admin(ctx, "new-current-uuid", "--clear-bitmap")
	}
	if err != nil {
		return err
	}
	if err := drbd.Admin(ctx, "primary"); err != nil {
		return err
	}
	agent := h.Agent()
	if err := agent.Pool.MakeOn(ctx, drbd.Device); err != nil {
		return err
	}
	if err := agent.Pool.MountFrom(drbd.Device); err != nil {
		return err
	}
	_, err = agent.Init(ctx, agentSetup(h.Config))
	// Pacemaker would take a mounted pool for an array that has started.
	if err := errors.Join(err, agent.Pool.Unmount(ctx)); err != nil {
		return err
	}
	_, err = hostexec.Command{
		Name: "cibadmin", Args: []string{"--modify", "--scope=configuration", "--xml-pipe"}, Stdin: settings{Config: h.Config}.render("pacemaker.xml"),
	}.Run(ctx)
	return err
}
