#!/bin/sh
# Adds this host's GNU dd to ./root, since busybox's lacks oflag=nocache, and dash, since busybox's shell
# would run its own dd all the same.
set -eu
rm root/bin/dd root/bin/sh
cp /bin/dd root/bin/dd
cp /bin/dash root/bin/sh
ldd /bin/dd /bin/dash | grep -o '/lib[^ ]*' | sort -u | xargs cp --parents --dereference --target-directory=root
chroot root sh -c 'echo works | dd of=/tmp/check oflag=nocache && rm /tmp/check'
