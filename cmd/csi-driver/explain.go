package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/internal/ops/explain"
	"github.com/lunar-csi/lunar/internal/ops/podexec"
)

const completionTimeout = 3 * time.Second

var plainWord = regexp.MustCompile(`^[-\w./:@]+$`)

func explainCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "explain NAMESPACE/CLAIM",
		Short: "Say why a claim is not mounted, and what to do",
		Long: "Walks the chain from a claim's class to its mount, and names the first broken link, its cause and its fix.\n" +
			"It asks arrays and nodes through exec in Lunar's own pods, and changes nothing.\n" +
			"It exits 0 for a healthy claim, and 1 for any other, or if a link could not be examined.",
		Example: "  csi-driver explain shop/data-db-0\n" +
			"  kubectl lunar explain shop/data-db-0 --context prod\n" +
			"  csi-driver explain shop/data-db-0 -o json | jq .problem",
	}
	kube, output := addKubeFlags(command), outputFlag(command)
	timeout := command.Flags().Duration("timeout", 30*time.Second, "report what is known after this long")
	var claim types.NamespacedName
	addClaimArgument(command, kube, &claim)
	command.RunE = func(command *cobra.Command, _ []string) error {
		// client-go logs what the report says better.
		silenceLog(command)
		ctx, cancel := context.WithTimeout(command.Context(), *timeout)
		defer cancel()
		return cli.Failed(runExplain(ctx, command, kube, claim, *output))
	}
	return command
}

func runExplain(ctx context.Context, command *cobra.Command, kube *kubeFlags, claim types.NamespacedName, output format) error {
	cluster, err := clusterToExplain(kube)
	if err != nil {
		return err
	}
	report := explain.Explain(ctx, cluster, claim)
	err = printReport(command.OutOrStdout(), output, report)
	if err == nil && !report.Healthy {
		return errors.New(report.Summary)
	}
	return err
}

func clusterToExplain(kube *kubeFlags) (explain.Cluster, error) {
	config, err := kube.restConfig()
	if err != nil {
		return explain.Cluster{}, err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return explain.Cluster{}, fmt.Errorf("read the kubeconfig: %w", err)
	}
	return explain.Cluster{
		Client: client,
		Exec:   func(ctx context.Context, c podexec.Command) ([]byte, error) { return podexec.Run(ctx, config, c) },
		Flags:  shellFlag("--kubeconfig", kube.kubeconfig) + shellFlag("--context", kube.context),
	}, nil
}

func shellFlag(name, value string) string {
	switch {
	case value == "":
		return ""
	case !plainWord.MatchString(value):
		value = "'" + strings.ReplaceAll(value, "'", `'\''`) + "'"
	}
	return " " + name + "=" + value
}

// completeClaims offers nothing if the cluster does not answer. Once a namespace is typed, it needs rights only there.
func completeClaims(ctx context.Context, kube *kubeFlags, typed string) (names []string) {
	cluster, err := clusterToExplain(kube)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	namespace, _, complete := strings.Cut(typed, "/")
	if !complete {
		namespace = metav1.NamespaceAll
	}
	claims, err := cluster.Client.CoreV1().PersistentVolumeClaims(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	for _, claim := range claims.Items {
		if name := claim.Namespace + "/" + claim.Name; strings.HasPrefix(name, typed) {
			names = append(names, name)
		}
	}
	return names
}
