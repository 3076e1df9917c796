package kubesim

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	kubetesting "k8s.io/client-go/testing"

	"github.com/lunar-csi/lunar/internal/ops/swap"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

// Object is any of the API's.
type Object interface {
	runtime.Object
	metav1.Object
}

var (
	volumes    = corev1.SchemeGroupVersion.WithKind("PersistentVolume")
	claims     = corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim")
	pods       = corev1.SchemeGroupVersion.WithKind("Pod")
	configMaps = corev1.SchemeGroupVersion.WithKind("ConfigMap")
	classes    = storagev1.SchemeGroupVersion.WithKind("StorageClass")
	jobs       = batchv1.SchemeGroupVersion.WithKind("Job")
	policies   = admissionv1.SchemeGroupVersion.WithKind("ValidatingAdmissionPolicy")
	bindings   = admissionv1.SchemeGroupVersion.WithKind("ValidatingAdmissionPolicyBinding")
	snapshots  = workspace.Snapshots.GroupVersion().WithKind("VolumeSnapshot")
	contents   = workspace.Snapshots.GroupVersion().WithKind("VolumeSnapshotContent")
)

func resourceOf(kind schema.GroupVersionKind) schema.GroupVersionResource {
	plural, _ := meta.UnsafeGuessKindToResource(kind)
	return plural
}

func (c *Cluster) resourceFor(o Object) schema.GroupVersionResource {
	kinds, _, err := scheme.Scheme.ObjectKinds(o)
	require.NoError(c.t, err)
	return resourceOf(kinds[0])
}

func (c *Cluster) tracker(resource schema.GroupVersionResource) kubetesting.ObjectTracker {
	if strings.HasSuffix(resource.Group, "snapshot.storage.k8s.io") {
		return c.Dynamic.Tracker()
	}
	return c.Kube.Tracker()
}

func get[T Object](c *Cluster, kind schema.GroupVersionKind, namespace, name string) T {
	found, _ := c.tracker(resourceOf(kind)).Get(resourceOf(kind), namespace, name)
	typed, _ := found.(T)
	return typed
}

func all[T Object](c *Cluster, kind schema.GroupVersionKind) (objects []T) {
	list, err := c.tracker(resourceOf(kind)).List(resourceOf(kind), kind, "")
	require.NoError(c.t, err)
	require.NoError(c.t, meta.EachListItem(list, func(o runtime.Object) error {
		objects = append(objects, o.(T))
		return nil
	}))
	return objects
}

func (c *Cluster) react(action kubetesting.Action) (handled bool, result runtime.Object, err error) {
	if action.GetSubresource() == "log" {
		return true, &runtime.Unknown{Raw: []byte(c.log)}, nil
	}
	if verb := action.GetVerb(); verb != "create" && verb != "update" && verb != "delete" {
		return false, nil, nil
	}
	c.moment()
	result, err = c.write(action)
	c.settle()
	if c.AfterWrite != nil {
		c.AfterWrite()
	}
	c.moment()
	return true, result, err
}

func (c *Cluster) write(action kubetesting.Action) (runtime.Object, error) {
	resource, tracker := action.GetResource(), c.tracker(action.GetResource())
	conflict := apierrors.NewConflict(resource.GroupResource(), "", errors.New("it has changed"))
	switch action := action.(type) {
	case kubetesting.CreateActionImpl:
		o := action.Object.(Object)
		o.SetNamespace(action.Namespace)
		if err := c.admit(o); err != nil || len(action.CreateOptions.DryRun) > 0 {
			return nil, err
		}
		return o, c.create(o)
	case kubetesting.UpdateActionImpl:
		o := action.Object.(Object)
		was, err := tracker.Get(resource, action.Namespace, o.GetName())
		if err != nil {
			return nil, err
		}
		if was.(Object).GetResourceVersion() != o.GetResourceVersion() {
			return nil, conflict
		}
		c.store(o)
		return o, nil
	case kubetesting.DeleteActionImpl:
		was, err := tracker.Get(resource, action.Namespace, action.Name)
		if err != nil {
			return nil, err
		}
		if p := action.DeleteOptions.Preconditions; p != nil && p.ResourceVersion != nil && *p.ResourceVersion != was.(Object).GetResourceVersion() {
			return nil, conflict
		}
		c.remove(was.(Object))
		return nil, nil
	}
	return nil, fmt.Errorf("unexpected %v", action)
}

// admit stands in for a hold's rule, which only a real API server can evaluate.
func (c *Cluster) admit(o Object) error {
	var names []string
	switch o := o.(type) {
	case *corev1.Pod:
		for _, volume := range o.Spec.Volumes {
			if volume.PersistentVolumeClaim != nil {
				names = append(names, volume.PersistentVolumeClaim.ClaimName)
			}
		}
	case *corev1.PersistentVolumeClaim:
		if o.Spec.VolumeName == "" {
			names = []string{o.Name}
		}
	}
	for _, binding := range all[*admissionv1.ValidatingAdmissionPolicyBinding](c, bindings) {
		policy := get[*admissionv1.ValidatingAdmissionPolicy](c, policies, "", binding.Spec.PolicyName)
		held := func(name string) bool {
			return strings.Contains(policy.Spec.Validations[0].Expression, "claimName == "+strconv.Quote(name))
		}
		if policy != nil && policy.Labels[swap.HoldLabel] == o.GetNamespace() && slices.ContainsFunc(names, held) {
			return apierrors.NewForbidden(c.resourceFor(o).GroupResource(), o.GetName(), fmt.Errorf("%s: %s", policy.Name, policy.Spec.Validations[0].Message))
		}
	}
	return nil
}

func (c *Cluster) next() string {
	c.counter++
	return strconv.Itoa(c.counter)
}

func (c *Cluster) create(o Object) error {
	o.SetResourceVersion(c.next())
	o.SetUID(types.UID("uid-" + o.GetResourceVersion()))
	resource := c.resourceFor(o)
	return c.tracker(resource).Create(resource, o, o.GetNamespace())
}

func (c *Cluster) store(o Object) {
	o.SetResourceVersion(c.next())
	resource := c.resourceFor(o)
	require.NoError(c.t, c.tracker(resource).Update(resource, o, o.GetNamespace()))
}

func (c *Cluster) remove(o Object) {
	resource := c.resourceFor(o)
	require.NoError(c.t, c.tracker(resource).Delete(resource, o.GetNamespace(), o.GetName()))
}

// Add creates an object, if it is admitted, as somebody other than the command under test.
func (c *Cluster) Add(o Object) error {
	if err := c.admit(o); err != nil {
		return err
	}
	defer c.settle()
	return c.create(o)
}

// MustAdd is Add for objects that must be admitted.
func (c *Cluster) MustAdd(objects ...Object) {
	c.t.Helper()
	for _, o := range objects {
		require.NoError(c.t, c.Add(o))
	}
}

// Update replaces an object, as somebody other than the command under test.
func (c *Cluster) Update(o Object) {
	c.store(o)
	c.settle()
}

// Delete deletes one likewise.
func (c *Cluster) Delete(o Object) {
	c.remove(o)
	c.settle()
}

// Leftovers names all that a command makes for its own use, and each disk that no object names.
func (c *Cluster) Leftovers() (names []string) {
	named := map[string]bool{}
	for _, kind := range []schema.GroupVersionKind{volumes, claims, pods, configMaps, classes, jobs, policies, bindings, snapshots, contents} {
		for _, o := range all[Object](c, kind) {
			if o.GetNamespace() == Namespace || o.GetLabels()[workspace.Label] != "" || o.GetLabels()[swap.HoldLabel] != "" {
				names = append(names, kind.Kind+" "+o.GetName())
			}
			switch o := o.(type) {
			case *corev1.PersistentVolume:
				named[o.Spec.CSI.VolumeHandle] = true
			case *unstructured.Unstructured:
				named[field(o, "status", "snapshotHandle")] = true
			}
		}
	}
	for id := range c.Disks {
		if !named[id] {
			names = append(names, "disk "+id)
		}
	}
	return names
}
