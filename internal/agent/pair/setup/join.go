package setup

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/lunar-csi/lunar/internal/agent/pair"
	"github.com/lunar-csi/lunar/internal/agent/pair/drbd"
	"github.com/lunar-csi/lunar/internal/base/report"
)

// Joiner is the second host, or one that takes a lost host's place.
type Joiner struct {
	Inviter        netip.Addr
	Code           string
	Disk, Watchdog string
}

// Join takes up an invitation. A host that has done so before needs none to finish its set-up.
func (j Joiner) Join(ctx context.Context, p *report.Printer) error {
	existing, err := pair.Load()
	if err != nil && !errors.Is(err, pair.ErrNoPair) {
		return err
	}
	h := host{Member: existing, printer: p}
	conn, err := dial(ctx, "tcp", netip.AddrPortFrom(j.Inviter, ports.Meeting))
	switch {
	case err == nil:
		defer conn.Close()
		config, err := meetingTLS(j.Code)
		if err != nil {
			return err
		}
		h.Member, err = j.accept(ctx, p, tls.Client(conn, config))
		if err != nil {
			return err
		}
		h.diskIsBlank = true
	case existing.Peer.Replication != j.Inviter || !sameFile(j.Disk, existing.Disk) || needsDisk(ctx, existing):
		return unchanged(fmt.Errorf("no host is waiting at %s: %w: run array-agent pair init or replace there, and open its TCP port %d",
			j.Inviter, err, ports.Meeting))
	}
	if err := h.enlist(ctx); err != nil {
		return err
	}
	return h.awaitPeer(ctx)
}

// needsDisk reports whether a host of the cluster has a disk that only an invitation can bring in.
func needsDisk(ctx context.Context, m pair.Member) bool {
	state, _ := drbd.Read()
	return enlisted(m.Config) && !state.Up() && !drbd.HasMetadata(ctx)
}

func (j Joiner) accept(ctx context.Context, p *report.Printer, conn *tls.Conn) (member pair.Member, err error) {
	m, err := meet(ctx, conn)
	if err != nil {
		return member, unchanged(fmt.Errorf("meet the host at %s: %w: copy the command that it has printed", j.Inviter, err))
	}
	offer, err := receive[invitation](m)
	if err != nil {
		return member, unchanged(err)
	}
	c, answer, problem := j.check(ctx, offer, localAddress(conn))
	if problem == nil {
		var release func()
		if release, problem = listenOn(answer.Endpoints); problem == nil {
			defer release()
			problem = checkBlank(ctx, p, c.Disk)
		}
	}
	if err := send(m, answer, problem); err != nil {
		return member, unchanged(err)
	}
	if _, err := receive[struct{}](m); err != nil {
		return member, unchanged(err)
	}
	member, err = announce(ctx, p, c, answer.Host.Name)
	return member, send(m, struct{}{}, err)
}

// check returns this host's config, and its reply.
func (j Joiner) check(ctx context.Context, offer invitation, replication netip.Addr) (c pair.Config, answer reply, err error) {
	c, self := offer.Config, &answer.Host
	if c.Version != pair.ConfigVersion {
		return c, answer, errors.New("the hosts have different releases of array-agent: install the same on both")
	}
	c.Watchdog, self.Replication = j.Watchdog, replication
	var diskBytes int64
	problems := make([]error, 4)
	self.Name, problems[0] = hostname()
	c.Disk, diskBytes, problems[1] = findDisk(j.Disk)
	self.Second, problems[2] = reachWitness(ctx, c.Witness)
	// A host that only has a new disk is in the cluster, with its ports in use.
	if !enlisted(c) {
		answer.Endpoints, problems[3] = endpoints(c, *self, ownNetworks())
		problems = append(problems, checkUnattached())
	}
	if err := errors.Join(append(problems, checkHost(ctx, j.Watchdog), probe(ctx, offer.Endpoints))...); err != nil {
		return c, answer, err
	}
	if !offer.replaces() {
		c.Hosts[1] = *self
	}
	return c, answer, offer.checkFit(*self, diskBytes)
}

func (i invitation) checkFit(joiner pair.Host, diskBytes int64) error {
	first, old := i.Config.Hosts[0], i.Replaced
	switch {
	case i.replaces() && joiner != old:
		return fmt.Errorf("this host is %s, with the addresses %s and %s, and the one that it replaces is %s, with %s and %s: give it the same",
			joiner.Name, joiner.Replication, joiner.Second, old.Name, old.Replication, old.Second)
	case i.replaces() && diskBytes < i.DiskBytes:
		return fmt.Errorf("this host's disk has %d bytes, and the pool needs %d: use a larger one", diskBytes, i.DiskBytes)
	case i.replaces():
		return nil
	case strings.EqualFold(joiner.Name, first.Name):
		return fmt.Errorf("both hosts are called %s: give one another name", first.Name)
	case diskBytes != i.DiskBytes:
		return fmt.Errorf("the disks are of unequal size, with %d bytes on %s and %d on %s: use equal ones, or a partition or LV of the larger",
			i.DiskBytes, first.Name, diskBytes, joiner.Name)
	}
	return nil
}
