package controller

import (
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
)

// ControllerGetCapabilities advertises what at least one array can do.
func (s *Service) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	arrays := s.fleet().Arrays()
	response := &csi.ControllerGetCapabilitiesResponse{}
	offer := func(offered bool, types ...csi.ControllerServiceCapability_RPC_Type) {
		if !offered {
			return
		}
		for _, t := range types {
			response.Capabilities = append(response.Capabilities, &csi.ControllerServiceCapability{
				Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: t}},
			})
		}
	}
	offer(true,
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME,
		csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
		csi.ControllerServiceCapability_RPC_GET_VOLUME,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES,
		csi.ControllerServiceCapability_RPC_GET_VOLUME_HEALTH,
		csi.ControllerServiceCapability_RPC_LIST_VOLUME_HEALTH)
	// The snapshots of a lost array are still to be deleted after it has left the config.
	offer(slices.ContainsFunc(arrays, is[array.Snapshotter]) || len(s.fleet().Losses()) > 0,
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_GET_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_LIST_SNAPSHOTS)
	offer(slices.ContainsFunc(arrays, is[array.Cloner]), csi.ControllerServiceCapability_RPC_CLONE_VOLUME)
	offer(slices.ContainsFunc(arrays, is[array.Expander]), csi.ControllerServiceCapability_RPC_EXPAND_VOLUME)
	offer(slices.ContainsFunc(arrays, is[array.Modifier]), csi.ControllerServiceCapability_RPC_MODIFY_VOLUME)
	offer(slices.ContainsFunc(arrays, is[array.CapacityReporter]), csi.ControllerServiceCapability_RPC_GET_CAPACITY)
	// An array without labels forgets the flag, so a repeat that changes it could not be refused.
	offer(slices.ContainsFunc(arrays, func(a *fleet.Array) bool { return !lacksLabels(a) }), csi.ControllerServiceCapability_RPC_PUBLISH_READONLY)
	// One array with inexact node IDs would make the attacher publish its volumes again every minute.
	offer(!slices.ContainsFunc(arrays, lacksLabels), csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES)
	return response, nil
}

// GroupControllerGetCapabilities advertises group snapshots if at least one array takes them.
func (s *Service) GroupControllerGetCapabilities(context.Context, *csi.GroupControllerGetCapabilitiesRequest) (*csi.GroupControllerGetCapabilitiesResponse, error) {
	response := &csi.GroupControllerGetCapabilitiesResponse{}
	if slices.ContainsFunc(s.fleet().Arrays(), is[array.GroupSnapshotter]) {
		response.Capabilities = []*csi.GroupControllerServiceCapability{{
			Type: &csi.GroupControllerServiceCapability_Rpc{Rpc: &csi.GroupControllerServiceCapability_RPC{
				Type: csi.GroupControllerServiceCapability_RPC_CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT,
			}},
		}}
	}
	return response, nil
}

func is[Feature any](a *fleet.Array) bool {
	_, ok := a.Backend.(Feature)
	return ok
}

func lacksLabels(a *fleet.Array) bool { return !a.Backend.Traits().Labels }
