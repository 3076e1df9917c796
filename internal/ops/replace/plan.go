package replace

import (
	"context"
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/ops/swap"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

var errNoClaim = errors.New("there is no such claim: see kubectl get pvc")

func (o *operation) begin(ctx context.Context) error {
	claim, old, err := swap.ReadBound(ctx, o.scratch.Kube, o.Request.Claim)
	if err == nil && old != nil {
		_, err = workspace.SettingsOf(old)
	}
	if err != nil {
		return err
	}
	plan, err := o.Plan(ctx, claim, old)
	if err != nil {
		return err
	}
	if plan.Done != "" {
		o.out.Line(report.Good, "There is nothing to do: %s.", plan.Done)
		return nil
	}
	notes, err := o.note(plan, claim, old)
	if err != nil {
		return err
	}
	o.printPlan(append(plan.Notes, notes...))
	if err := o.checkReady(ctx, claim); err != nil {
		return err
	}
	if !o.Apply {
		o.out.Line(report.Plain, "Nothing was changed. Add --apply to carry this out.")
		return nil
	}
	return o.carryOut(ctx)
}

// note fills in the record, and returns what the user should know of it.
func (o *operation) note(plan Plan, claim *corev1.PersistentVolumeClaim, old *corev1.PersistentVolume) ([]string, error) {
	if claim == nil {
		claim = plan.NewClaim
	}
	if claim == nil {
		return nil, errNoClaim
	}
	o.record.Claim, o.Old, o.New = claim, old, plan.Kept
	if plan.Kept != nil {
		return nil, nil
	}
	v := &plan.Volume
	if isBlock := claim.Spec.VolumeMode != nil && *claim.Spec.VolumeMode == corev1.PersistentVolumeBlock; isBlock != v.Block {
		return nil, errors.New("it has another volumeMode than the data that it is to get: use a new claim")
	}
	v.For, v.ClaimAnnotations = o.Request.Claim, maps.Clone(claim.Annotations)
	v.AccessModes = claim.Spec.AccessModes
	v.SizeBytes = max(v.SizeBytes, claim.Spec.Resources.Requests.Storage().Value())
	o.Volume = v
	return v.Check()
}

func (o *operation) printPlan(notes []string) {
	rows := [][]report.Cell{report.Row(report.Plain, "Claim:", o.Request.Claim.String())}
	if o.Old != nil {
		rows = append(rows, report.Row(report.Plain, "It has:", describe(o.Old)+", which is kept"))
	}
	if o.Volume == nil {
		rows = append(rows, report.Row(report.Plain, "It gets:", describe(o.New)))
	} else {
		rows = append(rows, report.Row(report.Plain, "It gets:", fmt.Sprintf("a new volume of %s in class %q", report.Bytes(o.Volume.SizeBytes), o.Volume.Class.Name)))
	}
	for i, step := range o.steps() {
		rows = append(rows, report.Row(report.Faint, fmt.Sprintf("Step %d:", i+1), step.Does))
	}
	for _, note := range notes {
		rows = append(rows, report.Row(report.Warning, "Note:", note))
	}
	o.out.Table(rows)
}

// checkReady finds now what would else stop the swap halfway. The claim is nil if it is new.
func (o *operation) checkReady(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	target := o.New
	if target == nil {
		target = &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{StorageClassName: o.Volume.Class.Name}}
		target.Name = o.journal.ID
	}
	next := swap.Rebound(o.record.Claim, target)
	o.fit(next, target)
	if claim != nil {
		if err := (&swap.Users{Cluster: o.scratch.Kube}).CheckPods(ctx, claim); err != nil {
			return err
		}
		if finalizers := swap.ForeignFinalizers(claim); len(finalizers) > 0 {
			return fmt.Errorf("finalizer %s holds the claim: wait for its owner to remove it", finalizers[0])
		}
	}
	return checkAdmitted(ctx, o.scratch.Kube, next, claim)
}

// fit makes a claim ask for what a volume is.
func (o *operation) fit(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) {
	// The resizer applies this after the swap. Any earlier, it might protect a failed copy from deletion.
	claim.Spec.VolumeAttributesClassName = o.record.Claim.Spec.VolumeAttributesClassName
	class := swap.ClassOf(pv)
	claim.Spec.StorageClassName = &class
	if _, annotated := claim.Annotations[corev1.BetaStorageClassAnnotation]; annotated {
		claim.Annotations[corev1.BetaStorageClassAnnotation] = class
	}
	// A volume that was kept has not grown with its claim.
	if capacity := pv.Spec.Capacity.Storage(); !capacity.IsZero() && capacity.Cmp(*claim.Spec.Resources.Requests.Storage()) < 0 {
		claim.Spec.Resources.Requests[corev1.ResourceStorage] = *capacity
	}
}
