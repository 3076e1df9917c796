package migrate

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientset "k8s.io/client-go/kubernetes"
)

// Inventory is the storage objects of a cluster, or of saved YAML.
type Inventory struct {
	clusterUID string
	volumes    []corev1.PersistentVolume
	claims     []corev1.PersistentVolumeClaim
	classes    []storagev1.StorageClass
}

func readInventory(ctx context.Context, c clientset.Interface) (*Inventory, error) {
	system, err := c.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("identify the cluster: %w", err)
	}
	volumes, err := c.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the PersistentVolumes: %w", err)
	}
	claims, err := c.CoreV1().PersistentVolumeClaims(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the claims: %w", err)
	}
	classes, err := c.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("list the StorageClasses: %w", err)
	}
	return &Inventory{string(system.UID), volumes.Items, claims.Items, classes.Items}, nil
}

func (in *Inventory) volume(name string) *corev1.PersistentVolume {
	if i := slices.IndexFunc(in.volumes, func(pv corev1.PersistentVolume) bool { return pv.Name == name }); i >= 0 {
		return &in.volumes[i]
	}
	return nil
}

func (in *Inventory) hasClaim(ref *corev1.ObjectReference) bool {
	return slices.ContainsFunc(in.claims, func(c corev1.PersistentVolumeClaim) bool { return c.Namespace == ref.Namespace && c.Name == ref.Name })
}

// lacks reports whether a journal's item is missing here, and so was made from other saved YAML.
func (in *Inventory) lacks(e *entry) bool {
	if e.Volume != nil {
		return in.volume(e.Volume.Old.Name) == nil
	}
	old := e.Class.Old
	return !slices.ContainsFunc(in.classes, func(c storagev1.StorageClass) bool {
		return c.Name == old.Name && c.Provisioner == old.Provisioner && maps.Equal(c.Parameters, old.Parameters)
	})
}

// claimOf returns the claim that is bound to a volume or, as manifests have it, is meant to be. It may be nil.
func (in *Inventory) claimOf(pv *corev1.PersistentVolume) *corev1.PersistentVolumeClaim {
	ref := pv.Spec.ClaimRef
	for i := range in.claims {
		claim := &in.claims[i]
		switch {
		case ref == nil && claim.Spec.VolumeName == pv.Name:
			return claim
		case ref == nil || ref.Namespace != claim.Namespace || ref.Name != claim.Name:
		case ref.UID != "" && claim.UID != "" && ref.UID != claim.UID:
		case claim.UID == "" && claim.Spec.VolumeName == "" && outlivedClaim(pv):
		case claim.Spec.VolumeName == "" || claim.Spec.VolumeName == pv.Name:
			return claim
		}
	}
	return nil
}
