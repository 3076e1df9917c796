# shellcheck shell=bash
# What the scripts in hack/ share. Sourcing it moves to the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/lunar
chart=deploy/kubernetes/chart
mkdir -p "$cache"

say() { echo "==> $*" >&2; }

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

# need PROGRAM... stops unless each is installed.
need() {
	local program
	for program; do
		command -v "$program" >/dev/null || die "$program is not installed"
	done
}

# release prints $VERSION, else the tag of this commit, else the chart's version marked as unreleased.
release() {
	local version=${VERSION:-$(git describe --tags --exact-match --match 'v[0-9]*' 2>/dev/null)}
	if [[ -z $version ]]; then
		version=$(sed -n 's/^version: //p' "$chart/Chart.yaml")-dev$(git log -1 --format=.g%h 2>/dev/null || true)
	fi
	[[ $version =~ ^v?[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$ ]] || die "version '$version' is not like 1.2.3 or 1.2.3-rc.1"
	echo "${version#v}"
}
