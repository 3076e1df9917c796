package agent

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/agent/wire"
	"github.com/lunar-csi/lunar/internal/atomicfile"
)

const (
	identityFile   = "identity.json"
	objectsDir     = "objects"
	credentialsDir = "credentials"
	lunsDir        = "luns"
	spareFile      = "spare"
	spareBytes     = 16 << 20
	serialDigits   = 16
)

var errNewerState = errors.New("it was written by a later release: upgrade the agent")

// Init prepares a state directory, unless it is prepared already, and returns the array's serial number.
func Init(dir string) (serial string, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	lock, err := lockDir(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if serial, err := Serial(dir); !errors.Is(err, fs.ErrNotExist) {
		return serial, err
	}
	for _, name := range []string{objectsDir, credentialsDir, lunsDir} {
		if err := os.MkdirAll(filepath.Join(dir, name), 0o700); err != nil {
			return "", err
		}
	}
	serial = wire.RandomHex(serialDigits)
	return serial, writeJSON(filepath.Join(dir, identityFile), identity{Version: stateVersion, Serial: serial})
}

// Serial returns the serial number of the array that a state directory belongs to.
func Serial(dir string) (string, error) {
	var id identity
	if err := readJSON(filepath.Join(dir, identityFile), &id); err != nil {
		return "", err
	}
	if _, err := hex.DecodeString(id.Serial); err != nil || len(id.Serial) != serialDigits {
		return "", fmt.Errorf("%s in %s holds no serial number: restore it from a backup", identityFile, dir)
	}
	return id.Serial, nil
}

func lockDir(dir string) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		file.Close()
		return nil, fmt.Errorf("directory %s is in use by another process: stop it, or use another directory: %w", dir, err)
	}
	return file, nil
}

func openState(dir string, step func(string)) (*state, error) {
	lock, err := lockDir(dir)
	if err != nil {
		return nil, err
	}
	s := &state{
		dir: dir, lock: lock, step: step, damaged: map[string]error{},
		objects: map[string]*object{}, byName: map[string]*object{}, groups: map[string]*object{}, hosts: map[string]*host{},
	}
	if s.serial, err = Serial(dir); err == nil {
		err = errors.Join(s.each(credentialsDir, s.loadCredentials), s.each(lunsDir, s.loadLUNs), s.each(objectsDir, s.loadObject))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("load the state: %w", err), s.close())
	}
	return s, nil
}

// close unlocks first, since a child between fork and exec may still share the descriptor.
func (s *state) close() error {
	return errors.Join(unix.Flock(int(s.lock.Fd()), unix.LOCK_UN), s.lock.Close())
}

func (s *state) each(subdir string, load func(path string) error) error {
	entries, err := os.ReadDir(filepath.Join(s.dir, subdir))
	for _, entry := range entries {
		path := filepath.Join(s.dir, subdir, entry.Name())
		if leftover, _ := filepath.Match(atomicfile.TempPattern, entry.Name()); leftover {
			err = errors.Join(err, os.Remove(path))
		} else if filepath.Ext(path) == ".json" {
			err = errors.Join(err, load(path))
		}
	}
	return err
}

// loadCredentials admits no initiator whose file is damaged, until its next grant writes the file again.
func (s *state) loadCredentials(path string) error {
	var c credentials
	if err := readJSON(path, &c); err != nil {
		s.damaged[path] = err
		return skipDamaged(err)
	}
	s.changeHost(c.IQN, func(h *host) { h.admitted, h.chap = true, c.CHAP })
	return nil
}

func (s *state) loadLUNs(path string) error {
	var history lunHistory
	if err := readJSON(path, &history); err != nil {
		return skipDamaged(err)
	}
	s.changeHost(history.IQN, func(h *host) { h.history = history.Used })
	return nil
}

func (s *state) loadObject(path string) error {
	handle := strings.TrimSuffix(filepath.Base(path), ".json")
	if !wire.ValidHandle(handle) {
		return nil
	}
	o := new(object)
	err := readJSON(path, o)
	if err == nil && (o.Handle != handle || !o.wellFormed()) {
		err = fmt.Errorf("%s does not describe %s", path, handle)
	}
	if err != nil {
		s.damaged[handle] = err
		return skipDamaged(err)
	}
	s.index(handle, o)
	return nil
}

func (o *object) wellFormed() bool {
	return slices.Contains([]phase{phaseCreating, phaseReady, phaseDeleting}, o.Phase) &&
		!slices.ContainsFunc(o.Members, func(m member) bool { return !wire.KindSnapshot.Issues(m.Handle) }) &&
		!slices.ContainsFunc(o.Grants, func(g grant) bool { return checkGrant(wire.CreateGrant{Grant: g.Grant}) != nil }) &&
		(o.kind() == wire.KindGroup || slices.Equal(o.stores(), []string{o.Handle}))
}

// skipDamaged lets the agent start without one file, so that the other volumes come back.
func skipDamaged(err error) error {
	if errors.Is(err, errNewerState) {
		return err
	}
	klog.ErrorS(err, "Skipped a damaged state file")
	return nil
}

func (s *state) objectPath(handle string) string {
	return filepath.Join(s.dir, objectsDir, handle+".json")
}

func (s *state) hostPath(subdir, iqn string) string {
	sum := sha256.Sum256([]byte(initiator(iqn)))
	return filepath.Join(s.dir, subdir, hex.EncodeToString(sum[:16])+".json")
}

// write gives up the spare room when the filesystem is full: a pool that shares it must not stop the revokes
// and deletes that would free it.
func (s *state) write(path string, record any) error {
	err := writeJSON(path, record)
	if errors.Is(err, unix.ENOSPC) {
		if removeErr := atomicfile.Remove(filepath.Join(s.dir, spareFile)); removeErr == nil {
			return writeJSON(path, record)
		}
	}
	return err
}

// keepSpare sets room aside for write.
func (s *state) keepSpare() error {
	file, err := os.OpenFile(filepath.Join(s.dir, spareFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := unix.Fallocate(int(file.Fd()), 0, 0, spareBytes); err != nil {
		return errors.Join(err, file.Truncate(0))
	}
	return nil
}

func readJSON(path string, record any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var header struct {
		Version int `json:"version"`
	}
	// The decoder's own message is dropped, since it may quote a secret.
	if json.Unmarshal(data, &header) == nil && header.Version > stateVersion {
		return fmt.Errorf("%s has version %d: %w", path, header.Version, errNewerState)
	}
	if header.Version != stateVersion || json.Unmarshal(data, record) != nil {
		return fmt.Errorf("%s is damaged: restore it from a backup", path)
	}
	return nil
}

func writeJSON(path string, record any) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, append(data, '\n'), 0o600)
}
