package ceph

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/lunar-csi/lunar/pkg/array"
)

const parallelReads = 4

func (b *backend) Create(ctx context.Context, req array.CreateRequest) (array.Volume, error) {
	if req.Source != (array.Source{}) {
		return array.Volume{}, array.Errorf(array.ErrUnsupported, "copying a volume needs the Dashboard: set dashboard in the array's config")
	}
	return b.addVolume(ctx, specOf(b.pool, req.Name), url.Values{"size": {inMiB(req.SizeBytes)}})
}

// addVolume makes a disk that is in no target yet, and so costs the gateways nothing until its first grant.
func (b *backend) addVolume(ctx context.Context, disk spec, form url.Values) (array.Volume, error) {
	err := b.gateway.inTurn(ctx, func(ctx context.Context) error {
		if err := b.checkNew(ctx, disk); err != nil {
			return err
		}
		return b.gateway.addDisk(ctx, disk, newSerial(b.cluster), form)
	})
	if err != nil {
		return array.Volume{}, err
	}
	volume, err := b.Get(ctx, string(disk))
	return volume, unfinished(err)
}

func (b *backend) checkNew(ctx context.Context, disk spec) error {
	c, err := b.gateway.config(ctx)
	switch {
	case err != nil:
		return err
	case !disk.valid():
		return array.Errorf(array.ErrInvalid, "%q cannot name an image", disk)
	case c.has(disk):
		return array.Errorf(array.ErrExists, "the gateway already has a disk %s", disk)
	}
	if _, err := c.usableTarget(b.target); err != nil {
		return err
	}
	return c.checkRoom()
}

// existingImage is the form that adopts an image, and never makes a blank one in its place.
func existingImage() url.Values { return url.Values{"create_image": {"false"}} }

func (g *gateway) addDisk(ctx context.Context, disk spec, s serial, form url.Values) error {
	form.Set("mode", "create")
	form.Set("wwn", string(s))
	if err := g.putDisk(ctx, disk, form); err != nil {
		return err
	}
	_, err := g.confirm(ctx, "add disk "+string(disk), func(c config) bool { return c.Disks[disk].Serial == s })
	return err
}

func (b *backend) Find(ctx context.Context, name string) (array.Volume, error) {
	return b.Get(ctx, string(specOf(b.pool, name)))
}

func (b *backend) Get(ctx context.Context, handle string) (array.Volume, error) {
	c, err := b.gateway.configWith(ctx, spec(handle))
	if err != nil {
		return array.Volume{}, err
	}
	return b.volume(ctx, c, spec(handle))
}

func (b *backend) volume(ctx context.Context, c config, disk spec) (array.Volume, error) {
	size, err := b.gateway.size(ctx, disk)
	if err != nil {
		return array.Volume{}, err
	}
	volume := array.Volume{Handle: string(disk), Name: disk.image(), SizeBytes: size, Labels: array.Labels{Cluster: c.owner(disk)}}
	for _, iqn := range c.holders(disk) {
		volume.Grants = append(volume.Grants, array.Grant{Host: array.Host{IQN: iqn}})
	}
	return volume, nil
}

func (b *backend) List(ctx context.Context, page array.Page) ([]array.Volume, string, error) {
	after, err := pageStart(page)
	if err != nil {
		return nil, "", err
	}
	c, err := b.gateway.config(ctx)
	if err != nil {
		return nil, "", err
	}
	disks, next := pageOf(c.ownedBy(b.cluster), func(disk spec) string { return string(disk) }, after, page.Limit)
	volumes, err := readEach(ctx, disks, func(ctx context.Context, disk spec) (array.Volume, error) { return b.volume(ctx, c, disk) })
	return volumes, next, err
}

// readEach reads something of each disk, and leaves out those that were deleted meanwhile.
func readEach[T any](ctx context.Context, disks []spec, read func(context.Context, spec) (T, error)) ([]T, error) {
	results := make([][]T, len(disks))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelReads)
	for i, disk := range disks {
		group.Go(func() error {
			result, err := read(ctx, disk)
			if errors.Is(err, array.ErrNotFound) {
				return nil
			}
			results[i] = []T{result}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.Concat(results...), nil
}

func (b *backend) Expand(ctx context.Context, handle string, sizeBytes int64) (array.Volume, error) {
	err := b.gateway.inTurn(ctx, func(ctx context.Context) error {
		if _, err := b.gateway.configWith(ctx, spec(handle)); err != nil {
			return err
		}
		return b.gateway.putDisk(ctx, spec(handle), url.Values{"mode": {"resize"}, "size": {inMiB(sizeBytes)}})
	})
	if err != nil && !errors.Is(err, errLargeEnough) {
		return array.Volume{}, err
	}
	volume, err := b.Get(ctx, handle)
	return volume, unfinished(err)
}

func (b *backend) Delete(ctx context.Context, handle string) error {
	disk := spec(handle)
	return b.gateway.inTurn(ctx, func(ctx context.Context) error {
		c, err := b.gateway.configWith(ctx, disk)
		if err != nil {
			return err
		}
		if err := checkUnheld(c, disk); err != nil {
			return err
		}
		if name, _ := c.targetOf(disk); name != "" {
			if err := b.gateway.leaveTarget(ctx, name, disk); err != nil {
				return err
			}
		}
		return b.gateway.removeDisk(ctx, disk, nil)
	})
}

func checkUnheld(c config, disk spec) error {
	if holders := c.holders(disk); len(holders) > 0 {
		return array.Errorf(array.ErrInUse, "disk %s is mapped to %q", disk, holders)
	}
	return nil
}

// joinTarget undoes a change that missed a gateway. No later call would give that one the disk, and it would
// refuse every change to a client that has the disk, fences included.
func (g *gateway) joinTarget(ctx context.Context, target string, disk spec, form url.Values) error {
	form.Set("disk", string(disk))
	err := g.send(ctx, http.MethodPut, form, "targetlun", target)
	if errors.Is(err, errPartlyMade) {
		return unfinished(errors.Join(err, g.leaveTarget(ctx, target, disk)))
	}
	return err
}

func (g *gateway) leaveTarget(ctx context.Context, target string, disk spec) error {
	return g.send(ctx, http.MethodDelete, url.Values{"disk": {string(disk)}}, "targetlun", target)
}

func (g *gateway) removeDisk(ctx context.Context, disk spec, form url.Values) error {
	if err := g.send(ctx, http.MethodDelete, form, "disk", disk.pool(), disk.image()); err != nil {
		return err
	}
	_, err := g.confirm(ctx, "remove disk "+string(disk), func(c config) bool { return !c.has(disk) })
	return err
}
