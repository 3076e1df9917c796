package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/lunar-csi/lunar/internal/agent/pool"
	"github.com/lunar-csi/lunar/internal/agent/pool/xfs"
	"github.com/lunar-csi/lunar/internal/agent/wire"
	"github.com/lunar-csi/lunar/internal/base/report"
)

// The default pool in the state directory, and the first release's.
const (
	defaultImage     = "pool.img"
	defaultDirectory = "pool"
)

// ParseSize reads a pool's size, and rounds it up to whole MiB. No text is 0.
func ParseSize(text string) (int64, error) {
	if text == "" {
		return 0, nil
	}
	size, err := resource.ParseQuantity(strings.TrimSpace(text))
	if err != nil || size.CmpInt64(xfs.MinSize) < 0 || size.CmpInt64(wire.MaxSize) > 0 {
		return 0, fmt.Errorf("size is %.64q: want %s to 1Pi, such as 200Gi", text, report.Bytes(xfs.MinSize))
	}
	return (size.Value() + wire.SizeUnit - 1) / wire.SizeUnit * wire.SizeUnit, nil
}

// choosePool settles on an image where no other pool is asked for, unless the host has the first release's default.
func (s *Setup) choosePool(ctx context.Context) {
	if s.ThinPool != "" || s.Directory != "" || s.Device != "" || s.Image != "" {
		return
	}
	old := Config{Directory: filepath.Join(s.StateDir, defaultDirectory)}
	existing, err := loadConfig(s.ConfigDir)
	serials, _ := old.serialsInPool(ctx)
	if s.SizeBytes == 0 && (existing.Directory == old.Directory || err != nil && len(serials) > 0) {
		s.Directory = old.Directory
		return
	}
	s.Image = cmp.Or(existing.XFS.Image, filepath.Join(s.StateDir, defaultImage))
}

// adoptFilesystem takes the config's filesystem as this setup's, if it is where this setup asks for one.
func (s *Setup) adoptFilesystem(existing xfs.Filesystem) (err error) {
	same := false
	switch {
	case s.Device != "":
		same, err = existing.IsOn(s.Device)
	case s.Image != "" && s.Image == existing.Image:
		same, err = true, xfs.CheckImage(s.Image, s.SizeBytes)
	}
	if same {
		s.XFS = existing
	}
	return err
}

func (s *Setup) preparePool(ctx context.Context) (err error) {
	switch {
	case s.Paired:
		return nil
	case s.Directory != "":
		return os.MkdirAll(s.Directory, 0o700)
	case s.Device != "":
		s.XFS, err = xfs.PrepareDisk(ctx, s.Device)
		return err
	case s.Image != "":
		s.XFS, err = xfs.PrepareImage(ctx, s.Image, s.SizeBytes)
		return err
	}
	thin, err := pool.NewThin(s.ThinPool, "")
	if err != nil {
		return err
	}
	return thin.Verify(ctx)
}

// Grow enlarges the pool while it is in use, and returns its size. The size asked for is an image's, and 0 for a disk.
func Grow(ctx context.Context, configDir string, size int64) (int64, error) {
	switch config, err := loadConfig(configDir); {
	case err != nil:
		return 0, err
	case config.ThinPool != "":
		return 0, fmt.Errorf("this pool is LVM's to grow: run lvextend --size SIZE %s", config.ThinPool)
	case config.Directory != "":
		return 0, errors.New("this pool is a directory: grow the filesystem that holds " + config.Directory)
	default:
		return config.XFS.Grow(ctx, size)
	}
}
