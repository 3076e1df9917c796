package kube

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/internal/host"
)

var condaPackages = []string{
	"kubernetes-server=1.34", "kubernetes-node=1.34", "kubernetes-client=1.34", "etcd", "cni-plugins", "kubernetes-helm",
}

// tool finds a program on PATH, else in conda-forge's packages.
func tool(ctx context.Context, name string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	return fromConda(ctx, "bin", name)
}

func cniPlugin(ctx context.Context, name string) (string, error) {
	for _, dir := range []string{"/opt/cni/bin", "/usr/lib/cni"} {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return fromConda(ctx, "lib/cni", name)
}

func fromConda(ctx context.Context, subdir, name string) (string, error) {
	dir, err := host.Cached(ctx, "kubernetes", strings.Join(condaPackages, " "), func(dir string) error {
		if _, err := exec.LookPath("micromamba"); err != nil {
			return fmt.Errorf("%s is not installed: put Kubernetes 1.34, etcd and helm on PATH and the CNI plugins "+
				"in /opt/cni/bin, or install micromamba to have them fetched from conda-forge", name)
		}
		_, err := host.Run(ctx, append([]string{
			"micromamba", "create", "--yes", "--quiet", "--prefix", filepath.Join(dir, "env"),
			"--override-channels", "--channel", "conda-forge",
		}, condaPackages...)...)
		return err
	})
	return filepath.Join(dir, "env", subdir, name), err
}

// noProxy keeps the user's proxy settings away from the lab's addresses.
var noProxy = []string{"NO_PROXY=*", "no_proxy=*"}

// Command prepares "kubectl" or "helm" to run as the cluster's administrator.
func Command(ctx context.Context, program string, args ...string) (*exec.Cmd, error) {
	if _, err := os.Stat(Kubeconfig); err != nil {
		return nil, fmt.Errorf("no cluster is up: start one with `go run ./test/lab/cmd/lab up --kubernetes`: %w", err)
	}
	path, err := tool(ctx, program)
	if err != nil {
		return nil, err
	}
	return asAdministrator(ctx, append([]string{path}, args...)), nil
}

// Shell prepares a script as lab.Shell does, to run on the host with kubectl and helm at hand.
func Shell(ctx context.Context, script string, args ...string) (*exec.Cmd, error) {
	search := os.Getenv("PATH")
	for _, program := range []string{"kubectl", "helm"} {
		path, err := tool(ctx, program)
		if err != nil {
			return nil, err
		}
		search += ":" + filepath.Dir(path)
	}
	cmd := asAdministrator(ctx, lab.Shell(script, args...))
	cmd.Env = append(cmd.Env, "PATH="+search)
	return cmd, nil
}

func asAdministrator(ctx context.Context, argv []string) *exec.Cmd {
	cmd := host.Command(ctx, append([]string{"nsenter", "--net=/run/netns/" + lab.Namespace}, argv...)...)
	cmd.Env = slices.Concat(os.Environ(), noProxy, []string{"KUBECONFIG=" + Kubeconfig, "KUBECACHEDIR=" + stateDir + "/cache"})
	return cmd
}

func run(ctx context.Context, stdin, program string, args ...string) (string, error) {
	cmd, err := Command(ctx, program, args...)
	if err != nil {
		return "", err
	}
	cmd.Stdin = strings.NewReader(stdin)
	return host.Output(cmd)
}

// Kubectl returns kubectl's standard output. An error carries its standard error.
func (c *Cluster) Kubectl(ctx context.Context, args ...string) (string, error) {
	return run(ctx, "", "kubectl", args...)
}

// Helm is Kubectl for helm.
func (c *Cluster) Helm(ctx context.Context, args ...string) (string, error) {
	return run(ctx, "", "helm", args...)
}

// Apply applies YAML documents. args go to kubectl, for example "--namespace", "test".
func (c *Cluster) Apply(ctx context.Context, manifest string, args ...string) error {
	// kubectl would take a document that starts with a brace for JSON.
	_, err := run(ctx, "---\n"+manifest, "kubectl", append([]string{"apply", "--filename", "-"}, args...)...)
	return err
}
