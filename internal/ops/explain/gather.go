// Package explain says why a claim is not mounted. It first gathers facts, changing nothing, and then judges
// each link of the chain from the class to the mount.
package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/ops/driverpods"
	"github.com/lunar-csi/lunar/internal/ops/podexec"
)

// Cluster is the way to a cluster.
type Cluster struct {
	Client kubernetes.Interface
	Exec   func(context.Context, podexec.Command) ([]byte, error)
	// Flags choose this cluster in a shell. Every command in a report repeats them, so that none acts on another.
	Flags string
}

// Explain returns all that it could learn before the context ended.
func Explain(ctx context.Context, cluster Cluster, claim types.NamespacedName) Report {
	return judge(cluster.gather(ctx, claim))
}

func (c Cluster) gather(ctx context.Context, name types.NamespacedName) *facts {
	f := &facts{name: name, flags: c.Flags, now: time.Now(), nodes: map[string]*nodeFacts{}}
	f.claim = get(ctx, "the claim", name.Name, c.Client.CoreV1().PersistentVolumeClaims(name.Namespace).Get)
	if f.claim.value == nil {
		return f
	}
	c.readObjects(ctx, f)

	var group sync.WaitGroup
	wanted := f.wantedNodes()
	for _, node := range f.involvedNodes() {
		n := &nodeFacts{name: node}
		f.nodes[node] = n
		group.Go(func() {
			n.node = get(ctx, "node "+node, node, c.Client.CoreV1().Nodes().Get)
			if f.ours() && slices.Contains(wanted, node) {
				n.report = c.inspectNode(ctx, f, n)
			}
		})
	}
	if f.ours() {
		f.arrays = c.inspectArrays(ctx, f)
	}
	group.Wait()
	return f
}

func (c Cluster) readObjects(ctx context.Context, f *facts) {
	core, storage, claim := c.Client.CoreV1(), c.Client.StorageV1(), f.claim.value
	driver := metav1.ListOptions{LabelSelector: driverpods.Selector}
	var (
		group   sync.WaitGroup
		all     metav1.ListOptions
		binding fact[*rbacv1.ClusterRoleBinding]
	)
	group.Go(func() {
		binding = get(ctx, "Lunar's binding", driverpods.Binding, c.Client.RbacV1().ClusterRoleBindings().Get)
	})
	group.Go(func() {
		f.classes = list(ctx, "StorageClasses", all, storage.StorageClasses().List, func(l *storagev1.StorageClassList) []storagev1.StorageClass { return l.Items })
	})
	group.Go(func() {
		f.csiNodes = list(ctx, "CSINodes", all, storage.CSINodes().List, func(l *storagev1.CSINodeList) []storagev1.CSINode { return l.Items })
	})
	group.Go(func() {
		f.pods = list(ctx, "the namespace's pods", all, core.Pods(claim.Namespace).List, func(l *corev1.PodList) []corev1.Pod {
			return slices.DeleteFunc(l.Items, func(pod corev1.Pod) bool { return !uses(&pod, claim.Name) })
		})
		slices.SortFunc(f.pods.value, func(a, b corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })
	})
	group.Go(func() {
		warnings := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("type", corev1.EventTypeWarning).String()}
		f.warnings = list(ctx, "events", warnings, core.Events(claim.Namespace).List, func(l *corev1.EventList) []corev1.Event { return l.Items })
	})
	group.Go(func() {
		f.driverPods = list(ctx, "Lunar's pods", driver, core.Pods("").List, func(l *corev1.PodList) []corev1.Pod { return l.Items })
	})
	group.Go(func() {
		f.daemonSets = list(ctx, "Lunar's DaemonSets", driver, c.Client.AppsV1().DaemonSets("").List, func(l *appsv1.DaemonSetList) []appsv1.DaemonSet { return l.Items })
	})
	if name := claim.Spec.VolumeName; name != "" {
		group.Go(func() { f.volume = get(ctx, "PersistentVolume "+name, name, core.PersistentVolumes().Get) })
		group.Go(func() {
			f.attachments = list(ctx, "VolumeAttachments", all, storage.VolumeAttachments().List, func(l *storagev1.VolumeAttachmentList) []storagev1.VolumeAttachment {
				return slices.DeleteFunc(l.Items, func(a storagev1.VolumeAttachment) bool { return valueOf(a.Spec.Source.PersistentVolumeName) != name })
			})
		})
	} else if name := valueOf(claim.Spec.VolumeAttributesClassName); name != "" {
		group.Go(func() {
			f.attributes = get(ctx, "VolumeAttributesClass "+name, name, storage.VolumeAttributesClasses().Get)
		})
	}
	group.Wait()
	f.dropLookalikes(binding.value)
}

// get learns a nil object if the API server says that there is none.
func get[T any](ctx context.Context, what, name string, call func(context.Context, string, metav1.GetOptions) (*T, error)) fact[*T] {
	// A kubeconfig's credential plugin does not heed the context.
	object, err := wait.Value(ctx, func() (*T, error) { return call(ctx, name, metav1.GetOptions{}) })
	switch {
	case err == nil:
		return fact[*T]{value: object}
	case apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err):
		return fact[*T]{}
	}
	return fact[*T]{err: cannot("read "+what, err)}
}

func list[List, T any](ctx context.Context, what string, options metav1.ListOptions,
	call func(context.Context, metav1.ListOptions) (List, error), items func(List) []T) fact[[]T] {
	found, err := wait.Value(ctx, func() (List, error) { return call(ctx, options) })
	if err != nil {
		return fact[[]T]{err: cannot("list "+what, err)}
	}
	return fact[[]T]{value: items(found)}
}

func cannot(step string, err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("cannot %s: no answer in time: %w", step, context.DeadlineExceeded)
	}
	return fmt.Errorf("cannot %s: %w", step, err)
}

// uses leaves out a pod that has ended, since it needs its volumes no more.
func uses(pod *corev1.Pod, claim string) bool {
	return pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed && slices.Contains(claimsOf(pod), claim)
}

func claimsOf(pod *corev1.Pod) (claims []string) {
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			claims = append(claims, volume.PersistentVolumeClaim.ClaimName)
		} else if volume.Ephemeral != nil {
			claims = append(claims, pod.Name+"-"+volume.Name)
		}
	}
	return claims
}

func valueOf[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}
