package lost

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/csi/csiargs"
	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/host/attach"
)

// holdings is what the cluster has on an array.
type holdings struct {
	volumes []*volume
	// snapshots are RESOURCE/NAME of snapshot contents.
	snapshots []string
	// classes allow no other array.
	classes []string
}

type volume struct {
	name, id, size string
	claim          *corev1.ObjectReference
	// pods are NAMESPACE/NAME of those that have not ended.
	pods        []string
	attachments []attachment
}

type attachment struct {
	node string
	// device is zero until the volume is published.
	device attach.Volume
}

func (c Cluster) readHoldings(ctx context.Context, names []string) (h holdings, err error) {
	h.volumes, err = c.readVolumes(ctx, names)
	if err != nil {
		return h, err
	}
	if err := c.addAttachments(ctx, h.volumes); err != nil {
		return h, err
	}
	if err := c.addPods(ctx, h.volumes); err != nil {
		return h, err
	}
	for _, name := range names {
		users, err := c.UsersOf(ctx, name)
		if err != nil {
			return h, err
		}
		h.snapshots = append(h.snapshots, slices.DeleteFunc(users, func(user string) bool { return strings.HasPrefix(user, "persistentvolumes/") })...)
	}
	classes, err := c.Pods.Client.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return h, fmt.Errorf("list the StorageClasses: %w", err)
	}
	for _, class := range classes.Items {
		if class.Provisioner == ids.DriverName && slices.Contains(names, strings.TrimSpace(class.Parameters["array"])) {
			h.classes = append(h.classes, class.Name)
		}
	}
	return h, nil
}

func (c Cluster) readVolumes(ctx context.Context, names []string) (volumes []*volume, _ error) {
	list, err := c.Pods.Client.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the PersistentVolumes: %w", err)
	}
	for _, pv := range list.Items {
		source := pv.Spec.CSI
		if source == nil || source.Driver != ids.DriverName {
			continue
		}
		if id, err := ids.Parse(source.VolumeHandle); err == nil && slices.Contains(names, id.Array) {
			volumes = append(volumes, &volume{name: pv.Name, id: source.VolumeHandle, size: pv.Spec.Capacity.Storage().String(), claim: pv.Spec.ClaimRef})
		}
	}
	return volumes, nil
}

func (c Cluster) addAttachments(ctx context.Context, volumes []*volume) error {
	list, err := c.Pods.Client.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the VolumeAttachments: %w", err)
	}
	byName := map[string]*volume{}
	for _, v := range volumes {
		byName[v.name] = v
	}
	for _, item := range list.Items {
		name := item.Spec.Source.PersistentVolumeName
		if name == nil || byName[*name] == nil {
			continue
		}
		v := byName[*name]
		device, err := deviceOf(v.id, item)
		if err != nil {
			return fmt.Errorf("read where VolumeAttachment %s leads: %w", item.Name, err)
		}
		v.attachments = append(v.attachments, attachment{node: item.Spec.NodeName, device: device})
	}
	return nil
}

func deviceOf(volumeID string, item storagev1.VolumeAttachment) (attach.Volume, error) {
	if len(item.Status.AttachmentMetadata) == 0 {
		return attach.Volume{}, nil
	}
	grant, err := csiargs.ParsePublishContext(item.Status.AttachmentMetadata)
	return attach.Volume{ID: volumeID, Target: grant.Target, Portals: grant.Portals, LUN: grant.LUN, WWID: grant.WWID}, err
}

func (c Cluster) addPods(ctx context.Context, volumes []*volume) error {
	byNamespace := map[string][]corev1.Pod{}
	for _, v := range volumes {
		if v.claim == nil {
			continue
		}
		if _, listed := byNamespace[v.claim.Namespace]; !listed {
			list, err := c.Pods.Client.CoreV1().Pods(v.claim.Namespace).List(ctx, metav1.ListOptions{})
			if err != nil {
				return fmt.Errorf("list the pods of namespace %s: %w", v.claim.Namespace, err)
			}
			byNamespace[v.claim.Namespace] = list.Items
		}
		for _, pod := range byNamespace[v.claim.Namespace] {
			if uses(pod, v.claim.Name) {
				v.pods = append(v.pods, pod.Namespace+"/"+pod.Name)
			}
		}
	}
	return nil
}

func uses(pod corev1.Pod, claim string) bool {
	ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	return !ended && slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim || v.Ephemeral != nil && pod.Name+"-"+v.Name == claim
	})
}

// devicesOn returns the published volumes of a node, and the pods of their claims.
func (h holdings) devicesOn(node string) (devices []attach.Volume, pods []string) {
	for _, v := range h.volumes {
		for _, a := range v.attachments {
			if a.node == node && a.device.ID != "" {
				devices, pods = append(devices, a.device), append(pods, v.pods...)
			}
		}
	}
	return devices, sortedSet(pods)
}

func (h holdings) attachments() (all []attachment) {
	for _, v := range h.volumes {
		all = append(all, v.attachments...)
	}
	return all
}

func sortedSet(items []string) []string {
	set := slices.Compact(slices.Sorted(slices.Values(items)))
	return slices.DeleteFunc(set, func(item string) bool { return item == "" })
}
