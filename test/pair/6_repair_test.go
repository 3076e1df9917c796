//go:build pair

package pair

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

func TestTheActiveHostsDiskFailsAndIsReplaced(t *testing.T) {
	broken, other := begin(t)
	w := startWriter(t)
	require.NoError(t, rig.SetPairDisk(t.Context(), broken, rig.PairDiskMiB, "error"))
	awaitStatus(t, other, other.Name+" (this one)  active", "PeerMissing", "Outdated", "served by")
	awaitStatus(t, broken, "DiskFailed", "the disk of "+broken.Name)
	w.notePause("a failed disk")
	w.verify()
	refused(t, other, pairCommand("handover"), broken.Name+" is behind")

	require.NoError(t, rig.SetPairDisk(t.Context(), broken, rig.PairDiskMiB, "linear "+rig.PairDiskAt(2)))
	uninvited := append(pairCommand("join"), other.IP(lab.Replication), "OLD", "--device", rig.PairDisk)
	refused(t, broken, uninvited, "no host is waiting", "replace")
	rig.Invite(t, other, pairCommand("replace")...).Accept(t, broken)
	pair.Settle(t)
	w.notePause("a disk's replacement")
	rig.Sh(t, other, `array-agent pair handover`)
	w.finish()
}

func TestADeadHostIsReplaced(t *testing.T) {
	dead, survivor := begin(t)
	w := startWriter(t)
	require.NoError(t, dead.PowerOff(t.Context()))
	w.notePause("a power cut")
	initThere := append(pair.InitCommand(), "--replication", survivor.IP(lab.Replication))
	assert.Contains(t, rig.Sh(t, survivor, `"$@"`, initThere...), pair.Endpoint, "a new token must not wait for the peer")

	require.NoError(t, dead.Renew(t.Context()))
	require.NoError(t, rig.PrepareHost(t.Context(), dead))
	// A slow disk makes the resync last long enough to be looked at.
	require.NoError(t, rig.SetPairDisk(t.Context(), dead, rig.PairDiskMiB, "delay "+rig.PairDiskAt(0)+" 0 "+rig.PairDiskAt(0)+" 300"))
	rig.Invite(t, survivor, pairCommand("replace")...).Accept(t, dead)
	awaitFindings(t, "Resyncing")
	awaitStatus(t, survivor, "resyncing "+dead.Name, "% done")
	refused(t, survivor, pairCommand("handover"), dead.Name+" is behind")
	require.NoError(t, rig.SetPairDisk(t.Context(), dead, rig.PairDiskMiB, "linear "+rig.PairDiskAt(0)))
	pair.Settle(t)
	w.pause()

	require.NoError(t, survivor.PowerOff(t.Context()))
	w.notePause("a power cut")
	w.finish()
}

// It comes last, since the other tests know the disks' size.
func TestThePoolGrows(t *testing.T) {
	active, standby := begin(t)
	w := startWriter(t)
	const enlarge = `read -r start _ target < <(dmsetup table pair); dmsetup reload pair --table "0 4194304 $target"; dmsetup resume --nolockfs pair`
	grow := []string{"array-agent", "grow"}
	rig.Sh(t, active, enlarge)
	refused(t, active, grow, "enlarge the disk of "+standby.Name)
	rig.Sh(t, standby, enlarge)
	assert.Contains(t, rig.Sh(t, standby, `"$@"`, grow...), active.Name)
	assert.Equal(t, "The pool has 2Gi.", rig.Sh(t, active, `"$@"`, grow...))
	w.notePause("the pool's growth")
	rig.Sh(t, active, `array-agent pair handover`)
	awaitStatus(t, standby, "in sync", "of 1.9Gi used")
	w.finish()
}
