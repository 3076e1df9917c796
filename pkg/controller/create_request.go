package controller

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lunar-csi/lunar/internal/csi/class"
	"github.com/lunar-csi/lunar/internal/csi/csiargs"
	"github.com/lunar-csi/lunar/internal/csi/placement"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
)

// volumeRequest is a checked CreateVolume request.
type volumeRequest struct {
	name    string
	subject string
	fleet   *fleet.Fleet
	class   class.Class
	context csiargs.VolumeContext
	sizes   placement.Range
	// source is nil for an empty volume.
	source *object
	digest string
	// usage tells what a copy holds only once sourceSize has looked at its source.
	usage csiargs.Usage
	// formatSizes are those at which the node could format the volume. They are zero if it never will.
	formatSizes csiargs.SizeBounds
	// leastIfEmpty is the size that the class's mkfs options would round an empty volume up to.
	leastIfEmpty int64
	// candidates are the arrays that may hold the volume, best first.
	candidates []*fleet.Array
}

func parseVolumeRequest(f *fleet.Fleet, req *csi.CreateVolumeRequest) (*volumeRequest, error) {
	if err := checkName(volumeKind, req.GetName()); err != nil {
		return nil, err
	}
	if len(req.GetVolumeCapabilities()) == 0 {
		return nil, missing("volume capabilities")
	}
	r := &volumeRequest{name: req.GetName(), subject: subjectOf(volumeKind, req.GetName()), fleet: f}
	var classErr, sizeErr error
	r.class, classErr = class.Parse(f, req.GetParameters(), req.GetMutableParameters())
	r.sizes, sizeErr = placement.ParseRange(req.GetCapacityRange())
	if err := cmp.Or(classErr, sizeErr); err != nil {
		return nil, invalid(r.subject, err)
	}
	if err := r.parseUse(req.GetVolumeCapabilities(), req.GetVolumeContentSource() != nil); err != nil {
		return nil, invalid(r.subject, err)
	}

	allowed := r.class.Arrays
	r.digest = r.class.Digest("")
	if req.GetVolumeContentSource() != nil {
		source, err := r.parseSource(req.GetVolumeContentSource())
		if err != nil {
			return nil, err
		}
		r.source, r.digest, allowed = &source, r.class.Digest(source.id()), []*fleet.Array{source.array}
	}
	r.candidates = placement.Candidates(allowed, req.GetAccessibilityRequirements())
	if len(r.candidates) == 0 {
		return nil, status.Errorf(codes.ResourceExhausted, "%s must go to array %s, which the requested topology does not reach: "+
			"compare the array's topology with the nodes' --topology", r.subject, fleet.Names(allowed))
	}
	return r, nil
}

// parseUse works out how the node is to treat the volume, and refuses what it could never mount.
func (r *volumeRequest) parseUse(capabilities []*csi.VolumeCapability, isCopy bool) error {
	r.context = r.class.VolumeContext(isCopy)
	accesses, err := parseAccesses(r.context, capabilities...)
	if err != nil {
		return err
	}
	needsFormat := r.context.Encrypted || slices.ContainsFunc(accesses, func(a csiargs.Access) bool { return !a.Block })
	written := slices.ContainsFunc(accesses, func(a csiargs.Access) bool { return !a.NeverWrites() })
	switch {
	case isCopy && !needsFormat:
		// This tells the node that the volume may hold more than what its pod wrote.
		r.context.FormatIfBlank = false
	case !isCopy && r.class.Filled:
		// A plain raw volume is never formatted anyway, and what fills it is what its pod once wrote.
		r.context.FormatIfBlank = !needsFormat && !r.context.Ciphertext
	case !isCopy && needsFormat && !written:
		return errors.New("it would be empty and read-only, and so never formatted: " +
			"give the claim a source, or a writable access mode and a class without the mount option ro")
	}
	for _, access := range accesses {
		// Options that could format nothing are no reason to refuse a copy that is never formatted.
		if sizes, err := r.class.VolumeContext(false).FormatSizes(access); err == nil && sizes.Least <= mostRoundedSize {
			r.leastIfEmpty = max(r.leastIfEmpty, sizes.Least)
		}
		sizes, err := r.context.FormatSizes(access)
		if err != nil {
			return err
		}
		r.formatSizes = r.formatSizes.Within(sizes)
	}
	r.usage = csiargs.UsageOf(r.context, accesses)
	switch {
	case isCopy:
	case r.class.Filled:
		r.usage.Holds, err = r.usage.ContentWhenCopied(csiargs.Unknown)
	default:
		r.usage.Holds = r.usage.ContentWhenNew()
	}
	return err
}

func (r *volumeRequest) parseSource(content *csi.VolumeContentSource) (source object, err error) {
	switch {
	case content.GetSnapshot() != nil:
		source, err = resolve(r.fleet, snapshotKind, content.GetSnapshot().GetSnapshotId())
	case content.GetVolume() != nil:
		source, err = resolve(r.fleet, volumeKind, content.GetVolume().GetVolumeId())
	default:
		err = invalid(r.subject, errors.New("the source is neither a snapshot nor a volume"))
	}
	switch {
	case err != nil:
		return object{}, err
	case !slices.Contains(r.class.Arrays, source.array):
		return object{}, invalid(r.subject, fmt.Errorf("a copy stays on the array of its source, %s, and the class allows only %s: "+
			"use a class for array %s", source, fleet.Names(r.class.Arrays), source.array.Name))
	case source.kind == snapshotKind && !is[array.Snapshotter](source.array):
		return object{}, unsupported(source.array, "snapshots")
	case source.kind == volumeKind && !is[array.Cloner](source.array):
		return object{}, unsupported(source.array, "clones")
	}
	return source, nil
}

func (r *volumeRequest) sources() []object {
	if r.source == nil {
		return nil
	}
	return []object{*r.source}
}

func (r *volumeRequest) nameOn(a *fleet.Array) string {
	return nameOnArray(a, r.fleet.Cluster(), r.name)
}

// requestFor returns what to ask of one array.
func (r *volumeRequest) requestFor(a *fleet.Array, sourceSize int64) (array.CreateRequest, error) {
	traits := a.Backend.Traits()
	size, err := r.sizeOn(traits, sourceSize)
	if err != nil {
		return array.CreateRequest{}, status.Errorf(codes.OutOfRange, "create %s on array %s: %v", r.subject, a.Name, err)
	}
	req := array.CreateRequest{
		Name: r.nameOn(a), SizeBytes: size, Description: r.class.Description, Parameters: r.class.BackendParameters(traits),
		Labels: array.Labels{
			Cluster: r.fleet.Cluster(), RequestName: r.name, RequestDigest: r.digest,
			ClaimNamespace: r.class.ClaimNamespace, ClaimName: r.class.ClaimName, Usage: r.usage.Encode(),
		},
	}
	switch {
	case r.source == nil:
	case r.source.kind == snapshotKind:
		req.Source.Snapshot = r.source.handle
	default:
		req.Source.Volume = r.source.handle
	}
	return req, nil
}

// requestToFinish is the request that began a half-made volume. Its source may be gone by now.
func (r *volumeRequest) requestToFinish(v placedVolume) (array.CreateRequest, error) {
	if usage, err := csiargs.ParseUsage(v.Labels.Usage); err == nil {
		r.usage = usage
	}
	return r.requestFor(v.array, v.SizeBytes)
}

// checkMatch tells a volume that an earlier try of this request made from one that only has its name.
func (r *volumeRequest) checkMatch(v placedVolume) error {
	if err := checkReusable(r.subject, v.array, r.fleet.Cluster(), v.Labels, v.Deleted); err != nil {
		return err
	}
	size := v.SizeBytes
	if v.Incomplete {
		// A copy may still have to grow.
		size = max(size, r.sizes.Required)
	}
	switch {
	case !lacksLabels(v.array) && v.Labels.RequestDigest != r.digest:
		return nameTaken(r.subject, v.array, "has other parameters or another source")
	case !r.sizes.Holds(size):
		return nameTaken(r.subject, v.array, fmt.Sprintf("has %d bytes", v.SizeBytes))
	case !slices.Contains(r.candidates, v.array):
		// Only this code makes the provisioner give up the chosen node, so that the scheduler picks again.
		return status.Errorf(codes.ResourceExhausted, "an earlier try made %s on array %s, which the requested topology does not reach: "+
			"let the pod run on a node that reaches it or, if no PersistentVolume names it, delete %s on the array", r.subject, v.array.Name, v.Name)
	}
	return nil
}
