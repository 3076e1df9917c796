package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"

	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/ops/inventory"
	"github.com/lunar-csi/lunar/internal/ops/remote"
)

func volumesCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "volumes",
		Short: "List what the arrays hold, and who has access",
		Long: "Lists this cluster's volumes with their claim, size, usage, snapshots and nodes. It marks the volumes and grants\n" +
			"that Kubernetes no longer knows, and the PersistentVolumes that have no volume. It changes nothing.\n" +
			"The exit code is 1 if a PersistentVolume has no volume, or if something could not be learned.",
		Example: `  csi-driver volumes --context prod
  csi-driver volumes -o json | jq '.volumes[] | select(.state == "orphaned")'
  csi-driver volumes --config config.yaml --arrays-only   # with no cluster`,
		Args: cobra.NoArgs,
	}
	f := addSurveyFlags(command, time.Minute, "Kubernetes' objects, and so mark nothing")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if f.arraysOnly && f.config != "" && f.namesCluster() {
			return errors.New("--arrays-only with --config takes neither --kubeconfig nor --context")
		}
		ctx, cancel := context.WithTimeout(command.Context(), f.timeout)
		defer cancel()
		arrays, err := f.openArrays(ctx)
		if err != nil {
			return err
		}
		defer arrays.Close()
		return cli.Failed(runVolumes(ctx, command, f, arrays.Fleet()))
	}
	return command
}

// openArrays returns errors that are ready to return.
func (f *surveyFlags) openArrays(ctx context.Context) (config.Arrays, error) {
	if f.config == "" {
		return f.kube.remoteArrays(ctx, f.namespace, remote.ToLook)
	}
	live, err := openToLook(f.config)
	return live, cli.Failed(err)
}

func runVolumes(ctx context.Context, command *cobra.Command, f *surveyFlags, arrays *fleet.Fleet) (err error) {
	var api *rest.Config
	if !f.arraysOnly {
		api, err = f.kube.restConfig()
	}
	deadline, _ := ctx.Deadline()
	found := inventory.Take(ctx, arrays, api, time.Until(deadline))
	// Having no cluster is a problem only for someone who named one.
	if err != nil && (!errors.Is(err, errNoCluster) || f.namesCluster()) {
		found.Problems = append(found.Problems, "nothing is marked: "+err.Error())
	}
	if err := printReport(command.OutOrStdout(), *f.output, found); err != nil {
		return err
	}
	for _, problem := range found.Problems {
		report.NewPrinter(command.ErrOrStderr()).Line(report.Bad, "%s", problem)
	}
	if len(found.Problems) > 0 {
		return errors.New("not everything could be learned")
	}
	if len(found.Missing) > 0 {
		return fmt.Errorf("no volume was found for %d of the PersistentVolumes", len(found.Missing))
	}
	return nil
}
