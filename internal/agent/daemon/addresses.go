package daemon

import (
	"net"
	"net/netip"
	"regexp"
	"slices"
)

// localOnly matches the interfaces of container and VM networks, which other hosts cannot reach.
var localOnly = regexp.MustCompile(`^(docker|br-|virbr|veth|cni|flannel|cali|cilium|lxc|lxd|podman|kube-|tunl|nodelocal)`)

// hostAddresses returns the addresses that other hosts may reach this one under.
func hostAddresses() (addresses []netip.Addr) {
	interfaces, _ := net.Interfaces()
	for _, device := range interfaces {
		if device.Flags&net.FlagUp == 0 || device.Flags&net.FlagLoopback != 0 || localOnly.MatchString(device.Name) {
			continue
		}
		networks, _ := device.Addrs()
		for _, network := range networks {
			if prefix, err := netip.ParsePrefix(network.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
				addresses = append(addresses, prefix.Addr())
			}
		}
	}
	return addresses
}

// defaultPortals keeps to one address family, so that one link does not pass for two paths.
func defaultPortals(addresses []netip.Addr) (portals []string) {
	hasIPv4 := slices.ContainsFunc(addresses, netip.Addr.Is4)
	for _, addr := range addresses {
		if addr.Is4() == hasIPv4 {
			portals = append(portals, addr.String())
		}
	}
	return portals
}

func hostOf(hostPort string) string {
	host, _, _ := net.SplitHostPort(hostPort)
	return host
}
