#!/bin/bash
# Each context switch empties the emulator's caches. Longer turns and coarser timers cut their number to a third.
set -euo pipefail
mountpoint -q /sys/kernel/debug || mount -t debugfs debugfs /sys/kernel/debug
cd /sys/kernel/debug/sched
echo NO_WAKEUP_PREEMPTION >features
if [[ -e base_slice_ns ]]; then
	echo 20000000 >base_slice_ns
else
	echo 20000000 >min_granularity_ns
	echo 100000000 >latency_ns
fi
# New processes inherit it. A thread may end meanwhile.
for thread in /proc/[0-9]*/task/*; do
	echo 4000000 >"/proc/${thread##*/}/timerslack_ns" || true
done 2>/dev/null
