// Command lab starts, stops and enters the virtual machines that Lunar's suites run on.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/lunar-csi/lunar/test/lab"
)

const usage = `usage:
  lab up                       boot the lab and leave it up, for suites to join
  lab down                     remove it
  lab image                    build the machines' image and print its directory
  lab ssh VM SCRIPT            run a line of shell on array, node1 or node2
  lab ssh VM PROGRAM ARG...    run a program there, with its arguments as they are
  lab copy VM FILE PATH        copy a file to an absolute path there
  lab reboot VM                cut its power and boot it
  lab dump                     print the end of every console and log`

const sshTimeout = 15 * time.Minute

var errUsage = errors.New(usage)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err == nil {
		return
	}
	if status, ok := errors.AsType[guestStatus](err); ok {
		os.Exit(int(status))
	}
	fmt.Fprintln(os.Stderr, err)
	if errors.Is(err, errUsage) {
		os.Exit(2)
	}
	os.Exit(1)
}

// guestStatus is the exit status of a guest's command, which has printed its own message.
type guestStatus int

func (s guestStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func run(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return errUsage
	}
	switch verb, args := args[0], args[1:]; {
	case verb == "up" && len(args) == 0:
		return up(ctx)
	case verb == "down" && len(args) == 0:
		return lab.Down(ctx)
	case verb == "image" && len(args) == 0:
		return image(ctx)
	case verb == "dump" && len(args) == 0:
		return dump(ctx)
	case verb == "ssh" && len(args) >= 2:
		return onVM(args[0], func(vm *lab.VM) error { return ssh(ctx, vm, args[1:]) })
	case verb == "copy" && len(args) == 3:
		return onVM(args[0], func(vm *lab.VM) error { return vm.Copy(ctx, args[1], args[2]) })
	case verb == "reboot" && len(args) == 1:
		return onVM(args[0], func(vm *lab.VM) error { return vm.Reboot(ctx) })
	}
	return errUsage
}

func up(ctx context.Context) error {
	l, err := lab.Open(ctx)
	if err != nil {
		return err
	}
	return errors.Join(l.LeaveUp(), l.Close())
}

func image(ctx context.Context) error {
	dir, err := lab.Image(ctx)
	if err == nil {
		fmt.Println(dir)
	}
	return err
}

func dump(ctx context.Context) error {
	l, err := lab.Join()
	if err != nil {
		return err
	}
	l.Dump(ctx, os.Stdout)
	return l.Close()
}

func onVM(name string, do func(*lab.VM) error) error {
	l, err := lab.Join()
	if err != nil {
		return err
	}
	defer l.Close()
	for _, vm := range l.VMs() {
		if strings.EqualFold(vm.Name, name) {
			return do(vm)
		}
	}
	return fmt.Errorf("there is no machine %q\n%w", name, errUsage)
}

func ssh(ctx context.Context, vm *lab.VM, argv []string) error {
	if len(argv) == 1 {
		argv = []string{"bash", "--norc", "-c", argv[0]}
	}
	_, err := vm.Exec(ctx, lab.Command{Argv: argv, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Timeout: sshTimeout})
	if exit, ok := errors.AsType[*lab.ExitError](err); ok {
		return guestStatus(exit.Status)
	}
	return err
}
