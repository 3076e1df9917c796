package attach

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/host/multipath"
	"github.com/lunar-csi/lunar/internal/host/scsi"
	"github.com/lunar-csi/lunar/pkg/array"
)

// A path that takes longer than this to say what it is counts as down.
const proofTimeout = 30 * time.Second

var (
	// errElsewhere means that the array answered, and said that the LUN is unmapped or is another volume.
	errElsewhere = errors.New("the LUN does not lead to this volume")
	// errNotShown is weaker evidence than errElsewhere: a scan also finds nothing when its commands fail.
	errNotShown = errors.New("logged in, but the array does not show this node the LUN")
)

// Prove implements Transport.
func (t *ISCSI) Prove(ctx context.Context, v Volume) error {
	if t.isSevered(v.WWID) {
		return ErrRevoked
	}
	failures := wait.All(disksOf(v), func(disk scsi.Disk) error {
		err := t.prove(ctx, disk, v.WWID)
		// A disk that an earlier version attached has no note yet. A failure to write one must not stop a teardown.
		if err == nil && !v.Multipath {
			_ = noteWWID(disk, v.WWID)
		}
		return err
	})
	return t.verdict(ctx, v, failures)
}

// verdict takes one outcome for each path. One success proves the volume. Failing that, the volume is severed
// if any path leads elsewhere or every scan came up empty, and otherwise it is only unreachable.
func (t *ISCSI) verdict(ctx context.Context, v Volume, outcomes []error) error {
	failure := errors.Join(outcomes...)
	shownNowhere := failure != nil && !slices.ContainsFunc(outcomes, func(err error) bool { return !errors.Is(err, errNotShown) })
	switch {
	case t.isSevered(v.WWID):
		return ErrRevoked
	case slices.Contains(outcomes, nil):
		return nil
	case ctx.Err() != nil:
		// The path that would have confirmed it may be the one that was cut short.
		return errors.Join(ctx.Err(), failure)
	case errors.Is(failure, errElsewhere), shownNowhere:
		return errors.Join(ErrRevoked, t.Sever(ctx, v))
	case failure == nil:
		failure = errors.New("all its disks are gone")
	}
	return array.Errorf(array.ErrUnavailable, "no path to the array works (%w): check the network and the array", failure)
}

// prove checks, live, that a disk is the given volume. A disk that is not what the host takes it for is
// removed, whoever it belongs to: sysfs and udev keep the old WWID when a LUN number is reused.
func (t *ISCSI) prove(ctx context.Context, disk scsi.Disk, wwid string) error {
	believed := believedWWID(disk)
	probe, cancel := context.WithTimeout(ctx, proofTimeout)
	defer cancel()
	live, err := disk.Identify(probe)
	switch {
	case errors.Is(err, scsi.ErrNoLUN):
		return errors.Join(fmt.Errorf("%w: %w", errElsewhere, err), t.remove(ctx, disk, believed))
	case err != nil:
		return err
	case !live.Is(believed):
		klog.InfoS("Cutting off a stale device, whose LUN now leads to another volume", "disk", disk, "was", believed, "is", live[0])
		stale := fmt.Errorf("%w: disk %s was %s and is now %s", errElsewhere, disk, believed, live[0])
		return errors.Join(stale, t.remove(ctx, disk, believed), t.Sever(ctx, Volume{WWID: believed}))
	case believed != wwid:
		return fmt.Errorf("%w: LUN %d has WWID %s, not %s", errElsewhere, disk.LUN, believed, wwid)
	}
	return nil
}

// Sever implements Transport.
func (t *ISCSI) Sever(ctx context.Context, v Volume) error {
	t.setSevered(v.WWID, true)
	m, found, err := multipath.Find(v.WWID)
	if found {
		// Removing a disk can wait for I/O that is queued.
		err = multipath.FailQueued(m)
	}
	err = errors.Join(err, errors.Join(wait.All(disksOf(v), func(disk scsi.Disk) error { return t.remove(ctx, disk, v.WWID) })...))
	if found {
		err = errors.Join(err, multipath.StopQueueing(ctx, m))
	}
	return err
}

// remove drops a disk without flushing into it, unless its address has meanwhile gone to another volume.
func (t *ISCSI) remove(ctx context.Context, disk scsi.Disk, wwid string) error {
	unlock, err := t.diskLocks.Lock(ctx, "disk "+disk.String())
	if err != nil {
		return err
	}
	defer unlock()
	if !disk.Exists() || believedWWID(disk) != wwid {
		return nil
	}
	if err := wait.Call(ctx, disk.Remove); err != nil {
		return err
	}
	// A leftover note is harmless: it holds this disk's instance number, which no later disk has.
	_ = dropNote(disk)
	return nil
}
