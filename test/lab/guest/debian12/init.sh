#!/bin/sh
# Process 1 of a guest. It stands in for systemd, which takes minutes to boot under emulation.
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin
read -r name </etc/hostname
hostname "$name"

mkdir -p /dev/pts /dev/shm /etc/lab/boot.d /etc/lab/daemons /var/log/lab
busybox mount -t proc proc /proc
busybox mount -t sysfs sys /sys
busybox mount -t devpts -o gid=5,mode=620 devpts /dev/pts
busybox mount -t tmpfs shm /dev/shm
busybox mount -t tmpfs -o mode=755 run /run
busybox mount -t cgroup2 cgroup2 /sys/fs/cgroup
busybox mount --make-rshared /
mkdir -p /run/lab /run/lock /run/sshd
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
ln -sf /proc/self/mounts /etc/mtab

echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
modprobe -a virtio_net virtio_rng loop dm_mod
ip -batch /etc/lab/network

/lib/systemd/systemd-udevd --daemon --resolve-names=never
udevadm trigger --action=add --subsystem-match=block --sysname-match='vd*'

if [ "$name" = array ]; then
	modprobe -a target_core_mod target_core_iblock target_core_file iscsi_target_mod dm_thin_pool
	busybox mount -t configfs configfs /sys/kernel/config
	udevadm settle
	vgchange --activate y
else
	modprobe -a iscsi_tcp sd_mod scsi_dh_alua dm_multipath dm_service_time
	lab-daemon start iscsid
	lab-daemon start multipathd
	until multipathd show daemon 2>/dev/null | grep -q -e idle -e running; do sleep 1; done
	iscsiadm --mode node --loginall=automatic 2>/dev/null &
fi

for hook in /etc/lab/boot.d/*; do
	if [ -x "$hook" ]; then
		timeout --foreground 120 "$hook" || echo "boot hook $hook failed"
	fi
done

# sshd comes last, so a guest that answers has finished booting.
/usr/sbin/sshd -f /etc/lab/sshd_config -E /var/log/lab/sshd.log
echo "$name is up"

# Waiting also reaps orphans.
while :; do
	sleep infinity &
	wait
done
