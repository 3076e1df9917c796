package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/fleet/deletion"
	"github.com/lunar-csi/lunar/pkg/array"
)

type kind string

const (
	volumeKind   kind = "volume"
	snapshotKind kind = "snapshot"
	groupKind    kind = "group snapshot"
)

// call names the back end's method that applies a verb to this kind, such as GetSnapshot.
func (k kind) call(verb string) string {
	return verb + map[kind]string{snapshotKind: "Snapshot", groupKind: "GroupSnapshot"}[k]
}

// object is what an ID in a request stands for. It need not exist.
type object struct {
	kind    kind
	handle  string
	array   *fleet.Array
	cluster string
}

// resolve reads an ID without contacting its array. One that is not in Lunar's format is NotFound.
func resolve(f *fleet.Fleet, kind kind, text string) (object, error) {
	if text == "" {
		return object{}, missing(string(kind) + " ID")
	}
	id, err := ids.Parse(text)
	if err != nil {
		return object{}, status.Errorf(codes.NotFound, "no such %s: %v", kind, err)
	}
	if loss, lost := f.Loss(id.Array); lost {
		return object{}, givenUp(kind, id, loss)
	}
	a, ok := f.Lookup(id.Array)
	if !ok {
		return object{}, status.Errorf(codes.Unavailable, "%s %s is on array %s, which is not in the config: add it back", kind, id, id.Array)
	}
	return object{kind: kind, handle: id.Handle, array: a, cluster: f.Cluster()}, nil
}

func idOf(a *fleet.Array, handle string) string {
	return ids.ID{Array: a.Name, Handle: handle}.String()
}

func (o object) id() string     { return idOf(o.array, o.handle) }
func (o object) String() string { return fmt.Sprintf("%s %s", o.kind, o.id()) }

func (o object) failed(verb string, err error) error {
	return failed(o.array, verb+" "+o.String(), err)
}

func (o object) deleter() deletion.Deleter {
	return deletion.Deleter{Backend: o.array.Backend, Cluster: o.cluster, ArrayName: o.array.Name}
}

// read fetches an object as the array has it: whoever owns it, and even if it is marked as deleted.
func read[Backend, T any](ctx context.Context, o object, get func(Backend, context.Context, string) (T, error)) (T, error) {
	var none T
	backend, ok := o.array.Backend.(Backend)
	if !ok {
		return none, status.Errorf(codes.NotFound, "no %s exists: array %s does not support %ss", o, o.array.Name, o.kind)
	}
	if err := o.array.Verify(ctx); err != nil {
		return none, o.failed("look up", err)
	}
	value, err := fleet.Timed(o.array.Name, o.kind.call("Get"), func() (T, error) { return get(backend, ctx, o.handle) })
	return value, o.failed("look up", err)
}

// volume fetches a volume that this cluster may use.
func (o object) volume(ctx context.Context) (array.Volume, error) {
	volume, err := read(ctx, o, array.Array.Get)
	if err != nil {
		return array.Volume{}, err
	}
	return volume, o.checkUsable(volume.Labels, volume.Deleted)
}

// finishedVolume fetches a volume whose content can be relied on.
func (o object) finishedVolume(ctx context.Context) (array.Volume, error) {
	volume, err := o.volume(ctx)
	if err == nil && volume.Incomplete {
		err = status.Errorf(codes.FailedPrecondition, "%s is only half made: check it on the array", o)
	}
	return volume, err
}

// snapshot fetches a snapshot that this cluster may use.
func (o object) snapshot(ctx context.Context) (array.Snapshot, error) {
	snapshot, err := read(ctx, o, array.Snapshotter.GetSnapshot)
	if err != nil {
		return array.Snapshot{}, err
	}
	return snapshot, o.checkUsable(snapshot.Labels, snapshot.Deleted)
}

func (o object) checkUsable(labels array.Labels, deleted bool) error {
	if deleted {
		return status.Errorf(codes.NotFound, "%s has been deleted", o)
	}
	return o.checkOwner(labels)
}

func (o object) checkOwner(labels array.Labels) error {
	if labels.Cluster != o.cluster {
		return status.Errorf(codes.FailedPrecondition, "%s belongs to %s, and cluster %s leaves it alone", o, owner(labels), o.cluster)
	}
	return nil
}

func owner(labels array.Labels) string {
	if labels.Cluster == "" {
		return "no cluster"
	}
	return "cluster " + labels.Cluster
}

// nodeOf names the holder of a grant as well as the array can.
func nodeOf(holder array.Host) string {
	return cmp.Or(holder.Name, holder.IQN, holder.InstanceID)
}

func anyDeleted(group array.GroupSnapshot) bool {
	return slices.ContainsFunc(group.Snapshots, func(member array.Snapshot) bool { return member.Deleted })
}

// lookUp asks an array for what an earlier try of a create may have made. Only the array's "not found" is
// proof that there is nothing.
func lookUp[T any](ctx context.Context, a *fleet.Array, kind kind, subject string, find func() (T, error)) (value T, found bool, err error) {
	err = a.Verify(ctx)
	if err == nil {
		value, err = fleet.Timed(a.Name, kind.call("Find"), find)
	}
	if err != nil && codeOf(err) != codes.NotFound {
		return value, false, undecided(a, "look for "+subject, err)
	}
	return value, err == nil, nil
}
