//go:build pair

package pair

import (
	"errors"
	"flag"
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
		if !rig.Replication(t.Context(), standby).Own.Primary {
			return errors.New("the standby has not taken over")
		}
		return nil
	})
	require.False(t, active.Running(), "it must have reset itself by now")
	w.notePause("an active host that is cut off")
	mend()
	w.finish()
}

func TestAFrozenHostAcknowledgesNothingOnceItThaws(t *testing.T) {
	for _, way := range []struct {
		name         string
		freeze, thaw func(*lab.VM) error
	}{
		{"with its watchdog running", (*lab.VM).Freeze, (*lab.VM).Thaw},
		{"with its watchdog stopped too", (*lab.VM).Pause, (*lab.VM).Resume},
	} {
		t.Run(way.name, func(t *testing.T) {
			active, standby := begin(t)
			w := startWriter(t)
			require.NoError(t, way.freeze(active))
			t.Cleanup(func() { _ = way.thaw(active) })
			w.notePause("a frozen active host")
			require.NoError(t, way.thaw(active))
			awaitReset(t, active)
			w.notePause("its thaw, " + way.name)
			// What the old host had acknowledged would be on its own disk alone, which the resync overwrites.
			now, _ := pair.Settle(t)
			assert.Equal(t, standby.Name, now.Name)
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
