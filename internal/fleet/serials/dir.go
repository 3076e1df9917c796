package serials

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/lunar-csi/lunar/internal/base/atomicfile"
	"github.com/lunar-csi/lunar/internal/fleet"
)

// Dir keeps one cluster's notes under a state directory, a file for each. It is a fleet.SerialStore and a [Place].
type Dir struct{ StateDir, Cluster string }

func (d Dir) String() string { return filepath.Join(d.StateDir, "serials", d.Cluster) }

func (d Dir) path(name string) string { return filepath.Join(d.String(), name+".json") }

// Remember implements fleet.SerialStore. Of two processes that note a name at once, the first wins.
func (d Dir) Remember(ctx context.Context, name, serial string) (string, error) {
	if noted, err := d.Recall(ctx, name); err != nil || noted != "" {
		return noted, err
	}
	data, err := Encode(d.Cluster, serial)
	if err == nil {
		err = atomicfile.WriteNew(d.path(name), data)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return "", fmt.Errorf("write %s: %w: pass a --state-dir that is writable and outlives the process", d.path(name), err)
	}
	return d.Recall(ctx, name)
}

// Recall implements [Place].
func (d Dir) Recall(_ context.Context, name string) (string, error) {
	data, err := os.ReadFile(d.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("%w: check --state-dir", err)
	}
	note, err := Decode(data)
	if loss, lost := note.Loss(name); lost {
		err = loss.Err()
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", d.path(name), err)
	}
	return note.Serial, nil
}

// RecallLosses implements [Place]. Only a cluster can declare a loss, since that takes the word of every node.
func (Dir) RecallLosses(context.Context) ([]fleet.Loss, error) { return nil, nil }

// Forget implements [Place].
func (d Dir) Forget(_ context.Context, name string) (bool, error) {
	if _, err := os.Lstat(d.path(name)); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return true, atomicfile.Remove(d.path(name))
}
