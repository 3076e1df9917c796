package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/lunar-csi/lunar/internal/ops/backup"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

func restoreCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "restore NAMESPACE/CLAIM... [--apply]",
		Short: "Make claims again from their backups",
		Long: "Name each claim as it was at the backup. It gets a new volume, with its source's filesystem and encryption.\n" +
			"If the claim exists, no pod may use it meanwhile, and its present volume is kept.\n" +
			"Without --apply it only prints the plan. If it is interrupted, the same command goes on.",
		Example: "  csi-driver restore shop/db --apply\n" +
			"  csi-driver restore shop/db --backup 5f3a9c1e --to-namespace trial --apply\n" +
			"  csi-driver restore shop/data shop/log --to-class lunar-san2 --apply",
	}
	f := addClaimFlags(command)
	var o backup.RestoreOptions
	var luksSecret objectName
	flags := command.Flags()
	flags.StringVar(&o.Backup, "backup", "", "an `ID` from backup --list (default: the last)")
	flags.StringVar(&o.FromCluster, "from-cluster", "", "take the last backup of the cluster of this `name` (default: this one, else the only one)")
	flags.StringVar(&o.ToNamespace, "to-namespace", "", "restore into the namespace of this `name`")
	flags.StringVar(&o.ToName, "to-name", "", "restore into the claim of this `name`")
	flags.StringVar(&o.ToClass, "to-class", "", "the `name` of a StorageClass (default: the claim's, else the source's)")
	flags.Var(&luksSecret, "luks-secret", "a Secret with an encrypted volume's passphrase and the new array's CHAP (default: the source's)")
	flags.BoolVar(&o.Again, "again", false, "restore a backup that the claim's volume was made from already")
	addSecretFlag(command, &o.Secret)
	command.MarkFlagsMutuallyExclusive("backup", "from-cluster")
	command.ValidArgsFunction = f.completeEachClaim
	command.Args = func(_ *cobra.Command, args []string) (err error) {
		if len(args) == 0 {
			return errors.New("name the claim that was backed up, as NAMESPACE/CLAIM")
		}
		o.Claims, err = parseClaims(args)
		return err
	}
	command.RunE = func(command *cobra.Command, _ []string) error {
		// An empty variable in a script must not restore the last backup over the source.
		for _, name := range []string{"backup", "to-namespace", "to-name", "to-class", "secret"} {
			if flag := flags.Lookup(name); flag.Changed && flag.Value.String() == "" {
				return errors.New("--" + name + " is empty: give it a value, or leave it out")
			}
		}
		err := errors.Join(checkObjectName("--to-namespace", o.ToNamespace), checkObjectName("--to-name", o.ToName),
			checkObjectName("--to-class", o.ToClass), checkObjectName("--secret", o.Secret))
		if err != nil {
			return err
		}
		o.Apply, o.Abort, o.LUKSSecret, o.Out = f.apply, f.abort, luksSecret.secret(), command.OutOrStdout()
		return f.inWorkspace(command, func(w *workspace.Workspace) error { return backup.Restore(command.Context(), w, o) })
	}
	return command
}
