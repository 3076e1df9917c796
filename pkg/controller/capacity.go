package controller

import (
	"context"
	"errors"
	"math"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/lunar-csi/lunar/internal/csi/class"
	"github.com/lunar-csi/lunar/internal/csi/placement"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
)

// GetCapacity sums the free space of the arrays that a class could use in a topology.
func (s *Service) GetCapacity(ctx context.Context, req *csi.GetCapacityRequest) (*csi.GetCapacityResponse, error) {
	c, err := class.Parse(s.fleet(), req.GetParameters(), nil)
	if errors.Is(err, fleet.ErrLost) {
		// After an error, the scheduler would go by the last figure.
		return &csi.GetCapacityResponse{MaximumVolumeSize: wrapperspb.Int64(0)}, nil
	}
	if err != nil {
		return nil, invalid("get capacity", err)
	}
	arrays := capacityCandidates(c, req)
	free := make([]int64, len(arrays))
	group, ctx := errgroup.WithContext(ctx)
	for i, a := range arrays {
		group.Go(func() error {
			capacity, err := capacityOf(ctx, a, c.BackendParameters(a.Backend.Traits()))
			free[i] = max(capacity.AvailableBytes, 0)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	// No volume spans arrays, so the scheduler must go by the largest that fits, and not by the sum.
	var sum, largest int64
	for i, a := range arrays {
		sum += min(free[i], math.MaxInt64-sum)
		largest = max(largest, placement.Largest(a.Backend.Traits(), free[i]))
	}
	return &csi.GetCapacityResponse{AvailableCapacity: sum, MaximumVolumeSize: wrapperspb.Int64(largest)}, nil
}

func capacityCandidates(c class.Class, req *csi.GetCapacityRequest) []*fleet.Array {
	for _, capability := range req.GetVolumeCapabilities() {
		// Some releases of the provisioner send a capability with no access mode, meaning any.
		anyMode := capability.GetAccessMode().GetMode() == csi.VolumeCapability_AccessMode_UNKNOWN
		if _, err := parseAccesses(c.VolumeContext(false), capability); err != nil && !anyMode {
			return nil
		}
	}
	if req.GetAccessibleTopology() == nil {
		return c.Arrays
	}
	return placement.Candidates(c.Arrays, &csi.TopologyRequirement{Requisite: []*csi.Topology{req.GetAccessibleTopology()}})
}

// capacityOf returns no space for an array that does not report any.
func capacityOf(ctx context.Context, a *fleet.Array, parameters map[string]string) (array.Capacity, error) {
	reporter, ok := a.Backend.(array.CapacityReporter)
	if !ok {
		return array.Capacity{}, nil
	}
	if err := a.Verify(ctx); err != nil {
		return array.Capacity{}, failed(a, "get capacity", err)
	}
	capacity, err := fleet.Timed(a.Name, "Capacity", func() (array.Capacity, error) { return reporter.Capacity(ctx, parameters) })
	return capacity, failed(a, "get capacity", err)
}
