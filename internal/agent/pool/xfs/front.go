package xfs

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/agent/direct"
	"github.com/lunar-csi/lunar/internal/host/blockdev"
	"github.com/lunar-csi/lunar/internal/host/devmapper"
)

const (
	cacheSetting = "queue/write_cache"
	slowImage    = "The pool's image takes one flush at a time, which is slower"
)

// front names the mapped device between the filesystem and an image's loop device.
//
// A loop device answers a flush with an fsync, and starts no other I/O meanwhile. So where each write to the image
// is proven durable by itself, the front shows no write cache, and flushes end there. It also refuses discards. Neither
// setting is made on the loop device, where it would outlast the image and reach that device's next user.
func (f Filesystem) front() devmapper.Name { return devmapper.Name("lunar_pool_" + f.UUID) }

func (f Filesystem) hasFrontOn(loop blockdev.Device) bool {
	front, found, _ := devmapper.Named(string(f.front()))
	return found && slices.Contains(loop.Holders(), front.Device)
}

// deviceOver returns what to mount for the image's loop device: the front, or without device-mapper that device itself.
func (f Filesystem) deviceOver(loop blockdev.Device) (blockdev.Device, error) {
	err := f.raiseFront(loop)
	if err != nil && !f.hasFrontOn(loop) {
		klog.InfoS(slowImage, "cause", err)
		return loop, refuseDiscards(loop)
	}
	front, _, lookupErr := devmapper.Named(string(f.front()))
	return front.Device, errors.Join(err, lookupErr)
}

// raiseFront makes the front, or gives it the loop device's new size.
func (f Filesystem) raiseFront(loop blockdev.Device) error {
	if _, err := f.front().Table(); errors.Is(err, fs.ErrNotExist) {
		if err := f.front().Create(""); err != nil {
			return err
		}
	}
	err := f.front().Replace(devmapper.Target{Type: "linear", Sectors: loop.Size() / devmapper.SectorSize, Params: loop.Number() + " 0"})
	if err != nil {
		return err
	}
	front, _, err := devmapper.Named(string(f.front()))
	if err != nil {
		return err
	}
	// Each new table resets both settings.
	return errors.Join(refuseDiscards(front.Device), f.endFlushes(front.Device, loop))
}

// endFlushes leaves a front that passes them on, unless writes to the image are proven durable.
func (f Filesystem) endFlushes(front, loop blockdev.Device) error {
	cause := direct.MakeDurable(f.Image, loop)
	if cause == nil {
		return blockdev.WriteAttribute(front.SysPath(cacheSetting), "write through")
	}
	klog.InfoS(slowImage, "cause", cause)
	return nil
}

func takesFlushes(device blockdev.Device) bool {
	return blockdev.ReadAttribute(device.SysPath(cacheSetting)) == "write back"
}

// refuseDiscards keeps a trim, such as the host's weekly one, from giving the image's blocks back to the host.
func refuseDiscards(device blockdev.Device) error {
	if err := blockdev.WriteAttribute(device.SysPath("queue/discard_max_bytes"), "0"); err != nil {
		return fmt.Errorf("turn discards off on %s: %w", device.Path(), err)
	}
	return nil
}
