package ceph

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

const (
	exclusiveLock = "exclusive-lock"
	errNoImage    = phrase("does not exist")
)

// Locate takes pool/image, or an image that is in the array's pool or is one of the gateway's disks.
func (b *backend) Locate(ctx context.Context, name string) (array.Candidate, error) {
	c, err := b.gateway.config(ctx)
	if err != nil {
		return array.Candidate{}, err
	}
	wanted := spec(name)
	if !strings.Contains(name, "/") {
		wanted = specOf(b.pool, name)
	}
	if !wanted.valid() || strings.HasSuffix(name, scratchMark) {
		return array.Candidate{}, array.Errorf(array.ErrInvalid, "%q cannot be imported: give image or pool/image, in at most %d letters, "+
			"digits, dots, dashes and underscores, and not a copy that Lunar is still making", name, maxHandleLength)
	}
	if _, incomplete := c.incomplete(wanted); incomplete {
		return b.candidate(ctx, c, wanted)
	}
	matches := slices.DeleteFunc(slices.Sorted(maps.Keys(c.Disks)), func(disk spec) bool { return disk != wanted && disk.image() != name })
	var bare image
	if !c.has(wanted) && b.dashboard != nil {
		bare, err = b.dashboard.image(ctx, wanted)
		if err == nil {
			matches = append(matches, wanted)
		} else if !errors.Is(err, array.ErrNotFound) {
			return array.Candidate{}, err
		}
	}
	switch {
	case len(matches) > 1:
		return array.Candidate{}, array.Errorf(array.ErrInvalid, "%s could be any of %q: give one of those", name, matches)
	case len(matches) == 0 && b.dashboard != nil:
		return array.Candidate{}, array.Errorf(array.ErrNotFound, "there is no image %s", wanted)
	case len(matches) == 0:
		return array.Candidate{}, array.Errorf(array.ErrNotFound, "the gateway has no disk %s, and other images show only through the Dashboard: "+
			"set dashboard in the array's config, or run `%s` and then `gwcli /disks attach %[1]s`", wanted, enableLockCommand(wanted))
	case c.has(matches[0]):
		return b.candidate(ctx, c, matches[0])
	}
	return array.Candidate{
		Volume: array.Volume{Handle: string(wanted), Name: wanted.image(), SizeBytes: bare.Size},
		Former: kit.JSON(former{Version: formerVersion, Image: wanted, Unlocked: !slices.Contains(bare.Features, exclusiveLock)}),
	}, nil
}

// LocateTarget goes by the numbers that clients see, which need not be the target's own or the same for all.
func (b *backend) LocateTarget(ctx context.Context, target string, number int) (array.Candidate, error) {
	c, err := b.gateway.config(ctx)
	if err != nil {
		return array.Candidate{}, err
	}
	t, seen := c.Targets[strings.ToLower(target)], map[spec]bool{}
	look := func(in luns) {
		for disk, l := range in {
			if l.Number == number {
				seen[disk] = true
			}
		}
	}
	for _, cl := range t.Clients {
		look(cl.LUNs)
	}
	if len(seen) == 0 {
		look(t.Disks)
	}
	switch disks := slices.Sorted(maps.Keys(seen)); len(disks) {
	case 0:
		return array.Candidate{}, array.Errorf(array.ErrNotFound, "the gateway has no LUN %d in a target %s", number, target)
	case 1:
		return b.candidate(ctx, c, disks[0])
	default:
		return array.Candidate{}, array.Errorf(array.ErrInvalid, "LUN %d of target %s is one of %q, depending on the client: "+
			"import it by its name", number, target, disks)
	}
}

func enableLockCommand(s spec) string {
	return fmt.Sprintf("rbd feature enable %s %s", s, exclusiveLock)
}

func (b *backend) candidate(ctx context.Context, c config, disk spec) (array.Candidate, error) {
	volume, err := b.volume(ctx, c, disk)
	if err != nil {
		return array.Candidate{}, err
	}
	was := former{Version: formerVersion, Image: disk, Serial: c.Disks[disk].Serial}
	if name, t := c.targetOf(disk); c.owner(disk) != b.cluster {
		was.Target, was.LUN, was.Clients = name, t.Disks[disk].Number, c.holders(disk)
	}
	connected, err := b.connected(ctx, c, disk)
	return array.Candidate{Volume: volume, Connected: connected, Former: kit.JSON(was)}, err
}

// Import gives the image to the gateway under a serial that names this cluster. Neither the gateway nor the
// Dashboard tells of a host that has mapped the image natively.
func (b *backend) Import(ctx context.Context, req array.ImportRequest) (array.Volume, error) {
	disk := spec(req.Handle)
	if !disk.valid() {
		return array.Volume{}, array.Errorf(array.ErrNotFound, "there is no image %q", disk)
	}
	return b.changeAndGet(ctx, disk, func(ctx context.Context, c config) error {
		if _, err := c.usableTarget(b.target); err != nil {
			return err
		}
		if c.has(disk) {
			return b.importDisk(ctx, c, disk, req.RevokeIdle)
		}
		if _, incomplete := c.incomplete(disk); incomplete {
			return array.Errorf(array.ErrInvalid, "Lunar has not finished making %s, so it cannot be imported", disk)
		}
		if err := c.checkRoom(); err != nil {
			return err
		}
		return b.importImage(ctx, disk)
	})
}

func (b *backend) importImage(ctx context.Context, s spec) error {
	if b.dashboard != nil {
		if err := b.dashboard.setLocking(ctx, s, true); err != nil {
			return err
		}
		kit.NoteChange(ctx)
		return b.gateway.adopt(ctx, s, newSerial(b.cluster))
	}
	switch err := b.gateway.adopt(ctx, s, newSerial(b.cluster)); {
	case errors.Is(err, errNoImage):
		return array.Errorf(array.ErrNotFound, "there is no image %s", s)
	case errors.Is(err, errNotAllocated):
		return fmt.Errorf("%w: if the image lacks %s, unmap it everywhere and run `%s`", err, exclusiveLock, enableLockCommand(s))
	default:
		return err
	}
}

func (b *backend) importDisk(ctx context.Context, c config, disk spec, revokeIdle bool) error {
	connected, err := b.connected(ctx, c, disk)
	switch {
	case err != nil:
		return err
	case len(connected) > 0:
		return array.Errorf(array.ErrInUse, "disk %s is mapped to %q, which are logged in: stop using it there, and log out or unmap it", disk, connected)
	case !revokeIdle:
		if err := checkUnheld(c, disk); err != nil {
			return err
		}
	}
	// An earlier try may have made any of the steps that follow.
	kit.NoteChange(ctx)
	err = kit.Each(c.holders(disk), func(iqn string) error { return b.revoke(ctx, c, disk, iqn) })
	if err != nil || c.owner(disk) == b.cluster {
		return err
	}
	// A serial can be set only when a disk is added.
	if err := b.detach(ctx, disk); err != nil {
		return err
	}
	return b.gateway.adopt(ctx, disk, c.Disks[disk].Serial.ownedBy(b.cluster))
}

func (g *gateway) adopt(ctx context.Context, image spec, s serial) error {
	_, err := g.addDisk(ctx, image, s, existingImage())
	return err
}

// detach takes a disk from the gateway and keeps its image. Only the body of the DELETE says to keep it, and
// proxies drop such bodies, so a harmless DELETE first has to show that they arrive.
func (b *backend) detach(ctx context.Context, disk spec) error {
	c, err := b.gateway.config(ctx)
	if err != nil {
		return err
	}
	name, _ := c.targetOf(disk)
	err = b.gateway.leaveTarget(ctx, cmp.Or(name, b.target), disk)
	if errors.Is(err, phrase("Disk None")) {
		return array.Errorf(array.ErrUnavailable, "something before the gateway drops the body of a DELETE, and going on would "+
			"destroy image %s: point endpoint at the gateway itself", disk)
	}
	if err != nil && !errors.Is(err, phrase(fmt.Sprintf("Disk %s is not defined in target", disk))) {
		return err
	}
	return b.gateway.removeDisk(ctx, c, disk, url.Values{"preserve_image": {"true"}})
}

// setLocking turns an image's exclusive-lock on or off, and leaves its other features.
func (d *dashboard) setLocking(ctx context.Context, s spec, on bool) error {
	i, err := d.image(ctx, s)
	if err != nil || slices.Contains(i.Features, exclusiveLock) == on {
		return err
	}
	features := slices.DeleteFunc(i.Features, func(feature string) bool { return feature == exclusiveLock })
	if on {
		features = append(features, exclusiveLock)
	}
	return d.edit(ctx, s, imageEdit{Features: &features})
}
