package rest

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/textfile"
)

const maxCredentialBytes = 16 << 10

// ReadCredential reads a token, user name or password from a file of one line.
func ReadCredential(path string) (string, error) {
	if path == "" {
		return "", errors.New("the path of a credential file is missing")
	}
	data, err := textfile.Read(path, maxCredentialBytes)
	if err != nil {
		return "", fmt.Errorf("read a credential: %w", err)
	}
	value := strings.TrimSpace(string(data))
	if value == "" || strings.ContainsFunc(value, unicode.IsControl) {
		return "", fmt.Errorf("credential file %s must hold one line, with the value alone", path)
	}
	return value, nil
}

// liveFile is a small file that is read at each use, so that a change needs no restart.
type liveFile struct {
	path string
	read func(path string) (string, error)

	mu      sync.Mutex
	good    string
	failing bool
}

func credentialFile(path string) *liveFile { return &liveFile{path: path, read: ReadCredential} }

// value returns the file's content, or the last good one while the file is bad or being replaced.
func (f *liveFile) value() (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	value, err := f.read(f.path)
	switch {
	case err == nil:
		f.good = value
	case f.good == "":
		return "", err
	case !f.failing:
		klog.ErrorS(err, "Keeping the last good content of a file", "path", f.path)
	}
	f.failing = err != nil
	return f.good, nil
}
