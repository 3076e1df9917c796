package ceph

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

// Delete also removes a copy that was never finished, and the snapshots that clones have left on their source.
func (b withDashboard) Delete(ctx context.Context, handle string) error {
	disk := spec(handle)
	err := b.backend.Delete(ctx, handle)
	switch {
	case errors.Is(err, errUnfinishedCopy):
		unlock, err := b.gateway.lock(ctx, "copy to "+handle)
		if err != nil {
			return err
		}
		defer unlock()
		return b.discardCopy(ctx, disk)
	case errors.Is(err, array.ErrHasDependents):
		if err := b.removeScratchSnapshots(ctx, disk, func(name string) bool { return strings.HasPrefix(name, scratchMark) }); err != nil {
			return err
		}
		return b.backend.Delete(ctx, handle)
	}
	return err
}

// discardCopy removes the note last, so that nothing is ever left unlisted.
func (b withDashboard) discardCopy(ctx context.Context, disk spec) error {
	c, err := b.gateway.config(ctx)
	if err != nil {
		return err
	}
	begun, incomplete := c.incomplete(disk)
	if !incomplete {
		return array.Errorf(array.ErrUnavailable, "the copy to %s has just been finished or removed: try again", disk)
	}
	// Another cluster's Dashboard would show the copy as gone.
	if disks := c.ownedBy(b.cluster); len(disks) > 0 {
		if _, err := b.imageOf(ctx, disks[0]); err != nil {
			return kit.OutcomeUnknown(err)
		}
	}
	// The scratch name goes first, since a rename may be running.
	if err := kit.Each([]spec{disk + scratchMark, disk}, func(s spec) error { return b.dashboard.removeImage(ctx, s) }); err != nil {
		return err
	}
	if parent, isVolume := c.diskByDigest(begun.source); isVolume {
		if err := b.removeScratchSnapshotFor(ctx, parent, disk); err != nil {
			return kit.OutcomeUnknown(err)
		}
	}
	return kit.OutcomeUnknown(b.gateway.changeQueued(ctx, func(ctx context.Context, _ config) error { return b.gateway.removeNotes(ctx, begun.note) }))
}

// removeImage waits for the work on an image that Lunar began, and deletes it if it is there.
func (d *dashboard) removeImage(ctx context.Context, s spec) error {
	if err := d.awaitAll(ctx, s); err != nil {
		return err
	}
	i, err := d.image(ctx, s)
	switch {
	case err != nil:
		return kit.Except(err, array.ErrNotFound)
	case len(i.Snapshots) > 0:
		// The Dashboard would delete them too.
		return array.Errorf(array.ErrHasDependents, "someone has taken snapshots of the unfinished copy %s: see `rbd snap ls`", s)
	}
	if err := d.run(ctx, task{"rbd/delete", s}, http.MethodDelete, nil, s); err != nil {
		return kit.OutcomeUnknown(err)
	}
	_, err = d.image(ctx, s)
	if errors.Is(err, array.ErrNotFound) {
		return nil
	}
	return kit.OutcomeUnknown(errors.Join(errors.New("image "+string(s)+" is not seen to be gone after its delete"), err))
}

func (b withDashboard) removeScratchSnapshotFor(ctx context.Context, parent, clone spec) error {
	// The snapshot may be being protected for a clone that was given up.
	if _, err := b.dashboard.await(ctx, task{"rbd/snap/edit", parent}); err != nil {
		return err
	}
	err := b.removeScratchSnapshots(ctx, parent, func(name string) bool { return name == scratchMark+clone.image() })
	return kit.Except(err, array.ErrNotFound)
}

func (b withDashboard) removeScratchSnapshots(ctx context.Context, disk spec, chosen func(name string) bool) error {
	i, err := b.imageOf(ctx, disk)
	for _, s := range i.Snapshots {
		if err == nil && chosen(s.Name) {
			err = b.removeSnapshot(ctx, disk, s)
		}
	}
	return err
}

// freeFromCopies starts to flatten the unfinished copies of a snapshot, which nothing else would if their claims
// are gone. It returns the children that the snapshot still has.
func (b withDashboard) freeFromCopies(ctx context.Context, disk spec, s imageSnapshot) ([]imageName, error) {
	c, err := b.gateway.config(ctx)
	if err != nil {
		return nil, err
	}
	for _, child := range s.Children {
		if begun, ok := c.incomplete(spec(strings.TrimSuffix(string(child.spec()), scratchMark))); ok && begun.cluster == b.cluster {
			if err := b.dashboard.start(ctx, http.MethodPost, struct{}{}, child.spec(), "flatten"); err != nil {
				return nil, kit.OutcomeUnknown(err)
			}
		}
	}
	s, err = b.snapshotOf(ctx, disk, s.Name)
	return s.Children, err
}
