// Package migrate turns other drivers' volumes and StorageClasses into Lunar's, and back. No data moves.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clientset "k8s.io/client-go/kubernetes"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/ops/migrate/source"
	"github.com/lunar-csi/lunar/internal/ops/swap"
)

// Options describe one run.
type Options struct {
	Config config.Arrays
	// Array, if set, holds all the volumes. Otherwise any array of a source's type may.
	Array *fleet.Array
	// Exactly one of Cluster and Saved is set. With Saved, only arrays are changed.
	Cluster clientset.Interface
	Saved   *Inventory
	// Journal is a directory.
	Journal string
	// Only limits the run to these claims, as NAMESPACE/NAME, and PersistentVolumes.
	Only []string

	Apply, Rollback           bool
	RevokeIdle, FormatIfBlank bool
	CHAPSecret                *corev1.SecretReference
	// Timeout bounds each step.
	Timeout time.Duration
	// Progress is called before each step.
	Progress func(line string)
}

type run struct {
	Options
	journal   *journalDir
	inventory *Inventory
	// users is what the plan goes by. Steps look again.
	users *swap.Users
	// unreachable spares the plan from waiting for a dead array once for each volume.
	unreachable map[*fleet.Array]error
	censuses    map[*fleet.Array]census
}

// task is an item with, unless it was refused at once, its journal entry.
type task struct {
	Item
	entry *entry
}

// Run makes the plan, and carries it out if asked to. One item's failure stops no other.
func Run(ctx context.Context, o Options) (Report, error) {
	r := &run{Options: o, inventory: o.Saved, users: &swap.Users{Cluster: o.Cluster}, unreachable: map[*fleet.Array]error{}, censuses: map[*fleet.Array]census{}}
	var err error
	// The lock comes first, so that nothing read below is another run's work in progress.
	r.journal, err = openJournal(o.Journal, o.Apply)
	if err != nil {
		return Report{}, err
	}
	defer r.journal.close()
	if err := o.Config.Fleet().ReadLosses(ctx); err != nil {
		return Report{}, fmt.Errorf("read which arrays were declared lost: %w", err)
	}
	if o.Cluster != nil {
		r.inventory, err = readInventory(ctx, o.Cluster)
		if err != nil {
			return Report{}, err
		}
	}
	if err := r.journal.checkCluster(r.inventory.clusterUID); err != nil {
		return Report{}, err
	}
	if o.Saved != nil {
		// What other files brought may be for another cluster, so it is neither printed nor rolled back.
		r.journal.entries = slices.DeleteFunc(r.journal.entries, o.Saved.lacks)
	}
	plan := r.plan
	if o.Rollback {
		plan = r.planRollback
	}
	tasks, err := plan(ctx)
	if err != nil {
		return Report{}, err
	}

	report := Report{Version: reportVersion, Applied: o.Apply, Rollback: o.Rollback, Journal: r.journal.dir, Items: []Item{}}
	if len(o.Only) == 0 && !o.Rollback {
		report.PassedOver = r.passedOver(tasks)
	}
	for i, t := range tasks {
		if o.Apply && t.Status.pending() && ctx.Err() == nil {
			r.carryOut(ctx, t, fmt.Sprintf("[%d/%d] %s", i+1, len(tasks), t.title()))
		}
		report.Items = append(report.Items, t.Item)
	}
	return report, nil
}

func (r *run) carryOut(ctx context.Context, t *task, title string) {
	switch err := r.takeSteps(ctx, t.entry, title); {
	case errors.Is(err, errWaiting):
		t.Status, t.Reason = Waiting, err.Error()
	case err != nil:
		t.Status, t.Reason = Failed, err.Error()
	default:
		t.Status = t.entry.status()
	}
}

// takeSteps writes each step to the journal before taking it. A step can be repeated, so a run that is
// killed goes on from the last one written.
func (r *run) takeSteps(ctx context.Context, e *entry, title string) error {
	steps := r.stepsOf(e)
	first := slices.IndexFunc(steps, func(s step) bool { return s.Name == e.Step })
	if e.Step == "" {
		first = 0
	} else if first < 0 {
		return fmt.Errorf("the journal has it at step %.32q, which this release does not know", e.Step)
	}
	for i, s := range steps[first:] {
		e.Step = s.Name
		if err := r.journal.save(e); err != nil {
			return err
		}
		r.Progress(fmt.Sprintf("%s: step %d of %d: %s", title, first+i+1, len(steps), s.Does))
		stepCtx, cancel := context.WithTimeout(ctx, r.Timeout)
		err := s.Take(stepCtx)
		cancel()
		if errors.As(err, &notBegun{}) {
			return errors.Join(err, r.journal.forget(e))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", s.Does, err)
		}
	}
	e.Step = stepDone
	return r.journal.save(e)
}

// passedOver keeps a user from removing a driver that still has something to do.
func (r *run) passedOver(tasks []*task) []string {
	planned, drivers := sets.New[string](), sets.New[string]()
	for _, t := range tasks {
		planned.Insert(t.Kind + t.Name)
	}
	for _, pv := range r.inventory.volumes {
		if !planned.Has(kindVolume + pv.Name) {
			drivers.Insert(source.DriverOf(&pv))
		}
	}
	for _, class := range r.inventory.classes {
		if !planned.Has(kindClass + class.Name) {
			drivers.Insert(class.Provisioner)
		}
	}
	return slices.Sorted(maps.Keys(drivers.Delete("", ids.DriverName)))
}

// selectTasks keeps the volumes that the user named, and all of them if none was.
func (r *run) selectTasks(tasks []*task, where string) ([]*task, error) {
	if len(r.Only) == 0 {
		return tasks, nil
	}
	for _, name := range r.Only {
		if !slices.ContainsFunc(tasks, func(t *task) bool { return t.isNamed(name) }) {
			return nil, fmt.Errorf("%q is no claim (NAMESPACE/NAME) or PersistentVolume %s: leave it out to see those that are", name, where)
		}
	}
	return slices.DeleteFunc(tasks, func(t *task) bool { return !slices.ContainsFunc(r.Only, t.isNamed) }), nil
}

// selectsClass tells whether a class goes along with the selected volumes.
func (r *run) selectsClass(name string, volumes []*task) bool {
	return len(r.Only) == 0 || slices.ContainsFunc(volumes, func(t *task) bool { return t.Class == name && t.Status != Refused })
}
