// Package dm calls the kernel's device-mapper directly, which costs far less than starting dmsetup.
// It handles devices of one target.
package dm

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// SectorSize is the unit of a target's length.
const SectorSize = 512

// udevFlags go in the upper half of an event's cookie. They are libdevmapper's: skip the subsystem's, the
// disk's and all other rules, and take the event as the device owner's own. So udev never reads the device.
const udevFlags = (0x02 | 0x04 | 0x08 | 0x40) << 16

// Device is a device's name. Calls on one that does not exist fail with fs.ErrNotExist.
type Device string

// Target is what a device is made of.
type Target struct {
	Type    string
	Sectors int64
	// Params are the target's arguments or its status, as its type defines them.
	Params string
}

// Info is a device with its live target, which is empty if it has none.
type Info struct {
	Target
	Major, Minor uint32
	Suspended    bool
}

// Path returns the node that the kernel itself makes, so there is no waiting for udev.
func (i Info) Path() string { return fmt.Sprintf("/dev/dm-%d", i.Minor) }

type message struct {
	unix.DmIoctl
	spec   unix.DmTargetSpec
	params [1024]byte
}

func (d Device) call(step string, request uintptr, m *message) error {
	control, err := os.OpenFile("/dev/mapper/control", os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("device-mapper is out of reach: %s", err.Error())
	}
	defer control.Close()
	m.Version = [3]uint32{unix.DM_VERSION_MAJOR, 0, 0}
	m.Data_size, m.Data_start = uint32(unsafe.Sizeof(*m)), uint32(unsafe.Offsetof(m.spec))
	copy(m.Name[:len(m.Name)-1], d)
	for {
		attempt := *m
		switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, control.Fd(), request, uintptr(unsafe.Pointer(&attempt))); errno {
		case 0:
			*m = attempt
			return nil
		case unix.EINTR:
		case unix.ENXIO:
			return fmt.Errorf("%s device %s: %w", step, d, fs.ErrNotExist)
		default:
			return fmt.Errorf("%s device %s: %w", step, d, errno)
		}
	}
}

// Status returns the device with its target's status.
func (d Device) Status() (Info, error) { return d.read(0) }

// Table returns the device with its target's arguments.
func (d Device) Table() (Info, error) { return d.read(unix.DM_STATUS_TABLE_FLAG) }

func (d Device) read(flags uint32) (Info, error) {
	m := message{DmIoctl: unix.DmIoctl{Flags: flags | unix.DM_NOFLUSH_FLAG}}
	if err := d.call("read", unix.DM_TABLE_STATUS, &m); err != nil {
		return Info{}, err
	}
	info := Info{Major: unix.Major(m.Dev), Minor: unix.Minor(m.Dev), Suspended: m.Flags&unix.DM_SUSPEND_FLAG != 0}
	if m.Target_count > 0 {
		info.Target = Target{
			Type: unix.ByteSliceToString(m.spec.Target_type[:]), Sectors: int64(m.spec.Length), Params: unix.ByteSliceToString(m.params[:]),
		}
	}
	return info, nil
}

// Create makes a device without a target.
func (d Device) Create(uuid string) error {
	var m message
	copy(m.Uuid[:len(m.Uuid)-1], uuid)
	return d.call("create", unix.DM_DEV_CREATE, &m)
}

// Replace gives the device a new target, and lets I/O flow.
func (d Device) Replace(target Target) error {
	m := message{DmIoctl: unix.DmIoctl{Target_count: 1}, spec: unix.DmTargetSpec{Length: uint64(target.Sectors)}}
	copy(m.spec.Target_type[:], target.Type)
	copy(m.params[:len(m.params)-1], target.Params)
	if err := d.call("load", unix.DM_TABLE_LOAD, &m); err != nil {
		return err
	}
	return d.call("resume", unix.DM_DEV_SUSPEND, &message{DmIoctl: unix.DmIoctl{Flags: unix.DM_SKIP_LOCKFS_FLAG, Event_nr: udevFlags}})
}

// Suspend waits for the I/O in flight, and holds back all that follows.
func (d Device) Suspend() error {
	return d.call("suspend", unix.DM_DEV_SUSPEND, &message{DmIoctl: unix.DmIoctl{Flags: unix.DM_SUSPEND_FLAG | unix.DM_SKIP_LOCKFS_FLAG}})
}

// Resume undoes Suspend. It does nothing to a device that is running.
func (d Device) Resume() error {
	return d.call("resume", unix.DM_DEV_SUSPEND, &message{DmIoctl: unix.DmIoctl{Event_nr: udevFlags}})
}

// Remove fails with EBUSY while the device is open, and succeeds on one that is gone.
func (d Device) Remove() error {
	err := d.call("remove", unix.DM_DEV_REMOVE, &message{DmIoctl: unix.DmIoctl{Event_nr: udevFlags}})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// List returns the devices whose names start with prefix.
func List(prefix string) (devices []Device) {
	paths, _ := filepath.Glob("/sys/block/dm-*/dm/name")
	for _, path := range paths {
		// One that cannot be read has just been removed.
		if name, err := os.ReadFile(path); err == nil && strings.HasPrefix(string(name), prefix) {
			devices = append(devices, Device(bytes.TrimSpace(name)))
		}
	}
	return devices
}
