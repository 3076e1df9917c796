// Command array-agent turns a Linux host into an iSCSI array with a REST API.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/agent/daemon"
	"github.com/lunar-csi/lunar/internal/version"
)

const (
	exitFailed = 1
	exitUsage  = 2
)

// failure is an error of a command that was used rightly.
type failure struct{ error }

func failed(err error) error {
	if err == nil {
		return nil
	}
	return failure{err}
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	code := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	klog.Flush()
	os.Exit(code)
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:               "array-agent",
		Short:             "Turn this host into an iSCSI array for Lunar",
		Version:           version.String(),
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		RunE:              func(*cobra.Command, []string) error { return errors.New("name a command: init or serve") },
	}
	root.SetVersionTemplate("array-agent {{.Version}}\n")
	root.Flags().Bool("version", false, "print the version")
	root.AddCommand(initCommand(), serveCommand())
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)

	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(stderr, "array-agent:", err)
	if errors.As(err, new(failure)) {
		return exitFailed
	}
	fmt.Fprintf(stderr, "See %s --help.\n", command.CommandPath())
	return exitUsage
}

func initCommand() *cobra.Command {
	var setup daemon.Setup
	command := &cobra.Command{
		Use:   "init",
		Short: "Make the config, certificate and token, and print the block for the driver's config",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := setup.Complete(); err != nil {
				return err
			}
			block, err := setup.Init(command.Context())
			if err != nil {
				return failed(err)
			}
			command.PrintErrf("This host is set up, with the portals %s.\n"+
				"Start array-agent serve, and add this to the driver's config:\n\n", strings.Join(setup.Portals, ", "))
			_, err = fmt.Fprint(command.OutOrStdout(), block)
			return failed(err)
		},
	}
	flags := command.Flags()
	flags.StringVar(&setup.ConfigDir, "config-dir", daemon.DefaultConfigDir, "`directory` for the config, certificate and token")
	flags.StringVar(&setup.StateDir, "state-dir", daemon.DefaultStateDir, "`directory` for the records of volumes and grants")
	flags.StringVar(&setup.ThinPool, "thin-pool", "", "keep volumes in this LVM thin pool, as `VG/LV`")
	flags.StringVar(&setup.Directory, "directory", "", "keep volumes as files in this `directory` (default: pool, in the state directory)")
	flags.StringSliceVar(&setup.Portals, "portal", nil, "`host[:port]` that nodes log in to, once for each path (default: this host's addresses)")
	flags.StringVar(&setup.Listen, "listen", daemon.DefaultListen, "`[host]:port` of the REST API")
	flags.StringSliceVar(&setup.CertNames, "cert-name", nil, "one more `host` for the certificate; the first goes into the endpoint")
	flags.Float64Var(&setup.Overcommit, "overcommit", daemon.DefaultOvercommit, "the most that volumes' sizes may add up to, as a `ratio` of the pool's size")
	flags.StringVar(&setup.Name, "name", "san1", "the array's `name` in the printed block")
	command.MarkFlagsMutuallyExclusive("thin-pool", "directory")
	return command
}

func serveCommand() *cobra.Command {
	var configDir string
	command := &cobra.Command{
		Use:   "serve",
		Short: "Restore the exports and serve the REST API",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return failed(daemon.Serve(command.Context(), configDir))
		},
	}
	command.Flags().StringVar(&configDir, "config-dir", daemon.DefaultConfigDir, "`directory` that init wrote the config to")
	var logging flag.FlagSet
	klog.InitFlags(&logging)
	verbosity := logging.Lookup("v")
	verbosity.Usage = "log `level`: 2 shows each change, 4 each request and program"
	command.Flags().AddGoFlag(verbosity)
	return command
}
