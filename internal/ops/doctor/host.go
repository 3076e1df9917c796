package doctor

import (
	"context"
	"os"
	"strings"

	"github.com/lunar-csi/lunar/internal/host/hostexec"
	"github.com/lunar-csi/lunar/internal/host/iscsi"
	"github.com/lunar-csi/lunar/internal/host/kernel"
	"github.com/lunar-csi/lunar/internal/host/mounts"
	"github.com/lunar-csi/lunar/internal/host/multipath"
)

// HostOptions are the node plugin's settings that bear on the checks.
type HostOptions struct {
	// KubeletDir is the kubelet's root. Empty takes the running node plugin's, or else /var/lib/kubelet.
	KubeletDir string
	// Initiator is the iSCSI name to log in with; empty takes the host's own.
	Initiator string
}

// machine is all that the checks learn from the host.
type machine struct {
	// ownRoot holds /proc and /sys, and hostRoot the host's files, which differ from ours in a pod.
	ownRoot, hostRoot string
	kernelVersion     string
	uid               int
	iscsidRunning     bool
	databaseStuck     bool
	initiatorName     func() (string, error)
	findISCSIAdm      func() (string, error)
	findMultipath     func() error
	findOwnTool       func(name string) (string, error)
	multipathConfig   func(context.Context) (string, error)
	dropIn            func() (multipath.DropIn, error)
	mounts            func() (mounts.Table, error)
}

// Host checks the machine that this process runs on, directly or in the node's pod. It waits only for
// multipathd, and at most 10 seconds.
func Host(ctx context.Context, options HostOptions) []Check {
	return machine{
		hostRoot:        hostexec.HostRoot(),
		kernelVersion:   kernel.Release(),
		uid:             os.Geteuid(),
		iscsidRunning:   iscsi.DaemonRunning(),
		databaseStuck:   iscsi.DatabaseStuck(),
		initiatorName:   iscsi.HostName,
		findISCSIAdm:    iscsi.Describe,
		findMultipath:   multipath.FindClient,
		findOwnTool:     func(name string) (string, error) { return hostexec.Find("", name) },
		multipathConfig: multipath.Config,
		dropIn:          multipath.ReadDropIn,
		mounts:          mounts.Read,
	}.check(ctx, options)
}

func (m machine) check(ctx context.Context, options HostOptions) []Check {
	if m.uid != 0 {
		// The daemons and the initiator name are hidden from other users, so the rest would mislead.
		fix := command("Run it as root on a node, or in the node's pod. Anywhere else, add --cluster or --arrays-only.", "sudo csi-driver doctor")
		return []Check{fail(fix, "user %d cannot see what the checks need", m.uid).named("root")}
	}
	checks := []Check{
		m.kernel().named("kernel"),
		m.modules().named("modules"),
		m.iscsiadm().named("iscsiadm"),
		m.iscsid().named("iscsid"),
		m.initiator(options.Initiator).named("initiator"),
	}
	checks = append(checks, m.multipath(ctx)...)
	checks = append(checks, m.tools().named("tools"))
	checks = append(checks, m.mountChecks(options.KubeletDir)...)
	return readDistribution(m.hostRoot).chooseCommands(checks)
}

func (m machine) tools() Check {
	var missing []string
	tools := []string{"mount", "blkid", "mkfs.ext4", "resize2fs", "mkfs.xfs", "xfs_growfs", "cryptsetup"}
	for _, tool := range tools {
		if _, err := m.findOwnTool(tool); err != nil {
			missing = append(missing, tool)
		}
	}
	if len(missing) == 0 {
		return pass("found %s", strings.Join(tools, ", "))
	}
	return warn(Fix{
		Text:   "Lunar's image has these. Install them if the driver or its selftest is to run outside that image.",
		Debian: "apt-get install mount util-linux e2fsprogs xfsprogs cryptsetup-bin",
		RedHat: "dnf install util-linux e2fsprogs xfsprogs cryptsetup",
	}, "not installed: %s", strings.Join(missing, ", "))
}

// listeners returns the addresses of the Unix sockets that listen in this network namespace. Connecting to one
// would have systemd start its daemon.
func (m machine) listeners() []string {
	const flagsField, addressField, accepting = 3, 7, "00010000"
	table, _ := os.ReadFile(m.ownRoot + "/proc/net/unix")
	var addresses []string
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > addressField && fields[flagsField] == accepting {
			addresses = append(addresses, strings.Join(fields[addressField:], " "))
		}
	}
	return addresses
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
