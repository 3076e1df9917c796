// Package xfs makes, mounts and grows the filesystem of a pool that the agent manages itself: XFS with reflinks,
// on a disk or in a preallocated image file.
package xfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/host/blockdev"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
	"github.com/lunar-csi/lunar/internal/host/loop"
)

const (
	kib = int64(1) << 10
	mib = int64(1) << 20
	gib = int64(1) << 30

	// MinSize is the smallest pool.
	MinSize = 512 * mib

	// mountRoot lies outside the state directory, so that neither removing nor restoring that touches a disk's volumes.
	mountRoot  = "/run/array-agent"
	mountFlags = unix.MS_NOATIME | unix.MS_LAZYTIME | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_NOSUID
	// A snapshot writes a log record for each extent, and the largest buffers take them in the fewest writes.
	mountOptions = "logbsize=256k"

	unmountTimeout = 20 * time.Second
)

var uuidShape = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// Filesystem is what the agent's config holds of the pool.
type Filesystem struct {
	UUID string `json:"uuid"`
	// Image is the file that holds it. Without one it is on a disk, whose name may change at each boot.
	Image string `json:"image,omitempty"`
}

// Validate checks the values, and touches nothing.
func (f Filesystem) Validate() error {
	switch {
	case !uuidShape.MatchString(f.UUID):
		return fmt.Errorf("xfs.uuid is %.64q: want the filesystem's UUID, as blkid prints it", f.UUID)
	case f.Image != "" && !filepath.IsAbs(f.Image):
		return fmt.Errorf("xfs.image is %q: want an absolute path", f.Image)
	}
	return nil
}

// MountPoint is where Mount puts the filesystem.
func (f Filesystem) MountPoint() string { return filepath.Join(mountRoot, f.UUID) }

// Device returns the device that is mounted, or none.
func (f Filesystem) Device() blockdev.Device {
	var parent, mounted unix.Stat_t
	if unix.Stat(mountRoot, &parent) != nil || unix.Stat(f.MountPoint(), &mounted) != nil || mounted.Dev == parent.Dev {
		return ""
	}
	return blockdev.FromNumber(mounted.Dev)
}

// HasShutDown reports whether the filesystem is mounted, but has stopped after an error.
func (f Filesystem) HasShutDown() bool {
	return errors.Is(unix.Stat(f.MountPoint(), &unix.Stat_t{}), unix.EIO)
}

// Mount can be repeated. The filesystem stays mounted until the host shuts down, since the exports outlive the agent.
func (f Filesystem) Mount(ctx context.Context) error {
	if f.Device() != "" {
		// The volumes must stay within reach, and the pool's health reports this too.
		if err := f.Verify(); err != nil {
			klog.ErrorS(err, "The pool's image is not safe")
		}
		return nil
	}
	if f.HasShutDown() {
		return fmt.Errorf("the pool at %s has shut down after an error: see the kernel's log, mend the disk, and reboot", f.MountPoint())
	}
	device, err := f.find(ctx)
	if err != nil {
		return err
	}
	return f.mountFrom(device)
}

// MountFrom is Mount from this device alone, though others may show the same bytes.
func (f Filesystem) MountFrom(path string) error {
	device, err := lookUp(path)
	if err != nil || f.Device() == device {
		return err
	}
	if holds, err := f.IsOn(path); err != nil || !holds {
		return cmp.Or(err, fmt.Errorf("%s does not hold the pool's filesystem %s", path, f.UUID))
	}
	return f.mountFrom(device)
}

func (f Filesystem) mountFrom(device blockdev.Device) error {
	if err := os.MkdirAll(f.MountPoint(), 0o700); err != nil {
		return err
	}
	err := unix.Mount(device.Path(), f.MountPoint(), "xfs", mountFlags, mountOptions)
	if err != nil && f.Device() == "" {
		return fmt.Errorf("mount the pool on %s at %s: %w: see the kernel's log", device.Path(), f.MountPoint(), err)
	}
	return nil
}

// Unmount undoes Mount, once nothing is exported. It also lets go of an image, whose filesystem is unmounted next.
func (f Filesystem) Unmount(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, unmountTimeout)
	defer cancel()
	// The volumes' loop devices free themselves a moment after their last user.
	err := wait.Until(ctx, func() (bool, error) {
		if f.Device() == "" && !f.HasShutDown() {
			return true, nil
		}
		err := unix.Unmount(f.MountPoint(), 0)
		if errors.Is(err, unix.EBUSY) {
			return false, nil
		}
		return true, err
	})
	if err != nil {
		return fmt.Errorf("unmount %s, which may be in use: %w", f.MountPoint(), err)
	}
	if f.Image == "" {
		return nil
	}
	for _, device := range loop.Find(f.Image) {
		if f.hasFrontOn(device) {
			err = errors.Join(err, f.front().Remove(ctx, unmountTimeout))
		}
		err = errors.Join(err, loop.Detach(ctx, device))
	}
	return err
}

func (f Filesystem) find(ctx context.Context) (blockdev.Device, error) {
	if f.Image != "" {
		return f.findInImage(ctx)
	}
	var found blockdev.Device
	for _, device := range blockdev.List("/sys/class/block") {
		// A path of a multipath map, or half of a mirror, shows the same bytes as the device that holds it.
		if device.Size() == 0 || len(device.Holders()) > 0 || blockdev.ReadAttribute(device.SysPath("dm/suspended")) == "1" {
			continue
		}
		if super, err := readSuperblock(device); err != nil || super.uuid != f.UUID {
			continue
		}
		if found != "" {
			return "", fmt.Errorf("both %s and %s hold the pool's filesystem %s: detach the copy, or let multipath join them",
				found.Path(), device.Path(), f.UUID)
		}
		found = device
	}
	if found == "" {
		return "", fmt.Errorf("no disk holds the pool's filesystem %s: attach its disk, or activate its LV", f.UUID)
	}
	return found, nil
}

// Grow makes an image this large, or takes in the whole of a disk if the size is 0. It returns the new size.
func (f Filesystem) Grow(ctx context.Context, size int64) (int64, error) {
	if err := f.Mount(ctx); err != nil {
		return 0, err
	}
	device := f.Device()
	switch {
	case f.Image != "":
		if err := f.growImage(size); err != nil {
			return 0, err
		}
	case size != 0:
		return 0, fmt.Errorf("the pool takes all of %s, which has %s: enlarge that disk, and leave --size out",
			device.Path(), report.Bytes(device.Size()))
	default:
		rescan(device)
	}
	if _, err := hostexec.Run(ctx, "xfs_growfs", "-d", f.MountPoint()); err != nil {
		return 0, fmt.Errorf("grow the filesystem on %s: %w", device.Path(), err)
	}
	return device.Size(), nil
}

// DiskSize returns the size that a disk has now.
func DiskSize(path string) (int64, error) {
	device, err := lookUp(path)
	if err != nil {
		return 0, err
	}
	rescan(device)
	return device.Size(), nil
}

// rescan is for a SCSI disk, which keeps its old size until it is asked. Other kinds have no such file.
func rescan(device blockdev.Device) {
	_ = blockdev.WriteAttribute(device.SysPath("device/rescan"), "1")
}

// checkTools runs before anything is written.
func checkTools(ctx context.Context) error {
	if os.Geteuid() != 0 {
		return errors.New("making a pool needs root")
	}
	if _, err := hostexec.Find("", "mkfs.xfs"); err != nil {
		return fmt.Errorf("install xfsprogs: %w", err)
	}
	if known, _ := os.ReadFile("/proc/filesystems"); strings.Contains(string(known), "\txfs\n") {
		return nil
	}
	if _, err := hostexec.Run(ctx, "modprobe", "xfs"); err != nil {
		return fmt.Errorf("this kernel has no XFS: use --thin-pool or --directory: %w", err)
	}
	return nil
}
