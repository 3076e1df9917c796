package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/internal/driver/kube"
	"github.com/lunar-csi/lunar/internal/fleet/serials"
	"github.com/lunar-csi/lunar/internal/ops/remote"
)

func forgetSerialCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "forget-serial ARRAY",
		Short: "Let an array's name stand for another array",
		Long: "The controller keeps the first serial that it sees under each name, and refuses any other array there.\n" +
			"This removes that note, unless a PersistentVolume or a snapshot still names the array. It contacts no array.",
		Example:           "  csi-driver forget-serial san1",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	configFile := command.Flags().String("config", "", "take the cluster's name from this config `file`, which need not have the array any more (default: from the controller)")
	notes := &noteFlags{kube: addKubeFlags(command)}
	notes.add(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		if !ids.ValidArrayName(args[0]) {
			return fmt.Errorf("%q is not an array's name: want one as in the config", args[0])
		}
		places, err := placesOfNotes(command.Context(), notes, *configFile)
		if err != nil {
			return err
		}
		return cli.Failed(forgetSerial(command, notes, places, args[0]))
	}
	return command
}

// placesOfNotes returns errors that are ready to return.
func placesOfNotes(ctx context.Context, notes *noteFlags, configFile string) ([]serials.Place, error) {
	if configFile != "" {
		read, err := config.Read(configFile)
		if err != nil {
			return nil, cli.Failed(err)
		}
		places, err := notes.places(read.Cluster)
		return places, cli.Failed(err)
	}
	if err := notes.checkWithoutConfig(); err != nil {
		return nil, err
	}
	arrays, err := notes.kube.remoteArrays(ctx, notes.namespace, remote.ToLook)
	if err != nil {
		return nil, err
	}
	defer arrays.Close()
	client, err := notes.client()
	return []serials.Place{kube.Serials{Client: client, Namespace: arrays.Namespace(), Cluster: arrays.Fleet().Cluster()}}, cli.Failed(err)
}

func forgetSerial(command *cobra.Command, notes *noteFlags, places []serials.Place, name string) error {
	if !notes.noCluster {
		if err := checkUnused(command.Context(), notes, name); err != nil {
			return fmt.Errorf("array %s keeps its serial: %w", name, err)
		}
	}
	for _, place := range places {
		found, err := place.Forget(command.Context(), name)
		switch {
		case err != nil:
			return fmt.Errorf("forget the serial of array %s: %w", name, err)
		case found:
			fmt.Fprintf(command.OutOrStdout(), "Removed the note of array %s from %s. The controller keeps the next serial that it sees.\n", name, place)
		default:
			fmt.Fprintf(command.OutOrStdout(), "There is no note of array %s in %s.\n", name, place)
		}
	}
	return nil
}

func checkUnused(ctx context.Context, notes *noteFlags, name string) error {
	const mostShown = 5
	client, err := notes.client()
	if err != nil {
		return fmt.Errorf("%w; if the controller serves no Kubernetes cluster and nothing uses the array's volumes, pass --no-cluster", err)
	}
	users, err := kube.UsersOf(ctx, client.RESTClient(), name)
	switch {
	case err != nil:
		return fmt.Errorf("%w: use a kubeconfig that may list volumes and snapshot contents", err)
	case len(users) > 0:
		return fmt.Errorf("it is named by %d of the cluster's objects, such as %s, whose deletes and fences would falsely succeed on "+
			"another array: delete them first, or give the new array a new name", len(users), strings.Join(users[:min(mostShown, len(users))], ", "))
	}
	return nil
}
