package failover

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/pkg/controller"
)

// The attacher writes the node's ID here before it publishes, so the ID outlasts the Node.
const nodeIDAnnotation = "csi.alpha.kubernetes.io/node-id"

// askTimeout bounds a question to an array.
const askTimeout = 20 * time.Second

// volume is one of Lunar's.
type volume struct {
	ID    string `json:"id"`
	Claim object `json:"claim"`
}

// object names a pod or a claim, and no later one of the same name.
type object struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
}

func (o object) String() string { return o.Namespace + "/" + o.Name }

func objectOf(pod *corev1.Pod) object { return object{pod.Namespace, pod.Name, pod.UID} }

// asVolume reports false for nil, and for another driver's.
func asVolume(pv *corev1.PersistentVolume) (_ volume, ours bool) {
	if pv == nil || pv.Spec.CSI == nil || pv.Spec.CSI.Driver != ids.DriverName {
		return volume{}, false
	}
	v := volume{ID: pv.Spec.CSI.VolumeHandle}
	if claim := pv.Spec.ClaimRef; claim != nil {
		v.Claim = object{claim.Namespace, claim.Name, claim.UID}
	}
	return v, true
}

func (c *caches) volumeOf(attachment *storagev1.VolumeAttachment) (_ volume, ours bool) {
	if attachment == nil || attachment.Spec.Source.PersistentVolumeName == nil {
		return volume{}, false
	}
	return asVolume(c.volumes.get(*attachment.Spec.Source.PersistentVolumeName))
}

// attachmentName is the name that Kubernetes gives a VolumeAttachment, and the kubelet looks it up by.
func attachmentName(volumeID, node string) string {
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(volumeID+ids.DriverName+node)))
}

// nameInUse is how a Node's status lists a volume.
func nameInUse(volumeID string) corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + ids.DriverName + "^" + volumeID)
}

// readAttachment asks the API server. It returns nil if there is none.
func (m *Manager) readAttachment(ctx context.Context, v volume, node string) (*storagev1.VolumeAttachment, error) {
	attachment, err := m.config.API.StorageV1().VolumeAttachments().Get(ctx, attachmentName(v.ID, node), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read the attachment of volume %s to node %s: %w", v.ID, node, err)
	}
	return attachment, nil
}

// nodeID returns the ID under which a node may have been given a volume, or nothing if it cannot have been.
func (m *Manager) nodeID(ctx context.Context, v volume, node string) (string, error) {
	attachment, err := m.readAttachment(ctx, v, node)
	if err != nil {
		return "", err
	}
	if attachment != nil && attachment.Annotations[nodeIDAnnotation] != "" {
		return attachment.Annotations[nodeIDAnnotation], nil
	}
	csiNode, err := m.config.API.StorageV1().CSINodes().Get(ctx, node, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("read the ID of node %s: %w", node, err)
	}
	for _, driver := range csiNode.Spec.Drivers {
		if driver.Name == ids.DriverName {
			return driver.NodeID, nil
		}
	}
	return "", nil
}

// presence asks the arrays how a node stands to each of the volumes.
func (m *Manager) presence(ctx context.Context, node string, volumes ...volume) ([]controller.Presence, error) {
	if err := m.checkNotLost(volumes); err != nil {
		return nil, err
	}
	found := make([]controller.Presence, len(volumes))
	return found, forEach(volumes, func(i int, v volume) error {
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		nodeID, err := m.nodeID(ctx, v, node)
		if nodeID != "" {
			found[i], err = m.arrays.Presence(ctx, v.ID, nodeID)
		}
		return err
	})
}

// forEach works on several items at once, and on the rest also after an error.
func forEach[T any](items []T, work func(int, T) error) error {
	const atOnce = 8
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i, item := range items {
		group.Go(func() error { return work(i, item) })
	}
	return group.Wait()
}

// livePods asks the API server for the pods on a node that have not ended.
func (m *Manager) livePods(ctx context.Context, node string) ([]corev1.Pod, error) {
	list, err := m.config.API.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return nil, fmt.Errorf("list the pods of node %s: %w", node, err)
	}
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return ended(&pod) }), nil
}

func ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// claimKey returns NAMESPACE/NAME of the claim behind one of a pod's volumes, or nothing if it has none.
func claimKey(pod *corev1.Pod, source corev1.Volume) string {
	switch {
	case source.PersistentVolumeClaim != nil:
		return pod.Namespace + "/" + source.PersistentVolumeClaim.ClaimName
	case source.Ephemeral != nil:
		return pod.Namespace + "/" + pod.Name + "-" + source.Name
	}
	return ""
}

func (v volume) usedBy(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(source corev1.Volume) bool { return claimKey(&pod, source) == v.Claim.String() })
}
