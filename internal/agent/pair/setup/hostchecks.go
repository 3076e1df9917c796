package setup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/internal/agent/daemon"
	"github.com/lunar-csi/lunar/internal/agent/pair"
	"github.com/lunar-csi/lunar/internal/agent/pool/xfs"
	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/host/blockdev"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
)

// minDiskBytes leaves the smallest pool room beside DRBD's metadata.
const minDiskBytes = 2 * xfs.MinSize

var (
	programs = []string{"drbdadm", "corosync", "corosync-qdevice", "pacemakerd", "crm_mon", "sbd", "mkfs.xfs", "blkid", "fuser", "ip", "awk"}
	agents   = []string{"linbit/drbd", "heartbeat/IPaddr2"}
	modules  = []string{"drbd", "xfs", "iscsi_target_mod", "target_core_file"}

	// These go into the configs of other programs, and from there through a shell.
	plainPath = regexp.MustCompile(`^/[\w/.:@+=-]+$`)
	plainName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9.-]{0,62}$`)

	unitProgram = regexp.MustCompile(`path=(\S+) ;`)
	// Debian's own corosync.conf has one member, on the loopback address.
	memberAddress = regexp.MustCompile(`(?m)^\s*(?:ring\d_addr|bindnetaddr):\s*(\S+)`)
)

// checkHost names all that this host lacks for a pair, and changes nothing.
func checkHost(ctx context.Context, watchdog string) error {
	if err := checkPrivileges(); err != nil {
		return err
	}
	var missing []string
	for _, name := range programs {
		if _, err := hostexec.Find("", name); err != nil {
			missing = append(missing, name)
		}
	}
	for _, name := range agents {
		if !exists(filepath.Join(agentsDir, name)) {
			missing = append(missing, "the resource agent "+name)
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("this host lacks %s: install the package lunar-array-pair", strings.Join(missing, ", "))
	}
	_, err := installedProgram(ctx)
	return errors.Join(err, checkModules(ctx), checkWatchdog(ctx, watchdog))
}

// installedProgram returns the one that the unit runs, since DRBD and Pacemaker must not depend on a copy that ran set-up.
func installedProgram(ctx context.Context) (string, error) {
	out, _ := hostexec.Run(ctx, "systemctl", "show", "--property=ExecStart", "array-agent.service")
	match := unitProgram.FindStringSubmatch(string(out))
	if match == nil || !plainPath.MatchString(match[1]) || !exists(match[1]) {
		return "", errors.New("array-agent.service or its program is not installed: install the package lunar-array-agent")
	}
	return match[1], nil
}

func checkPrivileges() error {
	if os.Geteuid() != 0 || !exists("/run/systemd/system") {
		return errors.New("setting a pair up needs root, on a host with systemd")
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// checkModules asks for the files, since a module that is only loaded would be gone after a reboot.
func checkModules(ctx context.Context) (err error) {
	for _, name := range modules {
		version, infoErr := hostexec.Run(ctx, "modinfo", "--field", "version", name)
		switch {
		case infoErr != nil:
			err = errors.Join(err, fmt.Errorf("the kernel has no module %s: install its extra modules, or boot a kernel that has it", name))
		case name == "drbd" && !strings.HasPrefix(string(version), "8.4."):
			err = errors.Join(err, fmt.Errorf("the module drbd has version %s, and a pair needs the 8.4 that comes with Linux: remove the other",
				strings.TrimSpace(string(version))))
		}
	}
	return err
}

// checkWatchdog does not open the device, which would arm it.
func checkWatchdog(ctx context.Context, path string) error {
	name := filepath.Base(path)
	if name == "watchdog" {
		name = "watchdog0"
	}
	class := "/sys/class/watchdog/" + name
	if !plainPath.MatchString(path) || !exists(path) || !exists(class) {
		return fmt.Errorf("there is no watchdog at %q, and a pair needs one to reset a host that hangs: have the driver of this "+
			"machine's watchdog, or else softdog, loaded now and at each boot", path)
	}
	if blockdev.ReadAttribute(class+"/state") == "active" && !isActive(ctx, "sbd") {
		return fmt.Errorf("another program has the watchdog %s: turn off systemd's RuntimeWatchdogSec or the watchdog service, or name another with --watchdog", path)
	}
	return nil
}

func isActive(ctx context.Context, unit string) bool {
	_, err := hostexec.Run(ctx, "systemctl", "is-active", "--quiet", unit)
	return err == nil
}

// checkUnattached fails if this host has a job that set-up would overwrite.
func checkUnattached() error {
	var problems []error
	corosync, _ := os.ReadFile(corosyncFile)
	pacemaker, _ := os.ReadFile(pacemakerDir + "/cib.xml")
	if hasMembers(corosync) || strings.Contains(string(pacemaker), "<primitive") {
		problems = append(problems, fmt.Errorf("this host is already in a cluster, by %s or %s: take it out of that, or use another host", corosyncFile, pacemakerDir))
	}
	resources, _ := filepath.Glob(drbdDir + "/*.res")
	if others := slices.DeleteFunc(resources, func(path string) bool { return path == drbdFile }); len(others) > 0 {
		problems = append(problems, fmt.Errorf("this host already uses DRBD, by %s: use another host", others[0]))
	}
	if info, err := os.Lstat(daemon.DefaultConfigDir); err == nil && info.IsDir() {
		problems = append(problems, fmt.Errorf("this host has an agent of its own, by %s: move its volumes away, disable it and remove that directory",
			daemon.DefaultConfigDir))
	}
	return errors.Join(problems...)
}

func hasMembers(corosyncConfig []byte) bool {
	return slices.ContainsFunc(memberAddress.FindAllSubmatch(corosyncConfig, -1), func(match [][]byte) bool {
		return !strings.HasPrefix(string(match[1]), "127.")
	})
}

// enlisted reports whether this host's set-up for this pair has got past its disk.
func enlisted(c pair.Config) bool {
	text, _ := os.ReadFile(corosyncFile)
	return c.Pool != "" && strings.Contains(string(text), clusterName(c))
}

func hostname() (string, error) {
	name, err := os.Hostname()
	if err == nil && (!plainName.MatchString(name) || name == "localhost") {
		return "", fmt.Errorf("this host is called %q: give it a name of its own, of letters, digits, dots and dashes", name)
	}
	return name, err
}

// findDisk returns a name for the disk that outlasts a reboot, and its size.
func findDisk(path string) (lasting string, size int64, err error) {
	size, err = xfs.DiskSize(path)
	if err != nil {
		return "", 0, err
	}
	if size < minDiskBytes {
		return "", 0, fmt.Errorf("disk %s has %s, and a pair needs %s", path, report.Bytes(size), report.Bytes(minDiskBytes))
	}
	for _, dir := range []string{"/dev/mapper", "/dev/disk/by-id", "/dev/disk/by-path"} {
		links, _ := filepath.Glob(dir + "/*")
		for _, link := range links {
			if sameFile(link, path) && plainPath.MatchString(link) {
				return link, size, nil
			}
		}
	}
	return "", 0, fmt.Errorf("disk %s has no name in /dev/disk/by-id or by-path, and so may have another after a reboot: use an LV on it", path)
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
