package swap

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientset "k8s.io/client-go/kubernetes"
)

// ErrAttached marks the refusal of a volume that a node has.
var ErrAttached = errors.New("it is still attached")

// Users finds what uses a volume. It reads each list once.
type Users struct {
	// Cluster may be nil, and then nothing uses any volume.
	Cluster clientset.Interface

	pods        map[string][]corev1.Pod
	attachments *storagev1.VolumeAttachmentList
	nodes       *corev1.NodeList
}

// Check refuses a volume that is attached, or whose claim, if it has one, a pod names.
func (u *Users) Check(ctx context.Context, pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) error {
	if u.Cluster == nil {
		return nil
	}
	if claim != nil {
		if err := u.CheckPods(ctx, claim); err != nil {
			return err
		}
	}
	return u.CheckDetached(ctx, pv)
}

// CheckPods refuses a claim that a pod names. It counts finished pods too: Kubernetes keeps a claim for as long as they exist.
func (u *Users) CheckPods(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	pods, listed := u.pods[claim.Namespace]
	if !listed {
		list, err := u.Cluster.CoreV1().Pods(claim.Namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return fmt.Errorf("list the pods of namespace %s: %w", claim.Namespace, err)
		}
		pods = list.Items
		u.pods = map[string][]corev1.Pod{claim.Namespace: pods}
	}
	var names []string
	for _, pod := range pods {
		if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
			return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim.Name ||
				v.Ephemeral != nil && pod.Name+"-"+v.Name == claim.Name
		}) {
			names = append(names, pod.Name)
		}
	}
	if len(names) > 0 {
		return fmt.Errorf("pod %s uses the claim: scale its workload to zero, or delete it if it has finished", strings.Join(names, ", "))
	}
	return nil
}

// CheckDetached refuses a volume that a node has, or may still have.
func (u *Users) CheckDetached(ctx context.Context, pv *corev1.PersistentVolume) error {
	if u.nodes == nil {
		attachments, err := u.Cluster.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
		if err != nil {
			return fmt.Errorf("list the VolumeAttachments: %w", err)
		}
		nodes, err := u.Cluster.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
		if err != nil {
			return fmt.Errorf("list the nodes: %w", err)
		}
		u.attachments, u.nodes = attachments, nodes
	}
	for _, a := range u.attachments.Items {
		if name := a.Spec.Source.PersistentVolumeName; name != nil && *name == pv.Name {
			return fmt.Errorf("%w to node %s: wait for the detach or, if its driver is gone and the node "+
				"has let go of it, delete VolumeAttachment %s and its finalizers", ErrAttached, a.Spec.NodeName, a.Name)
		}
	}
	// What is not CSI's has no VolumeAttachment, and shows only here.
	suffix := nameOnNodes(pv)
	for _, node := range u.nodes.Items {
		held := slices.Clone(node.Status.VolumesInUse)
		for _, attached := range node.Status.VolumesAttached {
			held = append(held, attached.Name)
		}
		if slices.ContainsFunc(held, func(name corev1.UniqueVolumeName) bool { return strings.HasSuffix(string(name), suffix) }) {
			return fmt.Errorf("%w to node %s: wait for the detach, which needs its driver", ErrAttached, node.Name)
		}
	}
	return nil
}

// nameOnNodes is how a volume's name ends in a node's status.
func nameOnNodes(pv *corev1.PersistentVolume) string {
	switch s := pv.Spec; {
	case s.CSI != nil:
		return "/" + s.CSI.Driver + "^" + s.CSI.VolumeHandle
	case s.ISCSI != nil:
		return fmt.Sprintf(":%s:%d", s.ISCSI.IQN, s.ISCSI.Lun)
	}
	return pv.Spec.FlexVolume.Driver + "/" + pv.Name
}
