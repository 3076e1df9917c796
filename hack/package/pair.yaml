# The .deb for each of a pair's two hosts, which has only dependencies. hack/package-agent.sh sets the variables.
name: lunar-array-pair
version: ${PACKAGE_VERSION}
version_schema: none
arch: ${PACKAGE_ARCH}
maintainer: The Lunar project
license: Apache-2.0
section: metapackages
priority: optional
description: |-
  what a host of a Lunar array pair needs
  Brings DRBD's tools, Pacemaker, Corosync and sbd. Set the hosts up with
  "array-agent pair init" and "array-agent pair join".
depends: [lunar-array-agent, drbd-utils, pacemaker (>= 3), pacemaker-cli-utils, resource-agents, corosync-qdevice, sbd, iproute2, psmisc]
contents:
  - {src: LICENSE, dst: /usr/share/doc/lunar-array-pair/copyright, file_info: {mode: 0644}}
