package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/internal/ops/driverpods"
	"github.com/lunar-csi/lunar/internal/ops/remote"
)

const configUsage = "reach the arrays from here, with this config `file` (default: through the cluster's controller)"

func addNamespaceFlag(command *cobra.Command, namespace *string) {
	// Called --namespace, it would seem to choose the claims that a command works on.
	command.Flags().StringVar(namespace, "driver-namespace", podNamespace(), "the `namespace` that Lunar is installed in (default: look for it)")
	_ = command.RegisterFlagCompletionFunc("driver-namespace", cobra.NoFileCompletions)
}

// podsInPlaceOfConfig finds Lunar's pods for a command that was given no --config. Its errors are ready to return.
func (f *kubeFlags) podsInPlaceOfConfig(ctx context.Context, namespace string) (*driverpods.Set, error) {
	pods, err := f.driverPods(ctx, namespace)
	if errors.Is(err, errNoCluster) {
		return nil, fmt.Errorf("%w, or name the arrays with --config", err)
	}
	return pods, cli.Failed(err)
}

// remoteArrays opens the arrays through a controller's pod. Its errors are ready to return.
func (f *kubeFlags) remoteArrays(ctx context.Context, namespace string, purpose remote.Purpose) (*remote.Arrays, error) {
	pods, err := f.podsInPlaceOfConfig(ctx, namespace)
	if err != nil {
		return nil, err
	}
	arrays, err := remote.Open(ctx, pods, purpose)
	if err != nil {
		return nil, cli.Failed(fmt.Errorf("%w\nTo do without the controller, pass --config", err))
	}
	return arrays, nil
}
