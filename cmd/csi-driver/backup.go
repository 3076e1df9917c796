package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/ops/backup"
	"github.com/lunar-csi/lunar/internal/ops/backup/restic"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

type backupFlags struct {
	claimFlags
	options                     backup.Options
	allNamespaces, list, forget bool
	output                      *format
}

func backupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "backup [NAMESPACE/CLAIM]... [--apply]",
		Short: "Copy claims to a restic repository, while their pods run",
		Long: "Each volume is read whole, from a temporary snapshot. The repository is named by a Secret in Lunar's namespace.\n" +
			"Claims that share the label " + backup.GroupLabel + " are read from one group snapshot.\n" +
			"Without --apply it only prints the plan. If it is interrupted, run it again.",
		Example: "  csi-driver backup shop/db --apply\n" +
			"  csi-driver backup --all-namespaces --selector tier=gold --keep-daily 7 --apply\n" +
			"  csi-driver backup --list shop/db\n" +
			"  csi-driver backup --forget 5f3a9c1e --apply",
	}
	f := &backupFlags{claimFlags: claimFlags{kube: addKubeFlags(command)}, output: outputFlag(command)}
	flags, o := command.Flags(), &f.options
	flags.BoolVar(&o.Apply, "apply", false, "carry the plan out")
	flags.StringVarP(&o.Selector, "selector", "l", "", "choose the claims with these `labels`")
	flags.StringVarP(&o.InNamespace, "namespace", "n", "", "choose claims in the namespace of this `name`")
	flags.BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "choose claims in every namespace")
	flags.BoolVar(&o.Verify, "verify", false, "read each backup back, and compare it")
	flags.IntVar(&o.Parallel, "parallel", 2, "how many volumes are read at once")
	flags.UintVar(&o.Keep.Last, "keep-last", 0, "keep each claim's last `N` backups, and expire what no --keep flag keeps")
	flags.UintVar(&o.Keep.Hourly, "keep-hourly", 0, "keep the last of each of the last `N` hours that have one")
	flags.UintVar(&o.Keep.Daily, "keep-daily", 0, "the same for `N` days")
	flags.UintVar(&o.Keep.Weekly, "keep-weekly", 0, "the same for `N` weeks")
	flags.UintVar(&o.Keep.Monthly, "keep-monthly", 0, "the same for `N` months")
	flags.UintVar(&o.Keep.Yearly, "keep-yearly", 0, "the same for `N` years")
	flags.BoolVar(&f.list, "list", false, "show the backups of the claims, or of all")
	flags.BoolVar(&f.forget, "forget", false, "take the arguments for the IDs of backups, and remove those")
	flags.DurationVar(&f.timeout, "timeout", 5*time.Minute, "the longest wait for a snapshot, its copy, another run, or a Job that shows no progress")
	addSecretFlag(command, &o.Secret)
	command.MarkFlagsMutuallyExclusive("list", "forget", "namespace", "all-namespaces")
	command.MarkFlagsMutuallyExclusive("list", "apply")
	command.ValidArgsFunction = f.completeEachClaim
	command.RunE = f.run
	return command
}

func addSecretFlag(command *cobra.Command, name *string) {
	command.Flags().StringVar(name, "secret", backup.DefaultSecret, "the `name` of the repository's Secret, in Lunar's namespace")
}

func (f *claimFlags) completeEachClaim(command *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return completeClaims(command.Context(), f.kube, typed), cobra.ShellCompDirectiveNoFileComp
}

func parseClaims(args []string) ([]types.NamespacedName, error) {
	claims := make([]types.NamespacedName, len(args))
	for i, arg := range args {
		if err := parseClaim(arg, &claims[i]); err != nil {
			return nil, err
		}
	}
	return claims, nil
}

func (f *backupFlags) check(args []string) (err error) {
	o := &f.options
	choosesByLabel := f.allNamespaces || o.InNamespace != ""
	switch {
	case o.Secret == "":
		return errors.New("--secret is empty: want the name of a Secret")
	case o.Parallel < 1:
		return fmt.Errorf("--parallel is %d: want at least 1", o.Parallel)
	case *f.output != formatText && !f.list:
		return errors.New("--output is for --list")
	case (f.list || f.forget) && (o.Keep != restic.Policy{} || o.Selector != "" || o.Verify):
		return errors.New("--list and --forget take no --keep, --selector or --verify")
	case f.forget && len(args) == 0:
		return errors.New("--forget needs the IDs of backups: see backup --list")
	case len(args) > 0 && (choosesByLabel || o.Selector != ""):
		return errors.New("name claims as NAMESPACE/CLAIM, or choose them by namespace and --selector, but not both")
	case len(args) == 0 && !choosesByLabel && !f.list:
		return errors.New("name claims as NAMESPACE/CLAIM, or choose them with --namespace or --all-namespaces")
	}
	if _, err := labels.Parse(o.Selector); err != nil {
		return fmt.Errorf("--selector: %w", err)
	}
	if !f.forget {
		o.Claims, err = parseClaims(args)
	}
	return errors.Join(err, checkObjectName("--secret", o.Secret), checkObjectName("--namespace", o.InNamespace))
}

func (f *backupFlags) run(command *cobra.Command, args []string) error {
	if err := f.check(args); err != nil {
		return err
	}
	ctx, o := command.Context(), f.options
	o.Out = command.OutOrStdout()
	return f.inWorkspace(command, func(w *workspace.Workspace) error {
		switch {
		case f.forget:
			return backup.Forget(ctx, w, o.Secret, args, o.Apply, o.Out)
		case !f.list:
			return backup.Run(ctx, w, o)
		}
		catalog, err := backup.List(ctx, w, o.Secret, o.Claims)
		if err != nil {
			return err
		}
		return printReport(o.Out, *f.output, catalog)
	})
}

// resticJob is the part of backup and restore that has the repository's Secret.
func resticJob() *cobra.Command {
	return newJob("restic TASK", 1, func(command *cobra.Command, args []string) (string, error) {
		repository, err := restic.FromSecret(backup.SecretDir)
		if err != nil {
			return "", err
		}
		return backup.Work(command.Context(), repository, args[0], command.OutOrStdout())
	})
}
