package nimble

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/lunar-csi/lunar/internal/rest"
	"github.com/lunar-csi/lunar/pkg/array"
)

type snapshot struct {
	object
	Metadata     metadata `json:"metadata"`
	VolumeID     string   `json:"vol_id"`
	CollectionID string   `json:"snap_collection_id"`
	SizeBytes    int64    `json:"size"`
	Created      int64    `json:"creation_time"`
}

// isBase tells that Lunar took the snapshot only to clone its volume. Such a one is never listed.
func (s snapshot) isBase() bool { return s.Metadata.notes[noteBaseOf] != "" }

// newSnapshot is the body of a create, for a snapshot that is offline and read-only.
type newSnapshot struct {
	Name     string     `json:"name"`
	VolumeID string     `json:"vol_id"`
	Metadata []keyValue `json:"metadata"`
	Online   bool       `json:"online"`
	Writable bool       `json:"writable"`
}

func (b *backend) snapshotsOf(ctx context.Context, volumeID string) ([]snapshot, error) {
	return list[snapshot](ctx, b.api, snapshots, where("vol_id", volumeID))
}

func (b *backend) groupSnapshots() cache[snapshotCollection] {
	return newCache[snapshotCollection](b.api, snapshotCollections)
}

// report gives a member of a group snapshot the labels of its group.
func (s snapshot) report(ctx context.Context, groups cache[snapshotCollection]) (array.Snapshot, error) {
	labelled := s.Metadata
	if s.CollectionID != "" {
		c, err := groups.get(ctx, s.CollectionID)
		if err != nil {
			return array.Snapshot{}, err
		}
		labelled = c.Metadata
	}
	return array.Snapshot{
		Handle: s.ID, Name: s.Name, Volume: s.VolumeID, Group: s.CollectionID, SizeBytes: s.SizeBytes, Created: time.Unix(s.Created, 0),
		Ready: true, Labels: labelled.labels(), Deleted: s.Metadata.notes[noteDeleted] == s.ID,
	}, labelled.checkFormat(s.object)
}

func (b *backend) CreateSnapshot(ctx context.Context, req array.SnapshotRequest) (array.Snapshot, error) {
	// The lock keeps the snapshot from arriving between a delete's last look and its end.
	v, unlock, err := b.lockVolume(ctx, req.Volume)
	if err != nil {
		return array.Snapshot{}, err
	}
	defer unlock()
	id, err := b.create(ctx, snapshots, newSnapshot{Name: req.Name, VolumeID: v.ID, Metadata: notesOf(req.Labels).metadata()})
	if err != nil {
		return array.Snapshot{}, err
	}
	s, err := b.GetSnapshot(ctx, id)
	return s, undecided(err)
}

// FindSnapshot looks at the other volumes too: the array keeps names per volume, and CSI allows each only once.
func (b *backend) FindSnapshot(ctx context.Context, volume, name string) (array.Snapshot, error) {
	if _, err := b.volume(ctx, volume); err != nil {
		return array.Snapshot{}, err
	}
	s, err := find[snapshot](ctx, b.api, snapshots, name, where("vol_id", volume))
	if errors.Is(err, array.ErrNotFound) {
		s, err = b.findAnywhere(ctx, name)
	}
	if err != nil {
		return array.Snapshot{}, err
	}
	return s.report(ctx, b.groupSnapshots())
}

// findAnywhere sends an advanced query, the only kind that needs no volume.
func (b *backend) findAnywhere(ctx context.Context, name string) (snapshot, error) {
	query := map[string]any{"operationType": "fetch", "data": map[string]any{
		"_constructor": "AdvancedCriteria", "operator": "and",
		"criteria": []map[string]string{{"fieldName": "name", "operator": "equals", "value": name}},
	}}
	var reply envelope[[]snapshot]
	err := b.do(ctx, rest.Request{Method: http.MethodPost, Path: []string{snapshots, "detail"}, JSON: query, Repeatable: true}, &reply)
	switch found := named(reply.Data, name); {
	// An array that cannot be asked only misses a clash of names, which Kubernetes does not make.
	case err != nil && !errors.Is(err, array.ErrInvalid):
		return snapshot{}, undecided(err)
	case len(reply.Messages) > 0:
		return snapshot{}, partial(snapshots, reply.Messages)
	case len(found) > 0:
		return found[0], nil
	}
	return snapshot{}, array.Errorf(array.ErrNotFound, "the array has no snapshot named %s", name)
}

func (b *backend) GetSnapshot(ctx context.Context, handle string) (array.Snapshot, error) {
	s, err := get[snapshot](ctx, b.api, snapshots, handle)
	if err != nil {
		return array.Snapshot{}, err
	}
	return s.report(ctx, b.groupSnapshots())
}

// ListSnapshots asks volume by volume: the array has no list of all snapshots.
func (b *backend) ListSnapshots(ctx context.Context, volumeID string, page array.Page) (listed []array.Snapshot, next string, _ error) {
	sources, err := b.sourcesToList(ctx, volumeID)
	if err != nil {
		return nil, "", err
	}
	var own []snapshot
	groups, reports := b.groupSnapshots(), map[string]array.Snapshot{}
	for _, v := range keep(sources, func(v volume) bool { return v.Snapshots > 0 }) {
		all, err := b.snapshotsOf(ctx, v.ID)
		if err != nil {
			return nil, "", err
		}
		for _, s := range all {
			if reports[s.ID], err = s.report(ctx, groups); err != nil {
				return nil, "", err
			}
		}
		own = append(own, keep(all, func(s snapshot) bool { return !s.isBase() && reports[s.ID].Labels.Cluster == b.cluster })...)
	}
	own, next, err = cut(own, page)
	for _, s := range own {
		listed = append(listed, reports[s.ID])
	}
	return listed, next, err
}

func (b *backend) sourcesToList(ctx context.Context, volumeID string) ([]volume, error) {
	if volumeID == "" {
		return b.ownVolumes(ctx)
	}
	v, err := b.volume(ctx, volumeID)
	if errors.Is(err, array.ErrNotFound) {
		return nil, nil
	}
	return []volume{v}, err
}

func (b *backend) DeleteSnapshot(ctx context.Context, handle string) error {
	return b.remove(ctx, snapshots, handle)
}
