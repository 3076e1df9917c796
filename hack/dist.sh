#!/usr/bin/env bash
# Builds a release into dist/: for each of $ARCHES an archive of both programs and a .deb of the agent,
# then the chart and the checksums.
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

need go tar dpkg-deb sha256sum
umask 022
helm=$(hack/tool.sh helm)
version=$(release)
unit=deploy/systemd/array-agent.service
# File times come from the commit, so the same source gives the same archives.
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/out" dist

# package_agent ARCH BINARY
package_agent() {
	local root=$work/deb-$1
	install -D "$2" "$root/usr/bin/array-agent"
	install -D -m 644 LICENSE "$root/usr/share/doc/lunar-array-agent/copyright"
	mkdir -p "$root/lib/systemd/system"
	sed 's|/usr/local/bin/|/usr/bin/|' "$unit" >"$root/lib/systemd/system/array-agent.service"
	install -D hack/deb/postinst.sh "$root/DEBIAN/postinst"
	install -D hack/deb/prerm.sh "$root/DEBIAN/prerm"
	# Debian sorts a version with a tilde before the release itself.
	sed "s/@VERSION@/${version//-/\~}/; s/@ARCH@/$1/" hack/deb/control >"$root/DEBIAN/control"
	dpkg-deb --root-owner-group -Zxz --build "$root" "$work/out/lunar-array-agent_${version}_$1.deb" >/dev/null
}

for arch in ${ARCHES:-amd64 arm64}; do
	name=lunar_${version}_linux_$arch
	say "building $name"
	GOOS=linux GOARCH=$arch VERSION=$version hack/build.sh "$work/$name" -trimpath
	cp LICENSE "$unit" "$work/$name/"
	tar --directory "$work" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" \
		--create --gzip --file "$work/out/$name.tar.gz" "$name"
	package_agent "$arch" "$work/$name/array-agent"
done

"$helm" package "$chart" --version "$version" --app-version "$version" --destination "$work/out" >/dev/null
(cd "$work/out" && sha256sum lunar* >SHA256SUMS)
rm -f dist/lunar_*.tar.gz dist/lunar-*.tgz dist/lunar-array-agent_*.deb
mv "$work"/out/* dist/
cat dist/SHA256SUMS
