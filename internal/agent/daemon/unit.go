package daemon

import (
	"context"
	"fmt"
	"time"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
)

const (
	unitName     = "array-agent.service"
	startTimeout = time.Minute
)

// StartUnit has systemd run the agent, now and at each boot, and waits until it serves.
func (s *Setup) StartUnit(ctx context.Context) error {
	if missing("/run/systemd/system") {
		return fmt.Errorf("this host is set up, but has no systemd to start %s: run array-agent serve in its own way", unitName)
	}
	if _, err := hostexec.Run(ctx, "systemctl", "enable", "--now", unitName); err != nil {
		return fmt.Errorf("this host is set up, but %s did not start: %w", unitName, err)
	}
	// For systemd it has started once it is executed, even if the kernel has no LIO or the port is taken.
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return s.awaitServing(ctx)
}

func (s *Setup) awaitServing(ctx context.Context) error {
	var cause error
	gaveUp := wait.UntilRemote(ctx, func() (bool, error) {
		_, err := fetchOverview(ctx, s.ConfigDir, s.Listen)
		if cause == nil || ctx.Err() == nil {
			cause = err
		}
		return err == nil, nil
	})
	if gaveUp != nil {
		return fmt.Errorf("this host is set up, but its agent does not answer at %s: %w: see journalctl --unit %s, and run init again",
			s.Listen, cause, unitName)
	}
	return nil
}
