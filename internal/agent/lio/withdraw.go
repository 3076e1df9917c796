package lio

import (
	"errors"
	"fmt"
)

// hostSessions holds the sessions that this host has as an initiator. Tests replace it.
var hostSessions configPath = "/sys/class/iscsi_session"

// Listening reports whether the array's first target takes logins.
func (t *Target) Listening() bool { return t.tpg(0).enabled() && len(t.tpg(0).glob("np/*")) > 0 }

// ClosePortals lets nobody log in any more. The sessions that there are go on.
func (t *Target) ClosePortals() error {
	if err := removeAll(t.globTargets("np/*"), nil); err != nil {
		return fmt.Errorf("close the portals: %w", err)
	}
	return nil
}

// Withdraw takes all exports out of the kernel, for a host that shuts down or hands over. Restore brings them back.
// The sessions end before any LUN goes, so that a node sees an outage, which it waits out, and not a fence.
func (t *Target) Withdraw() error {
	// Ending a session waits for its commands, which a paused gate would hold.
	t.devices.Split()
	if err := t.ClosePortals(); err != nil {
		return err
	}
	for _, number := range t.liveTargets() {
		if err := t.tpg(number).set(setting{"enable", "0"}); err != nil {
			return fmt.Errorf("end the sessions of %s: %w", t.targetName(number), err)
		}
	}
	return t.prune(nil, nil)
}

// WithdrawForShutdown leaves the exports to a host that uses them itself, since no other host is going to serve them.
func (t *Target) WithdrawForShutdown() error {
	for _, name := range hostSessions.glob("*/targetname") {
		if _, ours := targetNumber(t.name, name.read()); ours {
			return errors.New("this host is logged in to its own array, and may have yet to unmount the volumes")
		}
	}
	return t.Withdraw()
}
