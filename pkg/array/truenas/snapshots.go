package truenas

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

// privatePrefix starts the name of the snapshot between a volume and its clone. No other name has a colon.
const privatePrefix = "lunar-clone:"

type snapshotSettings struct {
	Dataset    string            `json:"dataset"`
	Name       string            `json:"name"`
	Properties map[string]string `json:"properties,omitempty"`
}

type snapshotRow struct {
	ID      string `json:"id"`
	Dataset string `json:"dataset"`
	Name    string `json:"snapshot_name"`
	Txg     string `json:"createtxg"`
	// Properties include those that the snapshot inherits from its zvol.
	Properties map[string]property `json:"properties"`
}

func (row snapshotRow) deleted() bool {
	return readRecord(row.Name, row.Properties[deletedKey(row.Txg)].Raw).Deleted
}

func (row snapshotRow) record() record { return readRecord(row.Name, row.Properties[snapshotKey].Raw) }

func validSnapshotHandle(handle string) bool {
	volume, name, _ := strings.Cut(handle, "@")
	return zvolName.MatchString(volume) && newName.MatchString(name)
}

func (b *backend) loadSnapshot(ctx context.Context, handle string) (snapshotRow, error) {
	if !validSnapshotHandle(handle) {
		return snapshotRow{}, noSuch("snapshot", handle)
	}
	rows, err := b.labelledSnapshots(ctx, b.fullName(handle))
	switch {
	case err != nil:
		return snapshotRow{}, err
	case len(rows) == 0:
		return snapshotRow{}, b.absent(ctx, "snapshot", handle)
	}
	return rows[0], rows[0].record().checkVersion()
}

func (b *backend) reportSnapshot(row snapshotRow) array.Snapshot {
	volume, _ := b.handleOf(row.Dataset)
	return array.Snapshot{
		Handle: volume + "@" + row.Name, Name: row.Name, Volume: volume, SizeBytes: row.Properties["volsize"].number(), Ready: true,
		Created: time.Unix(row.Properties["creation"].number(), 0), Labels: array.Labels(row.record().labels), Deleted: row.deleted(),
	}
}

func (b *backend) GetSnapshot(ctx context.Context, handle string) (array.Snapshot, error) {
	row, err := b.loadSnapshot(ctx, handle)
	if err != nil {
		return array.Snapshot{}, err
	}
	return b.reportSnapshot(row), nil
}

// FindSnapshot goes on to every volume, since CSI's names are unique among all snapshots.
func (b *backend) FindSnapshot(ctx context.Context, volume, name string) (array.Snapshot, error) {
	if snapshot, err := b.GetSnapshot(ctx, volume+"@"+name); !errors.Is(err, array.ErrNotFound) {
		return snapshot, err
	}
	ids, err := b.snapshotIDs(ctx, b.dataset, filter{"name", "$", "@" + name})
	if err != nil {
		return array.Snapshot{}, err
	}
	for _, id := range ids {
		if handle, _ := b.handleOf(id); validSnapshotHandle(handle) {
			return b.GetSnapshot(ctx, handle)
		}
	}
	return array.Snapshot{}, b.absent(ctx, "snapshot", "*@"+name)
}

func (b *backend) CreateSnapshot(ctx context.Context, req array.SnapshotRequest) (array.Snapshot, error) {
	r, handle := newRecord(req.Name, req.Labels), req.Volume+"@"+req.Name
	if err := errors.Join(checkNewName(req.Name), r.checkSize()); err != nil {
		return array.Snapshot{}, err
	}
	return changeFor(ctx, b, req.Volume, b.loadZvol, func(ctx context.Context, c *change, v *volume) (none array.Snapshot, _ error) {
		switch exists, err := b.snapshotExists(ctx, b.fullName(handle)); {
		case err != nil:
			return none, err
		case exists:
			return none, array.Errorf(array.ErrExists, "snapshot %s exists", b.fullName(handle))
		}
		settings := snapshotSettings{Dataset: v.zvol.ID, Name: req.Name, Properties: map[string]string{snapshotKey: kit.JSON(r)}}
		if err := c.write(ctx, nil, "pool.snapshot.create", settings); err != nil {
			return none, err
		}
		return b.GetSnapshot(ctx, handle)
	})
}

func (b *backend) ListSnapshots(ctx context.Context, volume string, page array.Page) ([]array.Snapshot, string, error) {
	scope := b.dataset
	if volume != "" {
		if !zvolName.MatchString(volume) {
			return nil, "", noSuch("zvol", volume)
		}
		scope = b.fullName(volume)
	}
	return listPage(b, page, func(s array.Snapshot) string { return s.Handle }, func(after string) ([]array.Snapshot, string, error) {
		return b.snapshotsAfter(ctx, scope, after, min(paging.Limit(page), pageSize))
	})
}

// snapshotsAfter looks at a batch of snapshots. It returns this cluster's, and the ID to go on after, which is empty at the end.
func (b *backend) snapshotsAfter(ctx context.Context, scope, after string, batchSize int) (listed []array.Snapshot, last string, _ error) {
	// The pattern passes over the snapshots of periodic tasks, whose default names have an underscore.
	ids, err := b.snapshotIDs(ctx, scope, filter{"name", ">", after}, filter{"name", "~", ".*@[-a-z0-9.]+$"})
	if err == nil && len(ids) == 0 {
		_, err = b.parent(ctx)
	}
	if err != nil {
		return nil, "", err
	}
	if len(ids) > batchSize || len(ids) == pageSize {
		ids, last = ids[:batchSize], ids[batchSize-1]
	}
	rows, err := b.labelledSnapshots(ctx, ids...)
	for _, row := range rows {
		if snapshot := b.reportSnapshot(row); snapshot.Labels.Cluster == b.cluster && validSnapshotHandle(snapshot.Handle) {
			listed = append(listed, snapshot)
		}
	}
	return listed, last, err
}
