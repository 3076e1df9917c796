package controller

import (
	"context"
	"errors"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/fleet/deletion"
	"github.com/lunar-csi/lunar/pkg/array"
)

// DeleteVolume deletes a volume that no node has. Its snapshots and copies live on.
func (s *Service) DeleteVolume(ctx context.Context, req *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	return respond(&csi.DeleteVolumeResponse{}, s.delete(ctx, volumeKind, req.GetVolumeId(), deleteVolume))
}

func deleteVolume(ctx context.Context, o object) error {
	volume, err := read(ctx, o, array.Array.Get)
	if err != nil {
		return err
	}
	if err := o.checkOwner(volume.Labels); err != nil {
		return err
	}
	if len(volume.Grants) > 0 {
		return status.Errorf(codes.FailedPrecondition, "%s is still published to %s: detach it first", o, nodeOf(volume.Grants[0].Host))
	}
	return o.failed("delete", o.deleter().Volume(ctx, volume))
}

// delete holds what all deletes share. What is not there counts as deleted, if the right array says so.
func (s *Service) delete(ctx context.Context, kind kind, id string, remove func(context.Context, object) error) error {
	if s.Lost(id) {
		return nil
	}
	o, err := resolve(s.fleet(), kind, id)
	if isNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	unlock, err := s.lockDelete(o)
	if err != nil {
		return err
	}
	defer unlock()

	if err := o.array.VerifyNow(ctx); err != nil {
		return o.failed("delete", err)
	}
	if err := remove(ctx, o); !isNotFound(err) {
		return err
	}
	// An earlier try deleted it. If that stopped before the deferred deletes of its parents, [Service.Sweep] does them.
	return nil
}

// Sweep finishes the deferred deletes that nothing holds up any more. No call leads to those whose last
// dependent went by itself, or in a delete that was cut short. It lists the arrays that defer deletes, so the
// active controller runs it on a schedule.
func (s *Service) Sweep(ctx context.Context) error {
	f := s.fleet()
	failures := wait.All(f.InService(), func(a *fleet.Array) error {
		err := a.VerifyNow(ctx)
		if err == nil {
			err = deletion.Deleter{Backend: a.Backend, Cluster: f.Cluster(), ArrayName: a.Name}.Sweep(ctx)
		}
		if err != nil {
			return fmt.Errorf("array %s: %w", a.Name, err)
		}
		return nil
	})
	return errors.Join(failures...)
}
