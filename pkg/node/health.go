package node

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/csi/reason"
	"github.com/lunar-csi/lunar/internal/host/mounts"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/node/internal/nodestate"
)

var healthTypes = map[array.Severity]csi.VolumeHealthErrorType{
	array.Degraded:     csi.VolumeHealthErrorType_DEGRADED,
	array.Inaccessible: csi.VolumeHealthErrorType_INACCESSIBLE,
}

// VolumeHealth is what is wrong with a volume on this node.
type VolumeHealth struct {
	ID       string
	Findings []array.Finding
	// Targets are the paths at which pods have the volume. There are none while a call is changing it,
	// when its findings may be of work half done.
	Targets []string

	pathsUp, pathsWanted int
}

// NodeGetVolumeHealth implements csi.NodeServer. It does no I/O on the volume, so it answers during an outage.
func (s *Service) NodeGetVolumeHealth(_ context.Context, call *csi.NodeGetVolumeHealthRequest) (*csi.NodeGetVolumeHealthResponse, error) {
	id := call.GetVolumeId()
	if id == "" {
		return nil, s.answer("check", id, missing("volume ID"))
	}
	table, err := mounts.Read()
	if err != nil {
		return nil, s.answer("check", id, err)
	}
	record, found := s.recordFor(table, id, cmp.Or(call.GetStagingTargetPath(), call.GetVolumePublishPath()))
	if !found {
		return nil, s.answer("check", id, array.Errorf(array.ErrNotFound, "it is not staged"))
	}
	health := &csi.VolumeHealth{VolumeId: id}
	for _, f := range s.examineHealth(table, record).Findings {
		health.HealthStatuses = append(health.HealthStatuses, &csi.VolumeHealth_VolumeHealthEntry{
			Status: healthTypes[f.Severity], Reason: f.Reason, Message: f.Message,
		})
	}
	return &csi.NodeGetVolumeHealthResponse{VolumeHealth: health}, nil
}

// Health returns the health of each volume on the node.
func (s *Service) Health() ([]VolumeHealth, error) {
	records := s.records.All()
	table, err := mounts.Read()
	if err != nil {
		return nil, err
	}
	// In an outage each filesystem can take seconds to answer, so all are asked at once.
	return wait.All(records, func(record nodestate.Record) VolumeHealth {
		id := record.Volume.ID
		quiet := !s.work.busy(id)
		health := s.examineHealth(table, record)
		quiet = quiet && !s.work.busy(id)
		if now, _ := s.records.Get(id); quiet && slices.Equal(now.Targets, record.Targets) {
			health.Targets = record.Targets
		}
		return health
	}), nil
}

func (s *Service) examineHealth(table mounts.Table, record nodestate.Record) VolumeHealth {
	health := VolumeHealth{ID: record.Volume.ID}
	health.pathsUp, health.pathsWanted = s.transport(record.Volume).Paths(record.Volume)
	add := func(severity array.Severity, why, format string, args ...any) {
		health.Findings = append(health.Findings, array.Finding{Severity: severity, Reason: why, Message: fmt.Sprintf(format, args...)})
	}
	const degraded, inaccessible = array.Degraded, array.Inaccessible

	if record.SecretIgnored {
		add(degraded, "CHAPNotInUse", "the volume's Secret is not used, and the node logs in without CHAP: "+
			"check the Secret's keys, then drain the node, so that all its volumes are attached anew")
	}
	portals := strings.Join(record.Volume.Portals, ", ")
	switch up, want := health.pathsUp, health.pathsWanted; {
	case record.Revoked:
		add(inaccessible, reason.VolumeRevoked, "the array took the volume away from this node: delete the pod")
		return health
	case up == 0:
		add(inaccessible, reason.AllPathsDown, "no path to the array works: check the array, and the network to %s", portals)
	case up < want:
		add(degraded, reason.PathsMissing, "%d of %d paths work: check the network to %s", up, want, portals)
	}
	switch st, err := s.observe(table, record); {
	case err != nil:
		add(degraded, "Unknown", "the device could not be examined: %v", err)
	case !st.staged():
		add(inaccessible, "NotMounted", "%s is not a mount of the volume's device: if no stage is under way, restart the pod", record.StagingPath)
	case st.failed(record):
		add(inaccessible, reason.FilesystemReadOnly, "the filesystem stopped taking writes after an I/O error: restart the pod")
	case record.Undersized:
		add(degraded, "FilesystemNotGrown", "the filesystem is smaller than the volume: see the node plugin's log; one with errors grows only after csi-driver repair")
	}
	return health
}

// NodeGetStorageHealth implements csi.NodeServer, for the arrays that this node has volumes from.
func (s *Service) NodeGetStorageHealth(context.Context, *csi.NodeGetStorageHealthRequest) (*csi.NodeGetStorageHealthResponse, error) {
	var down, degraded []string
	for _, record := range s.records.All() {
		switch up, want := s.transport(record.Volume).Paths(record.Volume); {
		case record.Revoked || record.Volume.Target == "":
		case up == 0:
			down = append(down, record.Volume.Target)
		case up < want:
			degraded = append(degraded, record.Volume.Target)
		}
	}
	response := &csi.NodeGetStorageHealthResponse{}
	add := func(status csi.StorageHealthErrorType, why, problem string, targets []string) {
		slices.Sort(targets)
		if len(targets) > 0 {
			response.BackendHealth = append(response.BackendHealth, &csi.NodeGetStorageHealthResponse_StorageBackendHealth{
				Status: status, Reason: why,
				Message: fmt.Sprintf("%s %s: check the array and the network", problem, strings.Join(slices.Compact(targets), ", ")),
			})
		}
	}
	add(csi.StorageHealthErrorType_STORAGE_UNREACHABLE, reason.AllPathsDown, "volumes have no path to", down)
	add(csi.StorageHealthErrorType_STORAGE_DEGRADED, reason.PathsMissing, "volumes lack some paths to", degraded)
	return response, nil
}
