package controller

import (
	"context"
	"errors"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lunar-csi/lunar/internal/csi/class"
	"github.com/lunar-csi/lunar/internal/csi/csiargs"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
)

// CreateSnapshot takes a snapshot, or finds the one that an earlier try took.
func (s *Service) CreateSnapshot(ctx context.Context, req *csi.CreateSnapshotRequest) (*csi.CreateSnapshotResponse, error) {
	if err := checkName(snapshotKind, req.GetName()); err != nil {
		return nil, err
	}
	subject := subjectOf(snapshotKind, req.GetName())
	if err := class.CheckSnapshot(req.GetParameters()); err != nil {
		return nil, invalid(subject, err)
	}
	source, err := resolve(s.fleet(), volumeKind, req.GetSourceVolumeId())
	if err != nil {
		return nil, err
	}
	a := source.array
	backend, ok := a.Backend.(array.Snapshotter)
	if !ok {
		return nil, unsupported(a, "snapshots")
	}
	name := nameOnArray(a, source.cluster, req.GetName())
	snapshot, err := takeOnce(ctx, s, snapshotKind, req.GetName(), []object{source},
		func() (array.Snapshot, error) { return backend.FindSnapshot(ctx, source.handle, name) },
		func(labels array.Labels) (array.Snapshot, error) {
			return backend.CreateSnapshot(ctx, array.SnapshotRequest{Name: name, Volume: source.handle, Labels: labels})
		})
	if err != nil {
		return nil, err
	}
	if err := checkReusable(subject, a, source.cluster, snapshot.Labels, snapshot.Deleted); err != nil {
		return nil, err
	}
	if snapshot.Volume != source.handle {
		return nil, nameTaken(subject, a, "is of volume "+idOf(a, snapshot.Volume))
	}
	return &csi.CreateSnapshotResponse{Snapshot: snapshotToCSI(a, snapshot)}, nil
}

// takeOnce returns the snapshot or group of this name, and takes it if there is none. It looks for that
// before the sources, which may be gone by the time of a retry.
func takeOnce[T any](ctx context.Context, s *Service, kind kind, name string, sources []object,
	find func() (T, error), take func(array.Labels) (T, error),
) (T, error) {
	var none T
	a, subject := sources[0].array, subjectOf(kind, name)
	unlockName, err := s.lockName(kind, name)
	if err != nil {
		return none, err
	}
	defer unlockName()
	if existing, found, err := lookUp(ctx, a, kind, subject, find); found || err != nil {
		return existing, err
	}

	unlockSources, err := s.lockSources(sources...)
	if err != nil {
		return none, err
	}
	defer unlockSources()
	// The array may have finished an earlier try only now, and a source may have been deleted since.
	findOr := func(refusal error) (T, error) {
		if existing, found, err := lookUp(ctx, a, kind, subject, find); found || err != nil {
			return existing, err
		}
		return none, refusal
	}
	labels, err := snapshotLabels(ctx, name, sources)
	if err != nil {
		return findOr(err)
	}
	switch taken, refusal := fleet.Timed(a.Name, kind.call("Create"), func() (T, error) { return take(labels) }); {
	case refusal == nil:
		return taken, nil
	case codeOf(refusal) == codes.Unavailable:
		return none, failed(a, "take "+subject, refusal)
	case errors.Is(refusal, array.ErrExists):
		return findOr(undecided(a, "take "+subject, refusal))
	case errors.Is(refusal, array.ErrUnsupported) && kind == groupKind:
		return findOr(status.Error(codes.FailedPrecondition, message(failed(a, "take "+subject, refusal))))
	default:
		return findOr(failed(a, "take "+subject, refusal))
	}
}

// snapshotLabels checks the sources, and notes what they hold. A snapshot of one volume carries the name of that
// volume's claim.
func snapshotLabels(ctx context.Context, name string, sources []object) (array.Labels, error) {
	labels := array.Labels{Cluster: sources[0].cluster, RequestName: name}
	contents := map[string]csiargs.Content{}
	for _, source := range sources {
		volume, err := source.finishedVolume(ctx)
		if err != nil {
			return array.Labels{}, err
		}
		contents[source.handle] = contentOf(volume)
		if len(sources) == 1 {
			labels.ClaimNamespace, labels.ClaimName = volume.Labels.ClaimNamespace, volume.Labels.ClaimName
		}
	}
	labels.Usage = csiargs.EncodeContents(contents)
	return labels, nil
}

// DeleteSnapshot deletes a snapshot. Volumes restored from it live on.
func (s *Service) DeleteSnapshot(ctx context.Context, req *csi.DeleteSnapshotRequest) (*csi.DeleteSnapshotResponse, error) {
	return respond(&csi.DeleteSnapshotResponse{}, s.delete(ctx, snapshotKind, req.GetSnapshotId(), deleteSnapshot))
}

func deleteSnapshot(ctx context.Context, o object) error {
	snapshot, err := read(ctx, o, array.Snapshotter.GetSnapshot)
	if err != nil {
		return err
	}
	if err := o.checkOwner(snapshot.Labels); err != nil {
		return err
	}
	switch {
	case snapshot.Group != "" && snapshot.Deleted:
		return nil
	case snapshot.Group != "":
		return status.Errorf(codes.InvalidArgument, "%s is part of group snapshot %s: delete the group", o, idOf(o.array, snapshot.Group))
	}
	return o.failed("delete", o.deleter().Snapshot(ctx, snapshot))
}

// GetSnapshot returns one snapshot.
func (s *Service) GetSnapshot(ctx context.Context, req *csi.GetSnapshotRequest) (*csi.GetSnapshotResponse, error) {
	o, err := resolve(s.fleet(), snapshotKind, req.GetSnapshotId())
	if err != nil {
		return nil, err
	}
	snapshot, err := o.snapshot(ctx)
	return respond(&csi.GetSnapshotResponse{Snapshot: snapshotToCSI(o.array, snapshot)}, err)
}

// ListSnapshots returns one page of this cluster's snapshots. A filter that names nothing gives an empty one.
func (s *Service) ListSnapshots(ctx context.Context, req *csi.ListSnapshotsRequest) (*csi.ListSnapshotsResponse, error) {
	snapshots, next, err := s.listSnapshots(ctx, req)
	if err != nil {
		return nil, err
	}
	response := &csi.ListSnapshotsResponse{NextToken: next}
	for _, snapshot := range snapshots {
		if source := req.GetSourceVolumeId(); source == "" || source == snapshot.GetSourceVolumeId() {
			response.Entries = append(response.Entries, &csi.ListSnapshotsResponse_Entry{Snapshot: snapshot})
		}
	}
	return response, nil
}

func (s *Service) listSnapshots(ctx context.Context, req *csi.ListSnapshotsRequest) ([]*csi.Snapshot, string, error) {
	if req.GetSnapshotId() != "" {
		one, err := s.GetSnapshot(ctx, &csi.GetSnapshotRequest{SnapshotId: req.GetSnapshotId()})
		if err != nil {
			return nil, "", unlessNothingToList(err)
		}
		return []*csi.Snapshot{one.GetSnapshot()}, "", nil
	}
	f := s.fleet()
	arrays, volume := f.InService(), ""
	if req.GetSourceVolumeId() != "" {
		source, err := resolve(f, volumeKind, req.GetSourceVolumeId())
		if err != nil {
			return nil, "", unlessNothingToList(err)
		}
		arrays, volume = []*fleet.Array{source.array}, source.handle
	}
	arrays = slices.DeleteFunc(arrays, func(a *fleet.Array) bool { return !is[array.Snapshotter](a) })
	return listPage(ctx, arrays, req, maxPage, func(a *fleet.Array, page array.Page) (visible []*csi.Snapshot, next string, err error) {
		stop := fleet.Time(a.Name, "ListSnapshots")
		snapshots, next, err := a.Backend.(array.Snapshotter).ListSnapshots(ctx, volume, page)
		stop(err)
		if err != nil && volume != "" && codeOf(err) == codes.NotFound {
			return nil, "", nil
		}
		for _, snapshot := range snapshots {
			if !snapshot.Deleted && snapshot.Labels.Cluster == f.Cluster() {
				visible = append(visible, snapshotToCSI(a, snapshot))
			}
		}
		return visible, next, err
	})
}

// unlessNothingToList drops the error for what does not exist or is another cluster's.
func unlessNothingToList(err error) error {
	if isNotFound(err) || status.Code(err) == codes.FailedPrecondition {
		return nil
	}
	return err
}

func snapshotToCSI(a *fleet.Array, snapshot array.Snapshot) *csi.Snapshot {
	converted := &csi.Snapshot{
		SnapshotId: idOf(a, snapshot.Handle), SourceVolumeId: idOf(a, snapshot.Volume),
		SizeBytes: snapshot.SizeBytes, CreationTime: timestamppb.New(snapshot.Created), ReadyToUse: snapshot.Ready,
	}
	if snapshot.Group != "" {
		converted.GroupSnapshotId = idOf(a, snapshot.Group)
	}
	return converted
}
