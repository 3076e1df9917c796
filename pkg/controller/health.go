package controller

import (
	"context"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
)

const (
	// Each volume on a page of health costs a call to its array, so pages are short and calls few at a time.
	maxHealthPage     = 100
	healthCallsAtOnce = 4
	nearlyFull        = 0.9
)

var healthTypes = map[array.Severity]csi.VolumeHealthErrorType{
	array.Degraded:     csi.VolumeHealthErrorType_DEGRADED,
	array.Inaccessible: csi.VolumeHealthErrorType_INACCESSIBLE,
	array.DataLoss:     csi.VolumeHealthErrorType_DATA_LOSS,
}

// ControllerGetVolumeHealth reports what is wrong with a volume, its pool or its array.
func (s *Service) ControllerGetVolumeHealth(ctx context.Context, req *csi.ControllerGetVolumeHealthRequest) (*csi.ControllerGetVolumeHealthResponse, error) {
	if loss, lost := lossOf(s.fleet(), req.GetVolumeId()); lost {
		return &csi.ControllerGetVolumeHealthResponse{VolumeHealth: healthToCSI(req.GetVolumeId(), []array.Finding{lostFinding(loss)})}, nil
	}
	o, err := resolve(s.fleet(), volumeKind, req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	volume, err := read(ctx, o, array.Array.Get)
	var findings []array.Finding
	if err == nil {
		if err := o.checkUsable(volume.Labels, volume.Deleted); err != nil {
			return nil, err
		}
		findings, err = volumeFindings(ctx, o)
	}
	if isNotFound(s.metrics.countIfGone(o, err)) {
		findings = []array.Finding{{Severity: array.DataLoss, Reason: "VolumeNotFound",
			Message: fmt.Sprintf("array %s no longer has %s: restore it there, or from a snapshot", o.array.Name, o)}}
	} else if err != nil {
		findings = []array.Finding{unreachable(err)}
	}
	return &csi.ControllerGetVolumeHealthResponse{VolumeHealth: healthToCSI(o.id(), findings)}, nil
}

// ControllerListVolumeHealth returns the unhealthy volumes among one page of all, so a page may be empty.
func (s *Service) ControllerListVolumeHealth(ctx context.Context, req *csi.ControllerListVolumeHealthRequest) (*csi.ControllerListVolumeHealthResponse, error) {
	f := s.fleet()
	volumes, next, err := listVolumes(ctx, f.Cluster(), f.InService(), req, maxHealthPage)
	if err != nil {
		return nil, err
	}
	entries := make([]*csi.VolumeHealth, len(volumes))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(healthCallsAtOnce)
	for i, volume := range volumes {
		group.Go(func() error {
			o := object{kind: volumeKind, handle: volume.Handle, array: volume.array}
			findings, err := volumeFindings(ctx, o)
			entries[i] = healthToCSI(o.id(), findings)
			if isNotFound(err) {
				// It was deleted after it was listed.
				return nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	entries = slices.DeleteFunc(entries, func(entry *csi.VolumeHealth) bool { return len(entry.GetHealthStatuses()) == 0 })
	return &csi.ControllerListVolumeHealthResponse{Entries: entries, NextToken: next}, nil
}

func volumeFindings(ctx context.Context, o object) ([]array.Finding, error) {
	reporter, ok := o.array.Backend.(array.HealthReporter)
	if !ok {
		capacity, err := capacityOf(ctx, o.array, nil)
		return spaceFindings(capacity), err
	}
	findings, err := fleet.Timed(o.array.Name, "VolumeHealth", func() ([]array.Finding, error) { return reporter.VolumeHealth(ctx, o.handle) })
	return findings, o.failed("check the health of", err)
}

// spaceFindings stands in for the health report of an array that has none.
func spaceFindings(capacity array.Capacity) []array.Finding {
	if capacity.TotalBytes <= 0 || float64(capacity.UsedBytes) < nearlyFull*float64(capacity.TotalBytes) {
		return nil
	}
	return []array.Finding{{Severity: array.Degraded, Reason: "PoolNearlyFull", Message: fmt.Sprintf(
		"the pool uses %d of its %d bytes, and writes fail once it is full: add space or delete volumes", capacity.UsedBytes, capacity.TotalBytes)}}
}

// unreachable is only Degraded: I/O goes on while the array's API is down.
func unreachable(err error) array.Finding {
	finding := array.Finding{Severity: array.Degraded, Reason: "ArrayUnreachable", Message: message(err)}
	if status.Code(err) == codes.PermissionDenied {
		finding.Reason = "ArrayAccessDenied"
	}
	return finding
}

// distinct keeps the first finding of each severity and reason, as both CSI and Prometheus require.
func distinct(findings []array.Finding) []array.Finding {
	var kept []array.Finding
	for _, finding := range findings {
		if !hasLike(kept, finding) {
			kept = append(kept, finding)
		}
	}
	return kept
}

func hasLike(findings []array.Finding, finding array.Finding) bool {
	return slices.ContainsFunc(findings, func(f array.Finding) bool { return f.Severity == finding.Severity && f.Reason == finding.Reason })
}

func healthToCSI(volumeID string, findings []array.Finding) *csi.VolumeHealth {
	health := &csi.VolumeHealth{VolumeId: volumeID}
	for _, finding := range distinct(findings) {
		health.HealthStatuses = append(health.HealthStatuses, &csi.VolumeHealth_VolumeHealthEntry{
			Status: healthTypes[finding.Severity], Reason: finding.Reason, Message: finding.Message,
		})
	}
	return health
}
