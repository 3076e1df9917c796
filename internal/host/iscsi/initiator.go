// Package iscsi logs in to and out of targets through the host's own open-iscsi, and reads sessions from sysfs.
package iscsi

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/csi/reason"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
	"github.com/lunar-csi/lunar/internal/host/hostlock"
	"github.com/lunar-csi/lunar/pkg/array"
)

// How long a session that exists, on a portal that answers, gets to reconnect by itself.
const reconnectTimeout = 20 * time.Second

// Initiator makes sessions under one name. It shares those that others made, and ends only its own.
type Initiator struct {
	Name string

	// A login shares its target's lock and holds its portal's; a logout holds the target's alone.
	// They hold among all of the host's Lunar processes.
	locks hostlock.Set
}

// TargetKey names a target among the host's locks and marks.
func TargetKey(target string) string { return "target " + strings.ToLower(target) }

// Login returns a live session to the portal, making one if need be.
func (i *Initiator) Login(ctx context.Context, target, portal string, chap array.CHAP) (Session, error) {
	addresses, err := resolve(ctx, portal)
	if err != nil {
		return Session{}, array.Errorf(array.ErrUnavailable, reason.Unreachable+": %w", err)
	}
	// Under the lock, a session that is up is not one that is just being ended.
	unlockTarget, err := i.locks.Share(ctx, TargetKey(target))
	if err != nil {
		return Session{}, err
	}
	session, exists := sessionAt(target, addresses...)
	up := exists && session.Up()
	unlockTarget()
	if up {
		return session, nil
	}
	address, err := firstReachable(ctx, addresses)
	if err != nil {
		return Session{}, array.Errorf(array.ErrUnavailable, reason.Unreachable+": %w", err)
	}
	// A login that has begun keeps its locks until it ends, even if the caller cannot wait.
	return wait.Value(ctx, func() (Session, error) { return i.establish(ctx, target, address, chap) })
}

// lockPortal takes the locks of a login.
func (i *Initiator) lockPortal(ctx context.Context, target string, address netip.AddrPort) (unlock func(), err error) {
	unlockTarget, err := i.locks.Share(ctx, TargetKey(target))
	if err != nil {
		return nil, err
	}
	unlockPortal, err := i.locks.Lock(ctx, "portal "+address.String()+" of "+TargetKey(target))
	if err != nil {
		unlockTarget()
		return nil, err
	}
	return func() {
		unlockPortal()
		unlockTarget()
	}, nil
}

func (i *Initiator) establish(ctx context.Context, target string, address netip.AddrPort, chap array.CHAP) (Session, error) {
	unlock, err := i.lockPortal(ctx, target, address)
	if err != nil {
		return Session{}, err
	}
	defer unlock()

	session, exists := sessionAt(target, address)
	var dead error
	if exists {
		// Let the session reconnect by itself first: its credentials may be the right ones.
		live, err := awaitSession(ctx, target, address)
		if err == nil || ctx.Err() != nil || !owns(session) {
			return live, err
		}
		dead = err
	}
	chap, err = i.chooseCHAP(ctx, target, address, chap)
	if err != nil {
		return Session{}, err
	}
	if exists {
		if session.chap() == chap {
			return Session{}, dead
		}
		klog.InfoS("Replacing a dead session whose CHAP credentials are outdated", "target", target, "portal", address)
		if err := logout(ctx, sessionsAt(target, address)); err != nil {
			return Session{}, err
		}
	}
	if err := i.login(ctx, target, address, chap); err != nil {
		return Session{}, err
	}
	return awaitSession(ctx, target, address)
}

func (i *Initiator) login(ctx context.Context, target string, portal netip.AddrPort, chap array.CHAP) error {
	if err := removeEmptyRecord(target, portal); err != nil {
		return err
	}
	// An idle record for this portal, as a discovery leaves, would log in beside Lunar's and scan every LUN.
	if len(recordsAt(target, portal)) > 0 {
		switch err := deleteRecord(ctx, target, portal); {
		case hostexec.ExitCode(err) == exitSessionExists:
			// The record is not idle after all: the iscsiadm of a killed process has just logged in with it.
			return nil
		case err != nil:
			return err
		}
	}
	if err := onRecord(ctx, target, portal, "--op", "new"); err != nil {
		return err
	}
	made := recordsAt(target, portal)
	if len(made) != 1 {
		return fmt.Errorf("iscsiadm made a node record, but %d are under %v", len(made), databaseDirs)
	}
	if err := made[0].update(append(loginSettings(i.Name, chap), sessionSettings(made[0])...)); err != nil {
		return fmt.Errorf("write the node record: %w", err)
	}

	switch err := loginByRecord(ctx, target, portal, 1); hostexec.ExitCode(err) {
	case exitSessionExists:
		return nil
	case exitLoginRefused, exitLoginFatal:
		return i.refused(chap)
	default:
		return err
	}
}

func awaitSession(ctx context.Context, target string, portal netip.AddrPort) (session Session, err error) {
	ctx, cancel := context.WithTimeout(ctx, reconnectTimeout)
	defer cancel()
	err = wait.Until(ctx, func() (ok bool, _ error) {
		session, ok = sessionAt(target, portal)
		return ok && session.Up(), nil
	})
	if err != nil {
		return Session{}, array.Errorf(array.ErrUnavailable, "the portal answers, but its session is not logged in: see iscsid's log")
	}
	return session, nil
}

// OwnTargets returns the targets that Lunar has node records for.
func OwnTargets() []string {
	var targets []string
	for _, r := range ownRecords("*") {
		targets = append(targets, r.target())
	}
	slices.Sort(targets)
	return slices.Compact(targets)
}

// OwnSessions returns the sessions to a target that Lunar made.
func OwnSessions(target string) []Session {
	return slices.DeleteFunc(Sessions(target), func(s Session) bool { return !owns(s) })
}

// Leave ends Lunar's sessions to a target that have no disk left, and deletes their records, unless the
// target is needed. That is asked under the lock that logins take.
func (i *Initiator) Leave(ctx context.Context, target string, needed func() bool) error {
	if needed() {
		return nil
	}
	return wait.Call(ctx, func() error { return i.leave(ctx, target, needed) })
}

func (i *Initiator) leave(ctx context.Context, target string, needed func() bool) error {
	unlock, err := i.locks.Lock(ctx, TargetKey(target))
	if err != nil {
		return err
	}
	defer unlock()
	for _, r := range ownRecords(target) {
		sessions := sessionsAt(target, r.portal())
		if needed() || slices.ContainsFunc(sessions, func(s Session) bool { return len(s.Disks()) > 0 }) {
			continue
		}
		if err := logout(ctx, sessions); err != nil {
			return err
		}
		if err := deleteRecord(ctx, target, r.portal()); err != nil {
			return err
		}
	}
	return removeRemains(target)
}

func logout(ctx context.Context, sessions []Session) error {
	for _, session := range sessions {
		err := iscsiadm(ctx, "--mode", "session", "--sid", strconv.Itoa(session.ID), "--logout")
		if err != nil && session.attribute("state") != "" {
			return fmt.Errorf("log out of %s at %s: %w", session.Target, session.Portal, err)
		}
	}
	return nil
}

func sessionAt(target string, portals ...netip.AddrPort) (found Session, ok bool) {
	for _, session := range Sessions(target) {
		if slices.Contains(portals, session.Portal) && (!ok || session.Up()) {
			found, ok = session, true
		}
	}
	return found, ok
}

func recordsAt(target string, portal netip.AddrPort) []record {
	return slices.DeleteFunc(records(iscsid.Root(), target), func(r record) bool { return r.portal() != portal })
}

func ownRecords(target string) []record {
	return slices.DeleteFunc(records(iscsid.Root(), target), func(r record) bool { return !r.ours() })
}

func owns(session Session) bool {
	return slices.ContainsFunc(recordsAt(session.Target, session.Portal), record.ours)
}
