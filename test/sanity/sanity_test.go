package sanity_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/onsi/ginkgo/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/lunar-csi/lunar/internal/backends"
	"github.com/lunar-csi/lunar/internal/config"
	"github.com/lunar-csi/lunar/internal/csiargs"
	"github.com/lunar-csi/lunar/internal/driver"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/node"
	"github.com/lunar-csi/lunar/test/sanity"
)

func TestSanityOnTheMock(t *testing.T) {
	require.Zero(t, os.Geteuid(), "csi-sanity mounts loop devices, which needs root")
	// Ginkgo shows the driver's log for the specs that fail.
	klog.SetLogger(textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(ginkgo.GinkgoWriter))))
	dir := t.TempDir()
	socket := filepath.Join(dir, "csi.sock")
	mock := serve(t, dir, socket)

	settings := sanity.Config("unix://" + socket)
	settings.TargetPath, settings.StagingPath = filepath.Join(dir, "target"), filepath.Join(dir, "staging")
	settings.DialOptions = append(settings.DialOptions, grpc.WithUnaryInterceptor(askForXFS))
	settings.TestNodeVolumeAttachLimit = true
	sanity.Run(t, settings)

	volumes, _, err := mock.List(t.Context(), array.Page{})
	require.NoError(t, err)
	assert.Empty(t, volumes, "volumes left on the array")
	snapshots, _, err := mock.(array.Snapshotter).ListSnapshots(t.Context(), "", array.Page{})
	require.NoError(t, err)
	assert.Empty(t, snapshots, "snapshots left on the array")
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	require.NoError(t, err)
	assert.NotContains(t, string(mounts), dir, "mounts left")
	loops, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, loop := range loops {
		file, _ := os.ReadFile(loop)
		assert.NotContains(t, string(file), dir, "loop device left")
	}
}

// serve runs what --role all does, on a mock array.
func serve(t *testing.T, dir, socket string) array.Array {
	path := filepath.Join(dir, "config.yaml")
	text := fmt.Sprintf("cluster: sanity\narrays: [{name: mock, type: mock, capacity: 400Gi, dir: %q}]", filepath.Join(dir, "array"))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	live, err := config.Open(path, backends.All)
	require.NoError(t, err)
	t.Cleanup(live.Close)

	d, err := driver.New(driver.Options{Socket: socket, Config: live, Node: &node.Config{
		Name: "sanity", StateDir: filepath.Join(dir, "state"), MaxVolumes: sanity.ArrayLUNs, AllowLoop: true,
	}})
	require.NoError(t, err)
	ended := make(chan error)
	go func() { ended <- d.Run(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-ended) })
	return live.Fleet().Arrays()[0].Backend
}

// askForXFS fills in the filesystem, for which csi-sanity has no option. Growing the default, ext4, needs
// CAP_SYS_RESOURCE, which containers often lack; the lab runs the suite on ext4.
func askForXFS(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	req = proto.Clone(req.(proto.Message))
	if r, ok := req.(interface{ GetVolumeCapability() *csi.VolumeCapability }); ok {
		if mount := r.GetVolumeCapability().GetMount(); mount != nil && mount.GetFsType() == "" {
			mount.FsType = csiargs.XFS
		}
	}
	return invoke(ctx, method, req, reply, conn, options...)
}
