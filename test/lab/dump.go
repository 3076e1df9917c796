package lab

import (
	"context"
	"fmt"
	"io"
	"testing"
	"time"
)

const dumpTimeout = 20 * time.Second

// DumpOnFailure adds Dump to the test's output if it fails.
func (l *Lab) DumpOnFailure(t testing.TB) {
	t.Cleanup(func() {
		if t.Failed() {
			l.Dump(context.Background(), t.Output())
		}
	})
}

// Dump writes the end of each machine's console, kernel log, journal and daemon logs.
func (l *Lab) Dump(ctx context.Context, w io.Writer) {
	// sshd logs each try to reach a daemon that is restarting, which looks like a fault and is none.
	const script = `dmesg | tail -n 40
		[[ ! -d /run/systemd/journal ]] || journalctl --lines 60 --no-hostname _TRANSPORT={journal,stdout,syslog}
		tail -v -n 40 "$1"/*.log | grep -v '^connect to .* failed: '`
	for _, vm := range l.Machines() {
		if !exists(vm.process().LogFile()) {
			continue
		}
		fmt.Fprintf(w, "===== %s: console\n%s\n", vm.Name, vm.process().Tail(30))
		logs, err := vm.Exec(ctx, Command{Argv: Shell(script, logDir), Timeout: dumpTimeout})
		fmt.Fprintf(w, "===== %s: dmesg and daemons\n%s\n", vm.Name, logs)
		if err != nil {
			fmt.Fprintln(w, err)
		}
	}
}
