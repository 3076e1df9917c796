package main

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"github.com/lunar-csi/lunar/internal/ops/replace"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

func revertCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "revert NAMESPACE/CLAIM (--to SNAPSHOT | --to-volume VOLUME) [--apply]",
		Short: "Take a claim back to a snapshot, or to a volume that it had",
		Long: "The claim keeps its name, and its present volume is kept. No pod may use it meanwhile.\n" +
			"Without --apply it only prints the plan. If it is interrupted, the same command goes on.",
		Example: "  csi-driver revert shop/data-db-0 --to nightly --apply\n" +
			"  csi-driver revert shop/data-db-0 --to-volume pvc-7c1e --apply   # undo a revert, move or restore",
	}
	f := addClaimFlags(command)
	snapshot := command.Flags().String("to", "", "the `name` of a VolumeSnapshot of the claim")
	volume := command.Flags().String("to-volume", "", "the `name` of a PersistentVolume that was kept")
	again := command.Flags().Bool("again", false, "revert even if the claim was last reverted to this snapshot")
	command.MarkFlagsMutuallyExclusive("to", "to-volume")
	command.MarkFlagsMutuallyExclusive("again", "to-volume")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if *snapshot == "" && *volume == "" && !f.abort {
			return errors.New("name a snapshot with --to, or a volume with --to-volume")
		}
		if err := cmp.Or(checkObjectName("--to", *snapshot), checkObjectName("--to-volume", *volume)); err != nil {
			return err
		}
		return f.inWorkspace(command, func(w *workspace.Workspace) error {
			if *volume != "" {
				return replace.RevertToKept(command.Context(), w, f.request(command), *volume)
			}
			return replace.Revert(command.Context(), w, f.request(command), *snapshot, *again)
		})
	}
	return command
}
