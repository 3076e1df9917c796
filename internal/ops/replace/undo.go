package replace

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/ops/journal"
	"github.com/lunar-csi/lunar/internal/ops/swap"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

func (o *operation) abort(ctx context.Context) error {
	if !o.journal.Aborting {
		swapped, err := o.swapped(ctx)
		if err != nil {
			return err
		}
		if swapped {
			return fmt.Errorf("it has its new volume already: finish %q with --apply, which then tells how to go back", o.title())
		}
	}
	err := o.journal.Abort(ctx, o.undoSteps(), o.scratch.Pace)
	if err != nil && (o.journal.Step != stepClean || journal.Interrupted(ctx, err)) {
		return o.journal.Advise(err)
	}
	o.out.Line(report.Plain, "The %s is undone, and claim %s is as it was.", o.Command, o.Request.Claim)
	if err != nil {
		// An array that is down must not keep the next command from the claim.
		err = fmt.Errorf("%w\nThe objects with the label %s=%s are left: once that is mended, %s --abort removes them", err, workspace.Label, o.journal.ID, o.Command)
		return errors.Join(err, o.journal.Forget(ctx))
	}
	return nil
}

// sweep removes what earlier runs of the command, on any claim, had to leave behind.
func (o *operation) sweep(ctx context.Context) error {
	w := o.scratch.Workspace
	found, err := w.ScratchIDs(ctx, o.Command)
	if err != nil {
		return err
	}
	orphans, err := journal.Orphans(ctx, w.Kube.CoreV1().ConfigMaps(w.Namespace), o.Command, found)
	for _, id := range orphans {
		w.Progress("removing what " + id + " has left")
		err = errors.Join(err, w.Scratch(id).Clean(ctx))
	}
	return err
}

// undoSteps admit pods before they destroy the new volume, whose array may be what has failed.
func (o *operation) undoSteps() []journal.Step {
	var steps []journal.Step
	if o.Old != nil {
		letGo := func(ctx context.Context) error { return o.scratch.LetGo(ctx, o.Old) }
		steps = append(steps, journal.Step{Name: "stop", Does: "stop the Job, and detach the old volume", Take: letGo, Long: true})
	}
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
		return fmt.Errorf("the claim has come to name volume %s: delete the claim, unless you need what it holds", o.New.Name)
	}
	held, err := o.hold().Stands(ctx)
	if err != nil {
		return err
	}
	_, err = o.update(ctx, o.New, func(_ *swap.Swap, pv *corev1.PersistentVolume) error {
		ref := pv.Spec.ClaimRef
		isReserved := ref != nil && ref.Namespace == o.Request.Claim.Namespace && ref.Name == o.Request.Claim.Name
		if pv.UID != o.New.UID || !isReserved && !o.hasTemporaryClaim(pv) {
			return nil
		}
		if o.Volume != nil && isReserved && ref.UID != "" && !held {
			o.out.Line(report.Warning, "The hold was removed, and a pod may have written to volume %s. It is kept.", pv.Name)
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
