package backup

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/ops/backup/restic"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

const (
	// repositoryPrefix starts the IDs of the Jobs that need no volume. Each has its own, so that one whose node has died is in no other's way.
	repositoryPrefix = scratchPrefix + "repository-"
	// After so many snapshots in a row have timed out, an array's other claims fail at once, and leave the night to the other arrays.
	maxTimeouts = 3
)

var errRepositoryNew = errors.New("the repository did not exist, though this has been backed up before: " +
	"it has a new backup now, but find out whether the older ones are lost, or RESTIC_REPOSITORY is wrong")

// Options say what to back up.
type Options struct {
	// Claims are those that were named. Without any, Selector chooses in InNamespace or, if that is empty, in all.
	Claims                []types.NamespacedName
	Selector, InNamespace string
	// Secret names the repository's, in Lunar's namespace.
	Secret string
	// Keep is for the backups of the chosen claims. If it is empty, none expire.
	Keep restic.Policy
	// Verify reads each backup back.
	Verify bool
	// Parallel is how many volumes are read at once.
	Parallel int
	Apply    bool
	// Out gets the plan and the results.
	Out io.Writer
}

type run struct {
	*workspace.Workspace
	Options
	// mu guards the rest.
	mu       sync.Mutex
	printer  *report.Printer
	timeouts map[string]int
}

// Run backs claims up. Each backup that it reports holds all that was written before it began, also after an
// interrupted run: it lets that run's Jobs finish, and then takes new snapshots. One claim's failure stops no other.
func Run(ctx context.Context, w *workspace.Workspace, o Options) error {
	r := &run{Workspace: w, Options: o, printer: report.NewPrinter(o.Out), timeouts: map[string]int{}}
	units, passedOver, err := r.selectUnits(ctx)
	if err != nil {
		return err
	}
	if !o.Apply {
		return r.printPlan(ctx, units, passedOver)
	}
	return inTurn(ctx, w, func(ctx context.Context) error {
		// The wait may have been long.
		units, passedOver, err := r.selectUnits(ctx)
		if err != nil {
			return err
		}
		// A refusal is told in its unit's turn.
		_ = r.printPlan(ctx, units, passedOver)
		return r.apply(ctx, units)
	})
}

func (r *run) say(tone report.Tone, format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.printer.Line(tone, format, args...)
}

// printPlan returns the refusals.
func (r *run) printPlan(ctx context.Context, units []unit, passedOver []string) (refusals error) {
	rows := [][]report.Cell{report.Row(report.Strong, "CLAIM", "SIZE", "HOLDS", "GROUP")}
	classErrors := map[snapshotAPI]error{}
	for _, u := range units {
		if u.refusal != nil {
			refusals = errors.Join(refusals, fmt.Errorf("%s: %w", u, u.refusal))
			continue
		}
		if _, asked := classErrors[u.api()]; !asked {
			_, classErrors[u.api()] = deletingClass(ctx, r.Workspace, u.api())
		}
		for _, s := range u.sources {
			size := report.Bytes(s.volume.Spec.Capacity.Storage().Value())
			rows = append(rows, report.Row(report.Plain, s.record.Claim().String(), size, describe(s.record.Settings), u.group))
		}
	}
	r.printer.Table(rows)
	for _, claim := range passedOver {
		r.say(report.Warning, "Passing over %s: %v.", claim, errNotOurs)
	}
	if len(units) == 0 {
		r.say(report.Warning, "No claim of Lunar's matches.")
		return nil
	}
	r.say(report.Plain, "Each is read whole, from a temporary snapshot, into the repository of Secret %s/%s.", r.Namespace, r.Secret)
	if r.Keep != (restic.Policy{}) {
		r.say(report.Plain, "Then their older backups expire, by %s.", strings.Join(r.Keep.Flags(), " "))
	}
	if !r.Apply {
		r.say(report.Plain, "Nothing was changed. Add --apply to back up.")
	}
	return errors.Join(refusals, classErrors[singles], classErrors[groups])
}

func (r *run) apply(ctx context.Context, units []unit) error {
	began := time.Now().Truncate(time.Second)
	var prepared string
	stuck, err := sweep(ctx, r.Workspace)
	if err == nil && len(units) > 0 {
		prepared, err = r.onRepository(ctx, task{Prepare: true})
	}
	if err != nil {
		return errors.Join(err, r.markFailed(ctx, err, units...))
	}

	failures := make([]error, len(units))
	var readers errgroup.Group
	readers.SetLimit(max(r.Parallel, 1))
	for i, u := range units {
		err := errors.Join(u.refusal, stuck[u.id()])
		delete(stuck, u.id())
		readers.Go(func() error {
			if err == nil {
				err = r.backUp(ctx, u)
			}
			// Nobody reads the output of a schedule, which chooses by label.
			if err == nil && prepared == createdRepository && len(r.Claims) == 0 && u.wasBackedUp() {
				err = errRepositoryNew
			}
			if err != nil {
				failures[i] = fmt.Errorf("%s: %w", u, errors.Join(err, r.markFailed(ctx, err, u)))
			}
			return nil
		})
	}
	_ = readers.Wait()
	return errors.Join(slices.Concat(failures, slices.Collect(maps.Values(stuck)), []error{r.expire(ctx, units, failures, began)})...)
}

// onRepository runs a Job that needs no volume, and returns what it has said.
func (r *run) onRepository(ctx context.Context, t task) (string, error) {
	s := r.Scratch(repositoryPrefix + randomSuffix())
	message, err := runTask(ctx, s, r.Secret, t)
	if err == nil && message != "" {
		r.say(report.Plain, "%s", message)
	}
	return message, errors.Join(err, evenIfInterrupted(ctx, s.Clean))
}

// expire leaves the backups of a claim alone unless it has a new one. It runs even if none has, since that frees what
// failed backups have uploaded.
func (r *run) expire(ctx context.Context, units []unit, failures []error, began time.Time) error {
	if r.Keep == (restic.Policy{}) || len(units) == 0 {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	t := expireTask{Policy: r.Keep, Before: began}
	var saved []unit
	for i, u := range units {
		if failures[i] != nil {
			continue
		}
		saved = append(saved, u)
		for _, s := range u.sources {
			t.Claims = append(t.Claims, s.claim.UID)
		}
	}
	if _, err := r.onRepository(ctx, task{Expire: &t}); err != nil {
		err = fmt.Errorf("check the repository and expire old backups: %w", err)
		return errors.Join(err, r.markFailed(ctx, err, saved...))
	}
	return nil
}

func (r *run) backUp(ctx context.Context, u unit) error {
	array := workspace.ArrayOf(u.sources[0].volume)
	if err := cmp.Or(ctx.Err(), r.checkResponsive(array)); err != nil {
		return err
	}
	w := *r.Workspace
	w.Progress = func(line string) { r.Progress(u.String() + ": " + line) }
	w.Progress("taking a snapshot")
	began := time.Now()
	snapshots, err := takeSnapshots(ctx, &w, u)
	taken := err == nil
	if taken {
		r.noteTimeout(array, false)
		err = r.saveAll(ctx, w.Scratch(u.id()), u, snapshots, began.UTC().Truncate(time.Second))
	}
	err = errors.Join(err, evenIfInterrupted(ctx, func(ctx context.Context) error { return removeTemporary(ctx, &w, u.id()) }))
	if !taken {
		// A snapshot that a full pool refuses at once is slow to go, since the snapshotter keeps trying it.
		r.noteTimeout(array, time.Since(began) >= w.Timeout)
	}
	return err
}

func (r *run) checkResponsive(array string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.timeouts[array] >= maxTimeouts {
		return fmt.Errorf("array %s has not finished the last %d snapshots, so none was asked for: check it with csi-driver doctor", array, maxTimeouts)
	}
	return nil
}

func (r *run) noteTimeout(array string, timedOut bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if timedOut {
		r.timeouts[array]++
	} else {
		delete(r.timeouts, array)
	}
}

func (r *run) saveAll(ctx context.Context, scratch *workspace.Scratch, u unit, snapshots []workspace.Snapshot, moment time.Time) error {
	group := u.newGroup()
	for i, s := range u.sources {
		s.record.Time, s.record.Group = moment, group
		if err := r.save(ctx, scratch, s, snapshots[i]); err != nil {
			return err
		}
	}
	return r.markSaved(ctx, u, moment)
}

// newGroup returns nil for a claim that is in none.
func (u unit) newGroup() *Group {
	if u.group == "" {
		return nil
	}
	group := &Group{Name: u.group, ID: rand.Text()}
	for _, s := range u.sources {
		group.Claims = append(group.Claims, s.claim.Name)
	}
	return group
}

func (r *run) save(ctx context.Context, scratch *workspace.Scratch, s source, snapshot workspace.Snapshot) error {
	// The members of a group take turns under the same names.
	if err := scratch.Clean(ctx); err != nil {
		return err
	}
	if err := r.checkUnchanged(ctx, s); err != nil {
		return err
	}
	device, err := scratch.ViewSnapshot(ctx, deviceName, snapshot, s.volume)
	if err != nil {
		return err
	}
	message, err := runTask(ctx, scratch, r.Secret, task{Save: &saveTask{Record: s.record, VolumeID: s.volume.Spec.CSI.VolumeHandle, Verify: r.Verify}}, device)
	if err == nil {
		r.say(report.Good, "%s: %s", s.record.Claim(), message)
	}
	return err
}

// checkUnchanged keeps the snapshot of a new claim, which is taken by name, from passing for the old claim's.
func (r *run) checkUnchanged(ctx context.Context, s source) error {
	now, err := r.Kube.CoreV1().PersistentVolumeClaims(s.claim.Namespace).Get(ctx, s.claim.Name, metav1.GetOptions{})
	if err == nil && now.UID != s.claim.UID {
		return fmt.Errorf("claim %s was replaced during this run: try again", s.claim.Name)
	}
	return err
}
