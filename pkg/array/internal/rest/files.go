package rest

import (
	"sync"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/base/textfile"
	"github.com/lunar-csi/lunar/pkg/array"
)

// LiveFile is a small file that is read at each use, so that a change needs no restart.
type LiveFile[T comparable] struct {
	Path string
	// Read is given the last good value, to return again if the file has not changed.
	Read func(path string, last T) (T, error)

	mu      sync.Mutex
	good    T
	failing bool
}

func credentialFile(path string) *LiveFile[string] {
	return &LiveFile[string]{Path: path, Read: func(path, _ string) (string, error) {
		secret, err := textfile.ReadCredential(path)
		if err != nil {
			return "", array.Errorf(array.ErrDenied, "%w", err)
		}
		return secret, nil
	}}
}

// Check fails if the file has never been good.
func (f *LiveFile[T]) Check() error {
	_, err := f.Value()
	return err
}

// Value returns what the file holds, or the last good value while the file is bad or being replaced.
func (f *LiveFile[T]) Value() (none T, _ error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	value, err := f.Read(f.Path, f.good)
	switch {
	case err == nil:
		f.good = value
	case f.good == none:
		return none, err
	case !f.failing:
		klog.ErrorS(err, "Keeping the last good content of a file", "path", f.Path)
	}
	f.failing = err != nil
	return f.good, nil
}
