// Command lab starts, stops and enters the virtual machines that Lunar's suites run on.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/kube"
)

const usage = `usage:
  lab up [--kubernetes]        boot the lab, or also a cluster, and leave it up for suites to join
  lab down [--kubernetes]      remove the lab, or only its cluster
  lab image [--kubernetes]     build the machines' image, or also all that the cluster needs
  lab kubectl|helm ARG...      run that program against the cluster
  lab ssh VM SCRIPT            run a line of shell on array, node1, node2, or a pair's machine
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
	if status, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(status))
	}
	fmt.Fprintln(os.Stderr, err)
	if errors.Is(err, errUsage) {
		os.Exit(2)
	}
	os.Exit(1)
}

// exitStatus is the exit status of a command that has printed its own message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func run(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return errUsage
	}
	verb, args := args[0], args[1:]
	kubernetes := slices.Equal(args, []string{"--kubernetes"})
	switch {
	case verb == "up" && len(args) == 0:
		return up(ctx)
	case verb == "down" && len(args) == 0:
		return lab.Down(ctx)
	case verb == "image" && len(args) == 0:
		return image(ctx)
	case verb == "up" && kubernetes:
		return upKubernetes(ctx)
	case verb == "down" && kubernetes:
		return downKubernetes(ctx)
	case verb == "image" && kubernetes:
		return kube.Prepare(ctx)
	case verb == "kubectl" || verb == "helm":
		return client(ctx, verb, args)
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
	for _, vm := range l.Machines() {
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
		return exitStatus(exit.Status)
	}
	return err
}
