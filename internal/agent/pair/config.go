// Package pair makes the agent a resource of a cluster of two hosts. DRBD keeps the copy, and Pacemaker decides who serves.
//
// Two rules keep every acknowledged write. A host writes alone only once its peer's disk is marked as outdated, or
// is down. And a disk that has been down is merely Consistent, unless DRBD has noted that it is the newer, and is
// not promoted before it has met the other.
package pair

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"

	"github.com/lunar-csi/lunar/internal/agent/daemon"
	"github.com/lunar-csi/lunar/internal/agent/pair/drbd"
	"github.com/lunar-csi/lunar/internal/agent/pool/xfs"
)

const (
	// ConfigFile is written by set-up, and is not for editing.
	ConfigFile = "/etc/array-agent-pair.json"
	// ConfigVersion is that file's.
	ConfigVersion = 1
)

// ErrNoPair tells that set-up has not run on this host.
var ErrNoPair = errors.New("this host is not one of a pair: array-agent pair init makes one")

// Config is the same on both hosts, but for Disk.
type Config struct {
	Version int `json:"version"`
	// Name is the array's, for the driver.
	Name string `json:"name"`
	// Pool is the UUID of its filesystem.
	Pool    string     `json:"pool"`
	Hosts   [2]Host    `json:"hosts"`
	Witness netip.Addr `json:"witness"`
	// API and Portals are the addresses that move.
	API        netip.Addr   `json:"api"`
	Portals    []netip.Addr `json:"portals"`
	Overcommit float64      `json:"overcommit"`
	// Secret is what DRBD's and Corosync's keys are derived from.
	Secret string `json:"secret"`
	// Disk and Watchdog are this host's own.
	Disk     string `json:"disk"`
	Watchdog string `json:"watchdog"`
}

// Host is one of the two, with its own addresses.
type Host struct {
	Name        string     `json:"name"`
	Replication netip.Addr `json:"replication"`
	// Second is the address from which it reaches the witness.
	Second netip.Addr `json:"second"`
}

// Agent returns the agent that the pair runs.
func (c Config) Agent() daemon.Paired {
	return daemon.Paired{Pool: xfs.Filesystem{UUID: c.Pool}, Device: drbd.Device}
}

// Member is the pair, from the side of one of its hosts.
type Member struct {
	Config
	Self, Peer Host
}

// As returns the pair from the side of the host with this name.
func (c Config) As(hostname string) (Member, error) {
	i := slices.IndexFunc(c.Hosts[:], func(h Host) bool { return h.Name == hostname })
	if i < 0 {
		return Member{}, fmt.Errorf("this host is called %s, and the pair's hosts are %s and %s: give it its name back",
			hostname, c.Hosts[0].Name, c.Hosts[1].Name)
	}
	return Member{Config: c, Self: c.Hosts[i], Peer: c.Hosts[1-i]}, nil
}

// Load returns this host's pair, or ErrNoPair.
func Load() (Member, error) {
	data, err := os.ReadFile(ConfigFile)
	if errors.Is(err, fs.ErrNotExist) {
		return Member{}, ErrNoPair
	}
	if err != nil {
		return Member{}, err
	}
	config, err := parseConfig(data)
	if err != nil {
		return Member{}, fmt.Errorf("%s: %w", ConfigFile, err)
	}
	hostname, err := os.Hostname()
	if err != nil {
		return Member{}, err
	}
	return config.As(hostname)
}

func parseConfig(data []byte) (config Config, err error) {
	// The decoder's own message may quote the secret.
	if json.Unmarshal(data, &config) != nil {
		return config, errors.New("it is damaged: copy the other host's, and put in this host's disk and watchdog")
	}
	if config.Version != ConfigVersion {
		return config, fmt.Errorf("version is %d, and this agent reads version %d", config.Version, ConfigVersion)
	}
	return config, config.Agent().Pool.Validate()
}
