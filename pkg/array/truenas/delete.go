package truenas

import (
	"context"
	"errors"
	"strings"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

// Delete checks everything first: TrueNAS cuts off access even for a delete that it then refuses.
// It never asks for recursion, which on TrueNAS 26 destroys clones.
func (b *backend) Delete(ctx context.Context, handle string) error {
	return runChange(ctx, b, handle, b.load, func(ctx context.Context, c *change, v *volume) error {
		if len(v.admitted) > 0 {
			return array.Errorf(array.ErrInUse, "zvol %s is granted to initiator %s", v.zvol.ID, v.admitted[0])
		}
		if err := runSteps(ctx, v, c.checkDeletable, c.checkNoDependents, c.unexport); err != nil {
			return err
		}
		if err := c.write(ctx, nil, "pool.dataset.delete", v.zvol.ID); err != nil {
			return err
		}
		// TrueNAS 26 reports success for a zvol that was busy.
		switch _, err := b.loadZvol(ctx, handle); {
		case err == nil:
			return notApplied("delete zvol %s", v.zvol.ID)
		case !errors.Is(err, array.ErrNotFound):
			return err
		}
		return c.dropPending(ctx, handle, v.source())
	})
}

// checkNoDependents clears away the private snapshots of clones that were never made.
func (c *change) checkNoDependents(ctx context.Context, v *volume) error {
	ids, err := c.snapshotIDs(ctx, v.zvol.ID)
	for _, id := range ids {
		if _, name, _ := strings.Cut(id, "@"); !strings.HasPrefix(name, privatePrefix) {
			return array.Errorf(array.ErrHasDependents, "zvol %s has snapshot %s", v.zvol.ID, name)
		}
	}
	for _, id := range ids {
		if err := c.destroySnapshot(ctx, id); err != nil {
			return err
		}
		// Nobody could see that snapshot, so a refusal that follows has still changed nothing.
		kit.NoteUndone(ctx)
	}
	return err
}

func (b *backend) DeleteSnapshot(ctx context.Context, handle string) error {
	return runChange(ctx, b, handle, b.loadSnapshot, func(ctx context.Context, c *change, row snapshotRow) error {
		if err := c.destroySnapshot(ctx, row.ID); err != nil || !row.deleted() {
			return err
		}
		return c.setProperties(ctx, row.Dataset, unset(deletedKey(row.Txg)))
	})
}

func (c *change) destroySnapshot(ctx context.Context, id string) error {
	switch err := c.write(ctx, nil, "pool.snapshot.delete", id); {
	case refusalOf(err).pinned():
		kit.NoteUndone(ctx)
		return array.Errorf(array.ErrHasDependents, "snapshot %s has clones or a hold", id)
	case err != nil:
		return err
	}
	if exists, err := c.snapshotExists(ctx, id); !exists {
		return err
	}
	return notApplied("delete snapshot %s", id)
}

// deleteWithLastClone leaves a snapshot for ZFS to destroy.
func (c *change) deleteWithLastClone(ctx context.Context, id string) error {
	return c.write(ctx, nil, "pool.snapshot.delete", id, struct {
		Defer bool `json:"defer"`
	}{true})
}

func (b *backend) MarkVolumeDeleted(ctx context.Context, handle string) error {
	return runChange(ctx, b, handle, b.loadZvol, func(ctx context.Context, c *change, v *volume) error {
		v.record.Version, v.record.Handle, v.record.Deleted = formatVersion, handle, true
		return c.setProperties(ctx, v.zvol.ID, set(volumeKey, v.record))
	})
}

// MarkSnapshotDeleted does not use ZFS's deferred destroy: a snapshot that vanished with its last clone
// would no longer lead to a volume that waits for it.
func (b *backend) MarkSnapshotDeleted(ctx context.Context, handle string) error {
	return runChange(ctx, b, handle, b.loadSnapshot, func(ctx context.Context, c *change, row snapshotRow) error {
		return c.setProperties(ctx, row.Dataset, set(deletedKey(row.Txg), record{Version: formatVersion, Handle: row.Name, Deleted: true}))
	})
}
