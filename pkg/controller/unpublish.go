package controller

import (
	"cmp"
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
)

// ControllerUnpublishVolume is the fence: once it succeeds, the node can no longer write to the volume.
// An empty node ID stands for all nodes. The one exception is a volume that is [Service.Lost].
func (s *Service) ControllerUnpublishVolume(ctx context.Context, req *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	if s.Lost(req.GetVolumeId()) {
		return &csi.ControllerUnpublishVolumeResponse{}, nil
	}
	o, err := resolve(s.fleet(), volumeKind, req.GetVolumeId())
	if isNotFound(err) {
		return &csi.ControllerUnpublishVolumeResponse{}, nil
	} else if err != nil {
		return nil, err
	}
	unlock, err := s.lockChange(o)
	if err != nil {
		return nil, err
	}
	defer unlock()
	return respond(&csi.ControllerUnpublishVolumeResponse{}, unpublish(ctx, o, req.GetNodeId()))
}

func unpublish(ctx context.Context, o object, nodeID string) error {
	if err := o.array.VerifyNow(ctx); err != nil {
		return o.failed("unpublish", err)
	}
	node, nodeErr := ids.ParseNodeID(nodeID)
	volume, err := read(ctx, o, array.Array.Get)
	switch {
	case isNotFound(err) && node.IQN == "":
		return nil
	case isNotFound(err):
		// An array may also say "not found" of a volume that it only hides. Revoking the node lets it tell the two apart.
		return revoke(ctx, o, []array.Host{node}, node)
	case err != nil:
		return err
	case nodeErr != nil && nodeID != "" && len(volume.Grants) > 0:
		return status.Errorf(codes.NotFound, "unpublish %s: no such node: %v", o, nodeErr)
	}

	var holders, namesakes []array.Host
	for _, grant := range volume.Grants {
		switch {
		case nodeID == "" || isNode(grant.Host, node) && isInitiator(grant.Host, node):
			holders = append(holders, grant.Host)
		case isNode(grant.Host, node):
			namesakes = append(namesakes, grant.Host)
		}
	}
	if len(holders)+len(namesakes) > 0 {
		if err := o.checkOwner(volume.Labels); err != nil {
			return err
		}
		return fence(ctx, o, node, holders, namesakes)
	}
	// An earlier try may have removed the grant and then failed to see the session end, so ask again:
	// unless the initiator stands for another node here, whose grant must stay.
	if node.IQN == "" || volume.Labels.Cluster != o.cluster ||
		slices.ContainsFunc(volume.Grants, func(grant array.Grant) bool { return mayBeConfused(grant.Host, node) }) {
		return nil
	}
	return revoke(ctx, o, []array.Host{node}, node)
}

// fence ends the node's own grants even where those of its namesakes have to stay.
func fence(ctx context.Context, o object, node array.Host, own, namesakes []array.Host) error {
	if refusal := checkNamesakesGone(ctx, o, node, namesakes); refusal != nil {
		return cmp.Or(revoke(ctx, o, own), refusal)
	}
	return revoke(ctx, o, slices.Concat(own, namesakes), node)
}

// revoke ends grants, and reads the volume back: an array may agree to a change and not make it.
// By then the fenced nodes may hold nothing under any initiator, though an earlier call's grant came late.
func revoke(ctx context.Context, o object, holders []array.Host, fenced ...array.Host) error {
	if len(holders) == 0 {
		return nil
	}
	for _, holder := range holders {
		stop := fleet.Time(o.array.Name, "Revoke")
		err := o.array.Backend.Revoke(ctx, o.handle, holder)
		stop(err)
		// Whether "not found" meant the volume or the grant, reading back will tell.
		if err != nil && codeOf(err) != codes.NotFound {
			return o.failed("fence "+nodeOf(holder)+" from", err)
		}
	}
	volume, err := read(ctx, o, array.Array.Get)
	if err != nil && !isNotFound(err) {
		return err
	}
	for _, grant := range volume.Grants {
		if slices.ContainsFunc(holders, func(holder array.Host) bool { return holder == grant.Host || isInitiator(grant.Host, holder) }) ||
			slices.ContainsFunc(fenced, func(node array.Host) bool { return isNode(grant.Host, node) }) {
			return status.Errorf(codes.Unavailable, "array %s agreed to fence %s from %s, but still lists its access: check the array",
				o.array.Name, nodeOf(grant.Host), o)
		}
	}
	return nil
}
