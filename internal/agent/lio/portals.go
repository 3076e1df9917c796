package lio

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/agent/wire"
)

// listenAddresses returns what to listen on for these portals. A port is opened on every address if one of
// its portals is a DNS name, or if another target has it so: the kernel cannot mix that with single addresses.
func listenAddresses(portals, othersListenOn []string, wildcard string) (addresses []string) {
	everywhere := map[string]string{}
	for _, portal := range portals {
		host, port, _ := net.SplitHostPort(portal)
		if _, err := netip.ParseAddr(host); err != nil {
			everywhere[port] = net.JoinHostPort(wildcard, port)
		}
	}
	for _, other := range othersListenOn {
		host, port, _ := net.SplitHostPort(other)
		if addr, err := netip.ParseAddr(host); err == nil && addr.IsUnspecified() {
			everywhere[port] = other
		}
	}
	for _, portal := range portals {
		if _, port, _ := net.SplitHostPort(portal); everywhere[port] != "" {
			portal = everywhere[port]
		}
		if !slices.Contains(addresses, portal) {
			addresses = append(addresses, portal)
		}
	}
	return addresses
}

func (t *Target) wantedPortals() (portals []node) {
	var others []string
	for _, portal := range root.glob("iscsi/*/tpgt_*/np/*") {
		if portal != t.tpg.at("np", portal.name()) {
			others = append(others, portal.name())
		}
	}
	wildcard := "0.0.0.0"
	if node("/proc/net/if_inet6").exists() && node("/proc/sys/net/ipv6/bindv6only").read() == "0" {
		wildcard = "::"
	}
	for _, address := range listenAddresses(t.portals, others, wildcard) {
		portals = append(portals, t.tpg.at("np", address))
	}
	return portals
}

// openPortals fails only if no portal opens.
func (t *Target) openPortals() error {
	wanted := t.wantedPortals()
	keep := map[node]bool{}
	for _, portal := range wanted {
		keep[portal] = true
	}
	err := removeAll(t.tpg.glob("np/*"), keep)
	for _, portal := range wanted {
		if makeErr := portal.make(); makeErr != nil {
			err = errors.Join(err, fmt.Errorf("listen on %s: %w", portal.name(), makeErr))
		}
	}
	if !slices.ContainsFunc(wanted, node.exists) {
		return err
	}
	if err != nil {
		klog.ErrorS(err, "Could not open every portal")
	}
	return nil
}

func (t *Target) Health() (findings []wire.Finding) {
	if t.tpg.at("enable").read() != "1" {
		return []wire.Finding{{
			Severity: wire.Inaccessible, Reason: "TargetDown",
			Message: "iSCSI target " + t.name + " was disabled or removed: restart the agent",
		}}
	}
	for _, portal := range t.wantedPortals() {
		if !portal.exists() {
			findings = append(findings, wire.Finding{
				Severity: wire.Degraded, Reason: "PortalDown",
				Message: "the target does not listen on " + portal.name() + ": restart the agent, and read its log",
			})
		}
	}
	return findings
}
