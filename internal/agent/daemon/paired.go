package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/lunar-csi/lunar/internal/agent/lio"
	"github.com/lunar-csi/lunar/internal/agent/pool/xfs"
	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
)

// gentleUnmount is how long a stand-down waits before it kills whoever has the pool open.
const gentleUnmount = 3 * time.Second

// Paired is the agent of a pair, on one of its hosts. Its config and its state are in its pool, and so move with that.
// DefaultConfigDir is a link to ConfigDir, which lets each command work on the active host as on a single one.
type Paired struct {
	Pool xfs.Filesystem
	// Device is the replicated one.
	Device string
}

// ConfigDir is out of reach while this host does not serve.
func (p Paired) ConfigDir() string { return filepath.Join(p.Pool.MountPoint(), "config") }

// servingFile names the target that has listened since this host took over. It lies outside the pool, whose I/O may be held up.
func (p Paired) servingFile() string { return p.Pool.MountPoint() + ".serving" }

// Setup returns init's settings for the pair. The API's address goes into the certificate.
func (p Paired) Setup(name, apiAddress string, portals []string, overcommit float64) *Setup {
	return &Setup{Name: name, ConfigDir: DefaultConfigDir, CertNames: []string{apiAddress}, Config: Config{
		Version: configVersion, Listen: DefaultListen, StateDir: filepath.Join(p.Pool.MountPoint(), "state"),
		XFS: p.Pool, Overcommit: overcommit, Portals: portals, Paired: true,
	}}
}

// Init is Setup.Init in the mounted pool. A config that is there stands, with whatever was edited in it.
func (p Paired) Init(ctx context.Context, s *Setup) (Handover, error) {
	if err := errors.Join(s.Check(), os.MkdirAll(p.ConfigDir(), 0o700)); err != nil {
		return Handover{}, err
	}
	if existing, err := loadConfig(p.ConfigDir()); err == nil {
		s.Config = existing
	}
	return s.Init(ctx)
}

// Mounted reports whether this host has begun to serve, and not finished standing down.
func (p Paired) Mounted() bool { return p.Pool.Device() != "" || p.Pool.HasShutDown() }

// Start mounts the pool, and waits until the agent has restored its exports.
func (p Paired) Start(ctx context.Context) error {
	if err := p.Pool.MountFrom(p.Device); err != nil {
		return err
	}
	config, name, err := p.identify(ctx)
	if err != nil {
		return fmt.Errorf("%w: on the host where array-agent status shows active, mount %s, mend that in it, and unmount it", err, p.Device)
	}
	if _, err := hostexec.Run(ctx, "systemctl", "start", unitName); err != nil {
		return err
	}
	target := lio.New(name, nil, nil)
	// Volumes are worth serving without the API. An agent with stale state has no target, but tells why.
	err = wait.UntilRemote(ctx, func() (bool, error) {
		if target.Listening() {
			return true, nil
		}
		_, err := fetchOverview(ctx, p.ConfigDir(), config.Listen)
		return err == nil, nil
	})
	if err != nil {
		return fmt.Errorf("the agent has opened no portal: %w: see journalctl --unit %s", err, unitName)
	}
	if !target.Listening() {
		return nil
	}
	return os.WriteFile(p.servingFile(), []byte(name), 0o600)
}

func (p Paired) identify(ctx context.Context) (config Config, target string, err error) {
	config, err = loadConfig(p.ConfigDir())
	if err != nil {
		return config, "", err
	}
	serial, err := config.serial(ctx)
	return config, targetName(serial), err
}

// CheckConfig fails if the other host could not start from the config, as after an edit.
func (p Paired) CheckConfig() error {
	_, err := loadConfig(p.ConfigDir())
	return err
}

// Check fails if the pool or the target has. The agent's own process may come and go, since I/O does not need it.
func (p Paired) Check() error {
	if p.Pool.HasShutDown() {
		return errors.New("the pool's filesystem has shut down after an error: see the kernel's log")
	}
	if name, err := os.ReadFile(p.servingFile()); err == nil && !lio.New(string(name), nil, nil).Listening() {
		return fmt.Errorf("iSCSI target %s was disabled or removed", name)
	}
	return nil
}

// StandDown closes the portals, stops the agent, ends the exports and unmounts the pool. It can be repeated.
func (p Paired) StandDown(ctx context.Context) error {
	if !p.Mounted() {
		return nil
	}
	name, err := os.ReadFile(p.servingFile())
	if err != nil {
		// Where the pool cannot tell either, no agent has started, and no target goes by the empty name.
		_, fromPool, _ := p.identify(ctx)
		name = []byte(fromPool)
	}
	target := lio.New(string(name), nil, nil)
	if err := target.ClosePortals(); err != nil {
		return err
	}
	if _, err := hostexec.Run(ctx, "systemctl", "stop", unitName); err != nil {
		return err
	}
	if err := target.Withdraw(); err != nil {
		return err
	}
	if err := os.Remove(p.servingFile()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return p.unmount(ctx)
}

// unmount would rather kill a shell that sits in the config directory than have the host reset for it.
func (p Paired) unmount(ctx context.Context) error {
	gently, cancel := context.WithTimeout(ctx, gentleUnmount)
	defer cancel()
	if p.Pool.Unmount(gently) == nil {
		return nil
	}
	// It fails where it finds nobody.
	_, _ = hostexec.Run(ctx, "fuser", "--kill", "--ismountpoint", "--mount", p.Pool.MountPoint())
	return p.Pool.Unmount(ctx)
}
