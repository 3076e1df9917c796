package ceph

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/pkg/array"
)

// A copy is cloned under a scratch name, renamed, flattened, grown, and only then given to the gateway, which
// is when it becomes a volume. Each step shows on the image, so a retry goes on from wherever the last stopped.
// The Dashboard's own copy would not do: half of one looks like a whole one.

// scratchMark ends the name of a clone that may lack its parent, and starts that of a snapshot taken only to
// clone a volume. No name from the controller has an underscore.
const scratchMark = "_lunar_"

// gatewayFeatures are those of the images that the gateway makes.
var gatewayFeatures = []string{"layering", exclusiveLock, "object-map", "fast-diff", "deep-flatten"}

func (withDashboard) ClonesVolumes() {}

func (b withDashboard) Create(ctx context.Context, req array.CreateRequest) (array.Volume, error) {
	if req.Source == (array.Source{}) {
		return b.backend.Create(ctx, req)
	}
	disk := specOf(b.pool, req.Name)
	unlock, err := turns.Lock(ctx, "copy to "+string(disk)+" through "+b.gateway.endpoint)
	if err != nil {
		return array.Volume{}, waitedTooLong(err)
	}
	defer unlock()

	// A copy that has begun is finished even if the last disk has been taken since.
	refusal := b.checkNew(ctx, disk)
	if refusal != nil && !errors.Is(refusal, array.ErrLimit) {
		return array.Volume{}, refusal
	}
	if _, err = b.dashboard.image(ctx, disk); errors.Is(err, array.ErrNotFound) {
		if err = refusal; err == nil {
			err = b.cloneSource(ctx, req.Source, disk)
		}
	}
	if err != nil {
		return array.Volume{}, err
	}
	volume, err := b.finishCopy(ctx, req, disk)
	if err != nil {
		return array.Volume{}, unfinished(fmt.Errorf("copy to %s: %w", disk, err))
	}
	return volume, nil
}

func (b withDashboard) cloneSource(ctx context.Context, source array.Source, disk spec) error {
	if source.Snapshot != "" {
		parent, s, err := b.resolveSnapshot(ctx, source.Snapshot)
		if err != nil {
			return err
		}
		return unfinished(b.dashboard.clone(ctx, parent, s.Name, disk))
	}
	parent, name := spec(source.Volume), scratchMark+disk.image()
	if _, err := b.gateway.configWith(ctx, parent); err != nil {
		return err
	}
	if err := b.gateway.takeSnapshot(ctx, parent, name); err != nil && !errors.Is(err, errSnapshotExists) {
		return err
	}
	return unfinished(b.dashboard.clone(ctx, parent, name, disk))
}

// clone gives the child its name only once it has its parent. Until then it reads as zeros, and an
// interrupted one could pass for one that has been flattened.
func (d *dashboard) clone(ctx context.Context, parent spec, snapshot string, child spec) error {
	scratch := child + scratchMark
	cloning := task{"rbd/clone", scratch}
	for _, earlier := range []task{cloning, {"rbd/edit", scratch}, {"rbd/delete", scratch}} {
		if _, err := d.await(ctx, earlier); err != nil {
			return err
		}
	}
	if _, err := d.image(ctx, child); !errors.Is(err, array.ErrNotFound) {
		return err // An earlier try's rename has just ended.
	}
	i, err := d.image(ctx, scratch)
	if err == nil && i.Parent == nil {
		err = d.run(ctx, task{"rbd/delete", scratch}, http.MethodDelete, nil, scratch)
	}
	if err != nil && !errors.Is(err, array.ErrNotFound) {
		return err
	}
	if i.Parent == nil {
		if err := d.makeClone(ctx, cloning, parent, snapshot); err != nil {
			return err
		}
	}
	return d.edit(ctx, scratch, imageEdit{Name: child.image()})
}

func (d *dashboard) makeClone(ctx context.Context, cloning task, parent spec, snapshot string) error {
	// The older format of clones needs this, and the newer does not mind.
	if err := d.setProtected(ctx, parent, snapshot, true); err != nil {
		return err
	}
	body := struct {
		Pool     string   `json:"child_pool_name"`
		Image    string   `json:"child_image_name"`
		Features []string `json:"features"`
	}{cloning.subject.pool(), cloning.subject.image(), gatewayFeatures}
	if err := d.run(ctx, cloning, http.MethodPost, body, parent, "snap", snapshot, "clone"); err != nil {
		return err
	}
	i, err := d.image(ctx, cloning.subject)
	if err == nil && i.Parent == nil {
		err = fmt.Errorf("cloning %s@%s was interrupted", parent, snapshot)
	}
	return err
}

func (b withDashboard) finishCopy(ctx context.Context, req array.CreateRequest, disk spec) (array.Volume, error) {
	i, err := b.dashboard.flatten(ctx, disk)
	if err == nil && i.Size < req.SizeBytes {
		// No gateway has the image yet, so none needs telling.
		if err = b.dashboard.edit(ctx, disk, imageEdit{Size: req.SizeBytes}); err == nil {
			i, err = b.dashboard.image(ctx, disk)
		}
	}
	if err != nil {
		return array.Volume{}, err
	}
	if i.Parent != nil || i.Size < req.SizeBytes {
		return array.Volume{}, errors.New("it was interrupted, and the next try goes on with it")
	}
	if parent := spec(req.Source.Volume); parent != "" {
		only := func(name string) bool { return name == scratchMark+disk.image() }
		if err := b.removeScratchSnapshots(ctx, parent, only); err != nil && !errors.Is(err, array.ErrNotFound) {
			klog.ErrorS(err, "Leaving a clone's snapshot until its source is deleted", "source", parent, "clone", disk)
		}
	}
	return b.addVolume(ctx, disk, existingImage())
}

// flatten returns the image as it is afterwards.
func (d *dashboard) flatten(ctx context.Context, s spec) (image, error) {
	flattening := task{"rbd/flatten", s}
	if _, err := d.await(ctx, flattening); err != nil {
		return image{}, err
	}
	if i, err := d.image(ctx, s); err != nil || i.Parent == nil {
		return i, err
	}
	if err := d.run(ctx, flattening, http.MethodPost, struct{}{}, s, "flatten"); err != nil {
		return image{}, err
	}
	return d.image(ctx, s)
}

func (b withDashboard) removeScratchSnapshots(ctx context.Context, disk spec, chosen func(name string) bool) error {
	i, err := b.imageOf(ctx, disk)
	for _, s := range i.Snapshots {
		if err == nil && chosen(s.Name) {
			err = b.removeSnapshot(ctx, disk, s)
		}
	}
	return err
}

// Delete also clears away the snapshots that abandoned clones have left.
func (b withDashboard) Delete(ctx context.Context, handle string) error {
	if err := b.backend.Delete(ctx, handle); !errors.Is(err, array.ErrHasDependents) {
		return err
	}
	if err := b.removeScratchSnapshots(ctx, spec(handle), func(name string) bool { return strings.HasPrefix(name, scratchMark) }); err != nil {
		return err
	}
	return b.backend.Delete(ctx, handle)
}
