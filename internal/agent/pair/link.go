package pair

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/agent/pair/drbd"
	"github.com/lunar-csi/lunar/internal/base/atomicfile"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
)

// Link runs on both hosts, and does its work when it is monitored.
type Link struct{ Member }

const (
	linkRunningFile = "/run/array-agent-link"
	// diskFailedFile is needed since DRBD shows a device with neither disk nor peer as one that is down.
	diskFailedFile = "/run/array-agent-disk-failed"
)

func (Link) Start(ctx context.Context) error {
	// This only spares a failover the time. The agent tells of any module that it lacks.
	_, _ = hostexec.Run(ctx, "modprobe", "--all", "xfs", "loop", "dm_mod", "iscsi_target_mod", "target_core_file", "target_core_iblock")
	return os.WriteFile(linkRunningFile, nil, 0o600)
}

func (l Link) Monitor(ctx context.Context) (bool, error) {
	switch _, err := os.Stat(linkRunningFile); {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	}
	if err := l.tend(ctx); err != nil {
		// A restart would mend none of this, and the next monitor tries again.
		klog.ErrorS(err, "Could not tend the replication link")
	}
	return true, nil
}

func (l Link) tend(ctx context.Context) error {
	state, err := drbd.Read()
	if err != nil {
		return err
	}
	err = errors.Join(noteTime(state.Connected()), noteDisk(state.Own.Disk))
	if mayYield(state) {
		err = errors.Join(err, l.answerPeer(ctx))
	}
	if command := linkCommand(state); command != "" {
		err = errors.Join(err, drbd.Admin(ctx, command))
	}
	return err
}

// linkCommand returns what DRBD needs to be told, if anything.
func linkCommand(state drbd.State) string {
	switch {
	case state.Own.Disk == drbd.Diskless && !state.Own.Primary && !state.StandsAlone():
		// Only beside a peer that is gone does the good disk note that it is the newer, which it needs to serve after a reboot.
		return "disconnect"
	case state.Own.Disk.Attached() && state.StandsAlone():
		// DRBD stops trying once it has met a second primary, such as a host that is about to be reset.
		// An attach may yet fail, and beside a host without a disk, a peer that is behind would pass for up to date.
		return "connect"
	}
	return ""
}

func noteDisk(disk drbd.Disk) error {
	switch {
	case disk == drbd.Diskless:
		return os.WriteFile(diskFailedFile, nil, 0o600)
	case disk.Attached():
		return atomicfile.Remove(diskFailedFile)
	}
	return nil
}

func diskHasFailed() bool {
	_, err := os.Stat(diskFailedFile)
	return err == nil
}

func (Link) Stop(context.Context) error { return atomicfile.Remove(linkRunningFile) }
