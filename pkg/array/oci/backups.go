package oci

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

const manageBackups = "manage volume-backups"

func restorable(backup core.VolumeBackup) bool {
	return backup.LifecycleState == core.VolumeBackupLifecycleStateAvailable
}

// taken reports whether the backup's moment is fixed, so that later writes stay out of it.
func taken(backup core.VolumeBackup) bool {
	return restorable(backup) || backup.LifecycleState == core.VolumeBackupLifecycleStateCreating
}

func running(backup core.VolumeBackup) bool {
	return backup.LifecycleState == core.VolumeBackupLifecycleStateRequestReceived || backup.LifecycleState == core.VolumeBackupLifecycleStateCreating
}

func toSnapshot(backup core.VolumeBackup) array.Snapshot {
	return array.Snapshot{
		Handle: deref(backup.Id), Name: deref(backup.DisplayName), Volume: deref(backup.VolumeId), SizeBytes: deref(backup.SizeInGBs) * gib,
		Created: deref(backup.TimeCreated).Time, Ready: restorable(backup), Labels: decodeLabels(kindBackup, backup.FreeformTags),
	}
}

// backups lists the backups that match and have not ended: this cluster's first, then by age.
func (b *backend) backups(ctx context.Context, filter core.ListVolumeBackupsRequest) ([]core.VolumeBackup, error) {
	filter.CompartmentId, filter.Limit = &b.Compartment, new(pageLimit)
	foreign := func(v core.VolumeBackup) bool { return v.Id == nil || deref(v.CompartmentId) != b.Compartment }
	all, err := allPages("this compartment", foreign, func(page *string) ([]core.VolumeBackup, *string, error) {
		filter.Page = page
		reply, err := read(ctx, b.storage().ListVolumeBackups, filter)
		return reply.Items, reply.OpcNextPage, err
	})
	if err != nil {
		return nil, b.listFailed("volume-backups", err)
	}
	all = slices.DeleteFunc(all, func(backup core.VolumeBackup) bool { return ended(backup.LifecycleState) })
	slices.SortFunc(all, func(x, y core.VolumeBackup) int {
		return strings.Compare(b.rank(kindBackup, x.FreeformTags, x.TimeCreated), b.rank(kindBackup, y.FreeformTags, y.TimeCreated))
	})
	return all, nil
}

// backupRecord is volumeRecord for a backup.
func (b *backend) backupRecord(ctx context.Context, handle string) (core.VolumeBackup, error) {
	if err := b.checkHandle(kindBackup, handle); err != nil {
		return core.VolumeBackup{}, err
	}
	reply, err := read(ctx, b.storage().GetVolumeBackup, core.GetVolumeBackupRequest{VolumeBackupId: &handle})
	if hidden(err) {
		listed, err := b.backups(ctx, core.ListVolumeBackupsRequest{})
		if err != nil {
			return core.VolumeBackup{}, err
		}
		if !slices.ContainsFunc(listed, func(backup core.VolumeBackup) bool { return deref(backup.Id) == handle }) {
			_, err := read(ctx, b.storage().ListVolumeBackups, core.ListVolumeBackupsRequest{CompartmentId: new(b.tenancy()), Limit: new(1)})
			return core.VolumeBackup{}, absent("backup "+handle, "volume-backups", err)
		}
	}
	if err == nil && deref(reply.Id) != handle {
		err = notAbout("this backup")
	}
	if err != nil {
		return core.VolumeBackup{}, failed("read backup "+handle, manageBackups, err)
	}
	return reply.VolumeBackup, nil
}

func (b *backend) backup(ctx context.Context, handle string) (core.VolumeBackup, error) {
	backup, err := b.backupRecord(ctx, handle)
	if err == nil && ended(backup.LifecycleState) {
		err = array.Errorf(array.ErrNotFound, "backup %s has been deleted", handle)
	}
	return backup, cmp.Or(err, checkFormat(backup.Id, backup.FreeformTags))
}

func (b *backend) awaitBackup(ctx context.Context, handle string, reached func(core.VolumeBackup) bool) (backup core.VolumeBackup, err error) {
	err = pace.Poll(ctx, func() (string, error) {
		backup, err = b.backup(ctx, handle)
		switch {
		case err != nil || reached(backup):
			return "", err
		case backup.LifecycleState == core.VolumeBackupLifecycleStateFaulty:
			return "", array.Errorf(array.ErrUnavailable, "backup %s is FAULTY: delete it in the console, and take another", handle)
		}
		return fmt.Sprintf("backup %s, which is %s", handle, backup.LifecycleState), nil
	})
	return backup, err
}

// awaitBackupsOf waits until the service would take another backup of the volume, or its deletion.
func (b *backend) awaitBackupsOf(ctx context.Context, volume string) error {
	return pace.Poll(ctx, func() (string, error) {
		backups, err := b.backups(ctx, core.ListVolumeBackupsRequest{VolumeId: &volume})
		if i := slices.IndexFunc(backups, running); i >= 0 {
			return "backup " + deref(backups[i].Id) + " of the volume to finish", nil
		}
		return "", err
	})
}

func (b *backend) CreateSnapshot(ctx context.Context, req array.SnapshotRequest) (snapshot array.Snapshot, err error) {
	err = b.locked(ctx, kindBackup+" "+req.Name, func(ctx context.Context) error {
		named, err := b.backups(ctx, core.ListVolumeBackupsRequest{DisplayName: &req.Name})
		if err != nil {
			return err
		}
		if len(named) > 0 {
			return array.Errorf(array.ErrExists, "backup %s is named %s", deref(named[0].Id), req.Name)
		}
		id, err := b.startBackup(ctx, req)
		if err == nil {
			snapshot, err = b.onceTaken(ctx, id)
		}
		return err
	})
	return snapshot, err
}

func (b *backend) startBackup(ctx context.Context, req array.SnapshotRequest) (string, error) {
	details := core.CreateVolumeBackupDetails{
		VolumeId: &req.Volume, DisplayName: &req.Name, Type: core.CreateVolumeBackupDetailsTypeIncremental, FreeformTags: encodeLabels(kindBackup, req.Labels),
	}
	details.FreeformTags[tagDomain] = b.AvailabilityDomain
	if err := checkTags(details.FreeformTags); err != nil {
		return "", err
	}
	if _, err := b.awaitUsable(ctx, req.Volume); err != nil {
		return "", err
	}
	if err := b.awaitBackupsOf(ctx, req.Volume); err != nil {
		return "", err
	}
	id, err := createOnce(ctx, details, func(token *string) (*string, bool, error) {
		reply, err := change(ctx, b.storage().CreateVolumeBackup, core.CreateVolumeBackupRequest{CreateVolumeBackupDetails: details, OpcRetryToken: token})
		return reply.Id, ended(reply.LifecycleState), err
	})
	return id, failed("back up volume "+req.Volume, manageBackups, err)
}

// onceTaken holds a snapshot back until its moment is fixed: its caller may let an application write again.
func (b *backend) onceTaken(ctx context.Context, id string) (array.Snapshot, error) {
	if err := b.checkFits(id); err != nil {
		return array.Snapshot{}, err
	}
	backup, err := b.awaitBackup(ctx, id, taken)
	return toSnapshot(backup), kit.OutcomeUnknown(err)
}

func (b *backend) FindSnapshot(ctx context.Context, _, name string) (array.Snapshot, error) {
	named, err := b.backups(ctx, core.ListVolumeBackupsRequest{DisplayName: &name})
	if err != nil {
		return array.Snapshot{}, err
	}
	if len(named) == 0 {
		return array.Snapshot{}, array.Errorf(array.ErrNotFound, "no backup is named %s", name)
	}
	return b.onceTaken(ctx, deref(named[0].Id))
}

func (b *backend) GetSnapshot(ctx context.Context, handle string) (array.Snapshot, error) {
	backup, err := b.backup(ctx, handle)
	return toSnapshot(backup), err
}

func (b *backend) ListSnapshots(ctx context.Context, volume string, page array.Page) ([]array.Snapshot, string, error) {
	var filter core.ListVolumeBackupsRequest
	if isOCID(kindVolume, volume) {
		filter.VolumeId = &volume
	}
	all, err := b.backups(ctx, filter)
	if err != nil {
		return nil, "", err
	}
	here := kit.Keep(all, func(v core.VolumeBackup) bool {
		return strings.EqualFold(v.FreeformTags[tagDomain], b.AvailabilityDomain)
	})
	own := kit.Keep(kit.Map(here, toSnapshot), func(s array.Snapshot) bool {
		return s.Labels.Cluster == b.cluster && (volume == "" || s.Volume == volume)
	})
	return kit.CutPage(paging(kindBackup), page, own, func(s array.Snapshot) string { return s.Handle })
}

func (b *backend) DeleteSnapshot(ctx context.Context, handle string) error {
	if _, err := b.awaitBackup(ctx, handle, func(backup core.VolumeBackup) bool { return !running(backup) }); err != nil {
		return err
	}
	if _, err := change(ctx, b.storage().DeleteVolumeBackup, core.DeleteVolumeBackupRequest{VolumeBackupId: &handle}); err != nil {
		if _, readErr := b.backup(ctx, handle); !errors.Is(readErr, array.ErrNotFound) {
			return failed("delete backup "+handle, manageBackups, err)
		}
	}
	return awaitEnd(ctx, "backup "+handle, func() (string, error) {
		backup, err := b.backupRecord(ctx, handle)
		return string(backup.LifecycleState), err
	})
}
