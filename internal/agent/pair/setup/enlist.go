package setup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/lunar-csi/lunar/internal/agent/daemon"
	"github.com/lunar-csi/lunar/internal/agent/pair"
	"github.com/lunar-csi/lunar/internal/agent/pair/drbd"
	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
)

// announce prints what this host is going to get, and then stores the config, from which all the rest can be repeated.
func announce(ctx context.Context, p *report.Printer, c pair.Config, self string) (pair.Member, error) {
	m, err := c.As(self)
	if err != nil {
		return m, err
	}
	s, err := newSettings(ctx, c)
	if err != nil {
		return m, err
	}
	p.Line(report.Plain, "All checks have passed. To pair this host with %s, set-up writes:", m.Peer.Name)
	p.Line(report.Plain, "  %s: DRBD's metadata, and a copy of the pool", c.Disk)
	for _, f := range append([]file{{path: pair.ConfigFile}, s.drbdFile()}, s.clusterFiles()...) {
		p.Line(report.Plain, "  %s", f.path)
	}
	p.Line(report.Plain, "  %s: Pacemaker's config", pacemakerDir)
	p.Line(report.Plain, "  %s: a link into the pool", daemon.DefaultConfigDir)
	p.Line(report.Plain, "It enables and starts corosync, corosync-qdevice, pacemaker and sbd, which arms %s.", c.Watchdog)
	text, err := json.MarshalIndent(c, "", "  ")
	if err != nil {
		return m, err
	}
	return m, file{pair.ConfigFile, 0o600, append(text, '\n')}.write()
}

func newSettings(ctx context.Context, c pair.Config) (settings, error) {
	program, err := installedProgram(ctx)
	return settings{c, program}, err
}

// host is a member whose config is stored.
type host struct {
	pair.Member
	printer *report.Printer
	// diskIsBlank tells that this very run has read the disk through, and met a host that wants it.
	diskIsBlank bool
}

// enlist gives the host its disk and its files, and starts the cluster's services.
func (h host) enlist(ctx context.Context) error {
	s, err := newSettings(ctx, h.Config)
	if err != nil {
		return err
	}
	if err := h.install(ctx, s); err != nil {
		return fmt.Errorf("set %s up: %w: mend that, and run the same command again", h.Self.Name, err)
	}
	return nil
}

func (h host) install(ctx context.Context, s settings) error {
	// Only an invitation puts a blank disk into a host that has been in the pair, since its peer may be behind.
	if h.diskIsBlank || !enlisted(h.Config) {
		if err := h.makeRoom(ctx, s); err != nil {
			return err
		}
	}
	for _, f := range append([]file{s.drbdFile()}, s.clusterFiles()...) {
		if err := f.write(); err != nil {
			return err
		}
	}
	if err := os.Symlink(h.Agent().ConfigDir(), daemon.DefaultConfigDir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := systemctl(ctx, "enable", "sbd", "corosync", "corosync-qdevice", "pacemaker"); err != nil {
		return err
	}
	// What systemctl has linked must outlast a reset.
	root, err := os.Open(unitsDir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := unix.Syncfs(int(root.Fd())); err != nil {
		return err
	}
	return systemctl(ctx, "start", "corosync", "corosync-qdevice", "pacemaker")
}

// makeRoom stops the cluster of one that Debian's packages run, or the pair's own, forgets its config, and prepares the disk.
func (h host) makeRoom(ctx context.Context, s settings) error {
	if err := systemctl(ctx, "stop", "pacemaker", "corosync"); err != nil {
		return err
	}
	old, _ := filepath.Glob(pacemakerDir + "/*")
	for _, path := range old {
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	if _, err := hostexec.Run(ctx, "modprobe", "drbd"); err != nil {
		return err
	}
	if err := s.drbdFile().write(); err != nil {
		return err
	}
	if !h.diskIsBlank {
		// An interrupted set-up may have written the metadata.
		if drbd.HasMetadata(ctx) {
			return nil
		}
		if err := checkBlank(ctx, h.printer, h.Disk); err != nil {
			return err
		}
	}
	return drbd.Admin(ctx, "create-md")
}

func systemctl(ctx context.Context, args ...string) error {
	_, err := hostexec.Run(ctx, "systemctl", args...)
	return err
}

// Witness has this machine vote for any pair that asks. It keeps nothing, so another can take over its address.
func Witness(ctx context.Context, p *report.Printer) error {
	if err := checkPrivileges(); err != nil {
		return err
	}
	if exists(pair.ConfigFile) {
		return errors.New("this host is one of a pair: a witness is a third machine")
	}
	if _, err := hostexec.Find("", "corosync-qnetd"); err != nil {
		return errors.New("this machine lacks corosync-qnetd: install the package lunar-array-witness")
	}
	p.Line(report.Plain, "Set-up writes no file here. It enables and starts corosync-qnetd, on TCP port %d.", pair.WitnessPort)
	if err := systemctl(ctx, "enable", "--now", "corosync-qnetd"); err != nil {
		return fmt.Errorf("start the witness: %w", err)
	}
	return nil
}
