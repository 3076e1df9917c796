// Command csi-driver is Lunar's CSI driver, with its operator commands.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/version"
)

const (
	exitFailed = 1
	exitUsage  = 2
)

var commands = []func() *cobra.Command{serveCommand, checkConfigCommand, selftestCommand}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	code := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	klog.Flush()
	os.Exit(code)
}

// failure is an error in a command's work. Any other error is one of usage.
type failure struct{ error }

func failed(err error) error {
	if err == nil {
		return nil
	}
	return failure{err}
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := rootCommand()
	root.SetArgs(append([]string{}, args...))
	root.SetOut(stdout)
	root.SetErr(stderr)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintf(stderr, "csi-driver: %v\n", err)
	if errors.As(err, &failure{}) {
		return exitFailed
	}
	fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", command.CommandPath())
	return exitUsage
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:               "csi-driver",
		Short:             "Lunar, a Kubernetes CSI driver for iSCSI arrays",
		Version:           version.String(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{HiddenDefaultCmd: true},
		RunE: func(*cobra.Command, []string) error {
			return errors.New("name a command, such as serve or selftest")
		},
	}
	root.SetVersionTemplate("csi-driver {{.Version}}\n")
	logFlags := flag.NewFlagSet("klog", flag.ContinueOnError)
	klog.InitFlags(logFlags)
	verbosity := logFlags.Lookup("v")
	verbosity.Usage = "log `level`: 0 shows changes and failures, 4 every call"
	root.PersistentFlags().AddGoFlag(verbosity)
	for _, command := range commands {
		root.AddCommand(command())
	}
	return root
}
