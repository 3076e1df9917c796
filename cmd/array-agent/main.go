// Command array-agent turns a Linux host into an iSCSI array with a REST API.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/agent"
	"github.com/lunar-csi/lunar/internal/agent/daemon"
	"github.com/lunar-csi/lunar/internal/agent/embedded"
	"github.com/lunar-csi/lunar/internal/agent/wire"
	"github.com/lunar-csi/lunar/internal/base/cli"
)

func main() { cli.Main(rootCommand(), os.Args[1:]) }

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "array-agent",
		Short: "Turn this host into an iSCSI array for Lunar",
		RunE: func(*cobra.Command, []string) error {
			return errors.New("name a command: init or serve, status, grow, pair, or rebuild after a loss of state")
		},
	}
	root.Flags().Bool("version", false, "print the version")
	root.AddCommand(initCommand(), serveCommand(), afterStopCommand(), statusCommand(), growCommand(), rebuildCommand(), pairCommand())
	return root
}

// hostCommand returns a command that works on a host which init has set up.
func hostCommand(name, short string, run func(command *cobra.Command, configDir string) error) *cobra.Command {
	command := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs}
	configDir := command.Flags().String("config-dir", daemon.DefaultConfigDir, "`directory` that init wrote the config to")
	command.RunE = func(command *cobra.Command, _ []string) error { return run(command, *configDir) }
	return command
}

func serveCommand() *cobra.Command {
	command := hostCommand("serve", "Restore the exports and serve the REST API", func(command *cobra.Command, configDir string) error {
		member, err := memberAt(configDir)
		if err != nil {
			return err
		}
		var pairFindings func() []wire.Finding
		if member != nil {
			pairFindings = member.Watch(command.Context())
		}
		return cli.Failed(daemon.Serve(command.Context(), configDir, pairFindings))
	})
	var logging flag.FlagSet
	klog.InitFlags(&logging)
	verbosity := logging.Lookup("v")
	verbosity.Usage = "log `level`: 2 shows each change, 4 each request and program"
	command.Flags().AddGoFlag(verbosity)
	return command
}

func afterStopCommand() *cobra.Command {
	const short = "Make a killed agent's exports safe from a full pool, or end them at shutdown; the systemd unit runs this"
	return hostCommand("after-stop", short, func(command *cobra.Command, configDir string) error {
		return cli.Failed(daemon.AfterStop(command.Context(), configDir))
	})
}

func statusCommand() *cobra.Command {
	const short = "Show the pool, volumes, sessions and findings of the running agent, and a pair's roles and replication"
	return hostCommand("status", short, func(command *cobra.Command, configDir string) error {
		switch member, err := memberAt(configDir); {
		case err != nil:
			return err
		case member != nil:
			return cli.Failed(member.Status(command.Context(), command.OutOrStdout()))
		}
		return cli.Failed(daemon.Status(command.Context(), configDir, command.OutOrStdout()))
	})
}

func rebuildCommand() *cobra.Command {
	const short = "Rebuild lost or outdated records from the pool and the live exports, while the agent is stopped"
	var mockDir, serial, cluster string
	command := hostCommand("rebuild", short, func(command *cobra.Command, configDir string) error {
		serial, cluster = strings.ToLower(strings.TrimSpace(serial)), strings.TrimSpace(cluster)
		if serial != "" && !agent.ValidSerial(serial) {
			return fmt.Errorf("serial is %.64q: want 16 hex digits, as in the driver's config", serial)
		}
		rebuild, dir := daemon.Rebuild, configDir
		if mockDir != "" {
			rebuild, dir = embedded.Rebuild, mockDir
		}
		report, err := rebuild(command.Context(), dir, serial, cluster)
		if err != nil {
			return cli.Failed(err)
		}
		_, err = fmt.Fprintln(command.OutOrStdout(), strings.Join(report, "\n"))
		return cli.Failed(err)
	})
	flags := command.Flags()
	flags.StringVar(&mockDir, "mock", "", "rebuild the mock array in this `directory` instead")
	flags.StringVar(&serial, "serial", "", "the array's serial `number`, where the pool shows none or several")
	flags.StringVar(&cluster, "cluster", "", "the cluster's `name` for volumes and snapshots that have no record anywhere")
	command.MarkFlagsMutuallyExclusive("config-dir", "mock")
	return command
}
