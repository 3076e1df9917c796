#!/bin/sh
# Pods have addresses on the management network. The node answers ARP for them, so that
# no machine needs a route or NAT.
set -e
modprobe -a overlay veth
sysctl -q net.ipv4.conf.eth0.forwarding=1 net.ipv4.conf.eth0.proxy_arp=1 net.ipv4.neigh.eth0.proxy_delay=0
# A power cut leaves these caches empty, and containerd then cannot remove their pods' sandboxes.
rm -rf /var/lib/cni
