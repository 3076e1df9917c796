package controller

import (
	"context"
	"errors"
	"fmt"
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

// returnPatience is how long a lost array is given to answer.
const returnPatience = 10 * time.Second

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

// RevokeOldGrants looks whether a lost array has returned, and then takes this cluster's volumes on it from all nodes.
// It deletes nothing. The active controller runs it on a schedule.
func (s *Service) RevokeOldGrants(ctx context.Context) error {
	f := s.fleet()
	var ways []*fleet.Array
	for _, loss := range f.Losses() {
		ways = append(ways, f.WaysBack(loss)...)
	}
	back := wait.All(ways, func(a *fleet.Array) bool { return hasReturned(ctx, a) })
	// The ways take turns: once one has finished, the array may get new grants, which another must not touch.
	var failures []error
	finished := map[string]bool{}
	for i, a := range ways {
		if !back[i] || finished[a.Serial] {
			continue
		}
		if err := s.revokeAll(ctx, f.Cluster(), a); err != nil {
			failures = append(failures, fmt.Errorf("array %s: %w", a.Name, err))
			continue
		}
		finished[a.Serial] = true
		if err := f.NoteRevoked(ctx, a.Serial); err != nil {
			failures = append(failures, fmt.Errorf("note that array %s has no old grant left: %w", a.Name, err))
			continue
		}
		klog.InfoS("A lost array has returned: its old grants are revoked, and its volumes are kept", "array", a.Name)
	}
	return errors.Join(failures...)
}

// hasReturned keeps out of the metrics, where a silent array would count as a failing one.
func hasReturned(ctx context.Context, a *fleet.Array) bool {
	ctx, cancel := context.WithTimeout(ctx, returnPatience)
	defer cancel()
	serial, err := a.Backend.Serial(ctx)
	return err == nil && serial == a.Serial
}

func (s *Service) revokeAll(ctx context.Context, cluster string, a *fleet.Array) error {
	volumes, err := listing.All(ctx, a.Backend.List)
	failures := []error{failed(a, "list", err)}
	for _, volume := range volumes {
		if volume.Labels.Cluster == cluster {
			failures = append(failures, s.revokeFromAll(ctx, object{kind: volumeKind, handle: volume.Handle, array: a, cluster: cluster}))
		}
	}
	// The listing, empty or not, counts only if it came from the right array.
	return errors.Join(append(failures, a.VerifyNow(ctx))...)
}

// revokeFromAll waits for a publish that began before the loss was known.
func (s *Service) revokeFromAll(ctx context.Context, o object) error {
	unlock, err := s.awaitChange(ctx, o)
	if err != nil {
		return err
	}
	defer unlock()
	return unpublish(ctx, o, "")
}
