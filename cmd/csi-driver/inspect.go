package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/ops/doctor"
	"github.com/lunar-csi/lunar/internal/ops/inspect"
	"github.com/lunar-csi/lunar/internal/ops/remote"
)

// inspectCommand is what the operator's commands run in the driver's pods. Its flags are those of serve, under the same names.
func inspectCommand() *cobra.Command {
	var (
		configFile string
		options    inspect.NodeOptions
	)
	array := inspection("array", "Report what the arrays hold for a claim", func(ctx context.Context, req inspect.ArrayRequest) (inspect.ArrayReport, error) {
		live, err := openToLook(configFile)
		if err != nil {
			return inspect.ArrayReport{}, err
		}
		defer live.Close()
		return inspect.Arrays(ctx, live, req), nil
	})
	array.Flags().StringVar(&configFile, "config", "", "the config `file`")

	node := inspection("node", "Report what this node has of a volume", func(ctx context.Context, req inspect.NodeRequest) (inspect.NodeReport, error) {
		// A stuck device must not leave one process behind for each question.
		return wait.Value(ctx, func() (inspect.NodeReport, error) { return inspect.Node(ctx, options, req) })
	})
	node.Flags().StringVar(&options.Endpoint, "endpoint", "", "the driver's CSI socket, as `unix://PATH`")
	node.Flags().StringVar(&options.KubeletDir, "kubelet-dir", "", "the kubelet's root `directory`")
	node.Flags().StringVar(&options.Initiator, "initiator", "", "the iSCSI initiator's `IQN` (default: the host's own)")

	command := &cobra.Command{Use: "inspect", Short: "Answer a request of an operator's command, in JSON on standard input", Hidden: true}
	command.AddCommand(array, node, sessionCommand(), arrayChecksCommand(), hostChecksCommand())
	command.AddCommand(lostInspections()...)
	return command
}

func inspection[Request, Report any](name, short string, answer func(context.Context, Request) (Report, error)) *cobra.Command {
	command := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs}
	timeout := command.Flags().Duration("timeout", 20*time.Second, "give up after this long")
	command.RunE = func(command *cobra.Command, _ []string) error {
		// Standard error is for the one line that the asking command shows.
		silenceLog(command)
		ctx, cancel := context.WithTimeout(command.Context(), *timeout)
		defer cancel()
		req, err := wait.Value(ctx, func() (Request, error) { return inspect.Decode[Request](command.InOrStdin()) })
		if err != nil {
			return cli.Failed(err)
		}
		report, err := answer(ctx, req)
		if err != nil {
			return cli.Failed(err)
		}
		return cli.Failed(inspect.Encode(command.OutOrStdout(), report))
	}
	return command
}

func sessionCommand() *cobra.Command {
	command := &cobra.Command{Use: "session --config FILE", Short: "Carry calls to the arrays until standard input ends", Args: cobra.NoArgs}
	configFile := command.Flags().String("config", "", "the config `file`")
	takeOver := command.Flags().Bool("take-over", false, "allow importing volumes, and giving them back")
	command.RunE = func(command *cobra.Command, _ []string) error {
		silenceLog(command)
		open := openToLook
		if *takeOver {
			open = notesNearby().openToChange
		}
		live, err := open(*configFile)
		if err != nil {
			return cli.Failed(err)
		}
		defer live.Close()
		return cli.Failed(remote.Serve(command.Context(), live, remote.Purpose(*takeOver), command.InOrStdin(), command.OutOrStdout()))
	}
	return command
}

func arrayChecksCommand() *cobra.Command {
	var configFile string
	command := inspection("array-checks", "Run doctor's checks of the arrays", func(ctx context.Context, _ struct{}) (doctor.Report, error) {
		live, err := openToLook(configFile)
		options := doctor.Options{ConfigError: err}
		if err == nil {
			defer live.Close()
			options.Arrays = live.Fleet().Arrays()
		}
		return doctor.Run(ctx, options), nil
	})
	command.Flags().StringVar(&configFile, "config", "", "the config `file`")
	return command
}

func hostChecksCommand() *cobra.Command {
	var host doctor.HostOptions
	command := inspection("host-checks", "Run doctor's checks of this node", func(ctx context.Context, req inspect.HostChecksRequest) (inspect.HostChecks, error) {
		return inspect.HostChecks{Checks: doctor.Node(ctx, host, req.Routes)}, nil
	})
	addHostFlags(command, &host)
	return command
}
