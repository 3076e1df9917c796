package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/driver/backends"
	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/internal/driver/kube"
	"github.com/lunar-csi/lunar/internal/ops/lost"
)

func declareLostCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "declare-lost ARRAY",
		Short: "Give up an array that is gone for good",
		Long: "Retires the array's name, so that its attachments, volumes and snapshots can be deleted without it, and new claims\n" +
			"go elsewhere. This cannot be undone. It prints what it gives up, and acts only with --apply.\n" +
			"It refuses while the array's API or a portal answers, a node has a live path to it, or a node cannot be asked.",
		Example: "  csi-driver declare-lost san1\n  csi-driver declare-lost san1 --apply",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one array, as in the config")
			}
			if !ids.ValidArrayName(args[0]) {
				return fmt.Errorf("%.80q is not an array's name: want one as in the config", args[0])
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	cluster := addKubeFlags(command)
	apply := command.Flags().Bool("apply", false, "declare it lost, rather than print the plan")
	namespace := command.Flags().String("driver-namespace", "", "the driver's `namespace` (default: find it)")
	command.RunE = func(command *cobra.Command, args []string) error {
		silenceLog(command)
		pods, err := cluster.driverPods(command.Context(), *namespace)
		if err != nil {
			return cli.Failed(err)
		}
		usersOf := func(ctx context.Context, name string) ([]string, error) {
			return kube.UsersOf(ctx, pods.Client.CoreV1().RESTClient(), name)
		}
		return cli.Failed(lost.Cluster{Pods: pods, UsersOf: usersOf}.Declare(command.Context(), command.OutOrStdout(), args[0], *apply))
	}
	return command
}

// lostInspections are what declare-lost runs in the driver's pods.
func lostInspections() []*cobra.Command {
	var configFile string
	entries := inspection(lost.EntriesQuestion, "Report the names and addresses of the arrays", func(context.Context, struct{}) (lost.Entries, error) {
		live, err := config.Open(configFile, backends.All)
		if err != nil {
			return lost.Entries{}, err
		}
		defer live.Close()
		return lost.ListEntries(live.Config()), nil
	})
	entries.Flags().StringVar(&configFile, "config", "", "the config `file`")

	cutOff := inspection(lost.CutOffQuestion, "Fail the I/O of a lost array's volumes", func(ctx context.Context, req lost.CutOffRequest) (struct{}, error) {
		return wait.Value(ctx, func() (struct{}, error) { return lost.CutOff(ctx, req) })
	})
	return []*cobra.Command{entries, cutOff, inspection(lost.ReachQuestion, "Report whether an array answers here", lost.Reach)}
}
