# The .deb for a pair's witness, which has only dependencies. hack/package-agent.sh sets the variables.
name: lunar-array-witness
version: ${PACKAGE_VERSION}
version_schema: none
arch: ${PACKAGE_ARCH}
maintainer: The Lunar project
license: Apache-2.0
section: metapackages
priority: optional
description: |-
  what the witness of a Lunar array pair needs
  Brings Corosync's quorum device. Set it up with "array-agent pair witness".
depends: [lunar-array-agent, corosync-qnetd]
contents:
  - {src: LICENSE, dst: /usr/share/doc/lunar-array-witness/copyright, file_info: {mode: 0644}}
