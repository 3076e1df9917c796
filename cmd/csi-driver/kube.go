package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/lunar-csi/lunar/internal/base/version"
	"github.com/lunar-csi/lunar/internal/ops/driverpods"
)

// kubeFlags choose a cluster as kubectl's do.
type kubeFlags struct{ kubeconfig, context string }

func addKubeFlags(command *cobra.Command) *kubeFlags {
	f := &kubeFlags{}
	command.Flags().StringVar(&f.kubeconfig, "kubeconfig", "", "the kubeconfig `file` (default: as kubectl)")
	command.Flags().StringVar(&f.context, "context", "", "the kubeconfig's `context` (default: its current one)")
	_ = command.RegisterFlagCompletionFunc("context", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		raw, _ := f.loader().RawConfig()
		return slices.Sorted(maps.Keys(raw.Contexts)), cobra.ShellCompDirectiveNoFileComp
	})
	return f
}

func (f *kubeFlags) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: f.context})
}

// errNoCluster means that no kubeconfig was found, and that this is not a pod.
var errNoCluster = fmt.Errorf("no cluster is configured: pass --kubeconfig, or set %s", clientcmd.RecommendedConfigPathEnvVar)

// restConfig contacts nothing.
func (f *kubeFlags) restConfig() (*rest.Config, error) {
	config, err := f.loader().ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errNoCluster
	}
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	config.UserAgent = "lunar/" + version.String()
	config.QPS, config.Burst = 50, 100
	config.WarningHandler = rest.NewWarningWriter(os.Stderr, rest.WarningWriterOptions{Deduplicate: true})
	return config, nil
}

// driverPods finds Lunar's pods. Without a namespace, it looks for Lunar's.
func (f *kubeFlags) driverPods(ctx context.Context, namespace string) (*driverpods.Set, error) {
	const patience = 30 * time.Second
	api, err := f.restConfig()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return driverpods.Find(ctx, api, namespace)
}
