#!/usr/bin/env bash
# Installs the packages whose programs are missing, for each purpose given: unit, lint, lab, image, backups, packages, ssh.
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"
PATH=$PATH:/usr/sbin:/sbin

# Each is PROGRAM:PACKAGE.
wanted=()
for purpose; do
	case $purpose in
	unit) wanted+=(mke2fs:e2fsprogs mkfs.xfs:xfsprogs cryptsetup:cryptsetup-bin losetup:mount restic:restic) ;;
	lint) wanted+=(shellcheck:shellcheck gcc:build-essential) ;;
	lab) wanted+=(qemu-system-x86_64:qemu-system-x86 qemu-img:qemu-utils mmdebstrap:mmdebstrap ip:iproute2) ;;
	image) wanted+=(buildah:buildah mmdebstrap:mmdebstrap) ;;
	backups) wanted+=(rclone:rclone) ;;
	packages) wanted+=(dpkg:dpkg rpm:rpm) ;;
	ssh) wanted+=(ssh:openssh-client) ;;
	*) die "usage: $0 unit|lint|lab|image|backups|packages|ssh..." ;;
	esac
done

missing=()
for pair in "${wanted[@]}"; do
	command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
done
# Ubuntu lacks the keys that the Debian images are checked with.
if [[ ${wanted[*]} == *mmdebstrap* && ! -e /usr/share/keyrings/debian-archive-keyring.gpg ]]; then
	missing+=(debian-archive-keyring)
fi
((${#missing[@]})) || exit 0

command -v apt-get >/dev/null || die "install what Debian calls ${missing[*]}"
say "installing ${missing[*]}"
# One broken source need not matter, and the install fails if it does.
hack/as-root.sh apt-get update -qq || true
hack/as-root.sh env DEBIAN_FRONTEND=noninteractive \
	apt-get install -qq --yes --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"
