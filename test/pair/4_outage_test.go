//go:build pair

package pair

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

// requireWaiting boots a host whose peer is off, and gives Pacemaker the time to promote it wrongly.
func requireWaiting(t *testing.T, w *writer, vm, peer *lab.VM) {
	t.Helper()
	require.NoError(t, vm.PowerOn(t.Context()))
	before := w.count()
	rig.Eventually(t, func() error {
		if !rig.AwaitReplication(t.Context(), vm, "WFConnection").Up() {
			return errors.New("DRBD has not started")
		}
		return nil
	})
	rig.Sh(t, vm, `crm_resource --wait --timeout=2min`)
	awaitStatus(t, vm, "WaitingForPeer", "Consistent", "caught up with "+peer.Name)
	refused(t, vm, pairCommand("replace"), "may be behind")
	refused(t, vm, pairCommand("handover"), "nothing was handed over")
	_, err := vm.Run(t.Context(), "drbdadm", "primary", "lunar")
	require.ErrorContains(t, err, "Need access to UpToDate data", "not even DRBD's own command may promote it")
	require.False(t, rig.Replication(t.Context(), vm).Own.Primary)
	require.Equal(t, before, w.count())
}

func TestAStaleStandbyThatReturnsFirstWaits(t *testing.T) {
	active, standby := begin(t)
	w := startWriter(t)
	require.NoError(t, standby.PowerOff(t.Context()))
	w.notePause("a power cut of the standby")
	w.pause()
	require.NoError(t, active.PowerOff(t.Context()))
	requireWaiting(t, w, standby, active)

	// The other is provably the newer, so it needs no peer.
	require.NoError(t, errors.Join(standby.PowerOff(t.Context()), active.PowerOn(t.Context())))
	w.pause()
	now, _ := pair.Settle(t)
	assert.Equal(t, active.Name, now.Name)
	w.finish()
}

func TestAStaleStandbyStaysOutWhenTheOnlyGoodDiskFails(t *testing.T) {
	active, standby := begin(t)
	w := startWriter(t)
	mend := cut(t, standby, lab.Replication)
	w.notePause("a cut replication link")
	// Only until the reset, after which the boot's hook makes the disk anew.
	_, _ = active.Exec(t.Context(), lab.Command{Timeout: 15 * time.Second, Argv: lab.Shell(
		`dmsetup reload pair --table "0 $(blockdev --getsz "$1") error"; dmsetup resume --nolockfs pair`, rig.PairDisk)})
	mend()
	awaitReset(t, active)
	awaitStatus(t, standby, "WaitingForPeer", "Outdated", "bring that host back")
	pair.Settle(t)
	w.finish()
}

func TestBothHostsLosePower(t *testing.T) {
	for _, order := range []string{"the active host returns first", "the standby returns first"} {
		t.Run(order, func(t *testing.T) {
			first, second := begin(t)
			if order == "the standby returns first" {
				first, second = second, first
			}
			w := startWriter(t)
			require.NoError(t, errors.Join(first.PowerOff(t.Context()), second.PowerOff(t.Context())))
			requireWaiting(t, w, first, second)
			pair.Settle(t)
			w.finish()
		})
	}
}
