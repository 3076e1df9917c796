package workspace

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
)

const snapshotKind = "VolumeSnapshot"

var snapshotAPI = schema.GroupVersion{Group: "snapshot.storage.k8s.io", Version: "v1"}

// The resources of the snapshot API.
var (
	Snapshots        = snapshotAPI.WithResource("volumesnapshots")
	SnapshotContents = snapshotAPI.WithResource("volumesnapshotcontents")
	SnapshotClasses  = snapshotAPI.WithResource("volumesnapshotclasses")
)

// volumeSnapshot has the fields that Lunar uses, as has snapshotContent.
type volumeSnapshot struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Source struct {
			Claim   string `json:"persistentVolumeClaimName,omitempty"`
			Content string `json:"volumeSnapshotContentName,omitempty"`
		} `json:"source"`
		Class string `json:"volumeSnapshotClassName,omitempty"`
	} `json:"spec"`
	Status struct {
		Content string `json:"boundVolumeSnapshotContentName"`
		Ready   bool   `json:"readyToUse"`
		Error   struct {
			Message string `json:"message"`
		} `json:"error"`
	} `json:"status"`
}

type snapshotContent struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Driver         string `json:"driver"`
		DeletionPolicy string `json:"deletionPolicy"`
		Source         struct {
			Handle string `json:"snapshotHandle"`
		} `json:"source"`
		VolumeMode *corev1.PersistentVolumeMode `json:"sourceVolumeMode,omitempty"`
		Snapshot   corev1.ObjectReference       `json:"volumeSnapshotRef"`
	} `json:"spec"`
	Status struct {
		Handle    string `json:"snapshotHandle"`
		SizeBytes int64  `json:"restoreSize"`
	} `json:"status"`
}

func snapshotType(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: snapshotAPI.String(), Kind: kind}
}

func (w *Workspace) snapshots(namespace string) dynamic.ResourceInterface {
	return w.Dynamic.Resource(Snapshots).Namespace(namespace)
}

func (w *Workspace) contents() dynamic.ResourceInterface {
	return w.Dynamic.Resource(SnapshotContents)
}

func read[T any](ctx context.Context, api dynamic.ResourceInterface, name string) (*T, error) {
	found, err := api.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	object := new(T)
	return object, runtime.DefaultUnstructuredConverter.FromUnstructured(found.Object, object)
}

// create is [ensure] for a custom resource.
func create(ctx context.Context, api dynamic.ResourceInterface, object metav1.Object) error {
	if _, err := api.Get(ctx, object.GetName(), metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return err
	}
	delete(fields, "status")
	_, err = api.Create(ctx, &unstructured.Unstructured{Object: fields}, metav1.CreateOptions{})
	return err
}

// listCustom finds nothing in a cluster that lacks the resource.
func listCustom(ctx context.Context, api dynamic.ResourceInterface, options metav1.ListOptions) ([]unstructured.Unstructured, error) {
	list, err := api.List(ctx, options)
	if err != nil {
		return nil, ignoreGone(err)
	}
	return list.Items, nil
}

func ignoreGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
