package setup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/lunar-csi/lunar/internal/agent/pair"
	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
)

const (
	probeTimeout = 5 * time.Second
	// neighbourTimeout allows for the kernel to doubt a stale entry, and then to probe it.
	neighbourTimeout = 20 * time.Second
	discardPort      = 9
)

// networks are this host's addresses, each with the length of its prefix.
type networks []netip.Prefix

func ownNetworks() (own networks) {
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			own = append(own, prefix)
		}
	}
	return own
}

func (n networks) has(addr netip.Addr) bool {
	return slices.ContainsFunc(n, func(p netip.Prefix) bool { return p.Addr() == addr })
}

// beside returns this host's address on the network of one that is to move.
func (n networks) beside(addr netip.Addr) (netip.Addr, error) {
	i := slices.IndexFunc(n, func(p netip.Prefix) bool { return p.Contains(addr) })
	switch {
	case n.has(addr):
		return addr, fmt.Errorf("address %s is in use, by this host itself: name a free one, since it moves between the hosts", addr)
	case i < 0:
		return addr, fmt.Errorf("address %s is on none of this host's networks: give each host an address of its own on that network", addr)
	case addr == n[i].Masked().Addr() || !n[i].Contains(addr.Next()):
		return addr, fmt.Errorf("address %s is the first or last of its network, which no host may have", addr)
	}
	return n[i].Addr(), nil
}

// checkFree asks by ARP, which a firewall does not hide.
func checkFree(ctx context.Context, addr netip.Addr) error {
	ctx, cancel := context.WithTimeout(ctx, neighbourTimeout)
	defer cancel()
	if conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, discardPort))); err == nil {
		_, _ = conn.Write(nil)
		conn.Close()
	}
	var owner string
	err := wait.UntilRemote(ctx, func() (bool, error) {
		var neighbours []struct {
			Lladdr string
			State  []string
		}
		out, err := hostexec.Run(ctx, "ip", "-json", "neighbour", "show", "to", addr.String())
		if err == nil {
			err = json.Unmarshal(out, &neighbours)
		}
		if err != nil || len(neighbours) == 0 || slices.Contains(neighbours[0].State, "FAILED") {
			return true, err
		}
		if slices.Contains(neighbours[0].State, "REACHABLE") || slices.Contains(neighbours[0].State, "PERMANENT") {
			owner = neighbours[0].Lladdr
		}
		return owner != "", nil
	})
	switch {
	case err != nil:
		return fmt.Errorf("find out whether address %s is free: %w", addr, err)
	case owner != "":
		return fmt.Errorf("address %s is in use, by the machine with the hardware address %s: name a free one", addr, owner)
	}
	return nil
}

// reachWitness returns the address that this host reaches it from.
func reachWitness(ctx context.Context, witness netip.Addr) (netip.Addr, error) {
	if ownNetworks().has(witness) {
		return netip.Addr{}, fmt.Errorf("the witness's address %s is this host's own: a witness is a third machine", witness)
	}
	conn, err := dial(ctx, "tcp", netip.AddrPortFrom(witness, pair.WitnessPort))
	if err != nil {
		return netip.Addr{}, fmt.Errorf("the witness does not answer: %w: run array-agent pair witness on it, and open its TCP port %d", err, pair.WitnessPort)
	}
	defer conn.Close()
	return localAddress(conn), nil
}

func dial(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
	return (&net.Dialer{Timeout: probeTimeout}).DialContext(ctx, network, to.String())
}

func localAddress(conn net.Conn) netip.Addr {
	return conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
}

// endpoint is a port that a host is going to need.
type endpoint struct {
	Network string
	Address netip.AddrPort
	Purpose string
}

func (e endpoint) String() string {
	return fmt.Sprintf("%s port %d of %s, for %s,", e.Network, e.Address.Port(), e.Address.Addr(), e.Purpose)
}

// endpoints has the host's own address stand in for each that moves.
func endpoints(c pair.Config, host pair.Host, own networks) (all []endpoint, err error) {
	add := func(network string, addr netip.Addr, port uint16, purpose string) {
		if e := (endpoint{network, netip.AddrPortFrom(addr, port), purpose}); !slices.Contains(all, e) {
			all = append(all, e)
		}
	}
	add("tcp", host.Replication, ports.Replication, "the replication")
	add("udp", host.Replication, ports.Cluster, "the cluster")
	if host.Second != host.Replication {
		add("udp", host.Second, ports.SecondLink, "the cluster's second link")
	}
	for _, moving := range movingAddresses(c) {
		addr, addrErr := own.beside(moving)
		err = errors.Join(err, addrErr)
		if moving == c.API {
			add("tcp", addr, ports.API, "the API")
		}
		if slices.Contains(c.Portals, moving) {
			add("tcp", addr, ports.ISCSI, "iSCSI")
		}
	}
	return all, err
}

// listenOn answers probes until release is called.
func listenOn(all []endpoint) (release func(), err error) {
	var open []io.Closer
	release = func() {
		for _, socket := range open {
			socket.Close()
		}
	}
	for _, e := range all {
		socket, err := e.listen()
		if err != nil {
			release()
			return nil, fmt.Errorf("%s is taken: stop the program that has it: %w", e, err)
		}
		open = append(open, socket)
	}
	return release, nil
}

func (e endpoint) listen() (io.Closer, error) {
	if e.Network == "tcp" {
		// The kernel accepts by itself.
		return net.Listen("tcp", e.Address.String())
	}
	conn, err := net.ListenPacket("udp", e.Address.String())
	if err != nil {
		return nil, err
	}
	go func() {
		for packet := make([]byte, 1); ; {
			_, from, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			_, _ = conn.WriteTo(packet, from)
		}
	}()
	return conn, nil
}

// probe tries the other host's endpoints.
func probe(ctx context.Context, all []endpoint) error {
	return errors.Join(wait.All(all, func(e endpoint) error {
		if err := e.probe(ctx); err != nil {
			return fmt.Errorf("%s is blocked: open it to the other host: %w", e, err)
		}
		return nil
	})...)
}

func (e endpoint) probe(ctx context.Context) error {
	conn, err := dial(ctx, e.Network, e.Address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if e.Network == "tcp" {
		return nil
	}
	for range probeTimeout / time.Second {
		_, writeErr := conn.Write([]byte{0})
		deadlineErr := conn.SetReadDeadline(time.Now().Add(time.Second))
		_, readErr := conn.Read(make([]byte, 1))
		if err = errors.Join(writeErr, deadlineErr, readErr); err == nil {
			break
		}
	}
	return err
}
