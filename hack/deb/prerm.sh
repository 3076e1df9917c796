#!/bin/sh
# Removing the package keeps the volumes and the agent's own files.
set -e
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
	systemctl disable --now array-agent.service
fi
