package attach

import (
	"context"
	"errors"
	"fmt"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/host/multipath"
	"github.com/lunar-csi/lunar/internal/host/scsi"
	"github.com/lunar-csi/lunar/pkg/array"
)

// Resize implements Transport. It fails while any path is down: a map cannot be larger than one of its paths.
func (t *ISCSI) Resize(ctx context.Context, v Volume, sizeBytes int64) error {
	disks := disksOf(v)
	err := errors.Join(wait.All(disks, func(disk scsi.Disk) error {
		// A rescan also renews the cached WWID, and would hide a stale disk.
		if err := t.prove(ctx, disk, v.WWID); err != nil {
			return err
		}
		if err := disk.Rescan(ctx); err != nil {
			return fmt.Errorf("rescan disk %s: %w", disk, err)
		}
		return checkSize(disk.Device(), sizeBytes)
	})...)
	if len(disks) == 0 {
		err = errors.New("it has no path")
	}
	if err != nil {
		return array.Errorf(array.ErrUnavailable, "the device grows once every path shows the new size: %w", err)
	}
	m, found, err := multipath.Find(v.WWID)
	if !found {
		return err
	}
	return multipath.Resize(ctx, m, disks[0].Device().Size())
}
