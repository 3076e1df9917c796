package pair

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/lunar-csi/lunar/internal/agent/pair/cluster"
	"github.com/lunar-csi/lunar/internal/agent/pair/drbd"
	"github.com/lunar-csi/lunar/internal/base/wait"
)

// Verdict is an exit status of DRBD's fence-peer handler.
type Verdict int

// With any other status, DRBD keeps I/O held and refuses a promotion.
const (
	// Undecided leaves all as it is.
	Undecided    Verdict = 1
	PeerOutdated Verdict = 4
	PeerDown     Verdict = 7
)

// fenceTimeout is far above what Pacemaker takes to have a lost host reset.
const fenceTimeout = 3 * time.Minute

// A host asks its peer to mark its own disk as outdated, and the peer answers with the same random value.
var (
	request = cluster.Attribute{Name: "lunar-outdate-request", Private: true}
	answer  = cluster.Attribute{Name: "lunar-outdate-answer", Private: true}
)

// FencePeer is what DRBD waits for, with I/O held, before this host may write without its peer.
//
// DRBD's own handler for Pacemaker only places a constraint. It also promotes a disk that is merely Consistent, and
// that of drbd-utils 9.22 cannot tell from Pacemaker 3 that a host has been reset.
func (m Member) FencePeer(ctx context.Context) (Verdict, error) {
	bounded, cancel := context.WithTimeout(ctx, fenceTimeout)
	defer cancel()
	verdict, question := Undecided, question{value: rand.Text()}
	err := wait.UntilRemote(bounded, func() (bool, error) {
		state, err := drbd.Read()
		if err != nil || !mayGoAlone(state) {
			return true, err
		}
		if hasMissedTime() {
			return true, reset("this machine was paused along with its watchdog, and its peer may have gone on without it")
		}
		// A link that flaps leaves two of these running.
		verdict = PeerOutdated
		if state.Peer.Disk != drbd.Outdated {
			verdict = m.tryFence(bounded, &question)
		}
		return verdict != Undecided, nil
	})
	if question.asked {
		// Left standing, it would outdate the peer at a moment when that should take over.
		_ = request.Set(ctx, m.Self.Name, "")
	}
	if state, _ := drbd.Read(); errors.Is(err, context.DeadlineExceeded) && state.Held {
		err = reset(m.Peer.Name + " has neither answered nor been reset, and nothing else would end the wait")
	}
	if err != nil {
		return Undecided, fmt.Errorf("make sure that %s cannot serve: %w", m.Peer.Name, err)
	}
	return verdict, nil
}

// reset is for a host that has acknowledged no write alone, and so loses none. The reason reaches the console.
func reset(reason string) error {
	_ = os.WriteFile("/dev/kmsg", []byte("<2>array-agent: resetting this host: "+reason+"\n"), 0)
	return errors.Join(errors.New(reason), os.WriteFile("/proc/sysrq-trigger", []byte("b"), 0))
}

func mayGoAlone(state drbd.State) bool { return state.Own.Disk == drbd.UpToDate && !state.Connected() }

type question struct {
	value string
	asked bool
}

// tryFence takes each error for a reason to try again, since the cluster may be choosing a leader.
func (m Member) tryFence(ctx context.Context, q *question) Verdict {
	if q.asked {
		if answered, _ := answer.Get(ctx, m.Peer.Name); answered == q.value {
			return PeerOutdated
		}
	}
	if status, err := cluster.Read(ctx); err == nil && status.DiskIsDown(m.Peer.Name) {
		return PeerDown
	}
	q.asked = true
	_ = request.Set(ctx, m.Self.Name, q.value)
	return Undecided
}

// mayYield reports whether a host would let its peer go on alone. One that has written alone itself is the newer.
func mayYield(state drbd.State) bool {
	isNewer := state.Own.Disk == drbd.UpToDate && (state.Peer.Disk == drbd.Outdated || state.Peer.Disk == drbd.Inconsistent)
	return !state.Connected() && !state.Own.Primary && !isNewer
}

// answerPeer marks this host's disk as outdated, if the peer has asked for that.
func (m Member) answerPeer(ctx context.Context) error {
	asked, err := request.Get(ctx, m.Peer.Name)
	if err != nil || asked == "" {
		return err
	}
	if answered, _ := answer.Get(ctx, m.Self.Name); answered == asked {
		return nil
	}
	// Only a state that is newer than the request answers it.
	state, err := drbd.Read()
	if err != nil || !mayYield(state) {
		return err
	}
	if state.Own.Disk == drbd.UpToDate {
		if err := drbd.Admin(ctx, "outdate"); err != nil {
			return err
		}
	}
	return answer.Set(ctx, m.Self.Name, asked)
}
