package oci

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

// Revoke trusts a listing without the node only if it covers the compartment that the instance is in today.
func (b *backend) Revoke(ctx context.Context, handle string, host array.Host) error {
	return b.locked(ctx, handle, func(ctx context.Context) error {
		// A volume that no listing shows may have been moved out of sight, and the node with it.
		_, missing := b.volume(ctx, handle)
		if missing != nil && !errors.Is(missing, errNoTrace) {
			return missing
		}
		held, inSight, err := b.attachmentsNear(ctx, handle, host.InstanceID)
		if err != nil {
			return err
		}
		own := slices.DeleteFunc(slices.Clone(held), func(a core.VolumeAttachment) bool {
			holder := grantOf(a).Host
			return holder.InstanceID != host.InstanceID && (host.InstanceID != "" || holder.Name == "" || holder.Name != host.Name)
		})
		switch {
		case len(own) > 0:
			return b.detachAll(ctx, own)
		case !inSight && !slices.ContainsFunc(held, excludesOthers):
			return array.Errorf(array.ErrDenied, "OCI does not show instance %s, which may still have volume %s: if it was moved, write a policy that "+
				"allows %q and %q in its compartment; if it no longer exists, remove the finalizer of its VolumeAttachment",
				host.InstanceID, handle, useInstances, manageAttachments)
		}
		return missing
	})
}

func excludesOthers(a core.VolumeAttachment) bool {
	return !deref(a.GetIsShareable()) && !deref(a.GetIsReadOnly())
}

// attachmentsNear lists a volume's attachments in instanceCompartments, and in the compartment that an instance is
// in today. Unless the instance is in sight, its own may be missing from them.
func (b *backend) attachmentsNear(ctx context.Context, volume, instanceID string) (_ []core.VolumeAttachment, inSight bool, _ error) {
	compartments, inSight := b.InstanceCompartments, true
	if isOCID("instance", instanceID) {
		switch instance, err := b.instance(ctx, instanceID); {
		case hidden(err):
			inSight = false
		case err != nil:
			return nil, false, err
		case !slices.Contains(compartments, *instance.CompartmentId):
			compartments = append(slices.Clone(compartments), *instance.CompartmentId)
		}
	}
	held, err := b.attachments(ctx, compartments, core.ListVolumeAttachmentsRequest{VolumeId: &volume})
	return held, inSight, err
}

func (b *backend) detachAll(ctx context.Context, attachments []core.VolumeAttachment) error {
	for _, a := range attachments {
		if err := b.detach(ctx, a); err != nil {
			return err
		}
		// It is gone, whoever asked for that.
		kit.NoteChange(ctx)
	}
	return nil
}

// detach returns once the attachment is DETACHED: until then the instance may write.
func (b *backend) detach(ctx context.Context, a core.VolumeAttachment) error {
	subject, asked := fmt.Sprintf("volume %s from instance %s", deref(a.GetVolumeId()), deref(a.GetInstanceId())), false
	err := pace.Poll(ctx, func() (string, error) {
		state, err := b.stateOf(ctx, a)
		if err != nil || state == detached {
			return "", err
		}
		if state == attached && !asked {
			_, err = send(ctx, b.compute().DetachVolume, core.DetachVolumeRequest{VolumeAttachmentId: a.GetId()})
			if err != nil {
				// Someone else may have been quicker.
				state, _ = b.stateOf(ctx, a)
				if state != detaching && state != detached {
					return "", err
				}
			}
			asked = true
			kit.NoteChange(ctx)
		}
		return "its attachment to end", nil
	})
	return failed("detach "+subject, manageAttachments, err)
}

// stateOf takes "missing or forbidden" for detached only if the instance is in sight, and listings lack the attachment.
func (b *backend) stateOf(ctx context.Context, a core.VolumeAttachment) (core.VolumeAttachmentLifecycleStateEnum, error) {
	now, err := b.attachment(ctx, a.GetId())
	if err == nil {
		return now.GetLifecycleState(), nil
	}
	if !hidden(err) {
		return "", err
	}
	listed, inSight, listErr := b.attachmentsNear(ctx, deref(a.GetVolumeId()), deref(a.GetInstanceId()))
	if listErr != nil || !inSight || slices.ContainsFunc(listed, func(other core.VolumeAttachment) bool { return deref(other.GetId()) == deref(a.GetId()) }) {
		return "", err
	}
	return detached, nil
}
