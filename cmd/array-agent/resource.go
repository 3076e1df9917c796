package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lunar-csi/lunar/internal/agent/pair"
	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/internal/base/report"
)

// The exit codes of the Open Cluster Framework, beside 0 and 1.
const (
	ocfUnimplemented cli.ExitCode = 3
	ocfNotRunning    cli.ExitCode = 7
)

const ocfMetadata = `<?xml version="1.0"?>
<resource-agent name=%q version="1">
  <version>1.1</version>
  <shortdesc lang="en">Part of a pair of Lunar's array agent</shortdesc>
  <parameters/>
  <actions>
    <action name="start" timeout="300s"/>
    <action name="stop" timeout="90s"/>
    <action name="monitor" timeout="60s" interval="10s"/>
    <action name="meta-data" timeout="30s"/>
  </actions>
</resource-agent>
`

func resourceCommand() *cobra.Command {
	return &cobra.Command{
		Use: "resource array|link ACTION", Short: "Act as a resource agent; Pacemaker runs this", Hidden: true, Args: cobra.ExactArgs(2),
		RunE: func(command *cobra.Command, args []string) error {
			kind, action := args[0], args[1]
			if action == "meta-data" {
				_, err := fmt.Fprintf(command.OutOrStdout(), ocfMetadata, kind)
				return cli.Failed(err)
			}
			code, err := act(command.Context(), pair.Open(kind), action)
			if err != nil {
				// Pacemaker shows this line beside the failure.
				command.PrintErrf("ocf-exit-reason:%s\n", report.Escape(err.Error()))
				return cli.ExitCode(cli.ExitFailed)
			}
			return code
		},
	}
}

func act(ctx context.Context, resource pair.Resource, action string) (cli.ExitCode, error) {
	switch action {
	case "start":
		return 0, resource.Start(ctx)
	case "stop":
		return 0, resource.Stop(ctx)
	case "monitor":
		if running, err := resource.Monitor(ctx); err != nil || running {
			return 0, err
		}
		return ocfNotRunning, nil
	}
	return ocfUnimplemented, nil
}

func fencePeerCommand() *cobra.Command {
	command := memberCommand("fence-peer", "Wait until the other host cannot serve; DRBD runs this", func(command *cobra.Command, member pair.Member) error {
		verdict, err := member.FencePeer(command.Context())
		if err != nil {
			return cli.Failed(err)
		}
		return cli.ExitCode(verdict)
	})
	command.Hidden = true
	return command
}
