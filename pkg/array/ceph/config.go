package ceph

import (
	"context"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
	"github.com/lunar-csi/lunar/pkg/array/internal/rest"
)

const (
	configLayout = 11
	maxDisks     = 256
	iscsiPort    = "3260"
)

// config is the gateways' shared state. It holds CHAP secrets, and so must never be printed.
type config struct {
	Version int `json:"version"`
	// Created stands in for the cluster's fsid. Epoch counts the changes.
	Created string `json:"created"`
	Epoch   int64  `json:"epoch"`
	Disks   map[spec]struct {
		Serial serial `json:"wwn"`
	} `json:"disks"`
	Targets map[string]target `json:"targets"`

	notes `json:"-"`
}

type target struct {
	// Gateways are by host name.
	Gateways map[string]struct {
		Addresses []string `json:"portal_ip_addresses"`
	} `json:"portals"`
	Disks      luns                `json:"disks"`
	Clients    map[string]client   `json:"clients"`
	Groups     map[string]struct{} `json:"groups"`
	ACLEnabled bool                `json:"acl_enabled"`
	Auth       auth                `json:"auth"`
}

type client struct {
	LUNs luns `json:"luns"`
	Auth auth `json:"auth"`
}

type luns map[spec]lun

type lun struct {
	Number int `json:"lun_id"`
}

func (l luns) has(disk spec) bool { _, ok := l[disk]; return ok }

// auth converts to an [array.CHAP].
type auth struct {
	User           string `json:"username"`
	Password       string `json:"password"`
	MutualUser     string `json:"mutual_username"`
	MutualPassword string `json:"mutual_password"`
}

func (g *gateway) config(ctx context.Context) (config, error) { return g.readConfig(ctx, nil) }

// identify asks which cluster answers at the endpoint. From then on, another's config is an error.
func (g *gateway) identify(ctx context.Context) (string, error) {
	c, err := g.fetchConfig(ctx, nil)
	if err == nil {
		g.identity.Store(&c.Created)
	}
	return c.Created, err
}

func (g *gateway) readConfig(ctx context.Context, query url.Values) (config, error) {
	c, err := g.fetchConfig(ctx, query)
	if err != nil {
		return config{}, err
	}
	identity := c.Created
	g.identity.CompareAndSwap(nil, &identity)
	if *g.identity.Load() != identity {
		return config{}, array.Errorf(array.ErrUnavailable, "the config is not that of the cluster that answered before: check endpoint")
	}
	c.notes = parseNotes(c.Targets)
	return c, nil
}

func (g *gateway) fetchConfig(ctx context.Context, query url.Values) (c config, err error) {
	err = g.client.Do(ctx, rest.Request{Method: http.MethodGet, Path: []string{"api", "config"}, Query: query, Urgent: true}, &c)
	switch {
	// Another layout may also have failed to decode.
	case c.Version != 0 && c.Version != configLayout:
		return config{}, array.Errorf(array.ErrUnsupported, "the gateway at endpoint has config layout %d, and Lunar needs layout %d, "+
			"that of ceph-iscsi 3.5 to 3.9", c.Version, configLayout)
	case err != nil:
		return config{}, err
	case !c.whole():
		return config{}, array.Errorf(array.ErrUnavailable, "the reply is not a gateway's config: check that endpoint is rbd-target-api")
	}
	return c, nil
}

// whole tells a config from a reply in which whatever is missing would pass for deleted or revoked.
func (c config) whole() bool {
	for _, t := range c.Targets {
		if t.Disks == nil || t.Clients == nil || slices.ContainsFunc(slices.Collect(maps.Values(t.Clients)), func(cl client) bool { return cl.LUNs == nil }) {
			return false
		}
	}
	return c.Version != 0 && c.Created != "" && c.Disks != nil && c.Targets != nil
}

// configWith reads the config, which must have the disk.
func (g *gateway) configWith(ctx context.Context, disk spec) (config, error) {
	c, err := g.config(ctx)
	if err == nil && !c.has(disk) {
		err = noDisk(disk)
	}
	return c, err
}

func noDisk(disk spec) error {
	return array.Errorf(array.ErrNotFound, "the gateway has no disk %q", disk)
}

// confirm reads a change back, since a reply tells nothing of its result.
func (g *gateway) confirm(ctx context.Context, what string, made func(config) bool) (config, error) {
	c, err := g.config(ctx)
	if err == nil && !made(c) {
		return c, array.Errorf(array.ErrUnavailable, "the gateway agreed to %s, but its config shows otherwise: "+
			"check that nothing else changes it at the same time", what)
	}
	return c, kit.OutcomeUnknown(err)
}

func (c config) has(disk spec) bool { _, ok := c.Disks[disk]; return ok }

func (c config) owner(disk spec) string { return c.Disks[disk].Serial.owner() }

func (c config) ownedBy(cluster string) []spec {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.Disks)), func(disk spec) bool { return c.owner(disk) != cluster })
}

func (c config) diskByDigest(digest string) (spec, bool) {
	for disk := range c.Disks {
		if disk.digest() == digest {
			return disk, true
		}
	}
	return "", false
}

// targetOf returns the one target that has the disk, if any.
func (c config) targetOf(disk spec) (string, target) {
	for name, t := range c.Targets {
		if t.Disks.has(disk) {
			return name, t
		}
	}
	return "", target{}
}

// holders returns the initiators that can use the disk.
func (c config) holders(disk spec) (iqns []string) {
	name, t := c.targetOf(disk)
	if name != "" && !t.ACLEnabled {
		iqns = append(iqns, array.AnyInitiator)
	}
	for iqn, cl := range t.Clients {
		if cl.LUNs.has(disk) {
			iqns = append(iqns, iqn)
		}
	}
	slices.Sort(iqns)
	return iqns
}

func (c config) checkRoom() error {
	if len(c.Disks) >= maxDisks {
		return array.Errorf(array.ErrLimit, "the gateways have %d disks, which is their limit over all targets: delete some", maxDisks)
	}
	return nil
}

// usableTarget returns the target that the config names, if it can give a disk to one node alone.
func (c config) usableTarget(name string) (target, error) {
	var problem string
	t, exists := c.Targets[name]
	switch {
	case !exists:
		return t, array.Errorf(array.ErrInvalid, "target %s is not on the gateway, which has %q: correct target, or create it with gwcli",
			name, slices.Sorted(maps.Keys(c.Targets)))
	case len(t.Gateways) == 0:
		problem = "has no gateways: add them with gwcli"
	case !t.ACLEnabled:
		problem = "is open to every initiator: run `auth enable_acl` under its hosts in gwcli, or set target to another"
	case t.Auth.User != "":
		problem = "has CHAP of its own, which rules out access by initiator: run `auth nochap` on it in gwcli, or set target to another"
	default:
		return t, nil
	}
	return t, array.Errorf(array.ErrInvalid, "target %s %s", name, problem)
}

func (t target) portals() (portals []string) {
	for _, gateway := range t.Gateways {
		for _, address := range gateway.Addresses {
			portals = append(portals, net.JoinHostPort(address, iscsiPort))
		}
	}
	slices.Sort(portals)
	return portals
}
