#!/usr/bin/env bash
# Packs a built array-agent and its unit into a .deb and an .rpm, beside the two .debs that bring what a pair needs.
# Relative paths start at the repository's root.
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

(($# == 3)) || die "usage: $0 PROGRAM amd64|arm64 DIRECTORY"
program=$1 arch=$2 out=$3
nfpm=$(hack/tool.sh nfpm)
version=$(release)

unit=$(mktemp)
trap 'rm -f "$unit"' EXIT
sed 's|/usr/local/bin/|/usr/bin/|' deploy/systemd/array-agent.service >"$unit"

# Both formats sort a version with a tilde before the release itself.
export PACKAGE_VERSION=${version//-/\~} PACKAGE_ARCH=$arch PACKAGE_PROGRAM=$program PACKAGE_UNIT=$unit
for format in deb rpm; do
	"$nfpm" package --config hack/package/nfpm.yaml --target "$out/lunar-array-agent_${version}_$arch.$format" >/dev/null
done
for role in pair witness; do
	"$nfpm" package --config "hack/package/$role.yaml" --target "$out/lunar-array-${role}_${version}_$arch.deb" >/dev/null
done
