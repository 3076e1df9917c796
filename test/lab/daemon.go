package lab

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	// BootHooks is a directory in each guest. Its executables run in order at the end of a boot.
	BootHooks = "/etc/lab/boot.d"

	daemonDir = "/etc/lab/daemons"
	logDir    = "/var/log/lab"
)

var daemonName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]*$`)

// Daemon is a background program in a guest. Nothing restarts it when it ends.
// The nodes' own iscsid and multipathd are daemons of those names. Under systemd they are Debian's units,
// and iscsid's socket stops and starts with it.
type Daemon struct {
	Name string
	// Argv must stay in the foreground.
	Argv []string
	// Env holds KEY=VALUE pairs.
	Env []string
	// AtBoot starts it after every reboot too, until RemoveDaemon.
	AtBoot bool
}

func (d Daemon) script() string {
	return "#!/bin/sh\nexec env -- " + quote(slices.Concat(d.Env, d.Argv)) + "\n"
}

const startDaemonScript = `
name=$1 hook=` + BootHooks + `/50-$1 program=` + daemonDir + `/$1
[[ ! -e $program ]] || lab-daemon stop "$name"
cat >"$program"
chmod 755 "$program"
if $2; then
	printf '#!/bin/sh\nexec lab-daemon start %s\n' "$name" >"$hook"
	chmod 755 "$hook"
else
	rm -f "$hook"
fi
sync -f "$program"
lab-daemon start "$name"`

// StartDaemon starts d in place of any daemon of its name, without waiting for it to be ready.
// Its output is appended to /var/log/lab/NAME.log.
func (vm *VM) StartDaemon(ctx context.Context, d Daemon) error {
	if !daemonName.MatchString(d.Name) || len(d.Argv) == 0 {
		return fmt.Errorf("daemon %q needs a command, and a name of lower-case letters, digits and dashes", d.Name)
	}
	_, err := vm.Exec(ctx, Command{
		Argv:  Shell(startDaemonScript, d.Name, strconv.FormatBool(d.AtBoot)),
		Stdin: strings.NewReader(d.script()),
	})
	return err
}

// StopDaemon sends SIGTERM, then SIGKILL after 30 seconds, and waits for the daemon to end.
func (vm *VM) StopDaemon(ctx context.Context, name string) error {
	return vm.controlDaemon(ctx, "stop", name)
}

// KillDaemon sends SIGKILL to the daemon, but not to its children, and waits for it to end.
func (vm *VM) KillDaemon(ctx context.Context, name string) error {
	return vm.controlDaemon(ctx, "kill", name)
}

// ResumeDaemon starts a daemon again with its last command, unless it is running.
func (vm *VM) ResumeDaemon(ctx context.Context, name string) error {
	return vm.controlDaemon(ctx, "start", name)
}

// RemoveDaemon stops a daemon and deletes its boot hook and its log.
func (vm *VM) RemoveDaemon(ctx context.Context, name string) error {
	if err := vm.StopDaemon(ctx, name); err != nil {
		return err
	}
	_, err := vm.Script(ctx, `rm -f "$@"; sync -f /`, BootHooks+"/50-"+name, daemonDir+"/"+name, logDir+"/"+name+".log")
	return err
}

// DaemonRunning tells whether a daemon is alive.
func (vm *VM) DaemonRunning(ctx context.Context, name string) (bool, error) {
	const deadWithPIDFile, notRunning = 1, 3
	err := vm.controlDaemon(ctx, "status", name)
	if exit, ok := errors.AsType[*ExitError](err); ok && (exit.Status == deadWithPIDFile || exit.Status == notRunning) {
		return false, nil
	}
	return err == nil, err
}

// DaemonLog returns all that a daemon has printed, across restarts.
func (vm *VM) DaemonLog(ctx context.Context, name string) (string, error) {
	return vm.Run(ctx, "cat", logDir+"/"+name+".log")
}

func (vm *VM) controlDaemon(ctx context.Context, verb, name string) error {
	_, err := vm.Run(ctx, "lab-daemon", verb, name)
	return err
}
