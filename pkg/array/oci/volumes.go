package oci

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/common"
	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

const manageVolumes = "manage volumes"

// ended reports whether a volume or a backup is past saving. Its record stays readable and listed.
func ended[State ~string](state State) bool { return state == "TERMINATING" || state == "TERMINATED" }

func usable(v core.Volume) bool { return v.LifecycleState == core.VolumeLifecycleStateAvailable }

func toVolume(v core.Volume, attachments []core.VolumeAttachment) array.Volume {
	volume := array.Volume{
		Handle: deref(v.Id), Name: deref(v.DisplayName), Labels: decodeLabels(kindVolume, v.FreeformTags),
		SizeBytes: cmp.Or(deref(v.SizeInGBs)*gib, deref(v.SizeInMBs)<<20),
	}
	for _, a := range attachments {
		if deref(a.GetVolumeId()) == volume.Handle {
			volume.Grants = append(volume.Grants, grantOf(a))
		}
	}
	return volume
}

func (b *backend) withGrants(ctx context.Context, v core.Volume) (array.Volume, error) {
	if err := b.checkFits(deref(v.Id)); err != nil {
		return array.Volume{}, err
	}
	attachments, err := b.attachmentsOf(ctx, deref(v.Id))
	if err != nil {
		return array.Volume{}, err
	}
	return toVolume(v, attachments), nil
}

// volumes lists the volumes that have not ended, all or those of one name: this cluster's first, then by age.
func (b *backend) volumes(ctx context.Context, name *string) ([]core.Volume, error) {
	foreign := func(v core.Volume) bool { return v.Id == nil || deref(v.CompartmentId) != b.Compartment }
	all, err := allPages("this compartment", foreign, func(page *string) ([]core.Volume, *string, error) {
		reply, err := read(ctx, b.storage().ListVolumes, core.ListVolumesRequest{
			CompartmentId: &b.Compartment, AvailabilityDomain: &b.AvailabilityDomain, DisplayName: name, Limit: new(pageLimit), Page: page,
		})
		return reply.Items, reply.OpcNextPage, err
	})
	if err != nil {
		return nil, b.listFailed("volumes", err)
	}
	all = slices.DeleteFunc(all, func(v core.Volume) bool { return ended(v.LifecycleState) })
	slices.SortFunc(all, func(x, y core.Volume) int {
		return strings.Compare(b.rank(kindVolume, x.FreeformTags, x.TimeCreated), b.rank(kindVolume, y.FreeformTags, y.TimeCreated))
	})
	return all, nil
}

// rank orders the resources that share a display name, so that a namesake never hides Lunar's own.
func (b *backend) rank(kind string, tags map[string]string, created *common.SDKTime) string {
	foreign := decodeLabels(kind, tags).Cluster != b.cluster
	return fmt.Sprintf("%t %020d", foreign, deref(created).UnixMilli())
}

// volumeRecord reads a volume even while it ends. "Missing or forbidden" counts as missing only if listings
// work and show no trace of it, and no compartment is out of sight.
func (b *backend) volumeRecord(ctx context.Context, handle string) (core.Volume, error) {
	if err := b.checkHandle(kindVolume, handle); err != nil {
		return core.Volume{}, err
	}
	reply, err := read(ctx, b.storage().GetVolume, core.GetVolumeRequest{VolumeId: &handle})
	if hidden(err) {
		listed, listErr := b.volumes(ctx, nil)
		attachments, attachmentsErr := b.attachmentsOf(ctx, handle)
		if err := cmp.Or(listErr, attachmentsErr); err != nil {
			return core.Volume{}, err
		}
		if len(attachments) == 0 && !slices.ContainsFunc(listed, func(v core.Volume) bool { return deref(v.Id) == handle }) {
			_, err := read(ctx, b.storage().ListVolumes, core.ListVolumesRequest{CompartmentId: new(b.tenancy()), Limit: new(1)})
			return core.Volume{}, absent("volume "+handle, "volumes", err)
		}
	}
	if err == nil && deref(reply.Id) != handle {
		err = notAbout("this volume")
	}
	if err != nil {
		return core.Volume{}, failed("read volume "+handle, manageVolumes, err)
	}
	return reply.Volume, nil
}

func (b *backend) volume(ctx context.Context, handle string) (core.Volume, error) {
	v, err := b.volumeRecord(ctx, handle)
	if err == nil && ended(v.LifecycleState) {
		err = array.Errorf(array.ErrNotFound, "volume %s has been deleted", handle)
	}
	return v, cmp.Or(err, checkFormat(v.Id, v.FreeformTags))
}

// awaitVolume returns a volume once it is AVAILABLE and meets the condition.
func (b *backend) awaitVolume(ctx context.Context, handle, goal string, reached func(core.Volume) bool) (v core.Volume, err error) {
	err = pace.Poll(ctx, func() (string, error) {
		v, err = b.volume(ctx, handle)
		switch {
		case err != nil || usable(v) && reached(v):
			return "", err
		case v.LifecycleState == core.VolumeLifecycleStateFaulty:
			return "", array.Errorf(array.ErrUnavailable, "volume %s is FAULTY: ask Oracle's support, or delete it if it is new", handle)
		}
		return fmt.Sprintf("volume %s, which is %s, to %s", handle, v.LifecycleState, goal), nil
	})
	return v, err
}

func (b *backend) awaitUsable(ctx context.Context, handle string) (core.Volume, error) {
	return b.awaitVolume(ctx, handle, "become available", usable)
}

func (b *backend) Get(ctx context.Context, handle string) (array.Volume, error) {
	v, err := b.volume(ctx, handle)
	if err != nil {
		return array.Volume{}, err
	}
	return b.withGrants(ctx, v)
}

// Find, unlike Get, marks a volume as incomplete: a finished one is PROVISIONING too while it is changed.
func (b *backend) Find(ctx context.Context, name string) (array.Volume, error) {
	named, err := b.volumes(ctx, &name)
	if err != nil {
		return array.Volume{}, err
	}
	if len(named) == 0 {
		return array.Volume{}, array.Errorf(array.ErrNotFound, "no volume is named %s", name)
	}
	volume, err := b.withGrants(ctx, named[0])
	volume.Incomplete = !complete(named[0])
	return volume, err
}

func (b *backend) List(ctx context.Context, page array.Page) ([]array.Volume, string, error) {
	all, err := b.volumes(ctx, nil)
	if err != nil {
		return nil, "", err
	}
	attachments, err := b.attachments(ctx, b.InstanceCompartments, core.ListVolumeAttachmentsRequest{AvailabilityDomain: &b.AvailabilityDomain})
	if err != nil {
		return nil, "", err
	}
	var own []array.Volume
	for _, v := range all {
		if volume := toVolume(v, attachments); volume.Labels.Cluster == b.cluster {
			own = append(own, volume)
		}
	}
	return kit.CutPage(paging(kindVolume), page, own, func(v array.Volume) string { return v.Handle })
}

func (b *backend) Delete(ctx context.Context, handle string) error {
	return b.locked(ctx, handle, func(ctx context.Context) error {
		volume, err := b.Get(ctx, handle)
		if err != nil {
			return err
		}
		if len(volume.Grants) > 0 {
			return array.Errorf(array.ErrInUse, "volume %s is attached to instance %s: detach it first", handle, volume.Grants[0].Host.InstanceID)
		}
		if err := b.awaitBackupsOf(ctx, handle); err != nil {
			return err
		}
		if _, err := change(ctx, b.storage().DeleteVolume, core.DeleteVolumeRequest{VolumeId: &handle}); err != nil {
			if _, readErr := b.volume(ctx, handle); !errors.Is(readErr, array.ErrNotFound) {
				return failed("delete volume "+handle, manageVolumes, err)
			}
		}
		return awaitEnd(ctx, "volume "+handle, func() (string, error) {
			v, err := b.volumeRecord(ctx, handle)
			return string(v.LifecycleState), err
		})
	})
}

// awaitEnd waits for a delete that the service has accepted.
func awaitEnd(ctx context.Context, subject string, state func() (string, error)) error {
	return kit.OutcomeUnknown(pace.Poll(ctx, func() (string, error) {
		now, err := state()
		if now == "TERMINATED" || errors.Is(err, array.ErrNotFound) || errors.Is(err, errNoTrace) {
			return "", nil
		}
		return subject + " to be deleted", err
	}))
}
