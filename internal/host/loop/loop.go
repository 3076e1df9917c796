// Package loop attaches files as block devices.
package loop

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/host/blockdev"
	"github.com/lunar-csi/lunar/internal/host/holders"
)

// BackingFile returns the path behind a loop device, or "" for any other device.
func BackingFile(device blockdev.Device) string {
	return strings.TrimSuffix(blockdev.ReadAttribute(device.SysPath("loop/backing_file")), " (deleted)")
}

// Find returns the loop devices over a path.
func Find(path string) []blockdev.Device {
	if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		path = filepath.Join(dir, filepath.Base(path))
	}
	return slices.DeleteFunc(All(), func(device blockdev.Device) bool { return BackingFile(device) != path })
}

// Over returns the loop devices over a block device.
func Over(device blockdev.Device) []blockdev.Device {
	return slices.DeleteFunc(All(), func(view blockdev.Device) bool { return !IsOver(view, device) })
}

// IsOver reports whether view is a loop device over this block device.
func IsOver(view, device blockdev.Device) bool {
	// Once the container that attached it is gone, so is its mount of /dev, and the path loses that part.
	path := BackingFile(view)
	return path == device.Path() || path == "/"+string(device)
}

// All returns the loop devices, attached or not.
func All() []blockdev.Device {
	return slices.DeleteFunc(blockdev.List(blockdev.Root+"/sys/block"), func(device blockdev.Device) bool { return !device.IsLoop() })
}

// Attach makes a loop device over a file or a block device.
func Attach(ctx context.Context, path string, readOnly bool) (blockdev.Device, error) {
	mode, flags := os.O_RDWR, uint32(0)
	if readOnly {
		mode, flags = os.O_RDONLY, unix.LO_FLAGS_READ_ONLY
	}
	device, release, err := attach(ctx, path, mode, flags)
	if err == nil {
		release()
	}
	return device, err
}

// Borrow makes a loop device that frees itself, once it is released and nothing else has it open.
func Borrow(ctx context.Context, path string) (device blockdev.Device, release func(), err error) {
	return attach(ctx, path, os.O_RDWR, unix.LO_FLAGS_AUTOCLEAR)
}

// attach keeps the device open until it is released.
func attach(ctx context.Context, path string, mode int, flags uint32) (device blockdev.Device, release func(), err error) {
	backing, err := os.OpenFile(path, mode, 0)
	if err != nil {
		return "", nil, err
	}
	defer backing.Close()
	control, err := os.OpenFile(blockdev.Root+"/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return "", nil, fmt.Errorf("%w: loop devices need root and the loop kernel module", err)
	}
	defer control.Close()

	config := &unix.LoopConfig{Fd: uint32(backing.Fd()), Size: 512, Info: unix.LoopInfo64{Flags: flags | unix.LO_FLAGS_DIRECT_IO}}
	var held *os.File
	tries := 0
	err = wait.Until(ctx, func() (bool, error) {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return false, err
		}
		device = blockdev.Device(fmt.Sprint("loop", number))
		mayRenew := tries < renewalTries
		tries++
		if mayRenew && refusesDiscards(device) {
			renew(control, number)
			return false, nil
		}
		held, err = os.OpenFile(device.Path(), mode, 0)
		if err == nil {
			if err = unix.IoctlLoopConfigure(int(held.Fd()), config); err != nil {
				held.Close()
			}
		}
		// Another process took this device, or is just letting go of it or renewing it.
		if errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENXIO) || mayRenew && errors.Is(err, unix.ENOENT) {
			return false, nil
		}
		return true, err
	})
	if err != nil {
		return "", nil, fmt.Errorf("attach %s to a loop device: %w", path, err)
	}
	return device, func() { held.Close() }, nil
}

// renewalTries lets a device be used as it is, if some program keeps it open.
const renewalTries = 10

// refusesDiscards finds a free device on which an earlier user turned discards off. From Linux 6.9 on, that outlives
// the attachment, and sysfs may refuse to turn them on again.
func refusesDiscards(device blockdev.Device) bool {
	limit := func(name string) string { return blockdev.ReadAttribute(device.SysPath("queue/" + name)) }
	return limit("discard_max_bytes") == "0" && limit("discard_max_hw_bytes") != "0"
}

// renew replaces a free device by a new one. The kernel refuses that for one that is attached or open.
func renew(control *os.File, number int) {
	if unix.IoctlSetInt(int(control.Fd()), unix.LOOP_CTL_REMOVE, number) == nil {
		_ = unix.IoctlSetInt(int(control.Fd()), unix.LOOP_CTL_ADD, number)
	}
}

// Resize makes a loop device as large as what is behind it.
func Resize(device blockdev.Device) error {
	return ioctl(device, os.O_RDONLY, func(fd int) error { return unix.IoctlSetInt(fd, unix.LOOP_SET_CAPACITY, 0) })
}

// Detach frees a loop device, and waits until its last user has let go.
func Detach(ctx context.Context, device blockdev.Device) error {
	path := BackingFile(device)
	err := ioctl(device, os.O_RDONLY, func(fd int) error { return unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0) })
	if err == nil {
		err = wait.Until(ctx, func() (bool, error) { return BackingFile(device) != path, nil })
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("detach %s: %w: %s", device.Path(), err, holders.OfDevice(device))
	}
	if err != nil && !errors.Is(err, unix.ENXIO) {
		return fmt.Errorf("detach %s: %w", device.Path(), err)
	}
	return nil
}

func ioctl(device blockdev.Device, mode int, call func(fd int) error) error {
	file, err := os.OpenFile(device.Path(), mode, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return call(int(file.Fd()))
}
