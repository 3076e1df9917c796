package daemon

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/agent"
	"github.com/lunar-csi/lunar/internal/agent/lio"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
)

// AfterStop leaves the exports as an agent that is stopped does, for one that was killed: no file is paused,
// and a pool that fills can lose no part of a write. On a host that is shutting down it ends them instead,
// since they would keep the pool and the filesystem under it from being unmounted.
func AfterStop(ctx context.Context, configDir string) error {
	config, err := loadConfig(configDir)
	if err != nil {
		return err
	}
	serial, err := config.serial(ctx)
	if err != nil {
		return err
	}
	target := lio.New(targetName(serial), nil, nil)
	var releaseErr error
	// Beside a running agent, this could end a snapshot's pause.
	err = agent.WhileStopped(config.StateDir, func() {
		target.Split()
		// A pair's host has stood down by the time that it shuts down.
		if !config.Paired && hostIsShuttingDown(ctx) {
			releaseErr = config.release(ctx, target)
		}
	})
	return errors.Join(err, releaseErr)
}

func hostIsShuttingDown(ctx context.Context) bool {
	// It fails in every state but "running", and on a host without systemd.
	state, _ := hostexec.Run(ctx, "systemctl", "is-system-running")
	return strings.TrimSpace(string(state)) == "stopping"
}

func (c Config) release(ctx context.Context, target *lio.Target) error {
	err := target.WithdrawForShutdown()
	if err == nil && c.XFS.UUID != "" {
		err = c.XFS.Unmount(ctx)
	}
	if err != nil {
		return fmt.Errorf("let go of the pool for the shutdown: %w: no write is lost, but its log is replayed at the next start", err)
	}
	klog.InfoS("The host is shutting down: the exports have ended until the next start")
	return nil
}
