package oci

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

// former is what an import overwrites: the tags of Lunar's that the volume had, if any.
type former struct {
	Version string            `json:"version"`
	Tags    map[string]string `json:"tags"`
}

// Locate takes an OCID or a display name.
func (b *backend) Locate(ctx context.Context, name string) (array.Candidate, error) {
	v, err := b.locate(ctx, strings.TrimSpace(name))
	if err != nil {
		return array.Candidate{}, err
	}
	if err := cmp.Or(checkFormat(v.Id, v.FreeformTags), b.checkPlace(v), b.checkFits(deref(v.Id))); err != nil {
		return array.Candidate{}, err
	}
	attachments, connected, err := b.users(ctx, deref(v.Id))
	if err != nil {
		return array.Candidate{}, err
	}
	note := kit.JSON(former{Version: formatVersion, Tags: withLabelTags(nil, v.FreeformTags)})
	return array.Candidate{Volume: toVolume(v, attachments), Connected: connected, Former: note}, nil
}

// LocateTarget ignores the LUN: each attachment has a target of its own, and the service does not tell its disk's number.
func (b *backend) LocateTarget(ctx context.Context, target string, _ int) (array.Candidate, error) {
	attachments, err := b.attachments(ctx, b.InstanceCompartments, core.ListVolumeAttachmentsRequest{AvailabilityDomain: &b.AvailabilityDomain})
	if err != nil {
		return array.Candidate{}, err
	}
	for _, a := range attachments {
		if iscsi, ok := a.(core.IScsiVolumeAttachment); ok && iscsi.Iqn != nil && strings.EqualFold(*iscsi.Iqn, target) {
			return b.Locate(ctx, deref(iscsi.VolumeId))
		}
	}
	return array.Candidate{}, array.Errorf(array.ErrNotFound, "no attachment in instanceCompartments has the target %.230q", target)
}

func (b *backend) locate(ctx context.Context, name string) (core.Volume, error) {
	if isOCID(kindVolume, name) {
		v, err := b.volume(ctx, name)
		if errors.Is(err, errNoTrace) {
			// Wherever it is, it is not in the array's compartment.
			err = array.Errorf(array.ErrNotFound, "volume %s %s", name, errNoTrace.Error())
		}
		return v, err
	}
	named, err := b.volumes(ctx, &name)
	if err != nil {
		return core.Volume{}, err
	}
	named = kit.Keep(named, func(v core.Volume) bool { return deref(v.DisplayName) == name })
	switch len(named) {
	case 0:
		return core.Volume{}, array.Errorf(array.ErrNotFound, "no volume is named %.255q in the array's compartment and availabilityDomain", name)
	case 1:
		return named[0], nil
	}
	matches := kit.Map(named, func(v core.Volume) string { return deref(v.Id) })
	return core.Volume{}, array.Errorf(array.ErrInvalid, "%d volumes are named %q: give the OCID of one of %s", len(named), name, strings.Join(matches, ", "))
}

// checkPlace refuses a volume that this array's listings would never show.
func (b *backend) checkPlace(v core.Volume) error {
	if deref(v.CompartmentId) != b.Compartment || !strings.EqualFold(deref(v.AvailabilityDomain), b.AvailabilityDomain) {
		return array.Errorf(array.ErrInvalid, "volume %s needs an array with compartment: %s and availabilityDomain: %s",
			deref(v.Id), deref(v.CompartmentId), deref(v.AvailabilityDomain))
	}
	return nil
}

// Connected implements array.ConnectionReporter, and errs towards listing an instance.
func (b *backend) Connected(ctx context.Context, handle string) ([]string, error) {
	if _, err := b.volume(ctx, handle); err != nil {
		return nil, err
	}
	_, connected, err := b.users(ctx, handle)
	return connected, err
}

// users returns a volume's attachments, and the instances that may be using them. The service does not know
// who is logged in, so that is every instance that is not known to be off.
func (b *backend) users(ctx context.Context, handle string) (attachments []core.VolumeAttachment, connected []string, err error) {
	attachments, err = b.attachmentsOf(ctx, handle)
	if err != nil {
		return nil, nil, err
	}
	for _, a := range attachments {
		instance, err := b.instance(ctx, deref(a.GetInstanceId()))
		if err != nil && !hidden(err) {
			return nil, nil, err
		}
		if instance.LifecycleState != core.InstanceLifecycleStateStopped && instance.LifecycleState != core.InstanceLifecycleStateTerminated {
			connected = append(connected, deref(a.GetInstanceId()))
		}
	}
	return attachments, connected, nil
}

func (b *backend) Import(ctx context.Context, req array.ImportRequest) (array.Volume, error) {
	var v core.Volume
	err := b.locked(ctx, req.Handle, func(ctx context.Context) (err error) {
		v, err = b.awaitUsable(ctx, req.Handle)
		if err != nil {
			return err
		}
		labels := encodeLabels(kindVolume, req.Labels)
		if err := cmp.Or(b.checkPlace(v), checkLevel(v), checkTags(withLabelTags(v.FreeformTags, labels))); err != nil {
			return err
		}
		attachments, connected, err := b.users(ctx, req.Handle)
		switch {
		case err != nil:
			return err
		case len(connected) > 0:
			return array.Errorf(array.ErrInUse, "volume %s is attached to %s, which may be using it: detach it, or stop the instance",
				req.Handle, strings.Join(connected, ", "))
		case len(attachments) > 0 && !req.RevokeIdle:
			return array.Errorf(array.ErrInUse, "volume %s is attached to the stopped instance %s: detach it, or allow revoking idle access",
				req.Handle, deref(attachments[0].GetInstanceId()))
		}
		if err := b.detachAll(ctx, attachments); err != nil {
			return err
		}
		v, err = b.relabel(ctx, req.Handle, labels)
		return err
	})
	return toVolume(v, nil), err
}

// Release puts the tags back. It cannot bring back an attachment, since each has its own target and secret.
func (b *backend) Release(ctx context.Context, handle, note string) error {
	var before former
	if json.Unmarshal([]byte(note), &before) != nil || before.Version != formatVersion {
		return array.Errorf(array.ErrInvalid, "the note of volume %s from before its import is damaged, or from a newer version of Lunar", handle)
	}
	return b.locked(ctx, handle, func(ctx context.Context) error {
		volume, err := b.Get(ctx, handle)
		if err != nil {
			return err
		}
		if owner := volume.Labels.Cluster; owner != "" && owner != b.cluster && owner != before.Tags[tagCluster] {
			return array.Errorf(array.ErrInUse, "volume %s has since become cluster %s's: release it there", handle, owner)
		}
		for _, grant := range volume.Grants {
			if grant.Host.Name != "" {
				return array.Errorf(array.ErrInUse, "volume %s is attached to node %s: stop its pods first", handle, grant.Host.Name)
			}
		}
		_, err = b.relabel(ctx, handle, before.Tags)
		return err
	})
}

func (b *backend) relabel(ctx context.Context, handle string, labels map[string]string) (core.Volume, error) {
	return b.update(ctx, handle, func(v core.Volume) core.UpdateVolumeDetails { return retag(v, withLabelTags(v.FreeformTags, labels)) })
}
