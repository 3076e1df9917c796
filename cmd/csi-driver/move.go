package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/lunar-csi/lunar/internal/ops/replace"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

func moveCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "move NAMESPACE/CLAIM --to-class CLASS [--apply]",
		Short: "Copy a claim's volume to another class or array",
		Long: "The claim keeps its name, filesystem and encryption, and its present volume is kept. No pod may use it meanwhile.\n" +
			"Without --apply it only prints the plan. If it is interrupted, the same command goes on.",
		Example: "  csi-driver move shop/data-db-0 --to-class lunar-san2 --apply",
	}
	f := addClaimFlags(command)
	class := command.Flags().String("to-class", "", "the `name` of a StorageClass")
	var luksSecret objectName
	command.Flags().Var(&luksSecret, "luks-secret", "a Secret with an encrypted volume's passphrase and the new array's CHAP (default: the volume's own)")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if *class == "" && !f.abort {
			return errors.New("name a StorageClass with --to-class")
		}
		if err := checkObjectName("--to-class", *class); err != nil {
			return err
		}
		return f.inWorkspace(command, func(w *workspace.Workspace) error {
			return replace.Move(command.Context(), w, f.request(command), *class, luksSecret.secret())
		})
	}
	return command
}
