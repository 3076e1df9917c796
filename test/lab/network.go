package lab

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/lunar-csi/lunar/test/lab/internal/host"
)

// Network is one of the lab's networks. Its value is the number of the guests' interface on it.
type Network int

// Management carries commands and REST calls. PathA and PathB are for iSCSI. Only a pair's hosts are on Replication.
const (
	Management Network = iota
	PathA
	PathB
	Replication
)

const (
	namespaceFile = "/run/netns/" + Namespace
	hostNumber    = 1
)

var (
	networks    = []Network{Management, PathA, PathB}
	allNetworks = []Network{Management, PathA, PathB, Replication}
)

func (n Network) String() string { return [...]string{"mgmt", "a", "b", "r"}[n] }

// Prefix returns the network's IPv4 range.
func (n Network) Prefix() netip.Prefix {
	return netip.MustParsePrefix([...]string{"192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "198.18.0.0/24"}[n])
}

// Prefix6 returns the network's IPv6 range.
func (n Network) Prefix6() netip.Prefix {
	return netip.MustParsePrefix([...]string{"2001:db8::/64", "2001:db8:a::/64", "2001:db8:b::/64", "2001:db8:c::/64"}[n])
}

// HostIP returns the address at which guests reach what listens in the lab's namespace.
func (n Network) HostIP() string { return n.ip(hostNumber) }

func (n Network) ip(number byte) string {
	addr := n.Prefix().Addr().As4()
	addr[3] = number
	return netip.AddrFrom4(addr).String()
}

func (n Network) ip6(number byte) string { return fmt.Sprintf("%s%d", n.Prefix6().Addr(), number) }

func (n Network) bridge() string { return "br-" + n.String() }

// configure returns `ip -batch` lines that bring up a device as the given member of the network.
func (n Network) configure(device string, number byte) string {
	return fmt.Sprintf("address add %[2]s/24 dev %[1]s\naddress add %[3]s/64 dev %[1]s nodad\nlink set %[1]s up\n",
		device, n.ip(number), n.ip6(number))
}

// IP returns the machine's IPv4 address on a network.
func (vm *VM) IP(n Network) string { return n.ip(vm.number) }

// IP6 returns the machine's IPv6 address on a network.
func (vm *VM) IP6(n Network) string { return n.ip6(vm.number) }

// Hostname returns a name for IP that the guests can resolve, such as "array-a".
func (vm *VM) Hostname(n Network) string {
	if n == Management {
		return vm.Name
	}
	return vm.tap(n)
}

func (vm *VM) tap(n Network) string { return vm.Name + "-" + n.String() }

// Cut silently drops all the machine's traffic on a network; the guest still sees a link.
// Commands travel over Management, so they stall while that is cut.
func (vm *VM) Cut(ctx context.Context, n Network) error {
	return ipBatch(ctx, "link set "+vm.tap(n)+" down\n")
}

// Restore undoes Cut.
func (vm *VM) Restore(ctx context.Context, n Network) error {
	return ipBatch(ctx, "link set "+vm.tap(n)+" up\n")
}

func (l *Lab) createNetworks(ctx context.Context) error {
	var batch strings.Builder
	batch.WriteString("link set lo up\n")
	for _, n := range allNetworks {
		// Without an address of its own, a bridge borrows a port's.
		fmt.Fprintf(&batch, "link add %s address %s type bridge mcast_snooping 0\n", n.bridge(), n.mac(hostNumber))
		batch.WriteString(n.configure(n.bridge(), hostNumber))
	}
	for _, vm := range l.Machines() {
		for _, n := range vm.networks {
			fmt.Fprintf(&batch, "tuntap add %[1]s mode tap\nlink set %[1]s master %[2]s up\n", vm.tap(n), n.bridge())
		}
	}
	return ipBatch(ctx, batch.String())
}

func (n Network) mac(number byte) string { return fmt.Sprintf("52:54:00:00:%02d:%02d", n, number) }

func (l *Lab) hostsFile() string {
	var hosts strings.Builder
	hosts.WriteString("127.0.0.1 localhost\n::1 localhost\n")
	for _, vm := range l.Machines() {
		for _, n := range vm.networks {
			fmt.Fprintln(&hosts, vm.IP(n), vm.Hostname(n))
		}
	}
	return hosts.String()
}

func ipBatch(ctx context.Context, batch string) error {
	cmd := host.Command(ctx, "ip", "-netns", Namespace, "-batch", "-")
	cmd.Stdin = strings.NewReader(batch)
	_, err := host.Output(cmd)
	return err
}

// DialContext connects from this process straight to an IP address in the lab.
// It fits http.Transport. Names are refused, since the lab has no resolver.
func (l *Lab) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return dial(ctx, network, address)
}

// Listen opens a port in the lab's namespace, which guests reach at a network's HostIP.
func (l *Lab) Listen(network, address string) (net.Listener, error) {
	return listen(network, address)
}

func listen(network, address string) (net.Listener, error) {
	return inNamespace(func() (net.Listener, error) { return net.Listen(network, address) })
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	// Looking up a name would also move the dial to other threads, outside the namespace.
	if _, err := netip.ParseAddrPort(address); err != nil {
		return nil, fmt.Errorf("dial %q in the lab: want an IP address and a port: %w", address, err)
	}
	return inNamespace(func() (net.Conn, error) { return new(net.Dialer).DialContext(ctx, network, address) })
}

// inNamespace calls f on a thread in the lab's namespace. Sockets and processes that f makes stay there.
func inNamespace[T any](f func() (T, error)) (result T, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		// The thread stays locked, so it ends with this goroutine.
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// The main thread never ends, and the keeper kills a process whose main thread is inside.
			defer runtime.UnlockOSThread()
			result, err = inNamespace(f)
			return
		}
		if err = enterNamespace(); err == nil {
			result, err = f()
		}
	}()
	<-done
	return result, err
}

func enterNamespace() error {
	namespace, err := os.Open(namespaceFile)
	if err != nil {
		return fmt.Errorf("enter the lab's network: %w", err)
	}
	defer namespace.Close()
	return os.NewSyscallError("setns", unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET))
}
