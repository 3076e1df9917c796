// Package setup makes two hosts and a witness into a pair. Each command checks first, prints what it will write, and can be repeated.
package setup

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/uuid"

	"github.com/lunar-csi/lunar/internal/agent/daemon"
	"github.com/lunar-csi/lunar/internal/agent/pair"
	"github.com/lunar-csi/lunar/internal/agent/pair/drbd"
	"github.com/lunar-csi/lunar/internal/agent/pool/xfs"
	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/base/wait"
)

// Request is what the first host is asked for.
type Request struct {
	// Config has what the user chooses: no version, pool, hosts or secret.
	pair.Config
	// Replication is this host's address on the link between the two.
	Replication netip.Addr
}

// Check looks at the values alone.
func (r Request) Check() error {
	moving := movingAddresses(r.Config)
	if slices.Contains(moving, r.Witness) || slices.Contains(moving, r.Replication) {
		return errors.New("the portals and the API's address move between the hosts, so none can be the witness's or the replication's")
	}
	return agentSetup(r.Config).Check()
}

func agentSetup(c pair.Config) *daemon.Setup {
	var portals []string
	for _, portal := range c.Portals {
		portals = append(portals, portal.String())
	}
	return c.Agent().Setup(c.Name, c.API.String(), portals, c.Overcommit)
}

// Init waits for the second host to join, and makes the array. It returns the driver's values if this host then serves.
func Init(ctx context.Context, p *report.Printer, r Request) (daemon.Handover, error) {
	m, err := pair.Load()
	isNew := errors.Is(err, pair.ErrNoPair)
	switch {
	case isNew:
		m, err = found(ctx, p, r)
	case err == nil:
		err = errors.Join(r.checkSame(m), checkHost(ctx, m.Watchdog))
	}
	if err != nil {
		return daemon.Handover{}, err
	}
	h := host{Member: m, printer: p, diskIsBlank: isNew}
	if err := h.enlist(ctx); err != nil {
		return daemon.Handover{}, err
	}
	return h.form(ctx)
}

func (r Request) checkSame(m pair.Member) error {
	if r.Name != m.Name || r.Witness != m.Witness || r.API != m.API || !slices.Equal(r.Portals, m.Portals) || r.Overcommit != m.Overcommit ||
		r.Replication != m.Self.Replication || r.Watchdog != m.Watchdog || !sameFile(r.Disk, m.Disk) {
		return fmt.Errorf("this host is already one of a pair with other settings, which %s shows, and nothing was changed", pair.ConfigFile)
	}
	return nil
}

// found checks this host, and has the second check itself and the ways between them. It then stores the config.
func found(ctx context.Context, p *report.Printer, r Request) (m pair.Member, err error) {
	offer, own := invitation{Config: r.Config}, ownNetworks()
	c := &offer.Config
	c.Version, c.Pool, c.Secret = pair.ConfigVersion, uuid.NewString(), rand.Text()
	self := &c.Hosts[0]
	self.Replication = r.Replication

	problems := make([]error, 4)
	self.Name, problems[0] = hostname()
	c.Disk, offer.DiskBytes, problems[1] = findDisk(r.Disk)
	self.Second, problems[2] = reachWitness(ctx, c.Witness)
	offer.Endpoints, problems[3] = endpoints(*c, *self, own)
	if !own.has(r.Replication) {
		problems = append(problems, fmt.Errorf("the replication's address %s is not one of this host's", r.Replication))
	}
	if err := errors.Join(append(problems, checkHost(ctx, c.Watchdog), checkUnattached())...); err != nil {
		return m, unchanged(err)
	}
	if err := errors.Join(wait.All(movingAddresses(*c), func(addr netip.Addr) error { return checkFree(ctx, addr) })...); err != nil {
		return m, unchanged(err)
	}
	release, err := listenOn(offer.Endpoints)
	if err != nil {
		return m, unchanged(err)
	}
	defer release()
	if err := checkBlank(ctx, p, c.Disk); err != nil {
		return m, unchanged(err)
	}
	c.Hosts[1], err = invite(ctx, p, r.Replication, offer)
	if err != nil {
		return m, unchanged(err)
	}
	return announce(ctx, p, *c, self.Name)
}

func unchanged(problems error) error { return fmt.Errorf("nothing was changed:\n%w", problems) }

func checkBlank(ctx context.Context, p *report.Printer, disk string) error {
	p.Line(report.Plain, "Reading all of %s, to make sure that it is blank.", disk)
	return xfs.CheckBlank(ctx, disk)
}

// Replace lets a host with a blank disk take the peer's place.
func Replace(ctx context.Context, p *report.Printer, m pair.Member) error {
	if err := checkSurvivor(m.Peer); err != nil {
		return err
	}
	size, err := xfs.DiskSize(drbd.Device)
	if err != nil {
		return err
	}
	p.Line(report.Plain, "The new host needs the name %s, the address %s, and the same networks.", m.Peer.Name, m.Peer.Replication)
	_, err = invite(ctx, p, m.Self.Replication, invitation{Config: m.Config, Replaced: m.Peer, DiskBytes: drbd.WithMetadata(size)})
	return err
}

// checkSurvivor matters because DRBD takes any whole copy for the newer beside a blank one.
func checkSurvivor(peer pair.Host) error {
	switch state, err := drbd.Read(); {
	case err != nil:
		return err
	case !state.Own.Primary || state.Own.Disk != drbd.UpToDate:
		return errors.New("this is not the active host, so its disk may be behind, and must not become the only copy: see array-agent status")
	case state.Connected() && state.Peer.Disk != drbd.Diskless:
		return fmt.Errorf("%s is connected and has its disk, so there is nothing to replace: shut it down first", peer.Name)
	}
	return nil
}

// invite waits until a host has joined. One that is refused can be mended, and try again with the same code.
func invite(ctx context.Context, p *report.Printer, address netip.Addr, offer invitation) (pair.Host, error) {
	code := rand.Text()
	config, err := meetingTLS(code)
	if err != nil {
		return pair.Host{}, err
	}
	listener, err := net.Listen("tcp", netip.AddrPortFrom(address, ports.Meeting).String())
	if err != nil {
		return pair.Host{}, fmt.Errorf("wait for the other host: %w: end the program that has the port", err)
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	p.Line(report.Plain, "Waiting for the other host. Run this there, with its blank disk:")
	p.Line(report.Strong, "  array-agent pair join %s %s --device DISK", address, code)
	for {
		conn, err := listener.Accept()
		if err != nil {
			return pair.Host{}, fmt.Errorf("no host has joined: %w", context.Cause(ctx))
		}
		joiner, err := admit(ctx, tls.Server(conn, config), offer)
		if err == nil {
			return joiner, nil
		}
		p.Line(report.Warning, "%s has not joined: %v", conn.RemoteAddr(), err)
	}
}

func admit(ctx context.Context, conn *tls.Conn, offer invitation) (pair.Host, error) {
	defer conn.Close()
	m, err := meet(ctx, conn)
	if err == nil {
		err = send(m, offer, nil)
	}
	if err != nil {
		return pair.Host{}, err
	}
	answer, err := receive[reply](m)
	if err != nil {
		return pair.Host{}, err
	}
	problem := probe(ctx, answer.Endpoints)
	if offer.replaces() {
		// Hours may have passed.
		problem = errors.Join(problem, checkSurvivor(offer.Replaced))
	}
	if err := send(m, struct{}{}, problem); err != nil {
		return pair.Host{}, err
	}
	_, err = receive[struct{}](m)
	return answer.Host, err
}
