package ceph

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

// refusedSerialLength is more than the kernel takes as a disk's serial.
const refusedSerialLength = 300

// Create makes a disk that is in no target yet, and so costs the gateways nothing until its first grant.
func (b *backend) Create(ctx context.Context, req array.CreateRequest) (array.Volume, error) {
	if req.Source != (array.Source{}) {
		return array.Volume{}, array.Errorf(array.ErrUnsupported, "copying a volume needs the Dashboard: set dashboard in the array's config")
	}
	n := b.creationOf(req)
	return b.changeAndGet(ctx, n.disk, func(ctx context.Context, c config) error {
		// While a gateway is down there can be no note. The disk is made all the same: only a failure needs one.
		if err := b.begin(ctx, c, n); kit.Except(err, errGatewayDown) != nil {
			return err
		}
		kit.NoteChange(ctx)
		return b.finish(ctx, n.disk, url.Values{"size": {inMiB(req.SizeBytes)}})
	})
}

func (b *backend) creationOf(req array.CreateRequest) creation {
	n := creation{note: note{target: b.target}, cluster: b.cluster, disk: specOf(b.pool, req.Name), sizeBytes: req.SizeBytes}
	if handle := req.Source.Volume + req.Source.Snapshot; handle != "" {
		n.source = digest(handle)
	}
	return n
}

// begin claims an image's name, unless an earlier try has. The gateway would adopt any image of that name,
// whatever it holds.
func (b *backend) begin(ctx context.Context, c config, n creation) error {
	if begun, err := b.checkNew(c, n); begun || err != nil {
		return err
	}
	taken, err := b.gateway.hasImage(ctx, n.disk)
	if err != nil {
		return err
	}
	if taken {
		return array.Errorf(array.ErrExists, "Ceph has an image %s, and Lunar has no note of making it: "+
			"rename it, or if its data is not needed run `rbd rm %[1]s`", n.disk)
	}
	return b.gateway.writeNote(ctx, n.encode())
}

// checkNew tells whether an earlier try has begun the volume.
func (b *backend) checkNew(c config, n creation) (begun bool, err error) {
	switch {
	case !n.disk.valid():
		return false, array.Errorf(array.ErrInvalid, "%q cannot name an image", n.disk)
	case c.has(n.disk):
		return false, array.Errorf(array.ErrExists, "the gateway already has a disk %s", n.disk)
	}
	if _, err := c.usableTarget(b.target); err != nil {
		return false, err
	}
	earlier, begun := c.incomplete(n.disk)
	switch {
	case !begun:
		return false, c.checkRoom()
	case earlier.cluster != n.cluster || earlier.source != n.source:
		return true, array.Errorf(array.ErrExists, "image %s was begun from another source, or by another cluster", n.disk)
	}
	return true, nil
}

// finish gives a begun image to the gateway, which is when it becomes a volume.
func (b *backend) finish(ctx context.Context, disk spec, form url.Values) error {
	s := newSerial(b.cluster)
	c, err := b.gateway.addDisk(ctx, disk, s, form)
	if err != nil {
		return err
	}
	b.snapshotNames.learn(disk, s)
	if begun, noted := c.creations[disk]; noted {
		return b.gateway.removeNotes(ctx, begun.note)
	}
	return nil
}

// discardBlank removes a blank volume that was begun. The gateway deletes only the images of its disks.
func (b *backend) discardBlank(ctx context.Context, begun creation) error {
	made, err := b.gateway.hasImage(ctx, begun.disk)
	if err != nil {
		return err
	}
	if !made {
		return b.gateway.removeNotes(ctx, begun.note)
	}
	c, err := b.gateway.addDisk(ctx, begun.disk, newSerial(begun.cluster), existingImage())
	if err == nil {
		err = b.gateway.removeDisk(ctx, c, begun.disk, nil)
	}
	return kit.OutcomeUnknown(err)
}

// hasImage asks to adopt an image under a serial that the kernel refuses. No call of the gateway tells of images
// that are not its disks, but it looks for the image first.
func (g *gateway) hasImage(ctx context.Context, s spec) (bool, error) {
	form := existingImage()
	form.Set("mode", "create")
	form.Set("wwn", strings.Repeat("x", refusedSerialLength))
	switch refusal := g.probe(ctx, s, form); {
	case errors.Is(refusal, phrase(fmt.Sprintf("Image %s does not exist", s))):
		return false, nil
	case errors.Is(refusal, errNotAllocated):
		return true, nil
	default:
		return false, refusal
	}
}

// existingImage is the form that adopts an image, and never makes a blank one in its place.
func existingImage() url.Values { return url.Values{"create_image": {"false"}} }

func (g *gateway) addDisk(ctx context.Context, disk spec, s serial, form url.Values) (config, error) {
	form.Set("mode", "create")
	form.Set("wwn", string(s))
	if err := g.putDisk(ctx, disk, form); err != nil {
		return config{}, err
	}
	return g.confirm(ctx, "add disk "+string(disk), func(c config) bool { return c.Disks[disk].Serial == s })
}
