package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/ops/checkup"
	"github.com/lunar-csi/lunar/internal/ops/doctor"
)

// surveyFlags are those that doctor and volumes share.
type surveyFlags struct {
	config     string
	arraysOnly bool
	timeout    time.Duration
	output     *format
	kube       *kubeFlags
	namespace  string
}

func (f *surveyFlags) namesCluster() bool { return *f.kube != kubeFlags{} }

func addSurveyFlags(command *cobra.Command, timeout time.Duration, leftOut string) *surveyFlags {
	f := &surveyFlags{output: outputFlag(command), kube: addKubeFlags(command)}
	addNamespaceFlag(command, &f.namespace)
	command.Flags().StringVar(&f.config, "config", "", configUsage)
	command.Flags().BoolVar(&f.arraysOnly, "arrays-only", false, "leave out "+leftOut)
	command.Flags().DurationVar(&f.timeout, "timeout", timeout, "the time limit of the whole command")
	command.ValidArgsFunction = cobra.NoFileCompletions
	_ = command.MarkFlagFilename("config", "yaml", "yml", "json")
	_ = command.RegisterFlagCompletionFunc("timeout", cobra.NoFileCompletions)
	return f
}

type doctorFlags struct {
	*surveyFlags
	host    doctor.HostOptions
	cluster bool
}

func doctorCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "doctor [--cluster] [--config FILE]",
		Short: "Check that a cluster or this host, and the arrays, are fit for use",
		Long: "With --cluster, checks the controller, each array, each PersistentVolume and each node, with a kubeconfig alone.\n" +
			"Otherwise it checks this host, which needs root, and with --config each array.\n" +
			"It gives the fix for every finding, and changes nothing. The exit code is 1 if a check failed.",
		Example: `  csi-driver doctor --cluster
  kubectl lunar doctor --context prod
  sudo csi-driver doctor
  sudo csi-driver doctor --config config.yaml`,
		Args: cobra.NoArgs,
	}
	f := &doctorFlags{surveyFlags: addSurveyFlags(command, time.Minute, "this host and the nodes; a portal that cannot be reached is then only a warning")}
	command.Flags().Lookup("config").Usage = "check the arrays in this config `file`, from here"
	command.Flags().BoolVar(&f.cluster, "cluster", false, "check the cluster in place of this host (default: for kubectl lunar, without root, or if a cluster is named)")
	addHostFlags(command, &f.host)
	command.RunE = f.run
	return command
}

func addHostFlags(command *cobra.Command, host *doctor.HostOptions) {
	command.Flags().StringVar(&host.KubeletDir, "kubelet-dir", "", "the kubelet's root `directory` (default: the running node plugin's, or /var/lib/kubelet)")
	command.Flags().StringVar(&host.Initiator, "initiator", "", "the `IQN` that the node plugin is given (default: the host's own)")
	_ = command.MarkFlagDirname("kubelet-dir")
	_ = command.RegisterFlagCompletionFunc("initiator", cobra.NoFileCompletions)
}

func (f *doctorFlags) run(command *cobra.Command, _ []string) error {
	inCluster, hostFlagsGiven := f.checksCluster(command), f.host != doctor.HostOptions{}
	switch {
	case inCluster && f.config != "":
		return errors.New("--cluster uses the controller's config, and takes no --config")
	case f.arraysOnly && !inCluster && f.config == "":
		return errors.New("--arrays-only needs a cluster or --config")
	case hostFlagsGiven && (f.arraysOnly || inCluster):
		return errors.New("a check of the cluster, or of the arrays only, takes neither --kubelet-dir nor --initiator")
	}
	if err := checkHostFlags(f.host); err != nil {
		return err
	}
	check := f.checkFromHere
	if inCluster {
		check = f.checkCluster
	}
	ctx, cancel := context.WithTimeout(command.Context(), f.timeout)
	defer cancel()
	found, err := check(ctx)
	if err != nil {
		return err
	}
	err = printReport(command.OutOrStdout(), *f.output, found)
	if err == nil && !found.Passed {
		err = fmt.Errorf("%d of the checks failed", found.Count(doctor.Failed))
	}
	return cli.Failed(err)
}

// checksCluster keeps a plain doctor to the host for root, who may have a kubeconfig on a node too.
func (f *doctorFlags) checksCluster(command *cobra.Command) bool {
	switch {
	case command.Flags().Changed("cluster"):
		return f.cluster
	case f.config != "":
		return false
	case f.arraysOnly || f.namesCluster() || command.Flags().Changed("driver-namespace"):
		return true
	case f.host != doctor.HostOptions{}:
		return false
	}
	_, isPlugin := command.Root().Annotations[cobra.CommandDisplayNameAnnotation]
	if !isPlugin && os.Geteuid() == 0 {
		return false
	}
	_, err := f.kube.restConfig()
	return isPlugin || err == nil
}

func checkHostFlags(host doctor.HostOptions) error {
	if host.KubeletDir != "" && !filepath.IsAbs(host.KubeletDir) {
		return fmt.Errorf("--kubelet-dir is %q: want an absolute path", host.KubeletDir)
	}
	if err := ids.CheckISCSIName(host.Initiator); host.Initiator != "" && err != nil {
		return fmt.Errorf("--initiator: %w", err)
	}
	return nil
}

func (f *doctorFlags) checkCluster(ctx context.Context) (doctor.Report, error) {
	pods, err := f.kube.podsInPlaceOfConfig(ctx, f.namespace)
	if err != nil {
		return doctor.Report{}, err
	}
	api, err := f.kube.restConfig()
	if err != nil {
		return doctor.Report{}, cli.Failed(err)
	}
	return checkup.Run(ctx, checkup.Options{API: api, Pods: pods, ArraysOnly: f.arraysOnly, Limit: f.timeout}), nil
}

func (f *doctorFlags) checkFromHere(ctx context.Context) (doctor.Report, error) {
	var options doctor.Options
	if !f.arraysOnly {
		options.Host = &f.host
	}
	if f.config == "" {
		return doctor.Run(ctx, options), nil
	}
	live, err := openToLook(f.config)
	options.ConfigError = err
	if options.ConfigError != nil {
		return doctor.Run(ctx, options), nil
	}
	defer live.Close()
	options.Arrays = live.Fleet().Arrays()
	// A cluster that nobody named may be another config's.
	if !f.namesCluster() && podNamespace() == "" {
		return doctor.Run(ctx, options), nil
	}
	api, err := f.kube.restConfig()
	if err != nil {
		return doctor.Report{}, cli.Failed(err)
	}
	volumes := make(chan []doctor.Check)
	go func() { volumes <- checkup.Volumes(ctx, live.Fleet(), api) }()
	found := doctor.Run(ctx, options)
	found.Cluster = <-volumes
	return found.Judged(), nil
}
