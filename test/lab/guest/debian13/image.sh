#!/bin/sh
# Builds the disk, kernel and boot files of the guests with systemd in the current directory.
# With the argument "pair" they are a pair's machines, which have the cluster's packages and no initiator.
# The hooks are expanded by mmdebstrap, which passes the new root as $1.
# shellcheck disable=SC2016
set -eu

packages=linux-image-amd64,systemd-sysv,dbus,linux-sysctl-defaults,apt,sudo
packages=$packages,udev,kmod,mount,busybox-static,openssh-server,iproute2,procps,nftables,fdisk
packages=$packages,e2fsprogs,xfsprogs
if [ "${1:-}" = pair ]; then
	packages=$packages,dmsetup,drbd-utils,pacemaker,pacemaker-cli-utils,resource-agents,corosync-qdevice,sbd,corosync-qnetd
else
	packages=$packages,open-iscsi,multipath-tools,sg3-utils,lvm2,thin-provisioning-tools
	packages=$packages,cryptsetup-bin,containerd,runc,fio,tgt,ceph-iscsi,tcmu-runner,ceph-common
fi

{
	echo force-unsafe-io
	for path in doc man info locale; do
		echo "path-exclude=/usr/share/$path/*"
	done
	for path in sound drivers/gpu drivers/media drivers/infiniband drivers/iio drivers/usb \
		drivers/staging drivers/net/wireless drivers/net/ethernet; do
		echo "path-exclude=/usr/lib/modules/*/kernel/$path/*"
	done
} >dpkg.conf

# The lab makes its own initramfs, so Debian's slow generator is switched off.
mmdebstrap --mode=root --variant=essential --architectures=amd64 --include="$packages" \
	--dpkgopt=./dpkg.conf --aptopt='Acquire::Retries "3"' \
	--essential-hook='chroot "$1" dpkg-divert --local --rename /usr/sbin/update-initramfs' \
	--essential-hook='ln -s /bin/true "$1/usr/sbin/update-initramfs"' \
	trixie root ${LUNAR_LAB_MIRROR:+"$LUNAR_LAB_MIRROR"}

release=$(ls root/usr/lib/modules)
mv "root/boot/vmlinuz-$release" vmlinuz
cp root/usr/bin/busybox busybox

# What it takes to mount the disk, numbered in load order.
mkdir modules
chroot root modprobe --all --show-depends --set-version "$release" virtio_pci virtio_blk crc32c_generic ext4 |
	awk '$1 == "insmod" && !seen[$2]++ { print 100 + n++, $2 }' |
	while read -r order path; do
		./busybox xzcat "root$path" >"modules/$order-$(basename "$path" .xz)"
	done

mke2fs -q -t ext4 -m 0 -d root disk.raw 12G
rm -rf --one-file-system root dpkg.conf
