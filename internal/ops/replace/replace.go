// Package replace gives a claim another volume, and keeps the old one. It is the whole of revert and move.
package replace

import (
	"context"
	"errors"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/ops/journal"
	"github.com/lunar-csi/lunar/internal/ops/swap"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

const (
	// GoalAnnotation tells which command filled a volume, with its goal after a space.
	GoalAnnotation = ids.DriverName + "/filled-by"
	// snapshotAnnotation is the UID of the snapshot that a volume was filled from.
	snapshotAnnotation = ids.DriverName + "/filled-from"
	// keptAnnotation tells which command took a volume from its claim.
	keptAnnotation = ids.DriverName + "/kept-by"
)

// Request is one run of a command.
type Request struct {
	Command string
	// Goal tells this use of the command from any other. A run that resumes must give the same.
	Goal         string
	Claim        types.NamespacedName
	Apply, Abort bool
	// Out gets the plan and the result.
	Out io.Writer
	// Plan is not called by a run that resumes. Its arguments are nil if there is no such claim.
	Plan func(context.Context, *corev1.PersistentVolumeClaim, *corev1.PersistentVolume) (Plan, error)
	// Fill writes the new volume, and is repeated after a kill. It is nil where the array does that.
	Fill func(ctx context.Context, s *workspace.Scratch, target workspace.Device, old *corev1.PersistentVolume) error
}

// Plan says what the claim is to get.
type Plan struct {
	Volume workspace.Volume
	// Kept, if set, takes the place of Volume: it is one that the claim once had.
	Kept *corev1.PersistentVolume
	// NewClaim is made if there is no claim.
	NewClaim *corev1.PersistentVolumeClaim
	Notes    []string
	// Done, if set, says why there is nothing to do.
	Done string
}

// record is what the journal holds.
type record struct {
	// Claim is as it was last seen with Old, or as it is to be made.
	Claim *corev1.PersistentVolumeClaim `json:"claim"`
	// Old is nil if there was no claim.
	Old *corev1.PersistentVolume `json:"old,omitempty"`
	// Volume is nil if New is a volume that was kept.
	Volume *workspace.Volume `json:"volume,omitempty"`
	// New is as it was before this command first changed it.
	New *corev1.PersistentVolume `json:"new,omitempty"`
	// Checked means that Old is as it was under the hold. Swapping means that the claim may have been deleted.
	Checked  bool `json:"checked,omitempty"`
	Swapping bool `json:"swapping,omitempty"`
}

type operation struct {
	Request
	*record
	journal *journal.Journal[record]
	scratch *workspace.Scratch
	out     *report.Printer
}

// Run prints the plan and, if asked to, carries it out or goes on with it. A failure before the swap undoes everything.
func Run(ctx context.Context, w *workspace.Workspace, req Request) error {
	if err := run(ctx, w, req); err != nil {
		return fmt.Errorf("claim %s: %w", req.Claim, err)
	}
	return nil
}

func run(ctx context.Context, w *workspace.Workspace, req Request) error {
	j, err := journal.Open[record](ctx, w.Kube.CoreV1().ConfigMaps(w.Namespace), req.Claim, req.Command, req.Goal)
	if err != nil {
		return err
	}
	o := &operation{Request: req, record: &j.Record, journal: j, scratch: w.Scratch(j.ID), out: report.NewPrinter(req.Out)}
	switch {
	case req.Abort && !j.Begun():
		o.out.Line(report.Plain, "No %s of claim %s is unfinished.", req.Command, req.Claim)
		return o.sweep(ctx)
	case req.Abort:
		return o.abort(ctx)
	case !j.Begun():
		return o.begin(ctx)
	case !req.Apply:
		o.out.Line(report.Warning, "%q is unfinished, at step %s. Go on with --apply, or undo it with --abort.", o.title(), j.Step)
		return nil
	}

	startOver, err := o.mustStartOver(ctx)
	if err != nil {
		return err
	}
	if !startOver {
		return o.carryOut(ctx)
	}
	if err := o.abort(ctx); err != nil {
		return err
	}
	return run(ctx, w, req)
}

func (o *operation) title() string { return o.journal.Command + " " + o.journal.Goal }

func (o *operation) hold() swap.Hold {
	return swap.Hold{Cluster: o.scratch.Kube, ID: o.journal.ID, Command: o.Command, Claim: o.record.Claim}
}

func (o *operation) liveClaim(ctx context.Context) (*corev1.PersistentVolumeClaim, error) {
	name := o.Request.Claim
	return swap.Find(ctx, o.scratch.Kube.CoreV1().PersistentVolumeClaims(name.Namespace).Get, name.Name)
}

// mustStartOver looks at what an earlier run has left. If somebody has removed its hold, a pod may have written to
// the old volume since, and a copy of that is worthless.
func (o *operation) mustStartOver(ctx context.Context) (bool, error) {
	if o.journal.Aborting {
		return true, nil
	}
	if err := o.journal.CheckGoal(o.Goal); err != nil {
		return false, err
	}
	stands, err := o.hold().Stands(ctx)
	if err != nil || stands || o.journal.Step == stepHold {
		return false, err
	}
	swapped, err := o.swapped(ctx)
	return !swapped, err
}

// swapped reports whether the claim has the new volume, which may then hold the only copy of something.
func (o *operation) swapped(ctx context.Context) (bool, error) {
	switch o.journal.Step {
	case stepFinish, stepClean, stepRelease:
		return true, nil
	}
	claim, err := o.liveClaim(ctx)
	return claim != nil && o.New != nil && claim.Spec.VolumeName == o.New.Name && claim.Status.Phase == corev1.ClaimBound, err
}

func (o *operation) carryOut(ctx context.Context) error {
	err := o.journal.Run(ctx, o.steps(), o.scratch.Pace)
	switch {
	case err == nil:
		o.printResult()
		return nil
	case o.Swapping || !o.journal.Begun() || journal.Interrupted(ctx, err):
		return o.journal.Advise(err)
	}
	o.scratch.Progress("that has failed: the cause follows once it is undone")
	return errors.Join(err, o.abort(ctx))
}

func (o *operation) printResult() {
	o.out.Line(report.Good, "Claim %s now has volume %s. Its pods can start.", o.Request.Claim, describe(o.New))
	if o.Old == nil {
		return
	}
	o.out.Line(report.Plain, "Its old volume, %s, is kept.", describe(o.Old))
	o.out.Table([][]report.Cell{
		report.Row(report.Plain, "  To go back:", fmt.Sprintf("csi-driver revert %s --to-volume %s --apply", o.Request.Claim, o.Old.Name)),
		report.Row(report.Plain, "  To destroy it:", fmt.Sprintf(`kubectl patch pv %s --patch '{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}'`, o.Old.Name)),
	})
}

func describe(pv *corev1.PersistentVolume) string {
	return pv.Name + " on array " + workspace.ArrayOf(pv)
}
