package holders

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lunar-csi/lunar/internal/host/blockdev"
)

// The kubelet names a pod's cgroup by its UID, with underscores under systemd.
var podCgroup = regexp.MustCompile(`pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})`)

// process is a process ID. It may end at any moment, so whatever cannot be read counts as empty.
type process int

func processes() (all []process) {
	entries, _ := os.ReadDir(blockdev.Root + "/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			all = append(all, process(pid))
		}
	}
	slices.Sort(all)
	return all
}

func (p process) path(name string) string {
	return fmt.Sprintf("%s/proc/%d/%s", blockdev.Root, int(p), name)
}

// String leaves out the arguments, which may hold a secret.
func (p process) String() string {
	text := fmt.Sprintf("process %d (%q)", int(p), blockdev.ReadAttribute(p.path("comm")))
	if match := podCgroup.FindStringSubmatch(blockdev.ReadAttribute(p.path("cgroup"))); match != nil {
		text += " of the pod with UID " + strings.ReplaceAll(match[1], "_", "-")
	}
	return text
}

// mountOf returns where the process sees a filesystem on one of the devices, if anywhere.
func (p process) mountOf(numbers []string) string {
	const numberField, pathField = 2, 4
	table, _ := os.ReadFile(p.path("mountinfo"))
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > pathField && slices.Contains(numbers, fields[numberField]) {
			return fields[pathField]
		}
	}
	return ""
}

// links lead to the files and directories that the process holds.
func (p process) links() []string {
	links := []string{p.path("cwd"), p.path("root"), p.path("exe")}
	descriptors, _ := os.ReadDir(p.path("fd"))
	for _, descriptor := range descriptors {
		links = append(links, p.path("fd/"+descriptor.Name()))
	}
	return links
}

// deviceBehind returns the number of the block device that a link leads to, or that holds the file. It asks for
// nothing that a network filesystem would have to fetch.
func deviceBehind(link string) string {
	var stat unix.Statx_t
	switch err := unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &stat); {
	case err != nil:
		return "none"
	case stat.Mode&unix.S_IFMT == unix.S_IFBLK:
		return fmt.Sprintf("%d:%d", stat.Rdev_major, stat.Rdev_minor)
	}
	return fmt.Sprintf("%d:%d", stat.Dev_major, stat.Dev_minor)
}
