#!/bin/sh
# The end of a boot under systemd.
mkdir -p /etc/lab/boot.d /etc/lab/daemons /var/log/lab
read -r name </etc/hostname

# udev activates the volume groups too, but in its own time, and nothing starts a daemon again that came too soon.
if [ "$name" = array ]; then
	udevadm settle
	vgchange --activate y
fi

for hook in /etc/lab/boot.d/*; do
	if [ -x "$hook" ]; then
		timeout --foreground 120 "$hook" || echo "boot hook $hook failed"
	fi
done
