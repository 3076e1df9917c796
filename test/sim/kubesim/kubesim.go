// Package kubesim is a cluster that runs Lunar, for the unit tests of the operator's commands. It adds to client-go's
// fakes what those commands must reckon with: versions, admission, the binder, the sidecars, and Jobs. All of them
// have done their work by the time that a write returns.
package kubesim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

// Namespace is Lunar's.
const Namespace = "lunar"

// Disk is a volume or a snapshot on an array.
type Disk struct{ Data string }

// Device is a disk as a Job has it.
type Device struct {
	*Disk
	// View is the PersistentVolume that the Job has it through.
	View *corev1.PersistentVolume
}

// Outcome is how a Job ends.
type Outcome struct {
	Log, Message string
	Failed       bool
}

// Cluster has one node, and the classes "one" and "two" on the arrays san1 and san2.
type Cluster struct {
	Kube    *fake.Clientset
	Dynamic *dynamicfake.FakeDynamicClient
	// Disks are the arrays' volumes and snapshots, by ID.
	Disks map[string]*Disk
	// Refusals gives, by an array's name, the gRPC error with which it answers a create or a snapshot.
	Refusals map[string]string
	// RunJob does a Job's work. It gets the devices by their paths.
	RunJob func(job *batchv1.Job, devices map[string]Device) Outcome
	// AfterWrite, if set, is called after each write that a client makes. It may call [Cluster.Add].
	AfterWrite func()

	t       *testing.T
	counter int
	moment  func()
	log     string
}

// New takes the list kinds of any further custom resources.
func New(t *testing.T, listKinds ...map[schema.GroupVersionResource]string) *Cluster {
	kinds := map[schema.GroupVersionResource]string{
		workspace.Snapshots: "VolumeSnapshotList", workspace.SnapshotContents: "VolumeSnapshotContentList", workspace.SnapshotClasses: "VolumeSnapshotClassList",
	}
	for _, more := range listKinds {
		for resource, kind := range more {
			kinds[resource] = kind
		}
	}
	c := &Cluster{
		Kube: fake.NewSimpleClientset(), Dynamic: dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), kinds),
		Disks: map[string]*Disk{}, Refusals: map[string]string{}, t: t, moment: func() {},
	}
	c.Kube.PrependReactor("*", "*", c.react)
	c.Dynamic.PrependReactor("*", "*", c.react)

	controller := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: "lunar-controller"}}
	controller.Spec.Template.Spec.Containers = []corev1.Container{{Name: "driver", Image: "lunar:test"}}
	c.MustAdd(controller,
		&rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: controller.Name}, Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: Namespace}}},
		Class("one", map[string]string{"array": "san1"}), Class("two", map[string]string{"array": "san2"}),
		&unstructured.Unstructured{Object: map[string]any{
			"apiVersion": workspace.Snapshots.GroupVersion().String(), "kind": "VolumeSnapshotClass", "metadata": map[string]any{"name": "lunar"}, "driver": ids.DriverName,
		}})
	c.AddNode("node1", "a")
	return c
}

// Class returns one of Lunar's.
func Class(name string, parameters map[string]string) *storagev1.StorageClass {
	return &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: ids.DriverName, Parameters: parameters, ReclaimPolicy: new(corev1.PersistentVolumeReclaimDelete),
	}
}

// Claim returns one for a filesystem of 1 GiB.
func Claim(namespace, name, class string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: corev1.PersistentVolumeClaimSpec{
		StorageClassName: &class, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, VolumeMode: new(corev1.PersistentVolumeFilesystem),
		Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}}
}

// Pod returns one that uses a claim.
func Pod(namespace, name, claim string) *corev1.Pod {
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: corev1.PodSpec{Volumes: []corev1.Volume{{VolumeSource: source}}}}
}

// AddNode adds one on which the driver has registered.
func (c *Cluster) AddNode(name, zone string, taints ...corev1.Taint) {
	labels := map[string]string{ids.TopologyKey: "true", corev1.LabelTopologyZone: zone}
	c.MustAdd(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Spec: corev1.NodeSpec{Taints: taints}},
		&storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: storagev1.CSINodeSpec{
			Drivers: []storagev1.CSINodeDriver{{Name: ids.DriverName, TopologyKeys: []string{ids.TopologyKey, corev1.LabelTopologyZone}}},
		}})
}

// Workspace returns Lunar's.
func (c *Cluster) Workspace() *workspace.Workspace {
	w, err := workspace.Find(c.t.Context(), workspace.Clients{Kube: c.Kube, Dynamic: c.Dynamic})
	require.NoError(c.t, err)
	w.Timeout = time.Minute
	return w
}

// Bound returns a claim with its volume and what that holds.
func (c *Cluster) Bound(namespace, name string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume, *Disk) {
	c.t.Helper()
	claim := get[*corev1.PersistentVolumeClaim](c, claims, namespace, name)
	require.NotNil(c.t, claim, "claim %s/%s", namespace, name)
	require.Equal(c.t, corev1.ClaimBound, claim.Status.Phase)
	pv := c.Volume(claim.Spec.VolumeName)
	return claim, pv, c.Disks[pv.Spec.CSI.VolumeHandle]
}

// Volume returns nil if there is no such PersistentVolume.
func (c *Cluster) Volume(name string) *corev1.PersistentVolume {
	return get[*corev1.PersistentVolume](c, volumes, "", name)
}

type killed struct{}

// Kill ends a command at its nth moment: one lies before each write, and one after. It is false if there are fewer.
func (c *Cluster) Kill(n int, command func()) (died bool) {
	defer func() {
		c.moment = func() {}
		if cause := recover(); cause != nil && cause != (killed{}) {
			panic(cause)
		}
	}()
	c.moment = func() {
		n--
		if n < 0 {
			died = true
			panic(killed{})
		}
	}
	command()
	return false
}
