package ceph

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

const errSnapshotExists = phrase("already exists")

func describeSnapshot(disk spec, s imageSnapshot) array.Snapshot {
	return array.Snapshot{
		Handle: disk.digest() + "@" + s.Name, Name: s.Name, Volume: string(disk), SizeBytes: s.Size, Created: s.Taken, Ready: true,
		Labels: array.Labels{Cluster: snapshotOwner(s.Name)},
	}
}

// imageOf reads the image of a disk. Only the gateway can say that a disk is gone: a Dashboard that lacks its
// image may be another cluster's.
func (b withDashboard) imageOf(ctx context.Context, disk spec) (image, error) {
	i, err := b.dashboard.image(ctx, disk)
	if !errors.Is(err, array.ErrNotFound) {
		return i, err
	}
	if _, err := b.gateway.configWith(ctx, disk); err != nil {
		return image{}, err
	}
	return image{}, array.Errorf(array.ErrUnavailable, "the gateway has disk %s, and the Dashboard has no such image: "+
		"check that dashboard.endpoint is the gateway's cluster", disk)
}

func (b withDashboard) snapshotOf(ctx context.Context, disk spec, name string) (imageSnapshot, error) {
	i, err := b.imageOf(ctx, disk)
	if s := kit.First(i.Snapshots, func(s imageSnapshot) bool { return s.Name == name }); s != nil {
		return *s, err
	}
	return imageSnapshot{}, cmp.Or(err, array.Errorf(array.ErrNotFound, "image %s has no snapshot %q", disk, name))
}

func (b withDashboard) resolveSnapshot(ctx context.Context, handle string) (spec, imageSnapshot, error) {
	c, err := b.gateway.config(ctx)
	if err != nil {
		return "", imageSnapshot{}, err
	}
	digest, name, _ := strings.Cut(handle, "@")
	if disk, found := c.diskByDigest(digest); found {
		s, err := b.snapshotOf(ctx, disk, name)
		return disk, s, err
	}
	return "", imageSnapshot{}, array.Errorf(array.ErrNotFound, "the gateway has no disk with snapshot %q", handle)
}

// takeSnapshot needs no lock, since it leaves the gateways' config alone.
func (g *gateway) takeSnapshot(ctx context.Context, disk spec, name string) error {
	return g.send(ctx, http.MethodPut, url.Values{"mode": {"create"}}, "disksnap", disk.pool(), disk.image(), name)
}

func (b withDashboard) CreateSnapshot(ctx context.Context, req array.SnapshotRequest) (array.Snapshot, error) {
	disk := spec(req.Volume)
	if _, err := b.gateway.configWith(ctx, disk); err != nil {
		return array.Snapshot{}, err
	}
	b.snapshotNames.add(req.Name, disk)
	if err := b.gateway.takeSnapshot(ctx, disk, req.Name); errors.Is(err, errSnapshotExists) {
		return array.Snapshot{}, array.Errorf(array.ErrExists, "image %s already has a snapshot %s", disk, req.Name)
	} else if err != nil {
		return array.Snapshot{}, err
	}
	s, err := b.snapshotOf(ctx, disk, req.Name)
	return describeSnapshot(disk, s), kit.OutcomeUnknown(err)
}

func (b withDashboard) FindSnapshot(ctx context.Context, volume, name string) (array.Snapshot, error) {
	c, err := b.gateway.config(ctx)
	if err != nil {
		return array.Snapshot{}, err
	}
	disks := b.snapshotNames.placesToLook(c, b.cluster, name)
	if disk := spec(volume); c.owner(disk) == b.cluster {
		disks = slices.Insert(slices.DeleteFunc(disks, func(other spec) bool { return other == disk }), 0, disk)
	}
	snapshots, err := b.snapshots(ctx, c, disks)
	if err != nil {
		return array.Snapshot{}, err
	}
	if at := slices.IndexFunc(snapshots, func(s array.Snapshot) bool { return s.Name == name }); at >= 0 {
		return snapshots[at], nil
	}
	return array.Snapshot{}, array.Errorf(array.ErrNotFound, "no volume has a snapshot %q", name)
}

func (b withDashboard) GetSnapshot(ctx context.Context, handle string) (array.Snapshot, error) {
	disk, s, err := b.resolveSnapshot(ctx, handle)
	if err != nil {
		return array.Snapshot{}, err
	}
	return describeSnapshot(disk, s), nil
}

func (b withDashboard) ListSnapshots(ctx context.Context, volume string, page array.Page) ([]array.Snapshot, string, error) {
	after, err := paging.After(page)
	if err != nil {
		return nil, "", err
	}
	c, err := b.gateway.config(ctx)
	if err != nil {
		return nil, "", err
	}
	// Handles start with their disk's digest, so a page needs only the disks from its token's on, until it is full.
	first, _, _ := strings.Cut(after, "@")
	disks := slices.DeleteFunc(c.ownedBy(b.cluster), func(disk spec) bool { return volume != "" && disk != spec(volume) || disk.digest() < first })
	slices.SortFunc(disks, func(a, b spec) int { return strings.Compare(a.digest(), b.digest()) })
	var snapshots []array.Snapshot
	var next string
	for batch := range slices.Chunk(disks, kit.ParallelReads) {
		more, err := b.snapshots(ctx, c, batch)
		if err != nil {
			return nil, "", err
		}
		snapshots, next, err = kit.CutPage(paging, page, append(snapshots, more...), func(s array.Snapshot) string { return s.Handle })
		if err != nil || next != "" {
			return snapshots, next, err
		}
	}
	return snapshots, "", nil
}

// snapshots returns this cluster's snapshots of some disks.
func (b withDashboard) snapshots(ctx context.Context, c config, disks []spec) ([]array.Snapshot, error) {
	perDisk, err := readEach(ctx, disks, func(ctx context.Context, disk spec) (own []array.Snapshot, err error) {
		i, err := b.imageOf(ctx, disk)
		if err != nil {
			return nil, err
		}
		b.snapshotNames.learn(disk, c.Disks[disk].Serial, i.Snapshots...)
		for _, s := range i.Snapshots {
			if snapshotOwner(s.Name) == b.cluster {
				own = append(own, describeSnapshot(disk, s))
			}
		}
		return own, nil
	})
	return slices.Concat(perDisk...), err
}

func (b withDashboard) DeleteSnapshot(ctx context.Context, handle string) error {
	disk, s, err := b.resolveSnapshot(ctx, handle)
	if err != nil {
		return err
	}
	return b.removeSnapshot(ctx, disk, s)
}

func (b withDashboard) removeSnapshot(ctx context.Context, disk spec, s imageSnapshot) error {
	if len(s.Children) > 0 {
		children, err := b.freeFromCopies(ctx, disk, s)
		if err != nil {
			return err
		}
		if len(children) > 0 {
			return array.Errorf(array.ErrHasDependents, "snapshot %s@%s has the clone %s: wait if Lunar is still making it, "+
				"else flatten or remove it", disk, s.Name, children[0].spec())
		}
	}
	if s.Protected {
		if err := b.dashboard.setProtected(ctx, disk, s.Name, false); err != nil {
			return err
		}
	}
	err := b.gateway.send(ctx, http.MethodDelete, nil, "disksnap", disk.pool(), disk.image(), s.Name)
	if err == nil {
		b.snapshotNames.remove(s.Name)
	}
	return err
}
