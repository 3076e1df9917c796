package controller

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lunar-csi/lunar/internal/csi/placement"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
)

// placedVolume is a volume with the array that holds it.
type placedVolume struct {
	array.Volume
	array *fleet.Array
}

func (v placedVolume) toCSI() *csi.Volume {
	return &csi.Volume{VolumeId: idOf(v.array, v.Handle), CapacityBytes: v.SizeBytes, AccessibleTopology: placement.Topology(v.array)}
}

// CreateVolume makes a volume, or finds the one that an earlier try made.
func (s *Service) CreateVolume(ctx context.Context, req *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	r, err := parseVolumeRequest(s.fleet(), req)
	if err != nil {
		return nil, err
	}
	unlock, err := s.lockName(volumeKind, r.name)
	if err != nil {
		return nil, err
	}
	defer unlock()

	volume, err := s.findOrCreate(ctx, r)
	if err == nil {
		volume, err = s.growToFormat(ctx, r, volume)
	}
	if status.Code(err) != codes.Unavailable && status.Code(err) != codes.Aborted {
		s.unanswered.Delete(r.name)
	}
	if err != nil {
		return nil, err
	}
	created := volume.toCSI()
	created.VolumeContext, created.ContentSource = r.context.Encode(), req.GetVolumeContentSource()
	return &csi.CreateVolumeResponse{Volume: created}, nil
}

// findOrCreate looks for the volume before its source, which may be gone by the time of a retry.
func (s *Service) findOrCreate(ctx context.Context, r *volumeRequest) (placedVolume, error) {
	arrays := s.unansweredFirst(r)
	volume, found, err := findOnAny(ctx, r, arrays)
	if err != nil {
		return placedVolume{}, err
	}
	if !found {
		arrays = slices.DeleteFunc(arrays, func(a *fleet.Array) bool { return !slices.Contains(r.candidates, a) })
		volume, found, err = s.createOnFirstWithRoom(ctx, r, arrays)
		if err != nil || !found {
			return volume, err
		}
	}
	if err := r.checkMatch(volume); err != nil || !volume.Incomplete {
		return volume, err
	}
	return s.finish(ctx, r, volume)
}

// unansweredFirst returns the candidates, led by the array that left an earlier try unanswered. That array may
// not show the volume yet, and only it can refuse a twin.
func (s *Service) unansweredFirst(r *volumeRequest) []*fleet.Array {
	arrays := slices.Clone(r.candidates)
	stored, _ := s.unanswered.Load(r.name)
	name, _ := stored.(string)
	first, ok := r.fleet.Lookup(name)
	if _, lost := r.fleet.Loss(name); !ok || lost {
		return arrays
	}
	return slices.Insert(slices.DeleteFunc(arrays, func(a *fleet.Array) bool { return a == first }), 0, first)
}

// createOnFirstWithRoom goes on to the next array only when the last one is known to hold nothing.
func (s *Service) createOnFirstWithRoom(ctx context.Context, r *volumeRequest, arrays []*fleet.Array) (volume placedVolume, existed bool, err error) {
	unlock, err := s.lockSources(r.sources()...)
	if err != nil {
		return placedVolume{}, false, err
	}
	defer unlock()
	sourceSize, err := r.sourceSize(ctx)
	if err != nil {
		return findOrRefuse(ctx, r, r.source.array, err)
	}

	var refusals []string
	code := codes.OutOfRange
	for _, a := range arrays {
		volume, existed, err := s.createOn(ctx, r, a, sourceSize)
		switch status.Code(err) {
		case codes.ResourceExhausted:
			code = codes.ResourceExhausted
		case codes.OutOfRange:
		default:
			return volume, existed, err
		}
		refusals = append(refusals, message(err))
	}
	return placedVolume{}, false, status.Error(code, strings.Join(refusals, "; "))
}

func (s *Service) createOn(ctx context.Context, r *volumeRequest, a *fleet.Array, sourceSize int64) (volume placedVolume, existed bool, err error) {
	req, err := r.requestFor(a, sourceSize)
	if err != nil {
		return findOrRefuse(ctx, r, a, err)
	}
	created, refusal := fleet.Timed(a.Name, "Create", func() (array.Volume, error) { return a.Backend.Create(ctx, req) })
	if refusal == nil {
		return placedVolume{created, a}, false, nil
	}
	s.unanswered.Store(r.name, a.Name)
	if codeOf(refusal) == codes.Unavailable {
		return placedVolume{}, false, failed(a, "create "+r.subject, refusal)
	}
	if errors.Is(refusal, array.ErrExists) {
		return findOrRefuse(ctx, r, a, undecided(a, "create "+r.subject, refusal))
	}
	return findOrRefuse(ctx, r, a, failed(a, "create "+r.subject, refusal))
}

// findOrRefuse looks once more before it refuses. An earlier try that the array finished only now takes the
// name, may have taken the last room, and may have come just before its source grew or was deleted.
func findOrRefuse(ctx context.Context, r *volumeRequest, a *fleet.Array, refusal error) (placedVolume, bool, error) {
	if volume, found, err := findOn(ctx, r, a); found || err != nil {
		return volume, found, err
	}
	return placedVolume{}, false, refusal
}

// finish completes a volume whose creation was interrupted. It exists, so no failure is final.
func (s *Service) finish(ctx context.Context, r *volumeRequest, v placedVolume) (placedVolume, error) {
	unlockVolume, err := s.lockChange(object{kind: volumeKind, handle: v.Handle, array: v.array})
	if err != nil {
		return placedVolume{}, err
	}
	defer unlockVolume()
	unlockSource, err := s.lockSources(r.sources()...)
	if err != nil {
		return placedVolume{}, err
	}
	defer unlockSource()

	req, err := r.requestToFinish(v)
	if err != nil {
		return placedVolume{}, nameTaken(r.subject, v.array, "has another size")
	}
	v.Volume, err = fleet.Timed(v.array.Name, "Create", func() (array.Volume, error) { return v.array.Backend.Create(ctx, req) })
	if err != nil {
		return placedVolume{}, undecided(v.array, "finish half-made "+r.subject, err)
	}
	return v, nil
}
