package pair

import (
	"context"
	"fmt"
	"io"

	"github.com/lunar-csi/lunar/internal/agent/daemon"
	"github.com/lunar-csi/lunar/internal/agent/observe"
	"github.com/lunar-csi/lunar/internal/agent/pair/cluster"
	"github.com/lunar-csi/lunar/internal/agent/pair/drbd"
	"github.com/lunar-csi/lunar/internal/base/report"
)

// Status prints the roles and the replication, and on the active host what its agent sees.
func (m Member) Status(ctx context.Context, out io.Writer) error {
	state, err := drbd.Read()
	if err != nil {
		return err
	}
	if !state.Up() && diskHasFailed() {
		state.Own.Disk = drbd.Diskless
	}
	p, votes := report.NewPrinter(out), cluster.ReadVotes(ctx)
	m.printRoles(p, state, votes)
	// An agent whose I/O is held may not answer.
	if !m.Agent().Mounted() || state.Held {
		observe.PrintFindings(p, m.findings(state, votes))
		return nil
	}
	p.Line(report.Plain, "")
	return daemon.Status(ctx, daemon.DefaultConfigDir, out)
}

func (m Member) printRoles(p *report.Printer, state drbd.State, votes cluster.Votes) {
	row := func(label, name string, side drbd.Side, seen bool) []report.Cell {
		tone, role, witness := report.Warning, "standby", "-"
		switch {
		case !seen:
			role = "missing"
		case side.Primary:
			role = "active"
		case side.Disk != drbd.UpToDate:
			role = "waiting"
		}
		if hasVote, present := votes[name]; hasVote {
			witness = "votes"
		} else if present {
			witness = "missing"
		}
		if seen && side.Disk == drbd.UpToDate && votes[name] {
			tone = report.Plain
		}
		if side.Disk == "" || side.Disk == drbd.Unknown {
			side.Disk = "-"
		}
		return report.Row(tone, label, role, string(side.Disk), witness)
	}
	p.Table([][]report.Cell{
		report.Row(report.Strong, "HOST", "ROLE", "DISK", "WITNESS"),
		row(m.Self.Name+" (this one)", m.Self.Name, state.Own, true),
		row(m.Peer.Name, m.Peer.Name, state.Peer, state.Connected()),
	})
	p.Line(report.Plain, "Replication: %s", m.describe(state))
}

func (m Member) describe(state drbd.State) string {
	switch {
	case !state.Up():
		return "not running"
	case state.Held:
		return fmt.Sprintf("I/O is held until %s is known not to serve, or a disk is back", m.Peer.Name)
	case state.InSync():
		return "in sync"
	case state.Resyncing():
		return fmt.Sprintf("resyncing %s, %.0f%% done, %s to go", m.behind(state).Name, state.ResyncPercent, report.Bytes(state.BehindBytes))
	case state.Connected():
		return "connected, with one disk"
	case state.BehindBytes > 0:
		return fmt.Sprintf("not connected (%s), %s to resync", state.Connection, report.Bytes(state.BehindBytes))
	}
	return fmt.Sprintf("not connected (%s)", state.Connection)
}
