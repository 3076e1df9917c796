// Package kube holds the little that the driver asks of the Kubernetes API: a Lease, a Node's labels, clients
// for events and failover, the notes of the arrays' serials, and the seal key.
package kube

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/pager"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/base/version"
)

const (
	requestTimeout = 15 * time.Second
	labelTimeout   = 2 * time.Minute
	labelRetry     = 2 * time.Second
)

// Connect finds the API server through KUBECONFIG, ~/.kube/config or the pod's service account.
func Connect() (*rest.Config, error) {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("no Kubernetes API is configured: run in a pod with a service account token, or set %s", clientcmd.RecommendedConfigPathEnvVar)
	}
	if err != nil {
		return nil, fmt.Errorf("find the Kubernetes API: %w", err)
	}
	config.Timeout, config.UserAgent = requestTimeout, "lunar/"+version.String()
	return config, nil
}

// CoreClient returns a client of the API that [Connect] finds, without contacting it. It makes at most five
// requests a second, client-go's default.
func CoreClient() (corev1.CoreV1Interface, error) {
	config, err := Connect()
	if err != nil {
		return nil, err
	}
	client, err := corev1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return client, nil
}

// Clients returns one client for single requests, and one without a time limit for watches. Their rate suits the
// failover of a full node.
func Clients() (api, watcher kubernetes.Interface, err error) {
	config, err := Connect()
	if err != nil {
		return nil, nil, err
	}
	config.QPS, config.Burst = 100, 200
	api, err = kubernetes.NewForConfig(config)
	if err != nil {
		return nil, nil, err
	}
	config.Timeout = 0
	watcher, err = kubernetes.NewForConfig(config)
	return api, watcher, err
}

// Each visits all the objects of a listing, which it reads in pages.
func Each[Item, List runtime.Object](ctx context.Context, list func(context.Context, metav1.ListOptions) (List, error), visit func(Item)) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return list(ctx, options)
	})
	return pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		visit(object.(Item))
		return nil
	})
}

// NodeLabels returns the named labels of a Node, all of which must be set. It waits out a short outage,
// since a node's network may come up after its pods.
func NodeLabels(ctx context.Context, client corev1.NodesGetter, nodeName string, keys []string) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, labelTimeout)
	defer cancel()
	for {
		node, err := client.Nodes().Get(ctx, nodeName, metav1.GetOptions{})
		switch {
		case err == nil:
			return pick(nodeName, node.Labels, keys)
		case apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
			return nil, fmt.Errorf("read the labels of node %s: %w: check --node-name, and that the service account may get nodes", nodeName, err)
		}
		klog.ErrorS(err, "Failed to read the node's labels", "node", nodeName)
		select {
		case <-time.After(labelRetry):
		case <-ctx.Done():
			return nil, fmt.Errorf("read the labels of node %s: %w", nodeName, err)
		}
	}
}

func pick(nodeName string, labels map[string]string, keys []string) (map[string]string, error) {
	picked := map[string]string{}
	for _, key := range keys {
		picked[key] = labels[key]
		if picked[key] == "" {
			return nil, fmt.Errorf("node %s lacks the topology label %s: add it with kubectl label node %[1]s %[2]s=VALUE", nodeName, key)
		}
	}
	return picked, nil
}
