package lost

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"syscall"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/internal/host/attach"
	"github.com/lunar-csi/lunar/internal/host/iscsi"
)

// The inspect commands that run [ListEntries], [Reach] and [CutOff] in the driver's pods.
const (
	EntriesQuestion = "entries"
	ReachQuestion   = "reach"
	CutOffQuestion  = "cut-off"
)

// Entries is what a controller's config says.
type Entries struct {
	Cluster string  `json:"cluster"`
	Arrays  []Entry `json:"arrays"`
}

// Entry is one array of the config.
type Entry struct {
	Name   string `json:"name"`
	Serial string `json:"serial,omitempty"`
	// API is the HOST:PORT of its endpoint, if it has one.
	API string `json:"api,omitempty"`
}

// ListEntries contacts no array. The back ends must have read the config.
func ListEntries(c *config.Config) Entries {
	entries := Entries{Cluster: c.Cluster}
	for _, a := range c.Arrays {
		entries.Arrays = append(entries.Arrays, Entry{Name: a.Name, Serial: a.Serial, API: apiAddress(a)})
	}
	return entries
}

// apiAddress goes by the key that all back ends have for it.
func apiAddress(entry config.Array) string {
	var settings struct{ Endpoint string }
	if encoded, err := json.Marshal(entry); err != nil || json.Unmarshal(encoded, &settings) != nil {
		return ""
	}
	endpoint, err := url.Parse(strings.TrimSpace(settings.Endpoint))
	if err != nil || endpoint.Hostname() == "" {
		return ""
	}
	port := "443"
	if endpoint.Scheme == "http" {
		port = "80"
	}
	return net.JoinHostPort(endpoint.Hostname(), cmp.Or(endpoint.Port(), port))
}

// ReachRequest names all the ways to an array.
type ReachRequest struct {
	APIs    []string `json:"apis"`
	Portals []string `json:"portals,omitempty"`
	Targets []string `json:"targets,omitempty"`
}

// ReachReport is what one pod finds of an array.
type ReachReport struct {
	// APIs and Portals are in the request's order.
	APIs    []Probe `json:"apis"`
	Portals []Probe `json:"portals,omitempty"`
	// Paths are the sessions that are logged in.
	Paths []Path `json:"paths,omitempty"`
}

// Probe is the outcome of one try to connect. Without an error, the address has answered.
type Probe struct {
	Address string `json:"address"`
	Error   string `json:"error,omitempty"`
	// Silent tells that nothing listens there. Any other failure proves nothing.
	Silent bool `json:"silent,omitempty"`
}

// Path is a live session.
type Path struct {
	Target string `json:"target"`
	Portal string `json:"portal"`
}

// Reach tries each address. A connection is answer enough: an array that refuses the credentials, or whose
// certificate has expired, is not lost.
func Reach(ctx context.Context, req ReachRequest) (ReachReport, error) {
	probes := wait.All(slices.Concat(req.APIs, req.Portals), func(address string) Probe {
		if _, err := iscsi.Probe(ctx, address); err != nil {
			return Probe{Address: address, Error: err.Error(), Silent: isSilence(err)}
		}
		return Probe{Address: address}
	})
	if ctx.Err() != nil {
		return ReachReport{}, fmt.Errorf("the probes did not finish: %w", ctx.Err())
	}
	return ReachReport{APIs: probes[:len(req.APIs)], Portals: probes[len(req.APIs):], Paths: livePaths(req)}, nil
}

func isSilence(err error) bool {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return lookup.IsNotFound
	}
	dial, ok := errors.AsType[*net.OpError](err)
	return ok && (dial.Timeout() || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH))
}

// livePaths finds the sessions that outlast their portal, as when a firewall stops only new connections. Those to
// Lunar's other targets count if they go to one of the portals, since an attachment may be gone before its device.
func livePaths(req ReachRequest) (paths []Path) {
	targets := slices.Concat(req.Targets, iscsi.OwnTargets())
	slices.Sort(targets)
	for _, target := range slices.Compact(targets) {
		for _, session := range iscsi.Sessions(target) {
			atPortal := slices.ContainsFunc(req.Portals, func(portal string) bool {
				address, err := netip.ParseAddrPort(portal)
				return err == nil && address == session.Portal
			})
			path := Path{Target: target, Portal: session.Portal.String()}
			if session.Up() && (atPortal || slices.Contains(req.Targets, target)) && !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// CutOffRequest names a node's volumes on a lost array.
type CutOffRequest struct {
	Volumes []attach.Volume `json:"volumes"`
}

// CutOff makes the volumes' devices fail all I/O. While that is queued, which for some arrays is without end, no
// process that waits for it can end, and it would be written if the array returned.
func CutOff(ctx context.Context, req CutOffRequest) (struct{}, error) {
	transport := attach.NewISCSI("", nil)
	return struct{}{}, errors.Join(wait.All(req.Volumes, func(v attach.Volume) error {
		// Without a WWID, nothing tells the volume's disks from another's.
		if v.WWID == "" {
			return nil
		}
		if err := transport.CutOff(ctx, v); err != nil {
			return fmt.Errorf("volume %s: %w", v.ID, err)
		}
		return nil
	})...)
}
