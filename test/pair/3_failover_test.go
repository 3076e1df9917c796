//go:build pair

package pair

import (
	"errors"
	"flag"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/agent/pair/drbd"
	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

var cuts = flag.Int("cuts", 5, "how often to cut the active host's power")

func TestPowerCutsInTurn(t *testing.T) {
	active, standby := begin(t)
	w := startWriter(t)
	for range *cuts {
		require.NoError(t, active.PowerOff(t.Context()))
		w.notePause("a power cut")
		awaitFindings(t, "PeerMissing")
		now, _ := pair.Settle(t)
		require.Equal(t, standby.Name, now.Name, "a host that returns stays the standby")
		active, standby = standby, active
		w.notePause("a host's return and resync")
	}
	w.finish()
	rig.Sh(t, active, `array-agent pair handover`)
	w.verify()
}

func TestOnlyTheReplicationLinkIsCut(t *testing.T) {
	active, standby := begin(t)
	w := startWriter(t)
	mend := cut(t, standby, lab.Replication)
	w.notePause("a cut replication link")
	assert.Equal(t, drbd.Outdated, rig.Replication(t.Context(), standby).Own.Disk, "the standby must know before a write goes on without it")
	awaitStatus(t, standby, "WaitingForPeer", "is behind", "check the link")
	awaitFindings(t, "PeerMissing")
	refused(t, active, pairCommand("handover"), standby.Name+" is behind")
	mend()
	for _, vm := range pair.Hosts {
		require.True(t, vm.Running(), "a cut link is no reason for a reset")
	}
	pair.Settle(t)
	rig.Sh(t, active, `array-agent pair handover`)
	w.finish()
}

func TestAnActiveHostThatOnlyTheNodeReachesNeverServesBesideTheOther(t *testing.T) {
	active, standby := begin(t)
	w := startWriter(t)
	mend := cut(t, active, lab.Replication, lab.Management)
	rig.Eventually(t, func() error {
		if !rig.AwaitReplication(t.Context(), standby, "ro:Primary").Own.Primary {
			return errors.New("the standby has not taken over")
		}
		return nil
	})
	require.False(t, active.Running(), "it must have reset itself by now")
	w.notePause("an active host that is cut off")
	mend()
	w.finish()
}

// lastNumber finds the last record that scribe has printed on a console.
var lastNumber = regexp.MustCompile(`(?ms).*^(\d+)\r?$`)

func TestAFrozenHostAcknowledgesNothingOnceItThaws(t *testing.T) {
	for _, way := range []struct {
		name         string
		freeze, thaw func(*lab.VM) error
		losePeer     bool
	}{
		{"with its watchdog running", (*lab.VM).Freeze, (*lab.VM).Thaw, false},
		{"with its watchdog stopped too", (*lab.VM).Pause, (*lab.VM).Resume, false},
		{"with its watchdog stopped, and the newer host lost", (*lab.VM).Pause, (*lab.VM).Resume, true},
	} {
		t.Run(way.name, func(t *testing.T) {
			active, standby := begin(t)
			w := startWriter(t)
			// The node has moved on by the thaw, so a second writer stays on the frozen host, and tells its console.
			const probe = "/etc/array-agent/probe"
			require.NoError(t, errors.Join(active.Install(t.Context(), "./test/lab/cmd/scribe"), standby.Install(t.Context(), "./test/lab/cmd/scribe")))
			rig.Sh(t, active, `systemd-run --property=StandardOutput=tty scribe write "$1"; until [[ -s $1 ]]; do sleep 1; done; sleep 1`, probe)
			require.NoError(t, way.freeze(active))
			t.Cleanup(func() { _ = way.thaw(active) })
			w.notePause("a frozen active host")
			kept, err := strconv.Atoi(rig.Sh(t, standby, `scribe check "$1"; rm "$1"`, probe))
			require.NoError(t, err)
			if way.losePeer {
				require.NoError(t, standby.PowerOff(t.Context()))
			}

			require.NoError(t, way.thaw(active))
			awaitReset(t, active)
			console := lab.Process(active.Name).Tail(60)
			match := lastNumber.FindStringSubmatch(console)
			require.NotNil(t, match, console)
			acknowledged, _ := strconv.Atoi(match[1])
			assert.LessOrEqual(t, acknowledged, kept, "the last record that the frozen host has acknowledged")
			if !way.losePeer {
				w.notePause("its thaw, " + way.name)
				require.True(t, rig.Replication(t.Context(), standby).Own.Primary)
			}
			pair.Settle(t)
			w.finish()
		})
	}
}

func TestAStandDownThatHangsEndsInAReset(t *testing.T) {
	active, standby := begin(t)
	w := startWriter(t)
	// The writes in flight can now neither end nor be given up, so LIO waits for ever.
	rig.Sh(t, active, `fsfreeze --freeze "$(findmnt --noheadings --output TARGET /dev/drbd0)"`)
	rig.Sh(t, active, `systemd-run array-agent pair handover`)
	awaitReset(t, active)
	w.notePause("a stand-down that hangs")
	assert.True(t, rig.Replication(t.Context(), standby).Own.Primary)
	w.finish()
}
