package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/internal/agent/wire"
	"github.com/lunar-csi/lunar/pkg/array"
)

const pageTokenPrefix = "after-"

// claimName locks a name that is free, for the whole of a create.
func (a *Agent) claimName(ctx context.Context, kind wire.Kind, name string, labels wire.Labels) (unlock func(), err error) {
	if err := errors.Join(checkName(kind, name), checkLabels(labels)); err != nil {
		return nil, err
	}
	if unlock, err = a.lock(ctx, nameKey(kind, name)); err != nil {
		return nil, err
	}
	if a.state.named(kind, name) != nil {
		unlock()
		return nil, array.Errorf(array.ErrExists, "%s %s already exists", kind, name)
	}
	return unlock, nil
}

// find waits for a create of the same name, so that "not found" is never about to become untrue.
func (a *Agent) find(ctx context.Context, kind wire.Kind, name string) (*object, error) {
	unlock, err := a.lock(ctx, nameKey(kind, name))
	if err != nil {
		return nil, err
	}
	defer unlock()
	if o := a.state.named(kind, name); o != nil {
		return o, nil
	}
	return nil, kind.NotFound(name)
}

// lockObject returns a ready object with its lock held. For a group's member, that is the group.
func (a *Agent) lockObject(ctx context.Context, kind wire.Kind, handle string) (o *object, unlock func(), err error) {
	if o, err = a.state.ready(kind, handle); err != nil {
		return nil, nil, err
	}
	if unlock, err = a.lock(ctx, o.Handle); err != nil {
		return nil, nil, err
	}
	if o, err = a.state.ready(kind, handle); err != nil {
		unlock()
		return nil, nil, err
	}
	return o, unlock, nil
}

// build records a new object, has fill make its content, and destroys it again if that fails. Once begun it
// outlives the caller, whose retry then finds the result.
func (a *Agent) build(ctx context.Context, o *object, fill func(context.Context) error) (*object, error) {
	release, err := a.reserve(ctx, o.SizeBytes)
	if err != nil {
		return nil, fmt.Errorf("create %s %s: %w", o.kind(), o.Name, err)
	}
	defer release()
	unlock, err := a.lock(ctx, o.Handle)
	if err != nil {
		return nil, err
	}
	defer unlock()
	ctx = context.WithoutCancel(ctx)

	if err = a.state.save("record the intent to create", o.inPhase(phaseCreating)); err == nil {
		release()
		a.step("fill the store")
		err = fill(ctx)
	}
	ready := o.inPhase(phaseReady)
	if err == nil {
		err = a.state.save("record the finished object", ready)
	}
	if err != nil {
		return nil, fmt.Errorf("create %s %s: %w", o.kind(), o.Name, errors.Join(err, a.destroy(ctx, o)))
	}
	return ready, nil
}

// destroy removes an object whose lock is held. If that fails part-way, Sweep tries again.
func (a *Agent) destroy(ctx context.Context, o *object) error {
	ctx = context.WithoutCancel(ctx)
	if o.Phase == phaseReady {
		if err := a.state.save("record the intent to delete", o.inPhase(phaseDeleting)); err != nil {
			return err
		}
	}
	for _, handle := range o.stores() {
		a.step("remove the store")
		if err := a.pool.Remove(ctx, handle); err != nil {
			return unknownOutcome("remove the content of "+o.Name, err)
		}
	}
	return a.state.remove(o)
}

// listing is a request for one page.
type listing struct {
	cluster, token string
	limit          int
}

func (l listing) includes(o *object) bool {
	return o.Phase == phaseReady && (l.cluster == "" || o.Labels.Cluster == l.cluster)
}

// pageOf orders items by handle, so that a token stays good whatever is created or deleted meanwhile.
func pageOf[T any](l listing, kind wire.Kind, items []T, handle func(T) string) (wire.Page[T], error) {
	after, ok := strings.CutPrefix(l.token, pageTokenPrefix)
	if l.token != "" && (!ok || !kind.Issues(after)) {
		return wire.Page[T]{}, invalid("page token %.64q was not issued by this array: start the listing again", l.token)
	}
	items = slices.DeleteFunc(items, func(item T) bool { return handle(item) <= after })
	slices.SortFunc(items, func(a, b T) int { return strings.Compare(handle(a), handle(b)) })
	page := wire.Page[T]{Items: append([]T{}, items[:min(l.limit, len(items))]...)}
	if len(items) > l.limit {
		page.NextPageToken = pageTokenPrefix + handle(items[l.limit-1])
	}
	return page, nil
}
