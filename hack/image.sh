#!/usr/bin/env bash
# Builds the Dockerfile into dist/lunar-image.tar without a container registry. Its base images are
# made here, from Debian's packages and this machine's Go. IMAGE sets the name inside the archive.
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

need buildah mmdebstrap go
((EUID == 0)) || die "building the base images needs root; with a registry in reach, use docker build instead"

image=${IMAGE:-localhost/lunar:dev}
version=$(release)
store=$cache/driver-image
# Raise the tag when the recipes below change.
base_image=localhost/lunar-base:1
go_image=localhost/lunar-go:1

# The vfs driver and chroot isolation work inside a container too.
buildah() { command buildah --root "$store/root" --runroot "$store/run" --storage-driver vfs "$@"; }

make_base_images() {
	local container
	say "making the base images"
	printf 'path-exclude=/usr/share/%s/*\n' doc info locale man >"$store/slim"
	echo 'path-include=/usr/share/doc/*/copyright' >>"$store/slim"
	# Merging /usr beforehand keeps Perl out. mmdebstrap itself expands the $1.
	# shellcheck disable=SC2016
	unshare --mount mmdebstrap --quiet --mode=root --variant=apt --dpkgopt="$store/slim" \
		--hook-dir=/usr/share/mmdebstrap/hooks/merged-usr \
		--customize-hook='truncate --size=0 "$1/etc/hostname" "$1/etc/resolv.conf"' \
		bookworm "$store/base.tar" ${LUNAR_LAB_MIRROR:+"$LUNAR_LAB_MIRROR"}
	container=$(buildah from scratch)
	buildah add --quiet "$container" "$store/base.tar" /
	rm "$store/base.tar"
	buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
	buildah commit --quiet --rm "$container" "$base_image"

	# Go itself and its caches are mounted in at build time.
	container=$(buildah from --pull-never "$base_image")
	buildah config --env PATH=/mnt/go/bin:/usr/bin:/bin --env GOMODCACHE=/mnt/modules --env GOCACHE=/mnt/cache \
		--env GOPROXY=off "$container"
	buildah commit --quiet --rm "$container" "$go_image"
}

mkdir -p "$store" dist "$(go env GOCACHE)"
exec 9>"$store/lock"
flock 9
buildah inspect --type image "$go_image" &>/dev/null || make_base_images >/dev/null

say "building $image, version $version"
go mod download
buildah build --isolation chroot --pull-never --layers --tag "$image" \
	--build-arg GO_IMAGE="$go_image" --build-arg BASE_IMAGE="$base_image" --build-arg VERSION="$version" \
	--build-arg TARGETARCH="$(go env GOHOSTARCH)" \
	--volume "$(go env GOROOT):/mnt/go:ro" --volume "$(go env GOMODCACHE):/mnt/modules" \
	--volume "$(go env GOCACHE):/mnt/cache" .

rm -f dist/lunar-image.tar
buildah push --quiet "$image" "docker-archive:dist/lunar-image.tar:$image"
# A build that failed leaves its container behind.
buildah rm --all >/dev/null
buildah rmi --prune >/dev/null
say "wrote dist/lunar-image.tar"
