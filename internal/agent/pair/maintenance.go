package pair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lunar-csi/lunar/internal/agent/pair/cluster"
	"github.com/lunar-csi/lunar/internal/agent/pair/drbd"
	"github.com/lunar-csi/lunar/internal/agent/pool/xfs"
	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/base/wait"
)

// handoverTimeout allows for a stand-down that ends in a reset, and for the start after it.
const handoverTimeout = 8 * time.Minute

// Preferred tips the choice between two hosts that are up to date, and no other. So it does no harm if it is left behind.
var Preferred = cluster.Attribute{Name: "lunar-preferred"}

// HandOver has the peer serve, and waits until it does. On the standby it has nothing to do.
func (m Member) HandOver(ctx context.Context) error {
	state, err := drbd.Read()
	if err != nil {
		return err
	}
	status, err := cluster.Read(ctx)
	if err != nil || status.Active() == m.Peer.Name {
		return err
	}
	if err := cmp.Or(m.checkHandover(state, status), m.Agent().CheckConfig()); err != nil {
		return fmt.Errorf("nothing was handed over: %w", err)
	}
	if err := errors.Join(Preferred.Set(ctx, m.Self.Name, ""), Preferred.Set(ctx, m.Peer.Name, "1")); err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, handoverTimeout)
	defer cancel()
	// Asking Pacemaker costs far more than asking DRBD, on a host that is busy standing down.
	err = wait.UntilRemote(bounded, func() (bool, error) {
		if state, err := drbd.Read(); err != nil || state.Own.Primary && state.InSync() {
			return false, err
		} else if state.Own.Primary {
			return false, fmt.Errorf("%s has fallen behind", m.Peer.Name)
		}
		status, err := cluster.Read(bounded)
		return status.Active() == m.Peer.Name, err
	})
	if err != nil {
		err = fmt.Errorf("%s does not serve yet: %w: see array-agent status there, and crm_mon -1", m.Peer.Name, err)
	}
	return errors.Join(err, Preferred.Set(context.WithoutCancel(ctx), m.Peer.Name, ""))
}

func (m Member) checkHandover(state drbd.State, status cluster.Status) error {
	switch peer := status.Host(m.Peer.Name); {
	case !state.Connected() || state.Peer.Disk != drbd.UpToDate:
		return fmt.Errorf("%s is behind or away, and the replication is %s: wait until array-agent status shows it in sync", peer.Name, m.describe(state))
	case !peer.Online || peer.Unclean || peer.Standby || peer.Maintenance || !status.Array().Managed:
		return fmt.Errorf("Pacemaker would not move the array to %s now: see crm_mon -1", peer.Name) //nolint:staticcheck // It is a name.
	case status.Active() == "":
		return errors.New("neither host serves at the moment: see crm_mon -1")
	}
	return nil
}

// MayGoDown reports whether the peer would keep its quorum without this host.
func (m Member) MayGoDown(ctx context.Context) bool { return cluster.ReadVotes(ctx)[m.Peer.Name] }

// growthSlack is what one disk may have over the other without a remark.
const growthSlack = 64 << 20

// Grow takes in what both disks have gained, and returns the pool's size. On the standby it only has the kernel look at
// the disk again, and returns 0.
func (m Member) Grow(ctx context.Context) (int64, error) {
	diskBytes, err := xfs.DiskSize(m.Disk)
	if err != nil {
		return 0, err
	}
	switch state, err := drbd.Read(); {
	case err != nil:
		return 0, err
	case !state.InSync():
		return 0, fmt.Errorf("the replication is %s: grow the pool once it is in sync", m.describe(state))
	case !m.Agent().Mounted():
		return 0, nil
	}
	// XFS reads no block that it has not written. A resync of the new space would only leave the peer unable to take over.
	if err := drbd.Admin(ctx, "resize", "--setup-option=--assume-clean"); err != nil {
		return 0, err
	}
	size, err := m.Agent().Pool.Grow(ctx, 0)
	if err == nil && drbd.WithMetadata(size)+growthSlack < diskBytes {
		return 0, fmt.Errorf("the pool has %s, though this host's disk has %s: enlarge the disk of %s too, run this there, and then here again",
			report.Bytes(size), report.Bytes(diskBytes), m.Peer.Name)
	}
	return size, err
}
