package replace

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/lunar-csi/lunar/internal/ops/journal"
	"github.com/lunar-csi/lunar/internal/ops/swap"
)

// undoSteps admit pods before they destroy the new volume, whose array may be what has failed.
func (o *operation) undoSteps() []journal.Step {
	steps := []journal.Step{{Name: "stop", Does: "stop the Job, and detach its volumes", Take: o.scratch.RemoveViews, Long: true}}
	if o.Swapping && o.Old != nil {
		back := o.swapTo(o.New, o.Old)
		back.Back = true
		steps = append(steps, back.Steps()...)
	}
	return append(steps,
		journal.Step{Name: "disown", Does: "give up the new volume", Take: o.disown},
		journal.Step{Name: "restore", Does: "restore the reclaim policy", Take: o.restorePolicy},
		journal.Step{Name: stepRelease, Does: "admit pods again", Take: o.hold().Release},
		journal.Step{Name: stepClean, Does: "remove the temporary objects", Take: o.scratch.Clean, Long: true})
}

// disown puts the new volume back as it was found. So one that was kept stays kept, and one that was made is
// released from its temporary claim, for the provisioner to delete.
func (o *operation) disown(ctx context.Context) error {
	if o.New == nil {
		return nil
	}
	claim, err := o.liveClaim(ctx)
	if err != nil {
		return err
	}
	if claim != nil && claim.Spec.VolumeName == o.New.Name {
		return fmt.Errorf("the claim names volume %s: delete the claim, which has only what this command put there", o.New.Name)
	}
	_, err = o.update(ctx, o.New, func(_ *swap.Swap, pv *corev1.PersistentVolume) error {
		ref := pv.Spec.ClaimRef
		isReserved := ref != nil && ref.Namespace == o.Request.Claim.Namespace && ref.Name == o.Request.Claim.Name
		if pv.UID != o.New.UID || !isReserved && !o.hasTemporaryClaim(pv) {
			return nil
		}
		pv.Spec.ClaimRef, pv.Spec.StorageClassName = o.New.Spec.ClaimRef, o.New.Spec.StorageClassName
		if o.Volume != nil {
			pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		}
		return nil
	})
	return err
}

func (o *operation) restorePolicy(ctx context.Context) error {
	if !o.Checked {
		return nil
	}
	return o.setPolicy(ctx, o.Old, o.Old.Spec.PersistentVolumeReclaimPolicy)
}
