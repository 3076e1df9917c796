// Package repair checks a claim's filesystem in a Job and, only when told to, repairs it after a snapshot.
package repair

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/ops/journal"
	"github.com/lunar-csi/lunar/internal/ops/swap"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

const command = "repair"

// ErrDamaged is the result of a check that has found something to repair.
var ErrDamaged = errors.New("its filesystem is damaged")

// Options describe one run.
type Options struct {
	Claim        types.NamespacedName
	Apply, Abort bool
	// SnapshotClass is empty for Lunar's default.
	SnapshotClass string
	NoSnapshot    bool
	// ZeroLog lets xfs_repair discard a log that cannot be replayed.
	ZeroLog bool
	Out     io.Writer
}

// goal is empty for a check.
func (o Options) goal() string {
	var flags []string
	for flag, given := range map[string]bool{"--apply": o.Apply, "--no-snapshot": o.NoSnapshot, "--zero-log": o.ZeroLog} {
		if given {
			flags = append(flags, flag)
		}
	}
	slices.Sort(flags)
	return strings.Join(flags, " ")
}

// record is what the journal holds.
type record struct {
	Claim  *corev1.PersistentVolumeClaim `json:"claim"`
	Volume *corev1.PersistentVolume      `json:"volume"`
	// SnapshotClass is empty if none is taken. Once Snapshotted is set, the snapshot outlives the command.
	SnapshotClass string  `json:"snapshotClass,omitempty"`
	Snapshotted   bool    `json:"snapshotted,omitempty"`
	Result        *Result `json:"result,omitempty"`
}

type operation struct {
	Options
	*record
	journal *journal.Journal[record]
	scratch *workspace.Scratch
	out     *report.Printer
}

// Run checks or repairs, or goes on with an earlier run.
func Run(ctx context.Context, w *workspace.Workspace, options Options) error {
	if err := run(ctx, w, options); err != nil {
		return fmt.Errorf("claim %s: %w", options.Claim, err)
	}
	return nil
}

func run(ctx context.Context, w *workspace.Workspace, options Options) error {
	j, err := journal.Open[record](ctx, w.Kube.CoreV1().ConfigMaps(w.Namespace), options.Claim, command, options.goal())
	if err != nil {
		return err
	}
	o := &operation{Options: options, record: &j.Record, journal: j, scratch: w.Scratch(j.ID), out: report.NewPrinter(options.Out)}
	switch {
	case o.Abort && !j.Begun():
		o.out.Line(report.Plain, "No repair of claim %s is unfinished.", options.Claim)
		return nil
	case o.Abort:
		return o.abort(ctx)
	case !j.Begun():
		return o.begin(ctx)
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
	return run(ctx, w, options)
}

// mustStartOver looks at what an earlier run has left. A mere check gives way to a repair, and without the hold a pod
// may have come since.
func (o *operation) mustStartOver(ctx context.Context) (bool, error) {
	if o.journal.Aborting || o.journal.Goal == "" && o.Apply {
		return true, nil
	}
	if err := o.journal.CheckGoal(o.goal()); err != nil || o.journal.Step == stepHold || o.Result != nil {
		return false, err
	}
	stands, err := o.hold().Stands(ctx)
	return !stands, err
}

func (o *operation) begin(ctx context.Context) error {
	claim, pv, err := swap.ReadBound(ctx, o.scratch.Kube, o.Options.Claim)
	if err != nil {
		return err
	}
	if claim == nil {
		return errors.New("there is no such claim: see kubectl get pvc")
	}
	settings, err := workspace.SettingsOf(pv)
	if err != nil {
		return err
	}
	if settings.Block {
		return errors.New("it is raw block, and what it holds is its pod's own: check it with that program's tools")
	}
	o.record.Claim, o.Volume = claim, pv
	if o.Apply && !o.NoSnapshot {
		o.record.SnapshotClass = o.Options.SnapshotClass
		if o.record.SnapshotClass == "" {
			o.record.SnapshotClass, err = o.scratch.SnapshotClass(ctx)
		}
		if err != nil {
			return withoutSnapshot(err)
		}
	}

	rows := [][]report.Cell{report.Row(report.Plain, "Claim:", o.Options.Claim.String()), report.Row(report.Plain, "Volume:", pv.Name)}
	for i, step := range o.steps() {
		rows = append(rows, report.Row(report.Faint, fmt.Sprintf("Step %d:", i+1), step.Does))
	}
	o.out.Table(rows)
	if err := (&swap.Users{Cluster: o.scratch.Kube}).CheckPods(ctx, claim); err != nil {
		return err
	}
	return o.carryOut(ctx)
}

func withoutSnapshot(err error) error {
	return fmt.Errorf("%w\nWhere there are no snapshots, add --no-snapshot, after a move or a copy of your own: a repair cannot be undone", err)
}

func (o *operation) carryOut(ctx context.Context) error {
	err := o.journal.Run(ctx, o.steps(), o.scratch.Pace)
	switch {
	case err == nil:
		return o.printResult()
	case o.Result != nil || !o.journal.Begun() || journal.Interrupted(ctx, err):
		return o.journal.Advise(err)
	}
	o.scratch.Progress("that has failed: the cause follows once it is undone")
	return errors.Join(err, o.abort(ctx))
}

func (o *operation) abort(ctx context.Context) error {
	if err := o.journal.Abort(ctx, o.undoSteps(), o.scratch.Pace); err != nil {
		return o.journal.Advise(err)
	}
	o.out.Line(report.Plain, "The repair has stopped, and pods can have claim %s again.", o.Options.Claim)
	o.printSnapshot()
	return nil
}

func (o *operation) printSnapshot() {
	if o.Snapshotted {
		o.out.Line(report.Plain, "Snapshot %s holds the volume as it was. To go back: csi-driver revert %s --to %[1]s --apply", o.snapshotName(), o.Options.Claim)
	}
}

func (o *operation) printResult() error {
	result := o.Result
	for line := range strings.Lines(result.Output) {
		o.out.Line(report.Faint, "  %s", strings.TrimRight(strings.ReplaceAll(line, "\t", "  "), "\n"))
	}
	if result.Unreplayed {
		o.out.Line(report.Warning, "Its journal has not been replayed, as after a crash, and that alone can look like damage. A mount replays it.")
	}
	switch result.Verdict {
	case Clean:
		o.out.Line(report.Good, "The %s filesystem of claim %s is sound.", result.FSType, o.Options.Claim)
	case Repaired:
		o.out.Line(report.Good, "The %s filesystem of claim %s is repaired.", result.FSType, o.Options.Claim)
	default:
		return fmt.Errorf("%w, and nothing was changed: add --apply to take a snapshot and repair it", ErrDamaged)
	}
	if result.Orphans {
		o.out.Line(report.Warning, "Files that had lost their names are in lost+found. Move them back before the application starts: it may take the volume for empty.")
	}
	o.printSnapshot()
	return nil
}
