package iscsi

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"time"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/csi/reason"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
)

// Exit statuses of iscsiadm.
const (
	exitDatabase      = 6
	exitInvalid       = 7
	exitSessionExists = 15
	exitLoginFatal    = 19
	exitNoDaemon      = 20
	exitNothingFound  = 21
	exitLoginRefused  = 24
)

const (
	// A database that fails for longer than this is damaged, and not just changing.
	databaseTimeout = 10 * time.Second
	// Longer than iscsiadm waits for its database's lock and then for a login.
	iscsiadmTimeout = 2 * time.Minute
)

// loginGrace is the least time that iscsiadm gets to end by itself, once its session is up.
var loginGrace = time.Second

func deleteRecord(ctx context.Context, target string, portal netip.AddrPort) error {
	remove := func() error { return onRecord(ctx, target, portal, "--op", "delete") }
	err := remove()
	if hostexec.ExitCode(err) == exitInvalid {
		if err := relabelStaticRecords(target, portal); err != nil {
			return err
		}
		err = remove()
	}
	if hostexec.ExitCode(err) == exitNothingFound {
		return nil
	}
	return err
}

// relabelStaticRecords lets open-iscsi 2.1.9 to 2.1.11 delete an older version's static record. Their table of
// names is off by one: they refuse "static", and both write and read "fw" in its place.
func relabelStaticRecords(target string, portal netip.AddrPort) error {
	for _, r := range recordsAt(target, portal) {
		if r.get(discoveryTypeKey) != "static" {
			continue
		}
		if err := r.update([]setting{{discoveryTypeKey, "fw"}}); err != nil {
			return fmt.Errorf("write the node record: %w", err)
		}
	}
	return nil
}

// loginByRecord does not wait for iscsiadm once count sessions are up: with manual scan, iscsid 2.1.10 never answers it.
// By then iscsiadm has let go of its database, so it is safe to kill.
func loginByRecord(ctx context.Context, target string, portal netip.AddrPort, count int) error {
	lifetime, kill := context.WithCancel(context.WithoutCancel(ctx))
	defer kill()
	wasUp := false
	stop := wait.StartEvery(lifetime, loginGrace, func(context.Context) {
		up := len(slices.DeleteFunc(sessionsAt(target, portal), func(s Session) bool { return !s.Up() })) >= count
		if up && wasUp {
			kill()
		}
		wasUp = up
	})
	defer stop()
	err := retryOnDatabase(ctx, func() error { return iscsiadmUntil(lifetime, recordArgs(target, portal, "--login")...) })
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func onRecord(ctx context.Context, target string, portal netip.AddrPort, args ...string) error {
	return retryOnDatabase(ctx, func() error { return iscsiadm(ctx, recordArgs(target, portal, args...)...) })
}

func recordArgs(target string, portal netip.AddrPort, args ...string) []string {
	return append([]string{"--mode", "node", "--targetname", target, "--portal", portal.String()}, args...)
}

// retryOnDatabase tries again after a database failure. iscsiadm walks the records of all targets without a lock,
// and fails if Lunar or any other program deletes one meanwhile, even when it has done what it was asked.
func retryOnDatabase(ctx context.Context, run func() error) error {
	// The first try may wait out a stale lock, which takes longer than the retries may.
	err := run()
	if hostexec.ExitCode(err) != exitDatabase {
		return err
	}
	patience, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	gaveUp := wait.Until(patience, func() (bool, error) {
		err = run()
		return hostexec.ExitCode(err) != exitDatabase, nil
	})
	if gaveUp != nil {
		return fmt.Errorf("%w: check open-iscsi's node records on the node with iscsiadm --mode node", err)
	}
	return err
}

// iscsiadm is not cancelled with its caller. iscsid would carry on with a login that nothing guards any more, and
// a killed iscsiadm leaves its database locked.
func iscsiadm(ctx context.Context, args ...string) error {
	return iscsiadmUntil(context.WithoutCancel(ctx), args...)
}

func iscsiadmUntil(ctx context.Context, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, iscsiadmTimeout)
	defer cancel()
	if err := RemoveStaleLock(); err != nil {
		return err
	}
	_, err := hostexec.Command{Name: "iscsiadm", Args: args, Root: programRoot()}.Run(ctx)
	switch {
	case hostexec.ExitCode(err) == exitNoDaemon:
		return fmt.Errorf("%w: %s on the node", err, reason.StartISCSID)
	case err != nil && ctx.Err() == nil && DatabaseStuck():
		// The lock has grown stale while iscsiadm waited for it.
		return iscsiadmUntil(ctx, args...)
	}
	return adviseInstall(err)
}

func adviseInstall(err error) error {
	if errors.Is(err, exec.ErrNotFound) {
		return fmt.Errorf("%w: install open-iscsi (iscsi-initiator-utils on Red Hat) on the node", err)
	}
	return err
}
