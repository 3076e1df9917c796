package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/ops/replace"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

// claimFlags are those of every command that holds one claim and works on its volume.
type claimFlags struct {
	kube         *kubeFlags
	claim        types.NamespacedName
	apply, abort bool
	timeout      time.Duration
}

// addClaimFlags also makes the claim the command's one argument.
func addClaimFlags(command *cobra.Command) *claimFlags {
	f := &claimFlags{kube: addKubeFlags(command)}
	flags := command.Flags()
	flags.BoolVar(&f.apply, "apply", false, "carry the plan out, or go on with it")
	flags.BoolVar(&f.abort, "abort", false, "undo a run that was interrupted, and admit pods again")
	flags.DurationVar(&f.timeout, "timeout", 5*time.Minute, "the longest wait in which nothing moves")
	command.MarkFlagsMutuallyExclusive("apply", "abort")
	addClaimArgument(command, f.kube, &f.claim)
	return f
}

// addClaimArgument makes a claim the command's one argument.
func addClaimArgument(command *cobra.Command, kube *kubeFlags, claim *types.NamespacedName) {
	command.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return errors.New("name one claim, as NAMESPACE/CLAIM")
		}
		return parseClaim(args[0], claim)
	}
	command.ValidArgsFunction = func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return completeClaims(command.Context(), kube, typed), cobra.ShellCompDirectiveNoFileComp
	}
}

func parseClaim(arg string, claim *types.NamespacedName) error {
	if (*objectName)(claim).Set(arg) != nil {
		return fmt.Errorf("%.320q is not NAMESPACE/CLAIM, in lower case, such as default/data", arg)
	}
	return nil
}

// inWorkspace finds Lunar in the cluster, and does a command's work there. Progress goes to standard error.
func (f *claimFlags) inWorkspace(command *cobra.Command, work func(*workspace.Workspace) error) error {
	silenceLog(command)
	config, err := f.kube.restConfig()
	if err != nil {
		return cli.Failed(err)
	}
	config.Timeout = f.timeout
	clients, err := workspace.Connect(config)
	if err != nil {
		return cli.Failed(fmt.Errorf("read the kubeconfig: %w", err))
	}
	w, err := workspace.Find(command.Context(), clients)
	if err != nil {
		return cli.Failed(err)
	}
	progress := report.NewPrinter(command.ErrOrStderr())
	w.Timeout, w.Progress = f.timeout, func(line string) { progress.Line(report.Faint, "%s", line) }
	return cli.Failed(work(w))
}

func (f *claimFlags) request(command *cobra.Command) replace.Request {
	return replace.Request{Claim: f.claim, Apply: f.apply, Abort: f.abort, Out: command.OutOrStdout()}
}

// checkObjectName refuses a flag's value that no Kubernetes object could have as its name. An empty one passes.
func checkObjectName(flag, name string) error {
	if name != "" && len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Errorf("%s is %.260q: want a name alone, in lower case", flag, name)
	}
	return nil
}
