package workspace

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/csi/ids"
)

const (
	defaultClassAnnotation = "snapshot.storage.kubernetes.io/is-default-class"
	modeChangeAnnotation   = "snapshot.storage.kubernetes.io/allow-volume-mode-change"
)

// Snapshot is a VolumeSnapshot, with what its content says.
type Snapshot struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
	// Claim is empty for a snapshot that was not taken through Kubernetes.
	Claim string `json:"claim,omitempty"`
	// Handle is the driver's ID. Like the two below, it is known once the snapshot is ready.
	Handle     string                       `json:"handle"`
	SizeBytes  int64                        `json:"sizeBytes"`
	VolumeMode *corev1.PersistentVolumeMode `json:"volumeMode,omitempty"`
	Ready      bool                         `json:"ready"`
	Error      string                       `json:"error,omitempty"`
}

// ReadSnapshot refuses a snapshot that is another driver's, or is being deleted.
func (w *Workspace) ReadSnapshot(ctx context.Context, namespace, name string) (Snapshot, error) {
	object, err := read[volumeSnapshot](ctx, w.snapshots(namespace), name)
	if err != nil {
		return Snapshot{}, fmt.Errorf("read snapshot %s/%s: %w", namespace, name, err)
	}
	if object.DeletionTimestamp != nil {
		return Snapshot{}, fmt.Errorf("snapshot %s/%s is being deleted", namespace, name)
	}
	status := object.Status
	s := Snapshot{Name: name, UID: object.UID, Claim: object.Spec.Source.Claim, Error: status.Error.Message}
	if !status.Ready || status.Content == "" {
		return s, nil
	}
	content, err := read[snapshotContent](ctx, w.contents(), status.Content)
	switch {
	case err != nil:
		return s, fmt.Errorf("read the content of snapshot %s/%s: %w", namespace, name, err)
	case content.Spec.Snapshot.UID != object.UID:
		return s, fmt.Errorf("the content of snapshot %s/%s, %s, is bound to another snapshot", namespace, name, content.Name)
	case content.Spec.Driver != ids.DriverName:
		return s, fmt.Errorf("snapshot %s/%s belongs to %s, not to Lunar", namespace, name, content.Spec.Driver)
	}
	s.Handle, s.SizeBytes, s.VolumeMode = content.Status.Handle, content.Status.SizeBytes, content.Spec.VolumeMode
	s.Ready = s.Handle != ""
	return s, nil
}

// AwaitSnapshot waits until a snapshot is ready, or the driver has refused it.
func (w *Workspace) AwaitSnapshot(ctx context.Context, namespace, name string) (s Snapshot, _ error) {
	err := w.Await(ctx, func() (_ string, err error) {
		s, err = w.ReadSnapshot(ctx, namespace, name)
		if err != nil || s.Ready {
			return "", err
		}
		return StillWaiting("snapshot "+namespace+"/"+name+" to be ready", s.Error)
	})
	return s, err
}

// SnapshotClass returns Lunar's default VolumeSnapshotClass, or else its first.
func (w *Workspace) SnapshotClass(ctx context.Context) (string, error) {
	list, err := w.Dynamic.Resource(SnapshotClasses).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return "", errors.New("the cluster has no snapshot API: install its definitions and controller")
	}
	if err != nil {
		return "", fmt.Errorf("list the VolumeSnapshotClasses: %w", err)
	}
	classes := slices.DeleteFunc(list.Items, func(c unstructured.Unstructured) bool { return c.Object["driver"] != ids.DriverName })
	if len(classes) == 0 {
		return "", errors.New("no VolumeSnapshotClass is Lunar's: add one to the chart's snapshots.classes")
	}
	i := slices.IndexFunc(classes, func(c unstructured.Unstructured) bool { return c.GetAnnotations()[defaultClassAnnotation] == "true" })
	return classes[max(i, 0)].GetName(), nil
}

// TakeSnapshot takes one beside the claim, unless that name has one, and waits for it. The class may be empty.
func (w *Workspace) TakeSnapshot(ctx context.Context, claim *corev1.PersistentVolumeClaim, name, class string, labels map[string]string) (_ Snapshot, err error) {
	if class == "" {
		class, err = w.SnapshotClass(ctx)
		if err != nil {
			return Snapshot{}, err
		}
	}
	object := &volumeSnapshot{TypeMeta: snapshotType(snapshotKind), ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace, Name: name, Labels: labels}}
	object.Spec.Source.Claim, object.Spec.Class = claim.Name, class
	if err := create(ctx, w.snapshots(claim.Namespace), object); err != nil {
		return Snapshot{}, fmt.Errorf("create snapshot %s/%s: %w", claim.Namespace, name, err)
	}
	return w.AwaitSnapshot(ctx, claim.Namespace, name)
}

// DeleteSnapshot does not wait, and takes one that is gone for deleted.
func (w *Workspace) DeleteSnapshot(ctx context.Context, namespace, name string) error {
	return ignoreGone(w.snapshots(namespace).Delete(ctx, name, metav1.DeleteOptions{}))
}

// borrowSnapshot gives a snapshot a second name in Lunar's namespace, since a claim can name only one beside it.
// Deleting that leaves the snapshot alone.
func (s *Scratch) borrowSnapshot(ctx context.Context, name string, snapshot Snapshot, asBlock bool) (*corev1.TypedLocalObjectReference, error) {
	content := &snapshotContent{TypeMeta: snapshotType("VolumeSnapshotContent"), ObjectMeta: s.meta(name)}
	content.Spec.Driver, content.Spec.DeletionPolicy = ids.DriverName, "Retain"
	content.Spec.Source.Handle, content.Spec.VolumeMode = snapshot.Handle, snapshot.VolumeMode
	content.Spec.Snapshot = corev1.ObjectReference{Namespace: s.Namespace, Name: content.Name}
	if asBlock {
		content.Annotations = map[string]string{modeChangeAnnotation: "true"}
	}
	alias := &volumeSnapshot{TypeMeta: snapshotType(snapshotKind), ObjectMeta: s.meta(name)}
	alias.Spec.Source.Content = content.Name
	if err := create(ctx, s.contents(), content); err != nil {
		return nil, fmt.Errorf("create a temporary VolumeSnapshotContent: %w", err)
	}
	if err := create(ctx, s.snapshots(s.Namespace), alias); err != nil {
		return nil, fmt.Errorf("create a temporary VolumeSnapshot: %w", err)
	}
	_, err := s.AwaitSnapshot(ctx, s.Namespace, alias.Name)
	return &corev1.TypedLocalObjectReference{APIGroup: new(snapshotAPI.Group), Kind: snapshotKind, Name: alias.Name}, err
}
