package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/lunar-csi/lunar/internal/ops/repair"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

func repairCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "repair NAMESPACE/CLAIM [--apply]",
		Short: "Check a claim's filesystem, or take a snapshot and repair it",
		Long: "Runs e2fsck or xfs_repair in a Job. No pod may use the claim meanwhile.\n" +
			"Without --apply it changes nothing, and exits 1 if the filesystem is damaged. If it is interrupted, the same command goes on.",
		Example: "  csi-driver repair shop/data-db-0\n" +
			"  csi-driver repair shop/data-db-0 --apply",
	}
	f := addClaimFlags(command)
	var o repair.Options
	flags := command.Flags()
	flags.Lookup("apply").Usage = "take a snapshot, and repair"
	flags.StringVar(&o.SnapshotClass, "snapshot-class", "", "the `name` of a VolumeSnapshotClass (default: Lunar's default one)")
	flags.BoolVar(&o.NoSnapshot, "no-snapshot", false, "repair without a way back, as on an array that has no snapshots")
	flags.BoolVar(&o.ZeroLog, "zero-log", false, "discard an XFS log that cannot be replayed, with the changes in it")
	command.MarkFlagsMutuallyExclusive("snapshot-class", "no-snapshot")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if !f.apply && !f.abort && (o.NoSnapshot || o.ZeroLog) {
			return errors.New("--no-snapshot and --zero-log need --apply")
		}
		if err := checkObjectName("--snapshot-class", o.SnapshotClass); err != nil {
			return err
		}
		o.Claim, o.Apply, o.Abort, o.Out = f.claim, f.apply, f.abort, command.OutOrStdout()
		return f.inWorkspace(command, func(w *workspace.Workspace) error { return repair.Run(command.Context(), w, o) })
	}
	return command
}
