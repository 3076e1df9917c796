package doctor

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
	"github.com/lunar-csi/lunar/internal/host/iscsi"
)

// portalTimeout is what a stage gives a portal.
const portalTimeout = 5 * time.Second

var errLeftOut = errors.New("outside portalNetworks")

func (e examination) portals(ctx context.Context, portals []string) []Check {
	checks, used := make([]Check, len(portals)), 0
	for i, err := range wait.All(portals, func(portal string) error { return e.reach(ctx, portal) }) {
		checks[i] = e.judgePortal(portals[i], err).named(CheckPortal)
		if !errors.Is(err, errLeftOut) {
			used++
		}
	}
	root := hostexec.HostRoot()
	if e.host() != nil {
		checks = append(checks, selinuxChecks(root, portals)...)
	}
	switch {
	case len(portals) > 0 && used == 0:
		return []Check{fail(Fix{Text: "Correct portalNetworks in the config."},
			"none of %s is in portalNetworks %v", strings.Join(portals, ", "), e.PortalNetworks).named(CheckPortal)}
	case used > 1 && slices.ContainsFunc(e.host(), Check.LacksMultipathd):
		checks = append(checks, fail(installMultipath, "its %d portals need multipathd on this host", used).named("paths"))
	}
	return readDistribution(root).chooseCommands(checks)
}

func (e examination) judgePortal(portal string, err error) Check {
	switch {
	case err == nil:
		return pass("%s accepts connections", portal)
	case errors.Is(err, errLeftOut):
		return pass("%s is outside portalNetworks, and not used", portal)
	case e.host() == nil:
		return warn(Fix{Text: "Only nodes need to reach it. Try from one."}, "%s cannot be reached from here: %v", portal, err)
	}
	fix := Fix{Text: "Check this host's route to it, the firewalls between, and the array's port. To do without it, set portalNetworks."}
	if len(e.Topology) > 0 {
		fix.Text = "This is as it should be on a node outside the array's topology. " + fix.Text
		return warn(fix, "%s cannot be reached: %v", portal, err)
	}
	return fail(fix, "%s cannot be reached: %v", portal, err)
}

// reach probes a portal, without logging in. It tries no address that nodes would not.
func (e examination) reach(ctx context.Context, portal string) error {
	ctx, cancel := context.WithTimeout(ctx, portalTimeout)
	defer cancel()
	host, port, err := net.SplitHostPort(portal)
	if err != nil {
		return err
	}
	if len(e.PortalNetworks) > 0 {
		addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(addresses, func(address netip.Addr) bool {
			return slices.ContainsFunc(e.PortalNetworks, func(network netip.Prefix) bool { return network.Contains(address.Unmap()) })
		})
		if i < 0 {
			return errLeftOut
		}
		host = addresses[i].Unmap().String()
	}
	_, err = iscsi.Probe(ctx, net.JoinHostPort(host, port))
	return err
}
