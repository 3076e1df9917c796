// Package workspace makes what an operator's command needs to get at a volume's bytes: new volumes, raw views, and the
// Jobs that use them. All of it lies in Lunar's own namespace, out of reach of a tenant's pods, quotas and Pod Security.
package workspace

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/ops/journal"
)

// Label is on every temporary object, with the ID of its [Scratch].
const Label = ids.DriverName + "/scratch"

// The chart's names.
const (
	controllerName  = "lunar-controller"
	driverContainer = "driver"
	nodeAccount     = "lunar-node"
)

// Clients reach one cluster. Snapshots are custom resources, and need the dynamic one.
type Clients struct {
	Kube    kubernetes.Interface
	Dynamic dynamic.Interface
}

// Connect contacts nothing.
func Connect(config *rest.Config) (c Clients, err error) {
	c.Kube, err = kubernetes.NewForConfig(config)
	if err != nil {
		return c, err
	}
	c.Dynamic, err = dynamic.NewForConfig(config)
	return c, err
}

// Workspace is Lunar's installation in a cluster.
type Workspace struct {
	Clients
	journal.Pace
	Namespace, Image string

	pullPolicy  corev1.PullPolicy
	pullSecrets []corev1.LocalObjectReference
	tolerations []corev1.Toleration
}

// Find goes by the controller's ClusterRoleBinding, which only an administrator can make. Anyone can give a
// Deployment Lunar's name, and its image would be handed the volumes.
func Find(ctx context.Context, c Clients) (*Workspace, error) {
	binding, err := c.Kube.RbacV1().ClusterRoleBindings().Get(ctx, controllerName, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("find Lunar in the cluster: %w: check --context, and that Lunar is installed", err)
	}
	i := slices.IndexFunc(binding.Subjects, func(s rbacv1.Subject) bool { return s.Kind == rbacv1.ServiceAccountKind })
	if i < 0 {
		return nil, fmt.Errorf("ClusterRoleBinding %s names no service account: install Lunar again", controllerName)
	}
	return FindIn(ctx, c, binding.Subjects[i].Namespace)
}

// FindIn is Find for a caller that knows Lunar's namespace.
func FindIn(ctx context.Context, c Clients, namespace string) (*Workspace, error) {
	controller, err := c.Kube.AppsV1().Deployments(namespace).Get(ctx, controllerName, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("find Lunar's controller in namespace %s: %w", namespace, err)
	}
	pod := controller.Spec.Template.Spec
	i := slices.IndexFunc(pod.Containers, func(c corev1.Container) bool { return c.Name == driverContainer })
	if i < 0 {
		return nil, fmt.Errorf("the Deployment %s/%s has no container named %s: install Lunar again", namespace, controllerName, driverContainer)
	}
	return &Workspace{
		Clients: c, Pace: journal.Pace{Timeout: 5 * time.Minute, Progress: func(string) {}}, Namespace: namespace,
		Image: pod.Containers[i].Image, pullPolicy: pod.Containers[i].ImagePullPolicy, pullSecrets: pod.ImagePullSecrets, tolerations: pod.Tolerations,
	}, nil
}

// Scratch is the temporary objects of one run of a command. Each method adopts what an earlier try has made.
type Scratch struct {
	*Workspace
	id string
}

// Scratch takes a DNS label of at most 40 characters, which no other run may have.
func (w *Workspace) Scratch(id string) *Scratch { return &Scratch{w, id} }

func (s *Scratch) nameOf(part string) string { return s.id + "-" + part }

func (s *Scratch) meta(part string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: s.nameOf(part), Labels: map[string]string{Label: s.id}}
}

func (s *Scratch) own() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: Label + "=" + s.id}
}

// ensure creates an object unless an earlier try has. It looks first, since a quota would refuse a second one.
func ensure[T metav1.Object](ctx context.Context, api interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Create(context.Context, T, metav1.CreateOptions) (T, error)
}, object T,
) error {
	_, err := api.Get(ctx, object.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = api.Create(ctx, object, metav1.CreateOptions{})
	}
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// Await polls until a check has nothing left to wait for, or the timeout has passed.
func (w *Workspace) Await(ctx context.Context, check func() (waitingFor string, err error)) error {
	start, shown := time.Now(), ""
	return wait.UntilRemote(ctx, func() (bool, error) {
		waitingFor, err := check()
		if isOutage(ctx, err) && time.Since(start) <= w.Timeout {
			waitingFor, err = "the API server: "+err.Error(), nil
		}
		switch {
		case err != nil || waitingFor == "":
			return true, err
		case time.Since(start) > w.Timeout:
			return false, errors.New("gave up after " + w.Timeout.String() + " of waiting for " + waitingFor)
		case waitingFor != shown && time.Since(start) > patience:
			w.Progress("waiting for " + waitingFor)
			shown = waitingFor
		}
		return false, nil
	})
}

// isOutage tells an error of the API server that may pass, and is no reason to give up hours of work.
func isOutage(ctx context.Context, err error) bool {
	return err != nil && ctx.Err() == nil && journal.Interrupted(ctx, err)
}

// patience is how long a wait goes unmentioned.
const patience = 5 * time.Second
