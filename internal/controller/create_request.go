package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lunar-csi/lunar/internal/class"
	"github.com/lunar-csi/lunar/internal/csiargs"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/placement"
	"github.com/lunar-csi/lunar/pkg/array"
)

// order is a checked CreateVolume request.
type order struct {
	name    string
	subject string
	fleet   *fleet.Fleet
	class   class.Class
	context csiargs.VolumeContext
	sizes   placement.Range
	// source is nil for an empty volume.
	source *object
	digest string
	usage  csiargs.Usage
	// candidates are the arrays that may hold the volume, best first.
	candidates []*fleet.Array
}

func parseOrder(f *fleet.Fleet, req *csi.CreateVolumeRequest) (*order, error) {
	if err := checkName(volumeKind, req.GetName()); err != nil {
		return nil, err
	}
	if len(req.GetVolumeCapabilities()) == 0 {
		return nil, missing("volume capabilities")
	}
	o := &order{name: req.GetName(), subject: subjectOf(volumeKind, req.GetName()), fleet: f}
	var err error
	if o.class, err = class.Parse(f, req.GetParameters(), req.GetMutableParameters()); err != nil {
		return nil, invalid(o.subject, err)
	}
	if o.sizes, err = placement.ParseRange(req.GetCapacityRange()); err != nil {
		return nil, invalid(o.subject, err)
	}
	o.context = o.class.VolumeContext(req.GetVolumeContentSource() != nil)
	if err := checkCapabilities(o.context, req.GetVolumeCapabilities()...); err != nil {
		return nil, invalid(o.subject, err)
	}

	var accesses []csiargs.Access
	for _, capability := range req.GetVolumeCapabilities() {
		access, _ := csiargs.ParseAccess(capability)
		accesses = append(accesses, access)
	}
	o.usage = csiargs.UsageOf(o.context, accesses)

	allowed := o.class.Arrays
	o.digest = o.class.Digest("")
	if req.GetVolumeContentSource() != nil {
		source, err := o.parseSource(req.GetVolumeContentSource())
		if err != nil {
			return nil, err
		}
		o.source, o.digest, allowed = &source, o.class.Digest(source.id()), []*fleet.Array{source.array}
	}
	if o.candidates = placement.Order(allowed, req.GetAccessibilityRequirements()); len(o.candidates) == 0 {
		return nil, status.Errorf(codes.ResourceExhausted, "%s must go to array %s, which the requested topology does not reach: "+
			"compare the array's topology with the nodes' --topology", o.subject, fleet.Names(allowed))
	}
	return o, nil
}

func (o *order) parseSource(content *csi.VolumeContentSource) (source object, err error) {
	switch {
	case content.GetSnapshot() != nil:
		source, err = resolve(o.fleet, snapshotKind, content.GetSnapshot().GetSnapshotId())
	case content.GetVolume() != nil:
		source, err = resolve(o.fleet, volumeKind, content.GetVolume().GetVolumeId())
	default:
		err = invalid(o.subject, errors.New("the source is neither a snapshot nor a volume"))
	}
	switch {
	case err != nil:
		return object{}, err
	case !slices.Contains(o.class.Arrays, source.array):
		return object{}, invalid(o.subject, fmt.Errorf("a copy stays on the array of its source, %s, and the class allows only %s: "+
			"use a class for array %s", source, fleet.Names(o.class.Arrays), source.array.Name))
	case source.kind == snapshotKind && !is[array.Snapshotter](source.array):
		return object{}, unsupported(source.array, "snapshots")
	case source.kind == volumeKind && !is[array.Cloner](source.array):
		return object{}, unsupported(source.array, "clones")
	}
	return source, nil
}

// sourceSize checks that the source can be copied, and returns its size: 0 if there is none.
func (o *order) sourceSize(ctx context.Context) (int64, error) {
	if o.source == nil {
		return 0, nil
	}
	if o.source.kind == volumeKind {
		volume, err := o.source.finishedVolume(ctx)
		return volume.SizeBytes, err
	}
	snapshot, err := o.source.snapshot(ctx)
	if err == nil && !snapshot.Ready {
		err = status.Errorf(codes.Unavailable, "%s is not ready to be restored yet", o.source)
	}
	return snapshot.SizeBytes, err
}

func (o *order) sources() []object {
	if o.source == nil {
		return nil
	}
	return []object{*o.source}
}

func (o *order) nameOn(a *fleet.Array) string { return nameOnArray(a, o.fleet.Cluster(), o.name) }

// requestFor spells the order out for one array.
func (o *order) requestFor(a *fleet.Array, sourceSize int64) (array.CreateRequest, error) {
	traits := a.Backend.Traits()
	size, err := o.sizes.Size(traits, sourceSize)
	if err != nil {
		return array.CreateRequest{}, status.Errorf(codes.OutOfRange, "create %s on array %s: %v", o.subject, a.Name, err)
	}
	req := array.CreateRequest{
		Name: o.nameOn(a), SizeBytes: size, Description: o.class.Description, Parameters: o.class.BackendParameters(traits),
		Labels: array.Labels{
			Cluster: o.fleet.Cluster(), RequestName: o.name, RequestDigest: o.digest,
			ClaimNamespace: o.class.ClaimNamespace, ClaimName: o.class.ClaimName, Usage: o.usage.Encode(),
		},
	}
	switch {
	case o.source == nil:
	case o.source.kind == snapshotKind:
		req.Source.Snapshot = o.source.handle
	default:
		req.Source.Volume = o.source.handle
	}
	return req, nil
}

// checkMatch tells a volume that an earlier try of this order made from one that only has its name.
func (o *order) checkMatch(v placed) error {
	if err := checkReusable(o.subject, v.array, o.fleet.Cluster(), v.Labels, v.Deleted); err != nil {
		return err
	}
	size := v.SizeBytes
	if v.Incomplete {
		// A copy may still have to grow.
		size = max(size, o.sizes.Required)
	}
	switch {
	case !slices.Contains(o.candidates, v.array):
		return nameTaken(o.subject, v.array, "this request rules that array out")
	case !lacksLabels(v.array) && v.Labels.RequestDigest != o.digest:
		return nameTaken(o.subject, v.array, "has other parameters or another source")
	case !o.sizes.Holds(size):
		return nameTaken(o.subject, v.array, fmt.Sprintf("has %d bytes", v.SizeBytes))
	}
	return nil
}
