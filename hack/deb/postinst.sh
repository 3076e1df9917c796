#!/bin/sh
# The agent cannot start before "array-agent init", so a first install leaves it off.
# An upgrade restarts it, which does not disturb I/O.
set -e
if [ "$1" = configure ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	systemctl try-restart array-agent.service
fi
