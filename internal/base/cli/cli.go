// Package cli gives both programs the same signals, error lines and exit codes.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/base/version"
)

// The exit codes beside 0.
const (
	ExitFailed = 1
	ExitUsage  = 2
)

type failure struct{ error }

// Failed marks an error in a command's work. Any other error is one of usage.
func Failed(err error) error {
	if err == nil {
		return nil
	}
	return failure{err}
}

// ExitCode ends a program without a message, for a caller that reads meaning into the code.
type ExitCode int

func (c ExitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// Main runs a program until it ends or is told to, and exits.
func Main(root *cobra.Command, args []string) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	code := Run(ctx, root, args, os.Stdout, os.Stderr)
	klog.Flush()
	os.Exit(code)
}

// Run returns the exit code.
func Run(ctx context.Context, root *cobra.Command, args []string, stdout, stderr io.Writer) int {
	root.Version, root.SilenceErrors, root.SilenceUsage = version.String(), true, true
	root.SetVersionTemplate(root.Name() + " {{.Version}}\n")
	root.SetArgs(append([]string{}, args...))
	root.SetOut(stdout)
	root.SetErr(stderr)
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[ExitCode](err); ok {
		return int(code)
	}
	// An error may quote an array or a cluster.
	printer := report.NewPrinter(stderr)
	for line := range strings.SplitSeq(fmt.Sprintf("%s: %v", root.DisplayName(), err), "\n") {
		printer.Line(report.Plain, "%s", strings.ReplaceAll(line, "\t", "  "))
	}
	if errors.As(err, &failure{}) {
		return ExitFailed
	}
	printer.Line(report.Plain, "Run '%s --help' for usage.", command.CommandPath())
	return ExitUsage
}
