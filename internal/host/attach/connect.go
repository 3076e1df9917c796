package attach

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/host/blockdev"
	"github.com/lunar-csi/lunar/internal/host/iscsi"
	"github.com/lunar-csi/lunar/internal/host/multipath"
	"github.com/lunar-csi/lunar/internal/host/scsi"
	"github.com/lunar-csi/lunar/pkg/array"
)

// Connect implements Transport.
func (t *ISCSI) Connect(ctx context.Context, v Volume, opts Options) (_ Volume, err error) {
	if err := t.claim(v); err != nil {
		return v, err
	}
	if len(v.Portals) < opts.MinPaths {
		return v, array.Errorf(array.ErrUnsupported, "the class sets minPaths to %d, and the array offers %d portals: "+
			"add portals, or check portalNetworks", opts.MinPaths, len(v.Portals))
	}
	opts.CHAP, err = t.settleCHAP(ctx, v, opts.CHAP)
	if err != nil {
		return v, err
	}
	if v.LUN == array.AnyLUN {
		v, err = t.discoverLUN(ctx, v, opts)
		if err != nil {
			return v, err
		}
		if err := t.claim(v); err != nil {
			return v, err
		}
	}
	if err := t.prepare(ctx, v); err != nil {
		return v, err
	}

	paths := t.openPaths(ctx, v, opts)
	devices := workingDevices(paths)
	if len(devices) < opts.MinPaths {
		return v, tooFewPaths(v, paths, opts.MinPaths)
	}
	if len(devices) < len(paths) {
		klog.InfoS("Going on with paths missing", "volume", v.ID, "up", len(devices), "cause", describeFailures(v, paths))
	}
	device, err := t.assemble(ctx, v, allDevices(paths))
	if err == nil && device.Size() < opts.SizeBytes {
		err = t.Resize(ctx, v, opts.SizeBytes)
	}
	if err == nil && opts.ReadOnly {
		err = device.SetReadOnly()
	}
	return v, err
}

// settleCHAP returns the credentials to log in with. A wrong Secret fails a new stage. A volume that is here
// already goes on with the stored login, since the array learns of a new password only at the next publish.
func (t *ISCSI) settleCHAP(ctx context.Context, v Volume, chap array.CHAP) (array.CHAP, error) {
	err := t.initiator.StoreCHAP(ctx, v.Target, v.Portals, chap)
	if err == nil {
		return chap, nil
	}
	if device, _ := t.Device(v); device == "" || ctx.Err() != nil {
		return chap, err
	}
	klog.ErrorS(err, "Keeping the stored CHAP login in place of the stage Secret's", "volume", v.ID)
	return iscsi.StoredCHAP(v.Target), nil
}

// prepare readies the host for the volume's disks, and refuses to revive a device that was severed.
func (t *ISCSI) prepare(ctx context.Context, v Volume) error {
	unlock, err := t.diskLocks.Lock(ctx, deviceKey(v.WWID))
	if err != nil {
		return err
	}
	defer unlock()
	device, err := t.Device(v)
	switch {
	case err != nil:
		return err
	case device != "" && t.isSevered(v.WWID):
		return ErrRevoked
	}
	if err := liftCutOff(v); err != nil {
		return err
	}
	t.setSevered(v.WWID, false)
	if device == "" && v.Multipath {
		return multipath.Register(ctx, v.WWID)
	}
	return nil
}

// assemble returns the device over these proven paths, once every other path in it has been checked too.
func (t *ISCSI) assemble(ctx context.Context, v Volume, paths []blockdev.Device) (blockdev.Device, error) {
	if !v.Multipath {
		for _, disk := range disksOf(v) {
			if err := noteWWID(disk, v.WWID); err != nil {
				return "", err
			}
		}
		return t.Device(v)
	}
	// A map takes no path of another size, as after growth that this node has not been told of.
	if m, found, _ := multipath.Find(v.WWID); found && m.Ready() && paths[0].Size() != m.Device.Size() {
		if err := t.Resize(ctx, v, max(paths[0].Size(), m.Device.Size())); err != nil {
			return "", err
		}
	}
	m, err := multipath.Await(ctx, v.WWID, paths)
	if err != nil {
		return "", err
	}
	others := slices.DeleteFunc(disksOf(v), func(disk scsi.Disk) bool { return slices.Contains(paths, disk.Device()) })
	outcomes := wait.All(others, func(disk scsi.Disk) error {
		// A disk at another LUN is left from an earlier grant. It may be silent now, and later lead to another volume.
		if disk.LUN != v.LUN {
			return t.remove(ctx, disk, v.WWID)
		}
		return t.prove(ctx, disk, v.WWID)
	})
	return m.Device, t.verdict(ctx, v, append(outcomes, nil))
}

// discoverLUN finds the LUN and WWID of a volume that has a target of its own, on arrays that tell neither.
func (t *ISCSI) discoverLUN(ctx context.Context, v Volume, opts Options) (Volume, error) {
	paths := make([]path, len(v.Portals))
	for i, portal := range v.Portals {
		session, err := t.initiator.Login(ctx, v.Target, portal, opts.CHAP)
		if err == nil {
			return discoverLUNOn(ctx, session, v, opts.SizeBytes)
		}
		paths[i].err = err
	}
	return v, tooFewPaths(v, paths, opts.MinPaths)
}

func discoverLUNOn(ctx context.Context, session iscsi.Session, v Volume, sizeBytes int64) (Volume, error) {
	if err := session.Scan(ctx, array.AnyLUN); err != nil {
		return v, fmt.Errorf("scan target %s: %w", v.Target, err)
	}
	disks := session.Disks()
	if len(disks) != 1 {
		return v, array.Errorf(array.ErrInUse, "target %s should hold this volume alone, and has %d disks", v.Target, len(disks))
	}
	disk := disks[0]
	if err := awaitDevice(ctx, disk); err != nil {
		return v, err
	}
	live, err := disk.Identify(ctx)
	if err == nil {
		err = disk.Rescan(ctx)
	}
	if err == nil {
		err = checkSize(disk.Device(), sizeBytes)
	}
	if err != nil {
		return v, err
	}
	v.LUN, v.WWID = disk.LUN, cmp.Or(v.WWID, live[0])
	return v, nil
}
