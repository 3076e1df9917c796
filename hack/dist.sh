#!/usr/bin/env bash
# Builds a release into dist/: for each of $ARCHES an archive of both programs and the agent's packages,
# then the chart and the checksums. IMAGE_REPOSITORY becomes the chart's default image.
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

need go tar sha256sum
umask 022
version=$(release)
unit=deploy/systemd/array-agent.service
# File times come from the commit, so the same source gives the same archives.
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/out" dist

hack/package-chart.sh "$work/out"
for arch in ${ARCHES:-amd64 arm64}; do
	name=lunar_${version}_linux_$arch
	say "building $name"
	GOOS=linux GOARCH=$arch VERSION=$version hack/build.sh "$work/$name" -trimpath
	cp LICENSE "$unit" "$work/$name/"
	tar --directory "$work" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" \
		--create --gzip --file "$work/out/$name.tar.gz" "$name"
	hack/package-agent.sh "$work/$name/array-agent" "$arch" "$work/out"
done

(cd "$work/out" && sha256sum lunar* >SHA256SUMS)
rm -f dist/lunar_*.tar.gz dist/lunar-*.tgz dist/lunar-array-*_*.{deb,rpm}
mv "$work"/out/* dist/
cat dist/SHA256SUMS
