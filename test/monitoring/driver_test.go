// Package monitoring holds the alert rules, the dashboard and the manual to what a running driver serves.
package monitoring

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fakecluster "k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/kubernetes/typed/core/v1/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/driver"
	"github.com/lunar-csi/lunar/internal/driver/backends"
	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/internal/driver/events"
	"github.com/lunar-csi/lunar/internal/driver/failover"
	"github.com/lunar-csi/lunar/internal/ops/doctor"
	"github.com/lunar-csi/lunar/pkg/node"
)

// rig is a driver on a mock array, with a fake Kubernetes API.
type rig struct {
	*testing.T
	dir, address string
	conn         *grpc.ClientConn
	stop         func()
	api          *fake.FakeCoreV1
	objects      clienttesting.ObjectTracker
}

func newRig(t *testing.T) *rig {
	require.Zero(t, os.Geteuid(), "this test attaches a loop device and mounts it, so it needs root")
	r := &rig{T: t, dir: t.TempDir(), api: &fake.FakeCoreV1{Fake: &clienttesting.Fake{}}}
	r.objects = clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())
	r.api.AddReactor("create", "events", func(clienttesting.Action) (bool, runtime.Object, error) { return true, &corev1.Event{}, nil })
	r.api.AddReactor("*", "*", clienttesting.ObjectReaction(r.objects))
	text := fmt.Sprintf("cluster: test\narrays: [{name: mock, type: mock, capacity: 100Mi, dir: %q}]", r.path("array"))
	require.NoError(t, os.WriteFile(r.path("config.yaml"), []byte(text), 0o600))
	r.start()
	t.Cleanup(func() { r.stop() })
	return r
}

func (r *rig) path(elements ...string) string {
	return filepath.Join(r.dir, filepath.Join(elements...))
}

func (r *rig) start() {
	live, err := config.Open(r.path("config.yaml"), backends.All)
	require.NoError(r, err)
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(r, err)
	r.address = free.Addr().String()
	require.NoError(r, free.Close())
	cluster := clusterWithALostNode()
	d, err := driver.New(driver.Options{
		Socket: r.path("s"), Config: live, HTTPAddress: r.address, Events: r.api,
		Failover: &failover.Config{API: cluster, Watcher: cluster, Namespace: "lunar"},
		Backups:  backupsThatHaveFailed(),
		Node:     &node.Config{Name: "n1", StateDir: r.path("state"), AllowLoop: true},
		CheckHost: func(context.Context) []doctor.Check {
			return []doctor.Check{{Name: "iscsid", Status: doctor.Failed}}
		},
	})
	require.NoError(r, err)
	r.conn, err = grpc.NewClient("unix://"+r.path("s"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(r, err)
	// The driver outlives the test's context, to clean up.
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- d.Run(ctx) }()
	r.stop = sync.OnceFunc(func() {
		r.conn.Close()
		cancel()
		assert.NoError(r, <-ended)
		live.Close()
	})
}

// clusterWithALostNode has an attachment to a Node that does not exist.
func clusterWithALostNode() *fakecluster.Clientset {
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "stranded"}}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: ids.DriverName, VolumeHandle: "v1:mock:stranded"}
	return fakecluster.NewClientset(pv, &storagev1.VolumeAttachment{Spec: storagev1.VolumeAttachmentSpec{
		Attacher: ids.DriverName, NodeName: "n2", Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &pv.Name},
	}, ObjectMeta: pv.ObjectMeta})
}

func backupsThatHaveFailed() *events.Backups {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db", Annotations: map[string]string{
		events.LastBackupAnnotation: "2026-01-01T00:00:00Z", events.BackupFailedAnnotation: "2026-01-02T00:00:00Z",
	}}}
	pv := &corev1.PersistentVolume{Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound}}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: ids.DriverName, VolumeHandle: "v1:mock:db"}
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name}
	return &events.Backups{Client: fakecluster.NewClientset(claim, pv).CoreV1()}
}

var capability = &csi.VolumeCapability{
	AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
	AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
}

// create makes a volume, and binds a PersistentVolume of another name to the claim shop/NAME.
func (r *rig) create(name string, mib int64) *csi.Volume {
	created, err := csi.NewControllerClient(r.conn).CreateVolume(r.Context(), &csi.CreateVolumeRequest{
		Name: "on-array-" + name, CapacityRange: &csi.CapacityRange{RequiredBytes: mib << 20}, VolumeCapabilities: []*csi.VolumeCapability{capability},
	})
	require.NoError(r, err)
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: ids.DriverName, VolumeHandle: created.GetVolume().GetVolumeId()}
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "shop", Name: name}
	pv.Status.Phase = corev1.VolumeBound
	require.NoError(r, r.objects.Add(pv))
	return created.GetVolume()
}

// mount does as the kubelet would, and returns the staging path.
func (r *rig) mount(name string, v *csi.Volume) string {
	id, staging, target := v.GetVolumeId(), r.path("staging"), r.path("kubernetes.io~csi", name, "mount")
	require.NoError(r, os.MkdirAll(filepath.Dir(target), 0o700))
	nodes := csi.NewNodeClient(r.conn)
	info, err := nodes.NodeGetInfo(r.Context(), &csi.NodeGetInfoRequest{})
	require.NoError(r, err)
	grant, err := csi.NewControllerClient(r.conn).ControllerPublishVolume(r.Context(), &csi.ControllerPublishVolumeRequest{
		VolumeId: id, NodeId: info.GetNodeId(), VolumeCapability: capability,
	})
	require.NoError(r, err)
	r.Cleanup(func() {
		nodes := csi.NewNodeClient(r.conn)
		_, err := nodes.NodeUnpublishVolume(context.Background(), &csi.NodeUnpublishVolumeRequest{VolumeId: id, TargetPath: target})
		assert.NoError(r, err)
		_, err = nodes.NodeUnstageVolume(context.Background(), &csi.NodeUnstageVolumeRequest{VolumeId: id, StagingTargetPath: staging})
		assert.NoError(r, err)
	})
	_, err = nodes.NodeStageVolume(r.Context(), &csi.NodeStageVolumeRequest{
		VolumeId: id, StagingTargetPath: staging, VolumeCapability: capability,
		VolumeContext: v.GetVolumeContext(), PublishContext: grant.GetPublishContext(),
	})
	require.NoError(r, err)
	_, err = nodes.NodePublishVolume(r.Context(), &csi.NodePublishVolumeRequest{
		VolumeId: id, StagingTargetPath: staging, TargetPath: target, VolumeCapability: capability,
		VolumeContext: v.GetVolumeContext(), PublishContext: grant.GetPublishContext(),
	})
	require.NoError(r, err)
	return staging
}

// breakThings leaves a read-only filesystem, a volume without content and a pool nearly full. It then restarts
// the driver, which so looks at them all at once.
func (r *rig) breakThings() {
	staging := r.mount("data", r.create("data", 64))
	require.NoError(r, unix.Mount("", staging, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	lost, err := ids.Parse(r.create("lost", 26).GetVolumeId())
	require.NoError(r, err)
	require.NoError(r, os.Remove(r.path("array", "pool", lost.Handle+".img")))
	r.stop()
	r.start()
	_, err = csi.NewIdentityClient(r.conn).Probe(r.Context(), &csi.ProbeRequest{})
	require.NoError(r, err)
}
