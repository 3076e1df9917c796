package truenas

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/lunar-csi/lunar/pkg/array"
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

// snapshots returns the first page of those that match. On TrueNAS 26 they lack their user properties.
func (b *backend) snapshots(ctx context.Context, filters ...filter) ([]snapshotRow, error) {
	c, err := b.connect(ctx)
	if err != nil {
		return nil, err
	}
	options := queryOptions{OrderBy: []string{"id"}, Limit: pageSize}
	if !c.version.before(26, 0) {
		options.Extra = &queryExtra{Properties: []string{"creation", "volsize"}}
	}
	return query[snapshotRow](ctx, b, "pool.snapshot.query", options, filters...)
}

// labelledSnapshots is snapshots, with the user properties on every version.
func (b *backend) labelledSnapshots(ctx context.Context, filters ...filter) ([]snapshotRow, error) {
	c, err := b.connect(ctx)
	if err != nil {
		return nil, err
	}
	rows, err := b.snapshots(ctx, filters...)
	if len(rows) == 0 || c.version.before(26, 0) {
		return rows, err
	}
	var resources []struct {
		Name string            `json:"name"`
		User map[string]string `json:"user_properties"`
	}
	err = b.call(ctx, &resources, "zfs.resource.snapshot.query", struct {
		Paths []string `json:"paths"`
		User  bool     `json:"get_user_properties"`
	}{each(rows, func(row snapshotRow) string { return row.ID }), true})
	if err != nil {
		return nil, err
	}
	for _, resource := range resources {
		if row := first(rows, func(row snapshotRow) bool { return row.ID == resource.Name }); row != nil && row.Properties != nil {
			for key, value := range resource.User {
				row.Properties[key] = property{Raw: value}
			}
		}
	}
	return rows, nil
}

func validSnapshotHandle(handle string) bool {
	volume, name, _ := strings.Cut(handle, "@")
	return zvolName.MatchString(volume) && newName.MatchString(name)
}

func (b *backend) loadSnapshot(ctx context.Context, handle string) (snapshotRow, error) {
	if !validSnapshotHandle(handle) {
		return snapshotRow{}, noSuch("snapshot", handle)
	}
	rows, err := b.labelledSnapshots(ctx, filter{"id", "=", b.fullName(handle)})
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

// FindSnapshot looks at every volume, since CSI's names are unique among all snapshots.
func (b *backend) FindSnapshot(ctx context.Context, _, name string) (array.Snapshot, error) {
	rows, err := b.labelledSnapshots(ctx, filter{"dataset", "^", b.fullName("")}, filter{"snapshot_name", "=", name})
	if err != nil {
		return array.Snapshot{}, err
	}
	for _, row := range rows {
		if snapshot := b.reportSnapshot(row); validSnapshotHandle(snapshot.Handle) {
			return snapshot, row.record().checkVersion()
		}
	}
	return array.Snapshot{}, b.absent(ctx, "snapshot", "*@"+name)
}

func (b *backend) CreateSnapshot(ctx context.Context, req array.SnapshotRequest) (array.Snapshot, error) {
	r, handle := newRecord(req.Name, req.Labels), req.Volume+"@"+req.Name
	if err := errors.Join(checkNewName(req.Name), r.checkSize()); err != nil {
		return array.Snapshot{}, err
	}
	var snapshot array.Snapshot
	err := b.change(ctx, req.Volume, func(c *change) error {
		v, err := b.loadZvol(ctx, req.Volume)
		if err != nil {
			return err
		}
		switch rows, err := b.snapshots(ctx, filter{"id", "=", b.fullName(handle)}); {
		case err != nil:
			return err
		case len(rows) > 0:
			return array.Errorf(array.ErrExists, "snapshot %s exists", rows[0].ID)
		}
		settings := snapshotSettings{Dataset: v.zvol.ID, Name: req.Name, Properties: map[string]string{snapshotKey: encode(r)}}
		if err = c.write(ctx, nil, "pool.snapshot.create", settings); err == nil {
			snapshot, err = b.GetSnapshot(ctx, handle)
		}
		return err
	})
	if err != nil {
		return array.Snapshot{}, err
	}
	return snapshot, nil
}

func (b *backend) ListSnapshots(ctx context.Context, volume string, page array.Page) ([]array.Snapshot, string, error) {
	scope := filter{"dataset", "^", b.fullName("")}
	if volume != "" {
		if !zvolName.MatchString(volume) {
			return nil, "", noSuch("zvol", volume)
		}
		scope = filter{"dataset", "=", b.fullName(volume)}
	}
	return listPage(b, page, func(s array.Snapshot) string { return s.Handle }, func(after string) (listed []array.Snapshot, last string, err error) {
		rows, err := b.labelledSnapshots(ctx, scope, filter{"id", ">", after})
		if err == nil && len(rows) == 0 {
			_, err = b.parent(ctx)
		}
		for _, row := range rows {
			if snapshot := b.reportSnapshot(row); snapshot.Labels.Cluster == b.cluster && validSnapshotHandle(snapshot.Handle) {
				listed = append(listed, snapshot)
			}
		}
		if len(rows) == pageSize {
			last = rows[pageSize-1].ID
		}
		return listed, last, err
	})
}
