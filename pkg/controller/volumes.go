package controller

import (
	"context"
	"fmt"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/lunar-csi/lunar/internal/csi/class"
	"github.com/lunar-csi/lunar/internal/csi/csiargs"
	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
)

// ControllerGetVolume returns a volume and the nodes that it is published to.
func (s *Service) ControllerGetVolume(ctx context.Context, req *csi.ControllerGetVolumeRequest) (*csi.ControllerGetVolumeResponse, error) {
	o, err := resolve(s.fleet(), volumeKind, req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	volume, err := o.volume(ctx)
	if err != nil {
		return nil, s.metrics.countIfGone(o, err)
	}
	return &csi.ControllerGetVolumeResponse{
		Volume: placedVolume{volume, o.array}.toCSI(),
		Status: &csi.ControllerGetVolumeResponse_VolumeStatus{PublishedNodeIds: publishedNodes(volume)},
	}, nil
}

// ListVolumes returns one page of this cluster's volumes, over all arrays.
func (s *Service) ListVolumes(ctx context.Context, req *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	f := s.fleet()
	volumes, next, err := listVolumes(ctx, f.Cluster(), f.InService(), req, maxPage)
	if err != nil {
		return nil, err
	}
	response := &csi.ListVolumesResponse{NextToken: next}
	for _, volume := range volumes {
		response.Entries = append(response.Entries, &csi.ListVolumesResponse_Entry{
			Volume: volume.toCSI(),
			Status: &csi.ListVolumesResponse_VolumeStatus{PublishedNodeIds: publishedNodes(volume.Volume)},
		})
	}
	return response, nil
}

func listVolumes(ctx context.Context, cluster string, arrays []*fleet.Array, req pageRequest, most int) ([]placedVolume, string, error) {
	return listPage(ctx, arrays, req, most, func(a *fleet.Array, page array.Page) (visible []placedVolume, next string, err error) {
		stop := fleet.Time(a.Name, "List")
		volumes, next, err := a.Backend.List(ctx, page)
		stop(err)
		for _, volume := range volumes {
			if !volume.Deleted && volume.Labels.Cluster == cluster {
				visible = append(visible, placedVolume{volume, a})
			}
		}
		return visible, next, err
	})
}

func publishedNodes(volume array.Volume) []string {
	var nodes []string
	for _, grant := range volume.Grants {
		if grant.Host.Name != "" {
			nodes = append(nodes, ids.NodeID(grant.Host))
		}
	}
	return nodes
}

// ValidateVolumeCapabilities confirms the uses that a volume can be put to, or says why not.
func (s *Service) ValidateVolumeCapabilities(ctx context.Context, req *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if len(req.GetVolumeCapabilities()) == 0 {
		return nil, missing("volume capabilities")
	}
	f := s.fleet()
	o, err := resolve(f, volumeKind, req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	if _, err := o.volume(ctx); err != nil {
		return nil, err
	}
	response := &csi.ValidateVolumeCapabilitiesResponse{}
	if objection := validate(f, o, req); objection != nil {
		response.Message = objection.Error()
	} else {
		response.Confirmed = &csi.ValidateVolumeCapabilitiesResponse_Confirmed{
			VolumeCapabilities: req.GetVolumeCapabilities(), VolumeContext: req.GetVolumeContext(),
			Parameters: req.GetParameters(), MutableParameters: req.GetMutableParameters(),
		}
	}
	return response, nil
}

func validate(f *fleet.Fleet, o object, req *csi.ValidateVolumeCapabilitiesRequest) error {
	c, err := class.Parse(f, req.GetParameters(), req.GetMutableParameters())
	if err != nil {
		return err
	}
	if !slices.Contains(c.Arrays, o.array) {
		return fmt.Errorf("the parameters rule out array %s, which holds the volume", o.array.Name)
	}
	volumeContext, err := csiargs.ParseVolumeContext(req.GetVolumeContext())
	if err != nil {
		return err
	}
	_, err = parseAccesses(volumeContext, req.GetVolumeCapabilities()...)
	return err
}
