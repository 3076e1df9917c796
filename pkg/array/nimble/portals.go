package nimble

import (
	"context"
	"errors"
	"net"
	"slices"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

const iscsiPort = "3260"

type subnet struct {
	object
	AllowISCSI  bool   `json:"allow_iscsi"`
	DiscoveryIP string `json:"discovery_ip"`
}

type networkConfig struct {
	object
	Arrays []arrayPorts `json:"array_list"`
}

// arrayPorts are the network ports of one of the group's arrays.
type arrayPorts struct {
	Name  string `json:"name"`
	Ports []struct {
		Subnet string `json:"subnet_label"`
		DataIP string `json:"data_ip"`
	} `json:"nic_list"`
}

// portals returns where nodes log in to a volume. A discovery address gives one path for each subnet, which
// serves a volume's own target on several subnets. Otherwise each data port is a path.
func (b *backend) portals(ctx context.Context, v volume) ([]string, error) {
	all, err := list[subnet](ctx, b.api, subnets, nil)
	if err != nil {
		return nil, err
	}
	var names, addresses []string
	for _, s := range kit.Keep(all, func(s subnet) bool { return s.AllowISCSI }) {
		names, addresses = append(names, s.Name), append(addresses, s.DiscoveryIP)
	}
	discovery := portalsAt(addresses)
	if len(discovery) == 0 {
		return nil, array.Errorf(array.ErrUnsupported, "no subnet of the array allows iSCSI and has a discovery address: set one up there")
	}
	if len(discovery) > 1 && !v.groupScoped() {
		return discovery, nil
	}
	data, err := b.dataPortals(ctx, names, v.PoolID)
	if err != nil && !errors.Is(err, array.ErrDenied) {
		return nil, err
	}
	if len(data) == 0 {
		klog.FromContext(ctx).Error(err, "The array shows no data ports, so nodes get one path for each subnet")
		return discovery, nil
	}
	return data, nil
}

// dataPortals returns the ports on these subnets, of the arrays that hold a pool or, without one, of all.
func (b *backend) dataPortals(ctx context.Context, subnetNames []string, poolID string) ([]string, error) {
	active, err := list[networkConfig](ctx, b.api, networkConfigs, where("role", "active"))
	if err != nil || len(active) == 0 {
		return nil, err
	}
	arrays := active[0].Arrays
	if len(arrays) > 1 && poolID != "" {
		p, err := getLinked[pool](ctx, b.api, pools, poolID)
		if err != nil {
			return nil, err
		}
		arrays = kit.Keep(arrays, func(a arrayPorts) bool { return len(named(p.Arrays, a.Name)) > 0 })
	}
	var addresses []string
	for _, a := range arrays {
		for _, port := range a.Ports {
			if slices.Contains(subnetNames, port.Subnet) {
				addresses = append(addresses, port.DataIP)
			}
		}
	}
	return portalsAt(addresses), nil
}

// portalsAt leaves out the addresses that are not set.
func portalsAt(addresses []string) (portals []string) {
	for _, address := range addresses {
		if ip := net.ParseIP(address); ip != nil && !ip.IsUnspecified() {
			portals = append(portals, net.JoinHostPort(address, iscsiPort))
		}
	}
	return kit.Distinct(portals)
}
