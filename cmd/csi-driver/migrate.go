package main

import (
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"

	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/ops/importer"
	"github.com/lunar-csi/lunar/internal/ops/migrate"
)

type migrateFlags struct {
	takeoverFlags
	kube    *kubeFlags
	output  *format
	files   []string
	options migrate.Options
}

func migrateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "migrate [--rollback] [--apply] [NAMESPACE/CLAIM | VOLUME]...",
		Short: "Turn other drivers' volumes and StorageClasses into Lunar's",
		Long: "Reads dory, Rook and OCI FlexVolumes, in-tree iSCSI volumes, and those of HPE CSI, OCI CSI and democratic-csi.\n" +
			"Claims and classes keep their names, and no data moves. Without --apply it only prints the plan.\n" +
			"If it is interrupted, the same command goes on from its journal.",
		Example: "  csi-driver migrate\n" +
			"  csi-driver migrate --apply shop/db\n" +
			"  csi-driver migrate --rollback --apply shop/db\n" +
			"  csi-driver migrate --config config.yaml -f saved.yaml --apply | kubectl apply -f -",
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	f := &migrateFlags{kube: addKubeFlags(command), output: outputFlag(command)}
	f.add(command)
	flags := command.Flags()
	flags.StringArrayVarP(&f.files, "filename", "f", nil, "read saved YAML or JSON from this `file`, or - for standard input, and change nothing in Kubernetes; repeatable")
	flags.BoolVar(&f.options.Apply, "apply", false, "carry the plan out")
	flags.BoolVar(&f.options.Rollback, "rollback", false, "undo what the journal holds")
	flags.StringVar(&f.options.Journal, "journal", "lunar-migration", "the `directory` that keeps what was replaced")
	flags.DurationVar(&f.options.Timeout, "timeout", 5*time.Minute, "the most that one step may take")
	_ = command.MarkFlagDirname("journal")
	_ = command.MarkFlagFilename("filename", "yaml", "yml", "json")
	command.RunE = f.run
	return command
}

func (f *migrateFlags) run(command *cobra.Command, only []string) (err error) {
	o := f.options
	if o.Journal == "" {
		return errors.New("--journal is empty: want a directory")
	}
	savedAlone := len(f.files) > 0 && f.config != ""
	if savedAlone && *f.kube != (kubeFlags{}) {
		return errors.New("--filename with --config uses no cluster, and takes neither --kubeconfig nor --context")
	}
	if !savedAlone {
		f.notes.kube, f.notes.usesCluster = f.kube, true
	}
	o.Config, o.Array, err = f.open(command.Context())
	if err != nil {
		return err
	}
	defer o.Config.Close()
	if err := f.chooseInput(&o); err != nil {
		return cli.Failed(err)
	}
	progress := report.NewPrinter(command.ErrOrStderr())
	o.Progress = func(line string) { progress.Line(report.Faint, "%s", line) }
	o.Only, o.RevokeIdle, o.FormatIfBlank, o.CHAPSecret = only, f.revokeIdle, f.formatIfBlank, f.chapSecret.secret()
	result, err := migrate.Run(command.Context(), o)
	if err != nil {
		return cli.Failed(err)
	}
	if *f.output == formatText && o.Saved != nil && o.Apply && !o.Rollback {
		result.Print(command.ErrOrStderr())
		err = importer.WriteYAML(command.OutOrStdout(), result.Objects()...)
	} else {
		err = printReport(command.OutOrStdout(), *f.output, result)
	}
	return cli.Failed(errors.Join(err, result.Err()))
}

func (f *migrateFlags) chooseInput(o *migrate.Options) (err error) {
	if len(f.files) > 0 {
		if i := slices.Index(f.files, "-"); i >= 0 {
			f.files[i] = "/dev/stdin"
		}
		o.Saved, err = migrate.ReadSaved(f.files...)
		return err
	}
	config, err := f.kube.restConfig()
	if err != nil {
		return err
	}
	config.Timeout = o.Timeout
	o.Cluster, err = kubernetes.NewForConfig(config)
	return err
}
