package swap

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	kubewait "k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
)

const maxAttempts = 10

var (
	// bindingAnnotation matches what Kubernetes and its sidecars note on a claim of its tie to one volume.
	bindingAnnotation = regexp.MustCompile(`^(pv|volume)\.kubernetes\.io/|^volume\.beta\.kubernetes\.io/storage-provisioner$`)
	// driverFinalizer matches what only a running driver's sidecars would remove from a PersistentVolume.
	// They guard a detach and a delete, and a volume that is replaced needs neither.
	driverFinalizer = regexp.MustCompile(`^external-attacher/|^external-provisioner\.volume\.kubernetes\.io/finalizer$`)
)

// ForeignFinalizers returns those that would keep the object from going away.
func ForeignFinalizers(object metav1.Object) []string {
	return slices.DeleteFunc(slices.Clone(object.GetFinalizers()), func(name string) bool {
		return name == "kubernetes.io/pv-protection" || name == "kubernetes.io/pvc-protection" || driverFinalizer.MatchString(name)
	})
}

// Reusable returns the metadata that an object made anew can have.
func Reusable(old metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: old.Namespace, Name: old.Name,
		Labels: maps.Clone(old.Labels), Annotations: maps.Clone(old.Annotations), OwnerReferences: slices.Clone(old.OwnerReferences),
	}
}

// Rebound returns a new claim that is the given one in all but its volume.
func Rebound(old *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"}, ObjectMeta: Reusable(old.ObjectMeta), Spec: *old.Spec.DeepCopy(),
	}
	maps.DeleteFunc(claim.Annotations, func(key, _ string) bool { return bindingAnnotation.MatchString(key) })
	claim.Spec.VolumeName, claim.Spec.VolumeAttributesClassName = pv.Name, pv.Spec.VolumeAttributesClassName
	// A claim that names no class would be given the default one.
	if _, annotated := claim.Annotations[corev1.BetaStorageClassAnnotation]; claim.Spec.StorageClassName == nil && !annotated {
		claim.Spec.StorageClassName = new(ClassOf(pv))
	}
	return claim
}

// Inherit gives a claim that something else has made anew what its predecessor had.
func Inherit(claim, predecessor *corev1.PersistentVolumeClaim) {
	annotations := maps.Clone(predecessor.Annotations)
	// The API server refuses an update that adds this one.
	delete(annotations, corev1.BetaStorageClassAnnotation)
	claim.Labels, claim.Annotations = labels.Merge(predecessor.Labels, claim.Labels), labels.Merge(annotations, claim.Annotations)
	if len(claim.OwnerReferences) == 0 {
		claim.OwnerReferences = predecessor.OwnerReferences
	}
}

// ClassOf returns a volume's class. It lets the annotation beat the field, as Kubernetes does.
func ClassOf(pv *corev1.PersistentVolume) string {
	return cmp.Or(pv.Annotations[corev1.BetaStorageClassAnnotation], pv.Spec.StorageClassName)
}

// NameOf returns NAMESPACE/NAME.
func NameOf(claim *corev1.PersistentVolumeClaim) string { return claim.Namespace + "/" + claim.Name }

// Find returns nil for an object that does not exist.
func Find[T any](ctx context.Context, get func(context.Context, string, metav1.GetOptions) (*T, error), name string) (*T, error) {
	object, err := get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return object, nil
}

// AsSeen lets a delete through only if the object has not changed since it was read.
func AsSeen(object metav1.Object) metav1.DeleteOptions {
	return metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())}}
}

// RetryOnConflict repeats a read and a write for as long as a controller's own write comes between them.
func RetryOnConflict(attempt func() error) error {
	lostRace := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	return retry.OnError(kubewait.Backoff{Steps: maxAttempts}, lostRace, attempt)
}
