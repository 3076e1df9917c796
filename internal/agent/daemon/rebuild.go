package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/internal/agent"
	"github.com/lunar-csi/lunar/internal/agent/lio"
	"github.com/lunar-csi/lunar/internal/agent/pool"
)

// Rebuild is agent.Rebuild for this host's array. The serial number may be empty.
func Rebuild(ctx context.Context, configDir, serial, cluster string) (report []string, err error) {
	config, err := loadConfig(configDir)
	if err != nil {
		return nil, err
	}
	// A signal must not cut an LVM command short.
	ctx = context.WithoutCancel(ctx)
	if err := config.mount(ctx); err != nil {
		return nil, err
	}
	if serial == "" {
		serial, err = config.serial(ctx)
	} else {
		err = config.checkSerial(ctx, serial)
	}
	if err != nil {
		return nil, err
	}
	options, _, err := config.options(serial)
	if err != nil {
		return nil, err
	}
	return agent.Rebuild(ctx, options, cluster)
}

// options touches nothing.
func (c Config) options(serial string) (agent.Options, *lio.Target, error) {
	volumes, err := c.pool(serial)
	target := lio.New(targetName(serial), c.Portals, hostAddresses())
	target.SharedFilesystem = c.Directory != ""
	target.NoReservations = c.Paired
	return agent.Options{StateDir: c.StateDir, Serial: serial, Pool: volumes, Target: target, Overcommit: c.Overcommit}, target, err
}

// serial asks the state directory, and then the pool.
func (c Config) serial(ctx context.Context) (string, error) {
	serial, stateErr := agent.Serial(c.StateDir)
	if stateErr == nil {
		return serial, nil
	}
	switch serials, err := c.serialsInPool(ctx); {
	case err != nil:
		return "", errors.Join(stateErr, err)
	case len(serials) == 0:
		return "", fmt.Errorf("read the state in %s, which init made: the pool shows no array either: %w", c.StateDir, stateErr)
	case len(serials) > 1:
		return "", fmt.Errorf("%w, and the pool holds the arrays %s: run array-agent rebuild --serial with this one's",
			agent.ErrStale, strings.Join(serials, " and "))
	default:
		return serials[0], nil
	}
}

func (c Config) checkSerial(ctx context.Context, serial string) error {
	serials, err := c.serialsInPool(ctx)
	if err == nil && len(serials) > 0 && !slices.Contains(serials, serial) {
		return fmt.Errorf("the pool holds array %s, and not %s", strings.Join(serials, " and "), serial)
	}
	return err
}

func (c Config) serialsInPool(ctx context.Context) (serials []string, err error) {
	if c.ThinPool != "" {
		thin, err := pool.NewThin(c.ThinPool, "")
		if err != nil {
			return nil, err
		}
		return thin.Serials(ctx)
	}
	entries, err := os.ReadDir(c.poolRoot())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if serial, ok := strings.CutPrefix(entry.Name(), poolDirPrefix); ok && agent.ValidSerial(serial) {
			serials = append(serials, serial)
		}
	}
	return serials, err
}
