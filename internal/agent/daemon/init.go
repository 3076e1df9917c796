package daemon

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/lunar-csi/lunar/internal/agent"
	"github.com/lunar-csi/lunar/internal/base/atomicfile"
	"github.com/lunar-csi/lunar/internal/csi/ids"
)

// Setup is what init is asked for.
type Setup struct {
	Config
	ConfigDir string
	// Name is the array's name in the driver's config.
	Name string
	// CertNames go into the certificate, before this host's own names and addresses.
	CertNames []string
	// Device is a disk, and Image a file, to make an XFS pool on.
	Device, Image string
	// SizeBytes is a new image's size, or 0 for the default.
	SizeBytes int64
	// NewArray allows a new array in a pool that holds another.
	NewArray bool
}

// Complete fills in the defaults, and checks the result. It changes nothing on the host.
func (s *Setup) Complete(ctx context.Context) (err error) {
	s.Version = configVersion
	for _, path := range []*string{&s.ConfigDir, &s.StateDir, &s.Directory, &s.Image} {
		if *path != "" {
			*path, err = filepath.Abs(*path)
			if err != nil {
				return err
			}
		}
	}
	s.choosePool(ctx)
	if len(s.Portals) == 0 {
		s.Portals = defaultPortals(hostAddresses())
	}
	return s.Check()
}

// Check is Complete for a setup that has all its values.
func (s *Setup) Check() error {
	if !ids.ValidArrayName(s.Name) {
		return fmt.Errorf("name is %q: want at most %d lower-case letters, digits and dashes", s.Name, ids.MaxArrayNameLength)
	}
	for i, name := range s.CertNames {
		portal, err := parsePortal(name)
		if err != nil {
			return fmt.Errorf("certificate name %q is neither a DNS name nor an IP address", name)
		}
		s.CertNames[i] = hostOf(portal)
	}
	return s.normalize()
}

// Init makes whatever a completed setup lacks, and replaces nothing but the values file.
func (s *Setup) Init(ctx context.Context) (Handover, error) {
	serial, err := s.prepare(ctx)
	if err != nil {
		return Handover{}, err
	}
	return s.handOver(serial)
}

// prepare writes the config last, so that an interrupted init can be run again. Where the state is lost it makes
// no new one, but still writes the config, which rebuild needs.
func (s *Setup) prepare(ctx context.Context) (serial string, err error) {
	configured, err := s.configured()
	if err != nil {
		return "", err
	}
	if !configured {
		if err := s.preparePool(ctx); err != nil {
			return "", err
		}
	}
	if err := s.mount(ctx); err != nil {
		return "", err
	}
	serial, stateErr := s.prepareState(ctx, configured)
	if stateErr != nil && !errors.Is(stateErr, agent.ErrStale) {
		return "", stateErr
	}
	if err := os.MkdirAll(s.ConfigDir, 0o700); err != nil {
		return "", err
	}
	if err := s.makeCredentials(); err != nil || configured {
		return serial, errors.Join(stateErr, err)
	}
	text, err := yaml.Marshal(s.Config)
	if err != nil {
		return "", err
	}
	return serial, errors.Join(stateErr, atomicfile.Write(filepath.Join(s.ConfigDir, configFile), text, 0o600))
}

func (s *Setup) configured() (bool, error) {
	existing, err := loadConfig(s.ConfigDir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	}
	if err := s.adoptFilesystem(existing.XFS); err != nil {
		return false, err
	}
	if !reflect.DeepEqual(existing, s.Config) {
		return false, fmt.Errorf("this host is already set up with other settings, and nothing was changed: edit %s and restart the agent",
			filepath.Join(s.ConfigDir, configFile))
	}
	return true, nil
}

// prepareState makes a state directory for a new array, or checks the one that is there against the pool.
func (s *Setup) prepareState(ctx context.Context, configured bool) (string, error) {
	serial, err := agent.Serial(s.StateDir)
	if err != nil {
		if err := s.checkNew(ctx, configured, err); err != nil {
			return "", err
		}
		serial, err := agent.Init(s.StateDir)
		if err != nil {
			return "", err
		}
		return serial, s.makePoolDir(serial)
	}
	// A config without the directory means an absent mount, which must not be covered up.
	if !configured {
		if err := s.makePoolDir(serial); err != nil {
			return "", err
		}
	}
	options, _, err := s.options(serial)
	if err != nil {
		return "", err
	}
	return serial, agent.Check(ctx, options)
}

func (s *Setup) makePoolDir(serial string) error {
	if s.ThinPool != "" {
		return nil
	}
	return errors.Join(os.MkdirAll(s.poolDir(serial), 0o700), atomicfile.SyncDir(s.poolRoot()))
}

// checkNew refuses to give a new serial number to a host that has had an array.
func (s *Setup) checkNew(ctx context.Context, configured bool, stateErr error) error {
	if s.NewArray {
		return nil
	}
	switch serials, err := s.serialsInPool(ctx); {
	case err != nil:
		return err
	case len(serials) > 0:
		return fmt.Errorf("%w: the pool holds array %s, whose records are not in %s: run array-agent rebuild and then init again, "+
			"or add --new-array for another array beside it", agent.ErrStale, strings.Join(serials, " and "), s.StateDir)
	case configured:
		return fmt.Errorf("this host was set up before, but its state is gone and its pool is empty: mount their filesystems, "+
			"or add --new-array to start again: %w", stateErr)
	}
	return nil
}

func (s *Setup) makeCredentials() error {
	if err := s.makeCertificate(); err != nil {
		return err
	}
	for _, name := range []string{tokenFile, metricsTokenFile} {
		path := filepath.Join(s.ConfigDir, name)
		if !missing(path) {
			continue
		}
		if err := atomicfile.Write(path, []byte(rand.Text()+rand.Text()+"\n"), 0o600); err != nil {
			return err
		}
	}
	return nil
}

func missing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}
