// Package daemon sets an agent up on a host, and runs it there.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lunar-csi/lunar/internal/agent/pool"
	"github.com/lunar-csi/lunar/internal/agent/pool/xfs"
	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/base/textfile"
	"github.com/lunar-csi/lunar/internal/base/yamlfile"
	"github.com/lunar-csi/lunar/internal/csi/ids"
)

// What init and serve use unless told otherwise.
const (
	DefaultConfigDir  = "/etc/array-agent"
	DefaultStateDir   = "/var/lib/array-agent"
	DefaultListen     = ":8443"
	DefaultOvercommit = 2.0
)

const (
	configVersion    = 1
	configFile       = "config.yaml"
	certFile         = "tls.crt"
	keyFile          = "tls.key"
	tokenFile        = "token"
	metricsTokenFile = "metrics-token"
	maxConfigBytes   = 64 << 10
	maxOvercommit    = 100
	poolDirPrefix    = "lunar-"
	iscsiPort        = "3260"
	// LIO takes a file's path in a comma-separated list, and at most 255 bytes of it.
	maxDirectoryLength = 190
)

// Config is the file config.yaml.
type Config struct {
	Version  int    `json:"version"`
	Listen   string `json:"listen"`
	StateDir string `json:"stateDir"`
	// Exactly one of XFS, ThinPool and Directory is set.
	XFS        xfs.Filesystem `json:"xfs,omitzero"`
	ThinPool   string         `json:"thinPool,omitempty"`
	Directory  string         `json:"directory,omitempty"`
	Overcommit float64        `json:"overcommit"`
	Portals    []string       `json:"portals"`
	// Paired tells that the pool moves between two hosts, with this file and the state in it.
	Paired bool `json:"paired,omitempty"`
}

func loadConfig(dir string) (Config, error) {
	path := filepath.Join(dir, configFile)
	data, err := textfile.Read(path, maxConfigBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return Config{}, fmt.Errorf("run array-agent init first: %w", err)
	}
	if err != nil {
		return Config{}, err
	}
	config, err := parseConfig(data)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return config, nil
}

func parseConfig(data []byte) (Config, error) {
	config := Config{Listen: DefaultListen, StateDir: DefaultStateDir, Overcommit: DefaultOvercommit}
	if err := yamlfile.Unmarshal(data, &config); err != nil {
		return config, err
	}
	if config.Version == 0 {
		return config, fmt.Errorf("version is missing: add version: %d", configVersion)
	}
	if config.Version != configVersion {
		return config, fmt.Errorf("version is %d, and this agent reads version %d", config.Version, configVersion)
	}
	return config, errors.Join(config.checkPoolKind(), config.normalize())
}

func (c Config) checkPoolKind() error {
	switch hasXFS := c.XFS != (xfs.Filesystem{}); {
	case hasXFS && c.ThinPool == "" && c.Directory == "":
		return c.XFS.Validate()
	case !hasXFS && (c.ThinPool == "") != (c.Directory == ""):
		return nil
	}
	return errors.New("the pool must be exactly one of xfs, thinPool and directory")
}

// normalize checks every value, and spells the portals in one way.
func (c *Config) normalize() error {
	_, port, _ := net.SplitHostPort(c.Listen)
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return fmt.Errorf("listen is %q: want [host]:port, such as %s", c.Listen, DefaultListen)
	}
	switch {
	case !filepath.IsAbs(c.StateDir):
		return fmt.Errorf("stateDir is %q: want an absolute path", c.StateDir)
	case !(c.Overcommit > 0 && c.Overcommit <= maxOvercommit):
		return fmt.Errorf("overcommit is %v: want a ratio above 0 and at most %d", c.Overcommit, maxOvercommit)
	case c.Directory != "" && (!filepath.IsAbs(c.Directory) || strings.ContainsAny(c.Directory, ",\n") || len(c.Directory) > maxDirectoryLength):
		return fmt.Errorf("directory is %q: want an absolute path of at most %d bytes, without a comma", c.Directory, maxDirectoryLength)
	case len(c.Portals) == 0 || len(c.Portals) > ids.MaxPortals:
		return fmt.Errorf("there are %d portals: name 1 to %d addresses that nodes can reach", len(c.Portals), ids.MaxPortals)
	}
	if _, err := c.pool(""); err != nil {
		return err
	}
	var portals []string
	for _, text := range c.Portals {
		portal, err := parsePortal(text)
		if err != nil {
			return err
		}
		if !slices.Contains(portals, portal) {
			portals = append(portals, portal)
		}
	}
	c.Portals = portals
	return nil
}

// parsePortal takes an IP address or a DNS name, with or without a port, and returns host:port.
func parsePortal(text string) (string, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"), iscsiPort
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		if addr.Unmap().IsUnspecified() {
			return "", fmt.Errorf("portal %q is no address that a node can connect to: name each of this host's", text)
		}
		host = addr.Unmap().String()
	} else if strings.Trim(host, "0123456789.") == "" {
		return "", fmt.Errorf("portal %q is neither an IP address nor a DNS name", text)
	}
	if number, err := strconv.ParseUint(port, 10, 16); err == nil {
		port = strconv.FormatUint(number, 10)
	}
	portal := net.JoinHostPort(host, port)
	return portal, ids.CheckPortal(portal)
}

func (c Config) pool(serial string) (pool.Pool, error) {
	if c.ThinPool != "" {
		return pool.NewThin(c.ThinPool, serial)
	}
	return &pool.Files{Directory: pool.Directory(c.poolDir(serial)), Verify: c.XFS.Verify}, nil
}

// mount brings an XFS pool up. The other kinds are the host's to bring up.
func (c Config) mount(ctx context.Context) error {
	if c.XFS.UUID == "" {
		return nil
	}
	return c.XFS.Mount(ctx)
}

// poolRoot is where a pool of files has a directory for each array.
func (c Config) poolRoot() string {
	if c.XFS.UUID != "" {
		return c.XFS.MountPoint()
	}
	return c.Directory
}

func (c Config) poolDir(serial string) string {
	return filepath.Join(c.poolRoot(), poolDirPrefix+serial)
}

func targetName(serial string) string { return "iqn.2026-12.csi.lunar:" + serial }

// DescribePool tells a person where the volumes are.
func (c Config) DescribePool() string {
	device := c.XFS.Device()
	switch {
	case c.ThinPool != "":
		return "the LVM thin pool " + c.ThinPool
	case c.Directory != "":
		return "the directory " + c.Directory
	case device == "":
		return "the XFS " + c.XFS.UUID + ", which is not mounted"
	}
	return fmt.Sprintf("%s of XFS on %s, mounted at %s", report.Bytes(device.Size()), cmp.Or(c.XFS.Image, device.Path()), c.XFS.MountPoint())
}
