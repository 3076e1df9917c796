package attach

import (
	"context"
	"errors"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/host/iscsi"
	"github.com/lunar-csi/lunar/internal/host/multipath"
	"github.com/lunar-csi/lunar/internal/host/scsi"
	"github.com/lunar-csi/lunar/pkg/array"
)

// Heal implements Transport.
func (t *ISCSI) Heal(ctx context.Context, v Volume) error {
	proof := t.Prove(ctx, v)
	answers := t.arrayAnswers(ctx, v, proof)
	before, want := t.Paths(v)
	if t.refusedTooLong(v, answers, before) {
		return failRefusedIO(v)
	}
	// Without a map, a new disk would not replace the old one under the mount.
	if errors.Is(proof, ErrRevoked) || !v.Multipath || before >= want && !lacksSpares(v) {
		return proof
	}

	paths := t.openPaths(ctx, v, Options{CHAP: iscsi.StoredCHAP(v.Target), MinPaths: 1})
	outcomes := make([]error, len(paths))
	for i, p := range paths {
		outcomes[i] = p.err
	}
	if len(workingDevices(paths)) == 0 && proof == nil {
		return errors.Join(outcomes...)
	}
	if err := t.verdict(ctx, v, outcomes); err != nil {
		return err
	}
	if _, err := t.assemble(ctx, v, allDevices(paths)); err != nil {
		return err
	}
	if after, _ := t.Paths(v); after > before {
		klog.InfoS("Restored paths", "volume", v.ID, "up", after, "want", want)
	}
	return errors.Join(outcomes...)
}

// Sweep removes what is Lunar's and belongs to no volume: unused disks whose LUN or session is gone,
// then sessions and node records with nothing left on them.
func (t *ISCSI) Sweep(ctx context.Context) error {
	// The host's other iSCSI users should not have to wait for Lunar's next login.
	failures := []error{iscsi.RemoveStaleLock()}
	for _, target := range iscsi.OwnTargets() {
		for _, session := range iscsi.OwnSessions(target) {
			for _, disk := range session.Disks() {
				failures = append(failures, t.sweepDisk(ctx, session, disk))
			}
		}
		failures = append(failures, t.leave(ctx, target))
	}
	return errors.Join(failures...)
}

func (t *ISCSI) sweepDisk(ctx context.Context, session iscsi.Session, disk scsi.Disk) error {
	target := session.Target
	if t.claimed(target, disk.LUN, "") {
		return nil
	}
	stray := Volume{Target: target, LUN: disk.LUN, WWID: believedWWID(disk)}
	live, err := disk.Identify(ctx)
	abandoned := !session.Up() && !t.claimed(target, array.AnyLUN, "")
	if gone := errors.Is(err, scsi.ErrNoLUN) || err == nil && !live.Is(stray.WWID); !gone && !abandoned {
		return nil
	}
	// The volume itself may be back at another LUN, and then only this disk is left over.
	if t.claimedWWID(stray.WWID) && !t.claimed(target, disk.LUN, "") {
		return t.remove(ctx, disk, stray.WWID)
	}
	m, mapped, err := multipath.Find(stray.WWID)
	if err != nil {
		return err
	}
	stray.Multipath = mapped
	if mapped {
		if open, err := m.Open(); open || err != nil {
			return err
		}
	}
	// A stage of this volume waits, or it could lose its new disks to this removal.
	unlock, ok := t.diskLocks.TryLock(deviceKey(stray.WWID))
	if !ok {
		return nil
	}
	defer unlock()
	if t.claimedWWID(stray.WWID) {
		return nil
	}
	klog.InfoS("Removing a leftover device", "target", target, "lun", disk.LUN, "wwid", stray.WWID)
	return t.Remove(ctx, stray)
}
