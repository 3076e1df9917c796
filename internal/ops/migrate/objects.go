package migrate

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/lunar-csi/lunar/internal/csi/ids"
)

const (
	markAnnotation   = ids.DriverName + "/migration"
	originAnnotation = ids.DriverName + "/migrated-from"
	gidAnnotation    = "pv.beta.kubernetes.io/gid"
)

// isReleased tells a volume whose claim is gone, given that it has none.
func isReleased(pv *corev1.PersistentVolume) bool {
	return pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID != ""
}

// outlivedClaim goes by the phase, for saved YAML that has no claim or no UID to compare.
func outlivedClaim(pv *corev1.PersistentVolume) bool {
	return pv.Status.Phase == corev1.VolumeReleased || pv.Status.Phase == corev1.VolumeFailed
}

// checkSameVolume refuses a PersistentVolume that has only its name in common with the journal's. It may be nil.
func checkSameVolume(pv, journalled *corev1.PersistentVolume) error {
	if pv == nil {
		return nil
	}
	now, then := pv.Spec.PersistentVolumeSource, journalled.Spec.PersistentVolumeSource
	if equality.Semantic.DeepEqual(now, then) ||
		now.CSI != nil && then.CSI != nil && now.CSI.Driver == then.CSI.Driver && now.CSI.VolumeHandle == then.CSI.VolumeHandle {
		return nil
	}
	return fmt.Errorf("PersistentVolume %s is not the volume that the journal has under that name: "+
		"use another --journal for it, or set it to Retain and delete it", pv.Name)
}
