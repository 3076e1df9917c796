package replace

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// checkAdmitted refuses a claim that the cluster would not take once its predecessor, which may be nil, is gone.
func checkAdmitted(ctx context.Context, cluster kubernetes.Interface, claim, predecessor *corev1.PersistentVolumeClaim) error {
	_, err := cluster.CoreV1().PersistentVolumeClaims(claim.Namespace).Create(ctx, claim, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	switch {
	case err == nil || apierrors.IsAlreadyExists(err):
		return nil
	case predecessor == nil || !strings.Contains(err.Error(), "exceeded quota"):
		return fmt.Errorf("the cluster would refuse the claim that is to be made: %w", err)
	}

	// The trial counted both claims.
	quotas, err := cluster.CoreV1().ResourceQuotas(claim.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the ResourceQuotas: %w", err)
	}
	freed := chargeFor(predecessor)
	for _, quota := range quotas.Items {
		for name, needed := range chargeFor(claim) {
			limit, limited := quota.Status.Hard[name]
			needed.Add(quota.Status.Used[name])
			needed.Sub(freed[name])
			if limited && needed.Cmp(limit) > 0 {
				return fmt.Errorf("the claim could not be made again: ResourceQuota %s allows %s of %s, and it would need %s: raise that first",
					quota.Name, &limit, name, &needed)
			}
		}
	}
	return nil
}

func chargeFor(claim *corev1.PersistentVolumeClaim) corev1.ResourceList {
	one, size := *resource.NewQuantity(1, resource.DecimalSI), *claim.Spec.Resources.Requests.Storage()
	charge := corev1.ResourceList{
		corev1.ResourcePersistentVolumeClaims: one, "count/persistentvolumeclaims": one, corev1.ResourceRequestsStorage: size,
	}
	if class := claim.Spec.StorageClassName; class != nil {
		prefix := corev1.ResourceName(*class + ".storageclass.storage.k8s.io/")
		charge[prefix+corev1.ResourcePersistentVolumeClaims], charge[prefix+corev1.ResourceRequestsStorage] = one, size
	}
	return charge
}
