package controller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/fleet/listing"
	"github.com/lunar-csi/lunar/pkg/array"
)

const (
	// returnPatience is how long a lost array is given to answer.
	returnPatience = 10 * time.Second
	outcomeTimeout = 15 * time.Second
)

var errStillLost = errors.New("the lost array does not answer there")

// Lost reports whether the ID of a volume or snapshot names an array that was declared lost.
//
// Its unpublish and its delete then succeed, and touch nothing. That makes no second writer, since it is never
// published again. But the old one has not been stopped, so [Service.Fence] fails, like every other call.
func (s *Service) Lost(id string) bool {
	_, lost := lossOf(s.fleet(), id)
	return lost
}

func lossOf(f *fleet.Fleet, text string) (fleet.Loss, bool) {
	id, err := ids.Parse(text)
	if err != nil {
		return fleet.Loss{}, false
	}
	return f.Loss(id.Array)
}

func givenUp(kind kind, id ids.ID, loss fleet.Loss) error {
	return status.Errorf(codes.FailedPrecondition, "%s %s is given up, since %v: delete it, and restore from a backup", kind, id, loss.Err())
}

func lostFinding(loss fleet.Loss) array.Finding {
	return array.Finding{Severity: array.DataLoss, Reason: "ArrayLost", Message: loss.Err().Error() + ": delete the claim, and restore it from a backup"}
}

// ReadLosses brings [Service.Lost] up to date.
func (s *Service) ReadLosses(ctx context.Context) error {
	if err := s.fleet().ReadLosses(ctx); err != nil {
		return fmt.Errorf("read which arrays were declared lost: %w", err)
	}
	return nil
}

// RevokeOldGrants looks whether a lost array has returned, and then takes this cluster's volumes on it from all nodes.
// It deletes nothing. The active controller runs it on a schedule.
func (s *Service) RevokeOldGrants(ctx context.Context) error {
	f := s.fleet()
	var ways []*fleet.Array
	for _, loss := range f.Losses() {
		ways = append(ways, f.WaysBack(loss)...)
	}
	answers := wait.All(ways, func(a *fleet.Array) error { return askSerial(ctx, a) })
	// The ways take turns: once one has finished, the array may get new grants, which another must not touch.
	var failures []error
	for i, a := range ways {
		if errors.Is(answers[i], errStillLost) {
			continue
		}
		if err := s.revokeThrough(ctx, f, a, answers[i]); err != nil {
			s.metrics.revokeFailed.Store(a.Serial, true)
			failures = append(failures, fmt.Errorf("array %s: %w", a.Name, err))
		}
	}
	return errors.Join(failures...)
}

// askSerial keeps out of the metrics, where a silent array would count as a failing one.
func askSerial(ctx context.Context, a *fleet.Array) error {
	ctx, cancel := context.WithTimeout(ctx, returnPatience)
	defer cancel()
	switch serial, err := a.Backend.Serial(ctx); {
	case errors.Is(err, array.ErrDenied):
		return fmt.Errorf("what answers at its address refuses to tell its serial: %w", err)
	case err != nil, serial != a.Serial:
		return errStillLost
	}
	return nil
}

// revokeThrough makes one try, unless the array's answer is a refusal, and notes the outcome.
func (s *Service) revokeThrough(ctx context.Context, f *fleet.Fleet, a *fleet.Array, refusal error) error {
	// An earlier leader may have finished since the losses were last read, and made new grants.
	if err := s.ReadLosses(ctx); err != nil || len(f.Unrevoked(a.Serial)) == 0 {
		return err
	}
	progress, err := f.Revocation(ctx, a.Serial)
	if err != nil {
		return fmt.Errorf("read which revokes are unconfirmed: %w", err)
	}
	failure := refusal
	if failure == nil {
		failure = s.revokeAll(ctx, f, a, &progress)
	}
	progress.Failure = ""
	if failure != nil {
		progress.Failure = fmt.Sprintf("%.500s", failure.Error())
	}
	// A try that has run out of time is noted too.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), outcomeTimeout)
	defer cancel()
	if err := errors.Join(failure, f.NoteRevocation(ctx, a.Serial, progress)); err != nil {
		return err
	}
	if err := f.NoteRevoked(ctx, a.Serial); err != nil {
		return fmt.Errorf("note that it has no old grant left: %w", err)
	}
	klog.InfoS("A lost array has returned: its old grants are revoked, and its volumes are kept", "array", a.Name)
	return nil
}

func (s *Service) revokeAll(ctx context.Context, f *fleet.Fleet, a *fleet.Array, progress *fleet.Revocation) error {
	volumes, err := listing.All(ctx, a.Backend.List)
	failures := []error{failed(a, "list", err)}
	listed := map[string][]array.Grant{}
	for _, grant := range progress.Unconfirmed {
		listed[grant.Handle] = nil
	}
	for _, volume := range volumes {
		if volume.Labels.Cluster == f.Cluster() {
			listed[volume.Handle] = volume.Grants
		}
	}
	for _, handle := range slices.Sorted(maps.Keys(listed)) {
		o := object{kind: volumeKind, handle: handle, array: a, cluster: f.Cluster()}
		failures = append(failures, s.revokeFromAll(ctx, f, o, listed[handle], progress))
	}
	// The listing, empty or not, counts only if it came from the right array.
	return errors.Join(append(failures, a.VerifyNow(ctx))...)
}

// revokeFromAll notes each grant before it revokes it. A revoke that fails may have removed the grant and left its
// session, and then only the note tells the next try, perhaps another leader's, whom to ask about.
func (s *Service) revokeFromAll(ctx context.Context, f *fleet.Fleet, o object, listed []array.Grant, progress *fleet.Revocation) error {
	// This waits for a publish that began before the loss was known.
	unlock, err := s.awaitChange(ctx, o)
	if err != nil {
		return err
	}
	defer unlock()
	if err := o.array.VerifyNow(ctx); err != nil {
		return o.failed("unpublish", err)
	}
	volume, err := read(ctx, o, array.Array.Get)
	switch {
	case err != nil && !isNotFound(err):
		return err
	// The volume has gone to another cluster, or the note of an earlier try's end has arrived late.
	case err == nil && volume.Labels.Cluster != o.cluster, len(f.Unrevoked(o.array.Serial)) == 0:
		progress.Settle(o.handle)
		return nil
	}
	var grants []fleet.OldGrant
	for _, grant := range slices.Concat(listed, volume.Grants) {
		grants = append(grants, fleet.OldGrant{Handle: o.handle, Host: grant.Host})
	}
	if progress.Add(grants...) {
		if err := f.NoteRevocation(ctx, o.array.Serial, *progress); err != nil {
			return fmt.Errorf("note the grants of %s: %w", o, err)
		}
	}
	if err := revoke(ctx, o, progress.Holders(o.handle)); err != nil {
		return err
	}
	progress.Settle(o.handle)
	return nil
}
