package oci

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/lunar-csi/lunar/pkg/array"
)

const (
	manageAttachments = "manage volume-attachments"
	useInstances      = "use instances"

	attaching = core.VolumeAttachmentLifecycleStateAttaching
	attached  = core.VolumeAttachmentLifecycleStateAttached
	detaching = core.VolumeAttachmentLifecycleStateDetaching
	detached  = core.VolumeAttachmentLifecycleStateDetached
)

func grantOf(a core.VolumeAttachment) array.Grant {
	return withRecord(array.Grant{
		Host: array.Host{InstanceID: deref(a.GetInstanceId())}, ReadOnly: deref(a.GetIsReadOnly()), Shared: deref(a.GetIsShareable()),
	}, deref(a.GetDisplayName()))
}

// attachments lists what matches and is not yet DETACHED. An attachment is in its instance's compartment.
func (b *backend) attachments(ctx context.Context, compartments []string, filter core.ListVolumeAttachmentsRequest) (all []core.VolumeAttachment, _ error) {
	for _, compartment := range compartments {
		listed, err := allPages(func(page *string) ([]core.VolumeAttachment, *string, error) {
			filter.CompartmentId, filter.Limit, filter.Page = &compartment, new(pageLimit), page
			reply, err := read(ctx, b.compute().ListVolumeAttachments, filter)
			return reply.Items, reply.OpcNextPage, err
		})
		if err != nil {
			return nil, failed("list the attachments in "+compartment+", of instanceCompartments", manageAttachments, err)
		}
		all = append(all, listed...)
	}
	return slices.DeleteFunc(all, func(a core.VolumeAttachment) bool {
		return a == nil || a.GetLifecycleState() == detached || filter.VolumeId != nil && deref(a.GetVolumeId()) != *filter.VolumeId
	}), nil
}

func (b *backend) attachmentsOf(ctx context.Context, volume string) ([]core.VolumeAttachment, error) {
	return b.attachments(ctx, b.InstanceCompartments, core.ListVolumeAttachmentsRequest{VolumeId: &volume})
}

func (b *backend) instance(ctx context.Context, id string) (core.Instance, error) {
	reply, err := read(ctx, b.compute().GetInstance, core.GetInstanceRequest{InstanceId: &id})
	if err != nil {
		return core.Instance{}, failed("read instance "+id, useInstances, err)
	}
	return reply.Instance, nil
}

func (b *backend) Revoke(ctx context.Context, handle string, host array.Host) error {
	unlock, err := b.locks.Lock(ctx, handle)
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := b.volume(ctx, handle); err != nil {
		return err
	}
	compartments, err := b.compartmentsToFence(ctx, host)
	if err != nil {
		return err
	}
	held, err := b.attachments(ctx, compartments, core.ListVolumeAttachmentsRequest{VolumeId: &handle})
	if err != nil {
		return err
	}
	return b.detachAll(ctx, slices.DeleteFunc(held, func(a core.VolumeAttachment) bool {
		holder := grantOf(a).Host
		return holder.InstanceID != host.InstanceID && (host.InstanceID != "" || holder.Name == "" || holder.Name != host.Name)
	}))
}

// compartmentsToFence adds the compartment that the instance is in today, since it may have been moved.
func (b *backend) compartmentsToFence(ctx context.Context, host array.Host) ([]string, error) {
	if !isOCID("instance", host.InstanceID) {
		return b.InstanceCompartments, nil
	}
	switch instance, err := b.instance(ctx, host.InstanceID); {
	case hidden(err) || slices.Contains(b.InstanceCompartments, deref(instance.CompartmentId)):
		return b.InstanceCompartments, nil
	case err != nil:
		return nil, err
	default:
		return append(slices.Clone(b.InstanceCompartments), deref(instance.CompartmentId)), nil
	}
}

func (b *backend) detachAll(ctx context.Context, attachments []core.VolumeAttachment) error {
	for i, a := range attachments {
		if err := b.detach(ctx, a); err != nil && i > 0 {
			return unsettled(err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// detach returns once the attachment is DETACHED: until then the instance may write.
func (b *backend) detach(ctx context.Context, a core.VolumeAttachment) error {
	subject, asked := fmt.Sprintf("volume %s from instance %s", deref(a.GetVolumeId()), deref(a.GetInstanceId())), false
	err := poll(ctx, func() (string, error) {
		state, err := b.stateOf(ctx, a)
		if err != nil || state == detached {
			return "", err
		}
		if state == attached && !asked {
			_, err = change(ctx, b.compute().DetachVolume, core.DetachVolumeRequest{VolumeAttachmentId: a.GetId()})
			if err != nil {
				// Someone else may have been quicker.
				if state, _ = b.stateOf(ctx, a); state != detaching && state != detached {
					return "", err
				}
			}
			asked = true
		}
		return "its attachment to end", nil
	})
	if err == nil {
		return nil
	}
	if err = failed("detach "+subject, manageAttachments, err); asked {
		return unsettled(err)
	}
	return err
}

// stateOf takes "missing or forbidden" for detached only if a listing works, and lacks the attachment.
func (b *backend) stateOf(ctx context.Context, a core.VolumeAttachment) (core.VolumeAttachmentLifecycleStateEnum, error) {
	now, err := b.attachment(ctx, a.GetId())
	if err == nil {
		return now.GetLifecycleState(), nil
	}
	if !hidden(err) {
		return "", err
	}
	listed, listErr := b.attachments(ctx, []string{deref(a.GetCompartmentId())}, core.ListVolumeAttachmentsRequest{VolumeId: a.GetVolumeId()})
	if listErr != nil || slices.ContainsFunc(listed, func(other core.VolumeAttachment) bool { return deref(other.GetId()) == deref(a.GetId()) }) {
		return "", err
	}
	return detached, nil
}

func (b *backend) attachment(ctx context.Context, id *string) (core.VolumeAttachment, error) {
	reply, err := read(ctx, b.compute().GetVolumeAttachment, core.GetVolumeAttachmentRequest{VolumeAttachmentId: id})
	if err == nil && reply.VolumeAttachment == nil {
		err = unsettled(errors.New("the answer holds no attachment: check endpoint"))
	}
	return reply.VolumeAttachment, err
}
