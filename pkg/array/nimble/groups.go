package nimble

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

// The array snapshots all members of a volume collection at once, and a volume can be in only one. Lunar keeps
// a collection for each set of volumes until its last group snapshot goes, since leaving may destroy those.

// collectionsLock covers every change to a collection's members, as a request may touch several collections.
const collectionsLock = "collections"

type volumeCollection struct {
	object
	Metadata metadata `json:"metadata"`
}

type snapshotCollection struct {
	object
	Metadata           metadata `json:"metadata"`
	VolumeCollectionID string   `json:"volcoll_id"`
	Created            int64    `json:"creation_time"`
	Members            []struct {
		SnapshotID string `json:"snap_id"`
	} `json:"snapshots_list"`
}

type newCollection struct {
	lifetime
	Name               string     `json:"name"`
	Metadata           []keyValue `json:"metadata"`
	VolumeCollectionID string     `json:"volcoll_id,omitempty"`
}

func (b *backend) CreateGroupSnapshot(ctx context.Context, req array.GroupSnapshotRequest) (taken array.GroupSnapshot, err error) {
	err = b.locked(ctx, collectionsLock, func() error {
		if _, err := find[object](ctx, b.api, snapshotCollections, req.Name, nil); err == nil {
			return array.Errorf(array.ErrExists, "the array has a snapshot collection named %s", req.Name)
		} else if !errors.Is(err, array.ErrNotFound) {
			return err
		}
		collectionID, err := b.gather(ctx, slices.Sorted(slices.Values(req.Volumes)))
		var id string
		if err == nil {
			id, err = takeForGood(func(l lifetime) (string, error) {
				return b.create(ctx, snapshotCollections, newCollection{l, req.Name, notesOf(req.Labels).metadata(), collectionID})
			})
		}
		if kit.Refused(err) && collectionID != "" {
			_, undoErr := b.dissolve(ctx, collectionID)
			err = undone(ctx, err, undoErr)
		}
		if err != nil {
			return err
		}
		taken, err = b.GetGroupSnapshot(ctx, id)
		return kit.OutcomeUnknown(err)
	})
	return taken, err
}

// gather makes the volumes the only members of a collection. It returns its id as soon as there is one.
func (b *backend) gather(ctx context.Context, volumeIDs []string) (collectionID string, _ error) {
	name := ids.NameOnArray(b.cluster, "group-"+strings.Join(volumeIDs, "-"), maxNameLength)
	c, err := find[object](ctx, b.api, volumeCollections, name, nil)
	if err != nil && !errors.Is(err, array.ErrNotFound) {
		return "", err
	}
	var outside []string
	for _, id := range volumeIDs {
		v, err := b.volume(ctx, id)
		if err == nil && (c.ID == "" || v.CollectionID != c.ID) {
			outside, err = append(outside, id), b.free(ctx, v)
		}
		if err != nil {
			return "", err
		}
	}
	if c.ID == "" {
		c.ID, err = b.create(ctx, volumeCollections, newCollection{Name: name, Metadata: notesOf(array.Labels{Cluster: b.cluster}).metadata()})
		if err != nil {
			return "", err
		}
	}
	if err := kit.Each(outside, func(id string) error { return b.setCollection(ctx, id, c.ID) }); err != nil {
		return c.ID, err
	}
	members, err := b.membersOf(ctx, c.ID)
	if err == nil && !slices.Equal(slices.Sorted(slices.Values(members)), volumeIDs) {
		err = array.Errorf(array.ErrUnsupported, "volume collection %s holds other volumes than those asked for: take them out on the array", name)
	}
	return c.ID, err
}

// free takes a volume out of a collection that Lunar no longer needs, and refuses any other.
func (b *backend) free(ctx context.Context, v volume) error {
	if v.CollectionID == "" {
		return nil
	}
	if dissolved, err := b.dissolve(ctx, v.CollectionID); err != nil || dissolved {
		return err
	}
	return array.Errorf(array.ErrUnsupported, "volume %s is in another volume collection, and the array allows only one: delete the group "+
		"snapshots that hold it with other volumes or, if the collection is not Lunar's, take the volume out on the array", v.Name)
}

// dissolve deletes a collection if it is this cluster's and has no group snapshots.
func (b *backend) dissolve(ctx context.Context, id string) (dissolved bool, _ error) {
	c, err := getLinked[volumeCollection](ctx, b.api, volumeCollections, id)
	if err != nil || !b.owns(c.Metadata) {
		return false, err
	}
	taken, err := list[object](ctx, b.api, snapshotCollections, where("volcoll_id", id))
	if err != nil || len(taken) > 0 {
		return false, err
	}
	members, err := b.membersOf(ctx, id)
	if err != nil {
		return false, err
	}
	err = kit.Each(members, func(member string) error { return b.setCollection(ctx, member, "") })
	if err == nil {
		err = b.discard(ctx, volumeCollections, id)
	}
	return true, kit.OutcomeUnknown(err)
}

// dropCollection is dissolve for callers that hold no lock, and may have no collection.
func (b *backend) dropCollection(ctx context.Context, id string) error {
	if id == "" {
		return nil
	}
	return b.locked(ctx, collectionsLock, func() error {
		_, err := b.dissolve(ctx, id)
		return err
	})
}

func (b *backend) membersOf(ctx context.Context, collectionID string) ([]string, error) {
	members, err := list[object](ctx, b.api, volumes, where("volcoll_id", collectionID))
	return idsOf(members), err
}

func (b *backend) setCollection(ctx context.Context, volumeID, collectionID string) error {
	return b.update(ctx, volumes, volumeID, volumeChange{CollectionID: &collectionID})
}

func (b *backend) reportGroup(ctx context.Context, c snapshotCollection) (array.GroupSnapshot, error) {
	reported := array.GroupSnapshot{Handle: c.ID, Name: c.Name, Created: time.Unix(c.Created, 0), Labels: c.Metadata.labels()}
	groups := b.groupSnapshots()
	groups.items[c.ID] = c
	for _, member := range c.Members {
		s, err := getLinked[snapshot](ctx, b.api, snapshots, member.SnapshotID)
		if err != nil {
			return array.GroupSnapshot{}, err
		}
		one, err := s.report(ctx, groups)
		if err != nil {
			return array.GroupSnapshot{}, err
		}
		reported.Snapshots = append(reported.Snapshots, one)
	}
	return reported, nil
}

func (b *backend) FindGroupSnapshot(ctx context.Context, name string) (array.GroupSnapshot, error) {
	c, err := find[snapshotCollection](ctx, b.api, snapshotCollections, name, nil)
	if err != nil {
		return array.GroupSnapshot{}, err
	}
	return b.reportGroup(ctx, c)
}

func (b *backend) GetGroupSnapshot(ctx context.Context, handle string) (array.GroupSnapshot, error) {
	c, err := get[snapshotCollection](ctx, b.api, snapshotCollections, handle)
	if err != nil {
		return array.GroupSnapshot{}, err
	}
	return b.reportGroup(ctx, c)
}

func (b *backend) DeleteGroupSnapshot(ctx context.Context, handle string) error {
	c, err := get[snapshotCollection](ctx, b.api, snapshotCollections, handle)
	if err == nil {
		err = b.destroy(ctx, snapshotCollections, c.ID)
	}
	if err != nil {
		return err
	}
	// A collection that stays is dissolved when a member is deleted or joins another.
	if err := b.dropCollection(ctx, c.VolumeCollectionID); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot tidy up after deleting a group snapshot", "groupSnapshot", c.Name)
	}
	return nil
}
