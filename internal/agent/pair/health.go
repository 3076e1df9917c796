package pair

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/lunar-csi/lunar/internal/agent/pair/cluster"
	"github.com/lunar-csi/lunar/internal/agent/pair/drbd"
	"github.com/lunar-csi/lunar/internal/agent/wire"
	"github.com/lunar-csi/lunar/internal/base/wait"
)

const votesInterval = 10 * time.Second

// Watch returns the pair's findings for the agent. The votes take a program to read, so they are read in the background.
func (m Member) Watch(ctx context.Context) func() []wire.Finding {
	var votes atomic.Pointer[cluster.Votes]
	votes.Store(&cluster.Votes{})
	refresh := func(ctx context.Context) { votes.Store(new(cluster.ReadVotes(ctx))) }
	go func() {
		refresh(ctx)
		wait.Every(ctx, votesInterval, refresh)
	}()
	return func() []wire.Finding {
		state, err := drbd.Read()
		if err != nil {
			return []wire.Finding{degraded("PeerMissing", "the replication's state is unknown: %v", err)}
		}
		return m.findings(state, *votes.Load())
	}
}

func degraded(reason, format string, args ...any) wire.Finding {
	return wire.Finding{Severity: wire.Degraded, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func (m Member) findings(state drbd.State, votes cluster.Votes) []wire.Finding {
	findings := m.copyFindings(state, votes)
	var unheard []string
	for _, host := range m.Hosts {
		if hasVote, present := votes[host.Name]; present && !hasVote {
			unheard = append(unheard, host.Name)
		}
	}
	if len(unheard) > 0 {
		findings = append(findings, degraded("WitnessMissing",
			"the witness at %s gives %s no vote, so the loss or reboot of a host may stop the array: check that machine and its port %d, and corosync-qdevice on the hosts",
			m.Witness, strings.Join(unheard, " and "), WitnessPort))
	}
	return findings
}

// WitnessPort is corosync-qnetd's.
const WitnessPort = 5403

func (m Member) copyFindings(state drbd.State, votes cluster.Votes) []wire.Finding {
	_, peerIsUp := votes[m.Peer.Name]
	advice := "bring it back, or run array-agent pair replace"
	if peerIsUp {
		advice = fmt.Sprintf("it is up, so check the link to %s, and array-agent status there", m.Peer.Replication)
	}
	var found wire.Finding
	switch {
	case state.InSync():
		return nil
	case state.Own.Disk == drbd.Diskless:
		found = diskFailed(m.Self)
	case !state.Up():
		found = degraded("NotReplicating", "DRBD is not running on %s: Pacemaker starts it once this host has a quorum and its disk %s: see crm_mon -1",
			m.Self.Name, m.Disk)
	case state.Connected() && state.Peer.Disk == drbd.Diskless:
		found = diskFailed(m.Peer)
	case state.Resyncing():
		found = degraded("Resyncing", "%s is catching up, and cannot take over until it has: keep the other host running", m.behind(state).Name)
	case state.Own.Disk == drbd.UpToDate:
		found = degraded("PeerMissing", "%s gets no writes, so only %s has them all: %s", m.Peer.Name, m.Self.Name, advice)
	default:
		certainty := "is behind"
		if state.Own.Disk == drbd.Consistent {
			certainty = "may be behind"
		}
		if !peerIsUp {
			advice = "bring that host back"
		}
		found = degraded("WaitingForPeer", "the disk of %s is %s, so it %s, and does not serve before it has caught up with %s: %s",
			m.Self.Name, state.Own.Disk, certainty, m.Peer.Name, advice)
	}
	return []wire.Finding{found}
}

func diskFailed(host Host) wire.Finding {
	return degraded("DiskFailed", "the disk of %s has failed, so there is one copy: put in a blank disk, and run array-agent pair replace on the other host",
		host.Name)
}

// behind returns the target of a resync.
func (m Member) behind(state drbd.State) Host {
	if state.Own.Disk == drbd.UpToDate {
		return m.Peer
	}
	return m.Self
}
