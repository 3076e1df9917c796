package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/ops/blockcopy"
	"github.com/lunar-csi/lunar/internal/ops/repair"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

// jobCommand is what the operator's commands run in a pod, on raw block devices.
func jobCommand() *cobra.Command {
	command := &cobra.Command{Use: "job", Short: "Do the work of another command, inside its Job", Hidden: true}
	command.AddCommand(copyJob(), fsckJob(), openJob(), resticJob())
	return command
}

// newJob returns a subcommand whose result, or error, becomes its pod's termination message.
func newJob(use string, args int, work func(command *cobra.Command, args []string) (string, error)) *cobra.Command {
	return &cobra.Command{Use: use, Args: cobra.ExactArgs(args), RunE: func(command *cobra.Command, args []string) error {
		return cli.Failed(workspace.Conclude(work(command, args)))
	}}
}

func copyJob() *cobra.Command {
	var volumeID string
	command := newJob("copy SOURCE TARGET", 2, func(command *cobra.Command, paths []string) (string, error) {
		source, err := blockcopy.Open(paths[0], false)
		if err != nil {
			return "", err
		}
		defer source.Close()
		if volumeID != "" {
			if err := blockcopy.CheckFormatted(source, volumeID); err != nil {
				return "", err
			}
		}
		target, err := blockcopy.Open(paths[1], true)
		if err != nil {
			return "", err
		}
		defer target.Close()
		summary, err := blockcopy.Copy(command.Context(), target, source, command.OutOrStdout())
		return fmt.Sprintf("wrote %s of data, and verified all %s", report.Bytes(summary.DataBytes), report.Bytes(summary.Size)), err
	})
	command.Flags().StringVar(&volumeID, "formatted-as", "", "refuse a source that a node would still format as the volume with this `ID`")
	return command
}

func fsckJob() *cobra.Command {
	var fsck repair.Fsck
	command := newJob("fsck DEVICE", 1, func(command *cobra.Command, paths []string) (string, error) {
		fsck.Device, fsck.Log = paths[0], command.OutOrStdout()
		result, err := fsck.Run(command.Context())
		return result.Encode(), err
	})
	command.Flags().StringVar(&fsck.FSType, "fs-type", "", "ext4 or xfs (default: whichever it holds)")
	command.Flags().BoolVar(&fsck.Repair, "repair", false, "change the filesystem")
	command.Flags().BoolVar(&fsck.ZeroLog, "zero-log", false, "discard the log of XFS")
	return command
}

// openJob has nothing left to prove: that it runs means that the node has unlocked the volume.
func openJob() *cobra.Command {
	return newJob("open DEVICE", 1, func(_ *cobra.Command, paths []string) (string, error) {
		device, err := blockcopy.Open(paths[0], false)
		if err != nil {
			return "", err
		}
		return "opened " + report.Bytes(device.Size()), device.Close()
	})
}
