// Package devmapper talks to the kernel's device mapper directly: teardown then needs no daemon to answer,
// and a call costs far less than starting dmsetup.
package devmapper

import (
	"context"
	"errors"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lunar-csi/lunar/internal/host/blockdev"
	"github.com/lunar-csi/lunar/internal/host/holders"
	"github.com/lunar-csi/lunar/pkg/array"
)

// udev opens a device briefly after each change; this is how long that may take on a busy node.
const closeTimeout = 45 * time.Second

// Map is a mapped device, whoever built it. Calls name it by UUID, since its number is reused as soon as it is gone.
type Map struct {
	Device blockdev.Device
	Name   string
	UUID   string
}

// Of returns the map that a device is, or false for another kind of device.
func Of(device blockdev.Device) (Map, bool) {
	m := Map{
		Device: device,
		Name:   blockdev.ReadAttribute(device.SysPath("dm/name")),
		UUID:   blockdev.ReadAttribute(device.SysPath("dm/uuid")),
	}
	return m, m.Name != ""
}

// Find returns the map with this UUID.
func Find(uuid string) (Map, bool, error) { return Map{UUID: uuid}.lookUp() }

// Named returns the map with this name.
func Named(name string) (Map, bool, error) { return Map{Name: name}.lookUp() }

func (m Map) lookUp() (Map, bool, error) {
	reply, err := m.call("look up", unix.DM_DEV_STATUS, packet{})
	if err != nil {
		return Map{}, false, ignoreAbsent(err)
	}
	name, uuid := unix.ByteSliceToString(reply.Name[:]), unix.ByteSliceToString(reply.Uuid[:])
	return Map{Device: blockdev.FromNumber(reply.Dev), Name: name, UUID: uuid}, true, nil
}

// Ready reports whether the map has a table and is passing I/O.
func (m Map) Ready() bool {
	return m.Device.Size() > 0 && blockdev.ReadAttribute(m.Device.SysPath("dm/suspended")) == "0"
}

// Open reports whether anything has the map open.
func (m Map) Open() (bool, error) {
	reply, err := m.call("look up", unix.DM_DEV_STATUS, packet{})
	return err == nil && reply.Open_count > 0, ignoreAbsent(err)
}

// Status returns the status line of the map's first target.
func (m Map) Status() (string, error) {
	info, err := m.read(0)
	return info.Params, ignoreAbsent(err)
}

// Message sends a message to the map's target.
func (m Map) Message(message string) error {
	var request packet
	copy(request.data[messageOffset:], message)
	_, err := m.call("send a message to", unix.DM_TARGET_MSG, request)
	return ignoreAbsent(err)
}

// Remove removes the map once nothing has it open, and never by force. A map that is gone is success.
func (m Map) Remove(ctx context.Context) error {
	if above := m.Device.Holders(); len(above) > 0 {
		return HeldError(m.Name, above)
	}
	err := m.removeOnceClosed(ctx, closeTimeout, 0)
	if errors.Is(err, context.DeadlineExceeded) {
		return array.Errorf(array.ErrInUse, "%s (%s) is still open: %s", m.Name, m.Device.Path(), holders.OfDevice(m.Device))
	}
	return ignoreAbsent(err)
}

// HeldError is the refusal to remove a device that others are built on.
func HeldError(name string, above []blockdev.Device) error {
	var names []string
	for _, holder := range above {
		if m, ok := Of(holder); ok {
			names = append(names, m.Name)
		} else {
			names = append(names, string(holder))
		}
	}
	return array.Errorf(array.ErrInUse, "%s is held by %s: deactivate that on the node and, if it is LVM, "+
		"keep the host from scanning volumes with global_filter in lvm.conf", name, strings.Join(names, ", "))
}
