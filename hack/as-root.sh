#!/bin/sh
# Runs a command as root. Root keeps caches of its own, so it leaves no files in the user's.
set -eu
PATH=$PATH:/usr/sbin:/sbin
if [ "$(id -u)" -eq 0 ]; then
	exec "$@"
fi
exec sudo --set-home --preserve-env=CGO_ENABLED,GOFLAGS,GOPROXY,IMAGE,VERSION,LUNAR_LAB_GUEST,LUNAR_LAB_MIRROR env "PATH=$PATH" "$@"
