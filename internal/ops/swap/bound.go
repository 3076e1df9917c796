package swap

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clientset "k8s.io/client-go/kubernetes"
)

// ReadBound returns a claim and its volume, or neither if there is no such claim. It refuses one in any other state.
func ReadBound(ctx context.Context, cluster clientset.Interface, name types.NamespacedName) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume, error) {
	claim, err := Find(ctx, cluster.CoreV1().PersistentVolumeClaims(name.Namespace).Get, name.Name)
	switch {
	case claim == nil:
		return nil, nil, err
	case claim.DeletionTimestamp != nil:
		return nil, nil, errors.New("it is being deleted: to keep its data, set its volume's reclaim policy to Retain")
	case claim.Status.Phase != corev1.ClaimBound:
		return nil, nil, fmt.Errorf("it is %s, and so has no volume: delete it, or see csi-driver explain %s", claim.Status.Phase, name)
	}
	pv, err := cluster.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	switch {
	case err != nil:
		return nil, nil, err
	case pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID != claim.UID:
		return nil, nil, fmt.Errorf("its volume, %s, is not bound to it: see csi-driver explain %s", pv.Name, name)
	case pv.DeletionTimestamp != nil:
		return nil, nil, fmt.Errorf("its volume, %s, is being deleted, and would go with the claim: back it up, and restore it under another name", pv.Name)
	}
	return claim, pv, nil
}
