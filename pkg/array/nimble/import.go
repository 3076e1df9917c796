package nimble

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

const formerFormat = 1

// former is all that an import and later grants change. A volume keeps its name and stays in its collection.
type former struct {
	Format         int              `json:"format"`
	VolumeID       string           `json:"volume"`
	Online         bool             `json:"online"`
	MultiInitiator bool             `json:"multiInitiator,omitempty"`
	Records        []numberedAccess `json:"records,omitempty"`
	Notes          notes            `json:"notes,omitempty"`
}

func (b *backend) Locate(ctx context.Context, name string) (array.Candidate, error) {
	v, err := find[volume](ctx, b.api, volumes, strings.TrimSpace(name), nil)
	if err != nil {
		return array.Candidate{}, err
	}
	return b.candidate(ctx, v)
}

// LocateTarget finds a LUN of the group's target by the access records. Each host has its own numbers there.
func (b *backend) LocateTarget(ctx context.Context, target string, lun int) (array.Candidate, error) {
	all, complete, err := search[volume](ctx, b.api, volumes, criterion{"target_name", "iEquals", target})
	if err == nil && !complete {
		all, err = list[volume](ctx, b.api, volumes, nil)
	}
	found := kit.Keep(all, func(v volume) bool { return strings.EqualFold(v.Target, target) && v.hasLUN(lun) })
	switch {
	case err != nil:
		return array.Candidate{}, err
	case len(found) == 0:
		return array.Candidate{}, array.Errorf(array.ErrNotFound, "the array has no volume at LUN %d of target %.223q", lun, target)
	case len(found) > 1:
		return array.Candidate{}, array.Errorf(array.ErrInvalid, "LUN %d of target %s is a different volume for different hosts, "+
			"such as %s and %s: import the right one by name", lun, target, found[0].Name, found[1].Name)
	}
	return b.candidate(ctx, found[0])
}

func (v volume) hasLUN(lun int) bool {
	if !v.groupScoped() {
		return lun == 0
	}
	return slices.ContainsFunc(v.Records, func(r record) bool { return r.LUN == lun && r.ApplyTo != "snapshot" })
}

func (b *backend) candidate(ctx context.Context, v volume) (array.Candidate, error) {
	held, err := b.recordsOf(ctx, v.ID)
	if err != nil {
		return array.Candidate{}, err
	}
	f := former{Format: formerFormat, VolumeID: v.ID, Online: v.Online, MultiInitiator: v.MultiInitiator, Notes: v.Metadata.withoutGrants()}
	for _, r := range held {
		a := numberedAccess{access: r.access}
		if v.groupScoped() && r.ApplyTo != "snapshot" {
			a.LUN = &r.LUN
		}
		f.Records = append(f.Records, a)
	}
	reported, err := v.report(ctx, b.hostGroups())
	return array.Candidate{Volume: reported, Connected: v.connected(), Former: kit.JSON(f)}, err
}

func (b *backend) Import(ctx context.Context, req array.ImportRequest) (imported array.Volume, err error) {
	err = b.changeVolume(ctx, req.Handle, func(ctx context.Context, v volume) error {
		if err := cmp.Or(v.checkIdle(), v.checkWakeable()); err != nil {
			return err
		}
		switch n := v.Metadata.notes; {
		case n[noteDeleted] == v.ID || n[noteUnfinished] == v.Name:
			return array.Errorf(array.ErrInvalid, "volume %s is deleted or half made, and Lunar may remove it: clone it on the array, and import the clone", v.Name)
		case len(v.Records) > 0 && !req.RevokeIdle:
			return array.Errorf(array.ErrInUse, "volume %s has access records, for %s, though no host is connected: "+
				"remove them, or allow the import to", v.Name, v.holders())
		}
		// An earlier try may have removed records.
		kit.NoteChange(ctx)
		err := b.takeOver(ctx, v, req.Labels)
		if err == nil {
			imported, err = b.Get(ctx, v.ID)
		}
		return err
	})
	return imported, err
}

// takeOver labels the volume last, once it has seen that no host logged in while it still could.
func (b *backend) takeOver(ctx context.Context, v volume, labels array.Labels) error {
	held, err := b.recordsOf(ctx, v.ID)
	if err != nil {
		return err
	}
	if err := b.removeRecords(ctx, kit.Keep(held, func(r record) bool { return v.hasRecordFor(r.GroupID) })); err != nil {
		return err
	}
	v, err = b.volume(ctx, v.ID)
	if err != nil {
		return err
	}
	if len(v.Records) > 0 {
		return array.Errorf(array.ErrInUse, "volume %s was meanwhile granted to %s: stop what manages it", v.Name, v.holders())
	}
	if err := v.checkIdle(); err != nil {
		return err
	}
	if err := b.wake(ctx, v); err != nil {
		return err
	}
	old := v.Metadata.notes
	return b.setNotes(ctx, volumes, v.ID, v.Metadata, notesOf(labels).with(noteClonedFrom, old[noteClonedFrom]).with(noteResize, old[noteResize]))
}

func (v volume) hasRecordFor(groupID string) bool {
	return slices.ContainsFunc(v.Records, func(r record) bool { return r.GroupID == groupID })
}

func (b *backend) Release(ctx context.Context, handle, encoded string) error {
	return b.changeVolume(ctx, handle, func(ctx context.Context, v volume) error {
		var f former
		if json.Unmarshal([]byte(encoded), &f) != nil || f.Format != formerFormat || f.VolumeID != v.ID {
			return array.Errorf(array.ErrInvalid, "the saved state is not that of volume %s, in format %d: use the one from its import", v.Name, formerFormat)
		}
		if owner := v.Metadata.labels().Cluster; owner != "" && owner != b.cluster && owner != f.Notes.labels().Cluster {
			return array.Errorf(array.ErrInUse, "volume %s now belongs to cluster %s: release it there", v.Name, owner)
		}
		grants, err := v.grants(ctx, b.hostGroups())
		if err != nil {
			return err
		}
		for _, grant := range grants {
			if grant.Host.Name != "" {
				return array.Errorf(array.ErrInUse, "volume %s is granted to node %s: detach it first", v.Name, grant.Host.Name)
			}
		}
		kit.NoteChange(ctx)
		return b.restore(ctx, v, f)
	})
}

func (b *backend) restore(ctx context.Context, v volume, f former) error {
	if err := b.setSharing(ctx, v, f.MultiInitiator, f.Notes); err != nil {
		return err
	}
	lost := kit.Keep(f.Records, func(a numberedAccess) bool { return !v.hasRecordFor(a.GroupID) })
	// Only a volume that is online takes records.
	if len(lost) > 0 || f.Online {
		if err := b.wake(ctx, v); err != nil {
			return err
		}
	}
	for _, a := range lost {
		_, err := b.createRecord(ctx, v.ID, a)
		if kit.Refused(err) && a.LUN != nil {
			// The number has been taken since.
			_, err = b.createRecord(ctx, v.ID, numberedAccess{access: a.access})
		}
		if err != nil {
			return err
		}
	}
	if f.Online {
		return nil
	}
	// By the time of a repeat, the former owner may be using the volume again.
	v, err := b.volume(ctx, v.ID)
	if err != nil || !v.Online || len(v.connected()) > 0 {
		return err
	}
	return b.setOnline(ctx, v.ID, false)
}
