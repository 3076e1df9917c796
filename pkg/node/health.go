package node

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/lunar-csi/lunar/internal/mounts"
	"github.com/lunar-csi/lunar/internal/nodestate"
	"github.com/lunar-csi/lunar/pkg/array"
)

type finding = csi.VolumeHealth_VolumeHealthEntry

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
	return &csi.NodeGetVolumeHealthResponse{VolumeHealth: &csi.VolumeHealth{VolumeId: id, HealthStatuses: s.findings(table, record)}}, nil
}

func (s *Service) findings(table mounts.Table, record nodestate.Record) []*finding {
	var found []*finding
	add := func(status csi.VolumeHealthErrorType, reason, format string, args ...any) {
		found = append(found, &finding{Status: status, Reason: reason, Message: fmt.Sprintf(format, args...)})
	}
	const degraded, inaccessible = csi.VolumeHealthErrorType_DEGRADED, csi.VolumeHealthErrorType_INACCESSIBLE

	portals := strings.Join(record.Volume.Portals, ", ")
	switch up, want := s.transport(record.Volume).Paths(record.Volume); {
	case record.Revoked:
		add(inaccessible, "VolumeRevoked", "the array took the volume away from this node: delete the pod")
		return found
	case up == 0:
		add(inaccessible, "AllPathsDown", "no path to the array works: check the array, and the network to %s", portals)
	case up < want:
		add(degraded, "PathsMissing", "%d of %d paths work: check the network to %s", up, want, portals)
	}
	switch st, err := s.observe(table, record); {
	case err != nil:
		add(degraded, "Unknown", "the device could not be examined: %v", err)
	case !st.staged():
		add(inaccessible, "NotMounted", "%s is not a mount of the volume's device: if no stage is under way, restart the pod", record.StagingPath)
	case st.failed(record):
		add(inaccessible, "FilesystemReadOnly", "the filesystem stopped taking writes after an I/O error: restart the pod")
	case record.Undersized:
		add(degraded, "FilesystemNotGrown", "the filesystem is smaller than the volume: see the node plugin's log; one with errors grows only after a check")
	}
	return found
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
	add := func(status csi.StorageHealthErrorType, reason, problem string, targets []string) {
		if slices.Sort(targets); len(targets) > 0 {
			response.BackendHealth = append(response.BackendHealth, &csi.NodeGetStorageHealthResponse_StorageBackendHealth{
				Status: status, Reason: reason,
				Message: fmt.Sprintf("%s %s: check the array and the network", problem, strings.Join(slices.Compact(targets), ", ")),
			})
		}
	}
	add(csi.StorageHealthErrorType_STORAGE_UNREACHABLE, "AllPathsDown", "volumes have no path to", down)
	add(csi.StorageHealthErrorType_STORAGE_DEGRADED, "PathsMissing", "volumes lack some paths to", degraded)
	return response, nil
}

var (
	pathsUpMetric     = prometheus.NewDesc("lunar_node_volume_paths_up", "Paths to a volume that work.", []string{"volume"}, nil)
	pathsWantedMetric = prometheus.NewDesc("lunar_node_volume_paths_wanted", "Paths that a volume should have.", []string{"volume"}, nil)
	findingMetric     = prometheus.NewDesc("lunar_node_volume_finding", "1 for each thing that is wrong with a volume on this node.",
		[]string{"volume", "status", "reason"}, nil)
)

// Collector returns the health findings as metrics.
func (s *Service) Collector() prometheus.Collector { return collector{s} }

type collector struct{ service *Service }

func (collector) Describe(out chan<- *prometheus.Desc) {
	out <- pathsUpMetric
	out <- pathsWantedMetric
	out <- findingMetric
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	table, err := mounts.Read()
	if err != nil {
		out <- prometheus.NewInvalidMetric(findingMetric, err)
		return
	}
	for _, record := range c.service.records.All() {
		id := record.Volume.ID
		up, want := c.service.transport(record.Volume).Paths(record.Volume)
		out <- prometheus.MustNewConstMetric(pathsUpMetric, prometheus.GaugeValue, float64(up), id)
		out <- prometheus.MustNewConstMetric(pathsWantedMetric, prometheus.GaugeValue, float64(want), id)
		for _, f := range c.service.findings(table, record) {
			out <- prometheus.MustNewConstMetric(findingMetric, prometheus.GaugeValue, 1, id, strings.ToLower(f.GetStatus().String()), f.GetReason())
		}
	}
}
