package migrate

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/lunar-csi/lunar/internal/base/atomicfile"
	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/ops/swap"
)

const (
	journalVersion = 1
	maxFileName    = 120
	stepDone       = "done"
)

// entry is one file of the journal: all that is needed to finish or undo one item. It holds a volume or a class.
type entry struct {
	Version int `json:"version"`
	// ClusterUID is that of the kube-system namespace, and empty for saved YAML.
	ClusterUID string `json:"clusterUID"`
	Source     string `json:"source"`
	Rollback   bool   `json:"rollback"`
	// Step is the one that is being taken. It is empty only before the first save.
	Step   string        `json:"step"`
	Notes  []string      `json:"notes,omitempty"`
	Volume *volumeRecord `json:"volume,omitempty"`
	Class  *classRecord  `json:"class,omitempty"`
}

type volumeRecord struct {
	// Mark goes on the old PersistentVolume, to keep runs with other journals away.
	Mark        string `json:"mark"`
	Array       string `json:"array"`
	Handle      string `json:"handle"`
	NameOnArray string `json:"nameOnArray"`
	// Former and Usage are as in array.Candidate and array.Labels.
	Former     string `json:"former"`
	Usage      string `json:"usage"`
	RevokeIdle bool   `json:"revokeIdle"`

	Old *corev1.PersistentVolume `json:"old"`
	New *corev1.PersistentVolume `json:"new"`
	// Claim is as it was last seen, just before it was deleted.
	Claim *corev1.PersistentVolumeClaim `json:"claim,omitempty"`
}

type classRecord struct {
	Old *storagev1.StorageClass `json:"old"`
	New *storagev1.StorageClass `json:"new"`
}

func (e *entry) status() Status {
	switch {
	case e.Step == "":
		return Ready
	case e.Step != stepDone:
		return Unfinished
	case e.Rollback:
		return RolledBack
	}
	return Migrated
}

func (e *entry) task() *task {
	t := &task{entry: e, Item: Item{Source: e.Source, Status: e.status(), Notes: e.Notes}}
	if e.Class != nil {
		t.Kind, t.Name, t.Array, t.NewClass = kindClass, e.Class.Old.Name, e.Class.New.Parameters[keyArray], e.Class.New
		return t
	}
	v := e.Volume
	t.Kind, t.Name, t.Class = kindVolume, v.Old.Name, v.New.Spec.StorageClassName
	t.Array, t.NameOnArray, t.NewVolume = v.Array, v.NameOnArray, v.New
	if v.Claim != nil {
		t.Claim, t.NewClaim = swap.NameOf(v.Claim), swap.Rebound(v.Claim, v.New)
	}
	return t
}

func (e *entry) fileName() string {
	if e.Class != nil {
		return ids.NameOnArray("class", e.Class.Old.Name, maxFileName) + ".json"
	}
	return ids.NameOnArray("volume", e.Volume.Old.Name, maxFileName) + ".json"
}

type journalDir struct {
	dir string
	// entries are as they were at the start of the run.
	entries []*entry
	lock    *os.File
}

// openJournal touches nothing unless it is for writing.
func openJournal(path string, forWriting bool) (_ *journalDir, err error) {
	j := &journalDir{}
	j.dir, err = filepath.Abs(path)
	if err == nil && forWriting {
		err = j.makeAndLock()
	}
	if err == nil {
		err = j.read()
	}
	if err != nil {
		j.close()
		return nil, fmt.Errorf("journal %s: %w", path, err)
	}
	return j, nil
}

func (j *journalDir) makeAndLock() (err error) {
	if err := os.MkdirAll(j.dir, 0o700); err != nil {
		return err
	}
	j.lock, err = os.Open(j.dir)
	if err != nil {
		return err
	}
	err = unix.Flock(int(j.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return errors.New("another migrate is using it: wait for that one to end")
	}
	return errors.Join(err, atomicfile.SyncDir(filepath.Dir(j.dir)))
}

func (j *journalDir) read() error {
	files, err := os.ReadDir(j.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, file := range files {
		name := file.Name()
		if filepath.Ext(name) != ".json" || !strings.HasPrefix(name, "volume.") && !strings.HasPrefix(name, "class.") {
			continue
		}
		e, err := readEntry(filepath.Join(j.dir, name))
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		j.entries = append(j.entries, e)
	}
	return nil
}

func readEntry(path string) (*entry, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	e := &entry{}
	err = json.Unmarshal(text, e)
	isVolume := e.Volume != nil && e.Volume.Old != nil && e.Volume.New != nil && e.Class == nil
	isClass := e.Class != nil && e.Class.Old != nil && e.Class.New != nil && e.Volume == nil
	switch {
	case e.Version > journalVersion:
		return nil, fmt.Errorf("it has version %d, and this release reads version %d: use the release that wrote it", e.Version, journalVersion)
	case err != nil || e.Version != journalVersion || e.Step == "" || !isVolume && !isClass:
		return nil, errors.New("it is damaged: restore it from a copy")
	case e.fileName() != filepath.Base(path):
		return nil, fmt.Errorf("it is a copy of %s: move it out of the directory", e.fileName())
	}
	return e, nil
}

func (j *journalDir) checkCluster(uid string) error {
	for _, e := range j.entries {
		switch e.ClusterUID {
		case uid:
		case "":
			return fmt.Errorf("journal %s was made from saved YAML: give the same --filename, or another --journal", j.dir)
		default:
			return fmt.Errorf("journal %s belongs to another cluster: check --context, or give another --journal", j.dir)
		}
	}
	return nil
}

func (j *journalDir) save(e *entry) error {
	text, err := json.MarshalIndent(e, "", "  ")
	if err == nil {
		err = atomicfile.Write(filepath.Join(j.dir, e.fileName()), append(text, '\n'), 0o600)
	}
	if err != nil {
		return fmt.Errorf("write the journal: %w", err)
	}
	return nil
}

func (j *journalDir) forget(e *entry) error {
	return atomicfile.Remove(filepath.Join(j.dir, e.fileName()))
}

// newMark also tells whoever meets it where the journal is.
func (j *journalDir) newMark() string {
	host, _ := os.Hostname()
	return fmt.Sprintf("%s:%s (%.8s)", host, j.dir, rand.Text())
}

func (j *journalDir) close() {
	if j.lock != nil {
		j.lock.Close()
	}
}
