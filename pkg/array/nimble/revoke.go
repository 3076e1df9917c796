package nimble

import (
	"context"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

// Revoke does not rely on the array to end a session with its access record.
func (b *backend) Revoke(ctx context.Context, handle string, host array.Host) error {
	ctx = urgently(ctx)
	return b.changeVolume(ctx, handle, func(ctx context.Context, v volume) error {
		groups := b.hostGroups()
		held, err := b.recordsAdmitting(ctx, v, groups, host.IQN)
		if err != nil {
			return err
		}
		// A note without a record is left by a try that was cut short, perhaps with the volume offline.
		noted := v.Metadata.notes[grantNote(host.IQN)] != ""
		if len(held) == 0 && noted && len(v.connected()) == 0 && v.checkWakeable() == nil {
			if err := b.wake(ctx, v); err != nil {
				return err
			}
		}
		// An earlier try may have removed records.
		kit.NoteChange(ctx)
		if err := b.removeRecords(ctx, held); err != nil {
			return err
		}
		if err := b.fence(ctx, v.ID, groups, host.IQN, noted || len(held) > 0); err != nil {
			return err
		}
		left := v.Metadata.withoutGrant(host.IQN)
		if len(held) > 0 && noted && left[noteLastLUN] == "" {
			left = v.withLUN(left, held[0])
		}
		return b.setNotes(ctx, volumes, v.ID, v.Metadata, left)
	})
}

func (b *backend) removeRecords(ctx context.Context, held []record) error {
	return kit.Each(held, func(r record) error { return b.discard(ctx, records, r.ID) })
}

// strays lists the initiators that are connected without a grant.
func (v volume) strays(grants []array.Grant) []string {
	granted := iqnsOf(grants)
	return kit.Keep(v.connected(), func(iqn string) bool {
		return !admits(granted, iqn) && (iqn != unnamedInitiator || len(granted) == 0)
	})
}

// mayHold reports whether an initiator that has lost its record could still be connected.
func (v volume) mayHold(iqn string, grants []array.Grant) bool {
	if iqn == array.AnyInitiator {
		return len(v.strays(grants)) > 0
	}
	return hasIQN(v.connected(), iqn) || slices.Contains(v.connected(), unnamedInitiator)
}

// fence ends a session that has outlived its record, by taking the volume offline for a moment. That ends every
// session, so it fails instead while a host with a grant is connected. After the last grant it does so whatever
// the array lists, which may leave out a session without a record.
func (b *backend) fence(ctx context.Context, id string, groups cache[initiatorGroup], iqn string, wasGranted bool) error {
	v, err := b.volume(ctx, id)
	if err != nil {
		return err
	}
	grants, err := v.grants(ctx, groups)
	wasLast := wasGranted && len(grants) == 0 && v.Online
	switch {
	case err != nil:
		return err
	case hasIQN(iqnsOf(grants), iqn):
		return array.Errorf(array.ErrUnavailable, "the array still lists the access of %s to volume %s", iqn, v.Name)
	case !wasLast && !v.mayHold(iqn, grants):
		return nil
	}
	strays := v.strays(grants)
	if others := kit.Keep(v.connected(), func(other string) bool { return !slices.Contains(strays, other) }); len(others) > 0 {
		return array.Errorf(array.ErrUnavailable, "%s has lost its access record but is still connected to volume %s, and ending that "+
			"would cut off %s too: shut the host down, or log it out", iqn, v.Name, strings.Join(others, ", "))
	}
	if err := b.setOnline(ctx, id, false); err != nil {
		return err
	}
	switch now, err := b.volume(ctx, id); {
	case err != nil:
		return err
	case now.Online || now.mayHold(iqn, grants):
		return array.Errorf(array.ErrUnavailable, "%s is still connected to volume %s, which was told to go offline: check the array", iqn, v.Name)
	case !v.Online:
		return nil
	}
	return b.setOnline(ctx, id, true)
}
