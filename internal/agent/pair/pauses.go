package pair

import (
	"encoding/json"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lunar-csi/lunar/internal/base/atomicfile"
	"github.com/lunar-csi/lunar/internal/host/blockdev"
)

// A hypervisor that pauses a machine stops its watchdog and its uptime, but not its hardware clock. So the boot seems
// to have been later than it was, which is all that tells such a host that its peer may have gone on without it.
const (
	clockFile = "/run/array-agent-clock"
	// longPause is the watchdog's time-out. The peer waits twice that before it goes on.
	longPause = 10 * time.Second
	// proofOfPeer is how long DRBD must have stayed connected after a pause, since it notices a dead connection late.
	proofOfPeer = 30 * time.Second
)

// clockNote is what the link's last monitor saw.
type clockNote struct {
	// Boot is when the hardware clock puts the boot.
	Boot time.Duration
	// Woken is the uptime at which a pause was first seen.
	Woken time.Duration
}

func (n clockNote) missed(boot time.Duration) bool { return n.Boot != 0 && boot-n.Boot >= longPause }

func (n clockNote) next(boot, uptime time.Duration, connected bool) clockNote {
	switch {
	case !n.missed(boot), connected && n.Woken != 0 && uptime-n.Woken >= proofOfPeer:
		return clockNote{Boot: boot}
	case n.Woken == 0:
		n.Woken = uptime
	}
	return n
}

// readClocks returns no time of boot on a machine without a hardware clock.
func readClocks() (note clockNote, boot, uptime time.Duration) {
	text, _ := os.ReadFile(clockFile)
	_ = json.Unmarshal(text, &note)
	var now unix.Timespec
	seconds, err := strconv.ParseInt(blockdev.ReadAttribute("/sys/class/rtc/rtc0/since_epoch"), 10, 64)
	if err != nil || unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) != nil {
		return note, 0, 0
	}
	uptime = time.Duration(now.Nano())
	return note, time.Duration(seconds)*time.Second - uptime, uptime
}

// hasMissedTime reports whether this host has been paused, and not met its peer since.
func hasMissedTime() bool {
	note, boot, _ := readClocks()
	return note.missed(boot)
}

func noteTime(connected bool) error {
	note, boot, uptime := readClocks()
	if boot == 0 {
		return nil
	}
	text, err := json.Marshal(note.next(boot, uptime, connected))
	if err != nil {
		return err
	}
	return atomicfile.Write(clockFile, text, 0o600)
}
