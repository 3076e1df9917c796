package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/csi/csiargs"
	"github.com/lunar-csi/lunar/internal/csi/reason"
	"github.com/lunar-csi/lunar/internal/host/attach"
	"github.com/lunar-csi/lunar/internal/host/blockdev"
	"github.com/lunar-csi/lunar/internal/host/filesystem"
	"github.com/lunar-csi/lunar/internal/host/mounts"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/node/internal/nodestate"
)

// NodeStageVolume implements csi.NodeServer.
func (s *Service) NodeStageVolume(ctx context.Context, call *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	req, err := s.parseRequest(call)
	if err == nil {
		err = req.readSecrets(call.GetSecrets())
	}
	if err == nil {
		err = s.work.call(ctx, req.id, func(ctx context.Context) error { return s.stage(ctx, req) })
	}
	if err != nil {
		return nil, s.answer("stage", req.id, err)
	}
	return &csi.NodeStageVolumeResponse{}, nil
}

func (s *Service) stage(ctx context.Context, req request) error {
	record, inUse, err := s.takeOver(ctx, req)
	if err != nil {
		return err
	}
	if err := step(req.id, "record the stage", func() error { return s.records.Put(record) }); err != nil {
		return err
	}
	err = s.bringUp(ctx, req, &record)
	// After a time-out the retry picks up from here. After a plain failure no unstage will come.
	if err != nil && ctx.Err() == nil && !inUse && !req.recovering {
		if undoErr := s.tearDown(ctx, record); undoErr != nil {
			klog.ErrorS(undoErr, "Could not undo a failed stage", "volume", req.id)
		}
	}
	if err == nil && (record.Recovering || record.Undersized) {
		record.Recovering = false
		return s.records.Put(record)
	}
	return err
}

func (s *Service) bringUp(ctx context.Context, req request, record *nodestate.Record) error {
	transport := s.transport(record.Volume)
	err := step(req.id, reason.AttachStep, func() error {
		options := attach.Options{CHAP: req.chap, MinPaths: req.settings.MinPaths, SizeBytes: req.grant.SizeBytes, ReadOnly: record.ReadOnly}
		volume, err := transport.Connect(ctx, record.Volume, options)
		if volume.LUN != record.Volume.LUN {
			record.Volume = volume
			err = errors.Join(err, s.records.Put(*record))
		}
		return err
	})
	if err != nil {
		return err
	}
	st, err := s.observeNow(*record)
	if err != nil {
		return err
	}
	if st.staged() && !st.failed(*record) {
		// If the paths fail meanwhile, the volume must still be free for its teardown.
		content, err := wait.Value(ctx, func() (filesystem.Content, error) { return prepare(ctx, req, st) })
		if err != nil {
			return err
		}
		return finishStage(ctx, record, st, content)
	}
	if len(st.targets) == 0 {
		// No pod can lose anything, so a stage that loses its paths fails rather than hangs.
		defer transport.SeverIfPathless(context.WithoutCancel(ctx), record.Volume)()
	}
	if st.mounted {
		if err := step(req.id, "remove the dead mount", func() error { return unmountStaging(ctx, *record, st) }); err != nil {
			return err
		}
		st.mounted = false
	}
	// One that nothing uses may be half made, or older than the volume's content.
	if st.overlay != "" && len(st.targets) == 0 {
		thawUnmounted(ctx, req.id, st.top)
		if err := step(req.id, "discard the old overlay", func() error { return s.closeLayers(ctx, req.id) }); err != nil {
			return err
		}
	}
	content, err := prepare(ctx, req, st)
	if err != nil {
		return err
	}
	if err := s.mountOrReplay(ctx, req, *record, st, content.Type); err != nil {
		return err
	}
	st, err = s.observeNow(*record)
	if err != nil {
		return err
	}
	return finishStage(ctx, record, st, content)
}

// finishStage readies a mounted volume for its pods. Even a new mount can be of a filesystem that was left frozen.
func finishStage(ctx context.Context, record *nodestate.Record, st stack, content filesystem.Content) error {
	if err := thawIfUnused(ctx, record.Volume.ID, st); err != nil {
		return err
	}
	return growToFit(ctx, record, st.top, content)
}

// growToFit grows the filesystem of a restore or a clone that is larger than its source, for which no expand call
// comes. One that cannot grow is still of use, so that is left to volume health to report.
func growToFit(ctx context.Context, record *nodestate.Record, device blockdev.Device, content filesystem.Content) error {
	if record.Block || record.ReadOnly || content.Fills(device.Size()) {
		return nil
	}
	err := grow(ctx, *record, content.Type, device)
	record.Undersized = err != nil && ctx.Err() == nil
	if record.Undersized {
		klog.ErrorS(err, "The filesystem stays smaller than its volume", "volume", record.Volume.ID)
		return nil
	}
	return err
}

func (s *Service) mountStaging(req request, record nodestate.Record, device blockdev.Device, fsType string) error {
	if err := os.Mkdir(record.StagingPath, 0o750); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	var err error
	if record.Block {
		err = bindNode(device, filepath.Join(record.StagingPath, stagedNodeName))
	} else {
		err = mountFilesystem(req, record, device, fsType)
	}
	if err != nil {
		return err
	}
	st, err := s.observeNow(record)
	if err == nil && (!st.staged() || st.failed(record)) {
		return refuse("%s is not a working mount of %s even now: stop whatever still uses the volume on this node", record.StagingPath, device.Path())
	}
	return err
}

func mountFilesystem(req request, record nodestate.Record, device blockdev.Device, fsType string) error {
	var flags []string
	if fsType == csiargs.XFS {
		// A clone has its source's UUID, and may be mounted beside it.
		flags = append(flags, "nouuid")
	}
	userFlags := req.access.MountFlags
	if record.ReadOnly {
		// The last word counts, and a class may say rw.
		userFlags = append(slices.Clone(userFlags), "ro")
	}
	if err := mounts.Filesystem(device.Path(), record.StagingPath, fsType, flags, userFlags); err != nil {
		return fmt.Errorf("%w: check the class's mountOptions and the node's kernel log; Lunar never repairs a filesystem by itself: %s", err, repairAdvice)
	}
	return nil
}

func bindNode(device blockdev.Device, path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return err
	}
	if err := file.Close(); err != nil {
		return err
	}
	return mounts.Bind(device.Path(), path, false)
}

// checkSameUse refuses to stage a mounted volume in a second way.
func checkSameUse(req request, old nodestate.Record, st stack) error {
	otherType := req.access.FSType != "" && req.access.FSType != st.mount.FSType
	switch {
	case old.StagingPath != req.stagingPath:
		return refuse("it is already staged at %s: unstage it there first", old.StagingPath)
	case old.Block != req.access.Block || old.ReadOnly != req.readOnly() || otherType:
		return array.Errorf(array.ErrExists, "it is already staged with another volume mode, filesystem or read-only setting")
	}
	return nil
}
