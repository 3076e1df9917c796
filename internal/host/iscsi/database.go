package iscsi

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/host/hostexec"
)

// DatabaseLock is a hard link that open-iscsi makes while it uses a record. It outlives a holder that is killed.
const DatabaseLock = "/run/lock/iscsi/lock.write"

// lockPatience is how long iscsiadm waits for the lock. Then it takes it anyway or, from 2.1.10 on, fails.
var lockPatience = 30 * time.Second

var lockRemoval sync.Mutex

// Distributions keep open-iscsi's database in one of these.
var databaseDirs = []string{"/etc/iscsi", "/var/lib/iscsi"}

// DatabaseStuck reports whether the lock has been held for longer than any program needs it.
func DatabaseStuck() bool {
	var lock unix.Stat_t
	return unix.Lstat(iscsid.Root()+DatabaseLock, &lock) == nil && time.Since(time.Unix(lock.Ctim.Unix())) >= lockPatience
}

// RemoveStaleLock frees the database after a killed iscsiadm, as open-iscsi did itself before 2.1.10. Until then no
// program on the host can log in or out.
func RemoveStaleLock() error {
	// Otherwise a second caller could remove the lock that the first has taken since.
	lockRemoval.Lock()
	defer lockRemoval.Unlock()
	if !DatabaseStuck() {
		return nil
	}
	if err := os.Remove(iscsid.Root() + DatabaseLock); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("open-iscsi's database is locked, as a killed iscsiadm leaves it: %w: remove %s on the node", err, DatabaseLock)
	}
	klog.InfoS("Removed the lock that a killed iscsiadm left on open-iscsi's database", "path", DatabaseLock)
	return nil
}

// databasesIn returns the directories that may hold the records in use. An upgrade that moved the database can leave
// records in both, and then the path that is compiled into iscsiadm decides.
func databasesIn(root string) []string {
	present := slices.DeleteFunc(slices.Clone(databaseDirs), func(dir string) bool {
		_, err := os.Stat(root + dir + "/nodes")
		return err != nil
	})
	if len(present) < 2 {
		return present
	}
	path, _ := hostexec.Find(root, "iscsiadm")
	program, _ := os.ReadFile(root + path)
	for _, dir := range present {
		if bytes.Contains(program, []byte(dir+"/nodes\x00")) {
			return []string{dir}
		}
	}
	return present
}
