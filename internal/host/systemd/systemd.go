// Package systemd gives the host's systemd what it needs to shut down with volumes attached.
package systemd

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/lunar-csi/lunar/internal/host/hostexec"
)

const (
	flushUnit = "lunar-flush.service"
	// Units stop in the reverse of their order. Red Hat and Debian name open-iscsi's differently.
	flushOrder = "After=network.target network-online.target remote-fs.target multipathd.service " +
		"iscsid.service iscsi.service iscsi-shutdown.service open-iscsi.service"
	startTimeout = 30 * time.Second
)

// Running reports whether systemd runs the host at root.
func Running(root string) bool { return exists(root + "/run/systemd/system") }

// FlushAtShutdown has the host at root write its caches back before it stops iSCSI and the network. Unmounting does
// not do that for a volume that a container still has open, and runc's containers outlive the network.
// The unit has no process, and is gone after a reboot. Repeating this costs nothing.
func FlushAtShutdown(ctx context.Context, root string) error {
	if exists(root + "/run/systemd/transient/" + flushUnit) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	// systemd-run finds the first program by itself, and older ones take only a whole path for the second.
	_, err := hostexec.Command{Name: "systemd-run", Root: root, Args: []string{
		"--unit=" + flushUnit, "--description=Write back the caches of Lunar's volumes at shutdown",
		"--remain-after-exit", "--no-block", "--collect", "--property=" + flushOrder, "--property=ExecStop=/bin/sync", "true",
	}}.Run(ctx)
	if err != nil {
		return fmt.Errorf("start %s on the host: %w", flushUnit, err)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
