// Package attach turns a granted volume into a block device that is proven to be that volume, and back.
package attach

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lunar-csi/lunar/internal/host/blockdev"
	"github.com/lunar-csi/lunar/internal/host/devmapper"
	"github.com/lunar-csi/lunar/internal/host/holders"
	"github.com/lunar-csi/lunar/internal/host/iscsi"
	"github.com/lunar-csi/lunar/internal/host/loop"
	"github.com/lunar-csi/lunar/internal/host/multipath"
	"github.com/lunar-csi/lunar/internal/host/scsi"
	"github.com/lunar-csi/lunar/pkg/array"
)

// ErrRevoked means that the array took the volume away from this node. Its device has been made to fail all
// I/O and must stay so, even if the volume returns: what is queued in it is older than the volume's content.
var ErrRevoked = errors.New("the array has taken the volume away from this node")

// Volume is where a volume is found. It is stored in the node's records, so it holds no secret and no device
// name, which a reboot would change.
type Volume struct {
	ID        string   `json:"id"`
	Target    string   `json:"target,omitempty"`
	Portals   []string `json:"portals,omitempty"`
	LUN       int      `json:"lun"`
	WWID      string   `json:"wwid,omitempty"`
	Multipath bool     `json:"multipath,omitempty"`
	// Sessions is as in array.Attachment.
	Sessions int `json:"sessions,omitempty"`
	// File is set, in place of the above, for a volume of the mock array.
	File string `json:"file,omitempty"`
}

// Options say what a device must be to count as attached.
type Options struct {
	CHAP      array.CHAP
	MinPaths  int
	SizeBytes int64
	ReadOnly  bool
}

// Transport is a way to reach volumes. Calls for one volume must not overlap, Device and Paths aside.
type Transport interface {
	// Connect converges on a proven device, and returns the volume with what it learned about it.
	Connect(ctx context.Context, v Volume, opts Options) (Volume, error)
	// Device returns the volume's device, if it has one, without I/O and so without proof.
	Device(v Volume) (blockdev.Device, error)
	// Paths counts the paths that work and those that should, without I/O.
	Paths(v Volume) (up, want int)
	// Prove asks each path what it leads to, and drops those that lead elsewhere. It fails unless one is right.
	Prove(ctx context.Context, v Volume) error
	// Heal is Prove that also adds missing paths.
	Heal(ctx context.Context, v Volume) error
	// Resize makes the device as large as the volume is now, which is at least sizeBytes.
	Resize(ctx context.Context, v Volume, sizeBytes int64) error
	// Sever makes the device fail all I/O from now on, so that nothing more is written to the volume.
	Sever(ctx context.Context, v Volume) error
	// SeverIfPathless severs the device if it is left without paths, until stop is called, so that teardown ends.
	SeverIfPathless(ctx context.Context, v Volume) (stop func())
	// Remove removes the device, which must be unused.
	Remove(ctx context.Context, v Volume) error
	// LogOut follows Remove, and ends whatever only this volume needed, such as a session.
	LogOut(ctx context.Context, v Volume) error
}

// Locate returns where to find a volume that an array has granted.
func Locate(id string, a array.Attachment) Volume {
	if a.File != "" {
		return Volume{ID: id, File: a.File}
	}
	return Volume{
		ID: id, Target: a.Target, Portals: a.Portals, LUN: a.LUN, WWID: a.WWID, Sessions: a.Sessions,
		// A lone path gets a map too where there can be one: it then rides out an outage, and can be replaced.
		Multipath: len(a.Portals) > 1 || multipath.CheckDaemon() == nil,
	}
}

// Describe works a Volume out from its device, for when its record is lost.
// It returns false for a device that Lunar cannot have attached.
func Describe(id string, device blockdev.Device) (Volume, bool) {
	v := Volume{ID: id, File: loop.BackingFile(device)}
	if v.File != "" {
		return v, true
	}
	paths := []blockdev.Device{device}
	if wwid, ok := multipath.WWIDOf(device); ok {
		v.WWID, v.Multipath, paths = wwid, true, device.Members()
	}
	for _, path := range paths {
		disk, isDisk := scsi.DiskOf(path)
		session, isISCSI := iscsi.SessionOf(disk)
		if !isDisk {
			continue
		}
		if !isISCSI {
			return Volume{}, false
		}
		v.Target, v.LUN, v.WWID = session.Target, disk.LUN, believedWWID(disk)
		if portal := session.Portal.String(); slices.Contains(v.Portals, portal) {
			v.Sessions = len(paths)
		} else {
			v.Portals = append(v.Portals, portal)
		}
	}
	return v, v.WWID != ""
}

// MayBeCeph is true unless a volume is a file, or its disks call themselves something else than Ceph's do.
func MayBeCeph(v Volume) bool {
	return v.File == "" && !slices.ContainsFunc(disksOf(v), func(disk scsi.Disk) bool {
		product := disk.Product()
		return product != "" && product != multipath.CephDisks.Product
	})
}

// Same reports whether two descriptions lead to the same data.
func (v Volume) Same(other Volume) bool {
	if v.WWID == "" || other.WWID == "" {
		return v.File == other.File && v.Target == other.Target
	}
	return v.WWID == other.WWID
}

func checkSize(device blockdev.Device, want int64) error {
	if size := device.Size(); size < want {
		return fmt.Errorf("%s has %d bytes, and the volume should have %d: check its size on the array", device.Path(), size, want)
	}
	return nil
}

func checkUnused(device blockdev.Device) error {
	for _, part := range append(device.Partitions(), device) {
		if above := part.Holders(); len(above) > 0 {
			return devmapper.HeldError(part.Path(), above)
		}
	}
	if device.Claimed() {
		return array.Errorf(array.ErrInUse, "%s is still mounted or held: %s", device.Path(), holders.OfDevice(device))
	}
	return nil
}
