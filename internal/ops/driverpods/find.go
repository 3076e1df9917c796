// Package driverpods finds Lunar's own pods, and runs the hidden inspect command in them. That is how an operator's
// command reaches the arrays and the nodes with a kubeconfig alone.
package driverpods

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/ops/podexec"
)

// Binding is the chart's ClusterRoleBinding. Only an administrator can make one.
const Binding = "lunar-controller"

// ErrLookalikes means that nothing tells which of several namespaces is Lunar's.
var ErrLookalikes = errors.New("pods with Lunar's labels are in several namespaces")

// Set is the pods of one installation.
type Set struct {
	// Client has the operator's own rights.
	Client    kubernetes.Interface
	Namespace string
	Pods      []corev1.Pod
	Exec      Exec
	// Start is [podexec.Start] for this cluster.
	Start func(podexec.Command) (io.ReadWriteCloser, error)
}

// Find lists the pods. Without a namespace, it looks for Lunar's.
func Find(ctx context.Context, api *rest.Config, namespace string) (*Set, error) {
	client, err := kubernetes.NewForConfig(api)
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	// A kubeconfig's credential plugin does not heed the context.
	found, err := wait.Value(ctx, func() (*Set, error) { return list(ctx, client, namespace) })
	if err != nil {
		return nil, fmt.Errorf("find Lunar's pods: %w", err)
	}
	found.Exec = func(ctx context.Context, c podexec.Command) ([]byte, error) { return podexec.Run(ctx, api, c) }
	found.Start = func(c podexec.Command) (io.ReadWriteCloser, error) { return podexec.Start(api, c) }
	return found, nil
}

func list(ctx context.Context, client kubernetes.Interface, namespace string) (*Set, error) {
	if namespace == "" {
		// Without the binding, all namespaces are searched, and a cluster that fails does so again below.
		if binding, err := client.RbacV1().ClusterRoleBindings().Get(ctx, Binding, metav1.GetOptions{}); err == nil {
			namespace = boundNamespace(binding)
		}
	}
	pods, err := client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: Selector})
	switch {
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("%w: it takes the right to list pods in Lunar's namespace, which --driver-namespace names", err)
	case err != nil:
		return nil, fmt.Errorf("%w: check --kubeconfig and --context", err)
	case len(pods.Items) == 0:
		return nil, errors.New("there are none: check --kubeconfig, --context and --driver-namespace, and that the chart is installed")
	}
	namespace, err = NamespaceOf(pods.Items, nil)
	if err != nil {
		return nil, fmt.Errorf("%w: name Lunar's with --driver-namespace", err)
	}
	return &Set{Client: client, Namespace: namespace, Pods: pods.Items}, nil
}

// NamespaceOf tells Lunar's namespace from the pods with its labels and, if it could be read, its binding. Anyone can
// give a pod those labels, and its answers would be taken for the arrays' and the nodes'.
func NamespaceOf(pods []corev1.Pod, binding *rbacv1.ClusterRoleBinding) (string, error) {
	if namespace := boundNamespace(binding); namespace != "" {
		return namespace, nil
	}
	seen := sets.New[string]()
	for _, pod := range pods {
		seen.Insert(pod.Namespace)
	}
	if len(seen) > 1 {
		return "", fmt.Errorf("%w: %s", ErrLookalikes, strings.Join(sets.List(seen), ", "))
	}
	only, _ := seen.PopAny()
	return only, nil
}

func boundNamespace(binding *rbacv1.ClusterRoleBinding) string {
	if binding == nil {
		return ""
	}
	for _, subject := range binding.Subjects {
		if subject.Kind == rbacv1.ServiceAccountKind {
			return subject.Namespace
		}
	}
	return ""
}

// NodeNames returns the nodes that have a pod of the node plugin, running or not.
func (s *Set) NodeNames() []string {
	names := sets.New[string]()
	for _, pod := range Fittest(s.Pods, Node, "") {
		names.Insert(pod.Spec.NodeName)
	}
	return sets.List(names.Delete(""))
}
