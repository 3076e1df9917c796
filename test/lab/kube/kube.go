// Package kube runs Kubernetes on a lab: the control plane on the host, and the two nodes as workers.
// See docs/developing/lab.md.
package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/internal/host"
)

const (
	stateDir = lab.Dir + "/kubernetes"
	// Kubeconfig is the administrator's. Its server can be reached only from the lab's namespace.
	Kubeconfig = stateDir + "/admin.kubeconfig"

	awaitTimeout = 10 * time.Minute
	dumpTimeout  = time.Minute
)

// Cluster is a running Kubernetes.
type Cluster struct {
	// Client and Config have the administrator's rights, and work from this process.
	Client kubernetes.Interface
	Config *rest.Config
	// UsualKubeletDir makes AddNode give every node node1's KubeletDir. It is for a lab that ends with its suite.
	UsualKubeletDir bool

	lab    *lab.Lab
	joined bool
}

// Open joins the lab's cluster or starts one, and waits until both nodes are ready.
func Open(ctx context.Context, l *lab.Lab) (*Cluster, error) {
	began := time.Now()
	c, err := OpenControlPlane(ctx, l)
	if err != nil {
		return nil, err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	for _, node := range l.Nodes() {
		group.Go(func() error { return c.AddNode(groupCtx, node) })
	}
	if err := group.Wait(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	host.Logf("Kubernetes ready in %s", time.Since(began).Round(time.Second))
	return c, nil
}

// OpenControlPlane is Open without the nodes. It is enough to check manifests.
func OpenControlPlane(ctx context.Context, l *lab.Lab) (*Cluster, error) {
	_, err := os.Stat(Kubeconfig)
	c := &Cluster{lab: l, joined: err == nil}
	if !c.joined {
		if err := writeCredentials(l.Nodes()); err != nil {
			return nil, fmt.Errorf("make the cluster's credentials: %w", err)
		}
	}
	if c.Config, err = clientcmd.BuildConfigFromFlags("", Kubeconfig); err != nil {
		return nil, err
	}
	c.Config.Dial = l.DialContext
	c.Config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	c.Config.QPS = -1
	if c.Client, err = kubernetes.NewForConfig(c.Config); err != nil {
		return nil, err
	}
	if err := c.startControlPlane(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Joined tells whether the cluster was there before Open, and so may hold what earlier runs left.
func (c *Cluster) Joined() bool { return c.joined }

// Close leaves the lab as Open found it. In a lab that is about to be removed, that takes no work.
func (c *Cluster) Close() error {
	if c.joined || !c.lab.Joined() {
		return nil
	}
	return Remove(context.Background(), c.lab)
}

// Remove ends the lab's cluster and all its pods. It does not unstage their volumes.
func Remove(ctx context.Context, l *lab.Lab) error {
	var errs []error
	for _, node := range l.Nodes() {
		errs = append(errs, removeNode(ctx, node))
	}
	for _, p := range controlPlane {
		errs = append(errs, p.Kill(ctx))
	}
	return errors.Join(append(errs, os.RemoveAll(stateDir))...)
}

// DumpOnFailure adds Dump to the test's output if it fails. The kubelets' logs are in the lab's own dump.
func (c *Cluster) DumpOnFailure(t testing.TB) {
	t.Cleanup(func() {
		if t.Failed() {
			c.Dump(context.Background(), t.Output())
		}
	})
}

// Dump writes the state of nodes, pods and volumes, the latest events, and the control plane's logs.
func (c *Cluster) Dump(ctx context.Context, w io.Writer) {
	ctx, cancel := context.WithTimeout(ctx, dumpTimeout)
	defer cancel()
	for _, args := range [][]string{
		{"get", "nodes,pods,pvc,pv,volumeattachments,volumesnapshots", "--all-namespaces", "--output=wide"},
		{"events", "--all-namespaces"},
	} {
		out, err := c.Kubectl(ctx, args...)
		fmt.Fprintf(w, "===== kubectl %s\n%s\n", args[0], host.Tail(out, 80))
		if err != nil {
			fmt.Fprintln(w, err)
		}
	}
	for _, p := range controlPlane {
		fmt.Fprintf(w, "===== %s\n%s\n", p, p.Tail(10))
	}
}

func await(ctx context.Context, what string, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, awaitTimeout)
	defer cancel()
	if err := host.Retry(ctx, func() error { return check(ctx) }); err != nil {
		return fmt.Errorf("wait for %s: %w", what, err)
	}
	return nil
}
