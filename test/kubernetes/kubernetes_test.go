//go:build kubernetes

// Package kubernetes tests the chart, the image and the examples on a real cluster in the lab.
package kubernetes

import (
	"errors"
	"fmt"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/kube"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

const (
	chartDir     = "../../deploy/kubernetes/chart"
	examplesDir  = "../../deploy/kubernetes/examples/"
	imageArchive = "../../dist/lunar-image.tar"
)

// environment is the cluster and its two arrays.
type environment struct {
	lab     *lab.Lab
	cluster *kube.Cluster
	// large has room for everything, and small for one claim of 1 GiB.
	large, small *rig.Agent
	started      time.Time
}

// TestKubernetes installs, in each scenario, the values that it needs. Their order keeps the upgrades few.
func TestKubernetes(t *testing.T) {
	e := setUp(t)
	t.Run("BadInput", e.testBadInput)
	t.Run("NoTopology", e.testWithoutTopology)
	t.Run("Unprepared", e.testUnprepared)
	t.Run("Commands", e.testCommands)
	t.Run("Explain", e.testExplain)
	t.Run("DeadNodes", e.testDeadNodes)
	t.Run("Rescheduling", e.testRescheduling)
	t.Run("Events", e.testEvents)
	t.Run("Restarts", e.testRestarts)
	t.Run("Serials", e.testSerials)
	t.Run("LostArray", e.testLostArray)
	t.Run("CapacityTracking", e.testCapacityTracking)
	t.Run("Migrate", e.testMigrate)
	t.Run("Clean", e.testClean)
}

func (e *environment) testWithoutTopology(t *testing.T) {
	s := e.newScene(t)
	s.install(s.poolValues())
	// An earlier run may have put the nodes in zones.
	s.kubectl("label", "nodes", "--all", corev1.LabelTopologyZone+"-")
	for _, vm := range e.lab.Nodes() {
		node, err := e.cluster.Client.CoreV1().Nodes().Get(t.Context(), vm.Name, metav1.GetOptions{})
		require.NoError(t, err)
		assert.Empty(t, node.Spec.ProviderID)
		for _, label := range []string{corev1.LabelTopologyZone, corev1.LabelTopologyRegion, corev1.LabelInstanceTypeStable} {
			assert.NotContains(t, node.Labels, label)
		}
		s.awaitField("csinode/"+vm.Name, ".spec.drivers[0].topologyKeys[*]", ids.TopologyKey)
	}
	assert.NotEqual(t, kube.KubeletDir(e.lab.Node1), kube.KubeletDir(e.lab.Node2))

	// The database has node1 to itself, and drains it. Parallel would run only one scenario for each processor.
	var scenarios sync.WaitGroup
	scenarios.Go(func() { t.Run("Database", e.testDatabase) })
	scenarios.Go(func() { t.Run("DataServices", e.testDataServices) })
	scenarios.Wait()
	// Deriving a LUKS key takes an emulated node minutes if it has other work.
	t.Run("Classes", e.testClasses)
}

func (e *environment) testClean(t *testing.T) {
	s := &scene{T: t, environment: e, namespace: metav1.NamespaceDefault}
	t.Cleanup(s.dumpIfFailed)
	s.deleteAllClaims()
	for _, node := range e.lab.Nodes() {
		assert.NoError(t, rig.CheckNodeClean(t.Context(), node))
	}
	assert.NoError(t, e.large.CheckClean(t.Context()))
	assert.NoError(t, e.small.CheckClean(t.Context()))
}

func (s *scene) deleteAllClaims() {
	s.Helper()
	s.kubectl("delete", "namespaces", "--selector", sceneLabel, "--wait=false")
	s.await("all volumes to go", func() error {
		left := s.kubectl("get", "pvc,pv,volumeattachments,volumesnapshotcontents,volumegroupsnapshotcontents", "--all-namespaces", "--output=name")
		if left != "" {
			return fmt.Errorf("these are left:\n%s", left)
		}
		return nil
	})
}

func setUp(t *testing.T) *environment {
	// Building comes first, so that idle machines do not compete with the compiler.
	build := exec.CommandContext(t.Context(), "../../hack/image.sh")
	build.Env = append(build.Environ(), "IMAGE="+imageRepository+":"+imageTag)
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.NoError(t, kube.Prepare(t.Context()))

	e := &environment{started: time.Now()}
	e.lab, err = lab.Open(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, e.lab.Close()) })
	e.cluster, err = kube.Open(t.Context(), e.lab)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, e.cluster.Close()) })
	e.lab.DumpOnFailure(t)
	if e.lab.Joined() && !e.cluster.Joined() {
		// Another suite may have left its driver and volumes there.
		require.NoError(t, errors.Join(rig.ResetNode(t.Context(), e.lab.Node1), rig.ResetNode(t.Context(), e.lab.Node2)))
	}

	s := &scene{T: t, environment: e, namespace: driverNamespace, expectErrors: true}
	// What an earlier run left must go while its arrays are still there.
	s.deleteAllClaims()

	group, ctx := errgroup.WithContext(t.Context())
	group.Go(func() error { return e.startArrays(ctx) })
	group.Go(func() error {
		return errors.Join(e.cluster.Import(ctx, imageArchive), e.cluster.ImportSidecars(ctx), e.cluster.ImportMariaDB(ctx))
	})
	require.NoError(t, group.Wait())

	s.apply(&corev1.Namespace{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"},
		ObjectMeta: metav1.ObjectMeta{Name: driverNamespace},
	})
	// Helm 4 will not overwrite a token that an earlier run has patched.
	s.kubectl("delete", "secret", "lunar-san1", "lunar-credentials-san2", "--ignore-not-found")
	s.kubectl("delete", "configmap", "lunar-serials", "--ignore-not-found")
	s.kubectl("create", "secret", "generic", "lunar-san1", "--from-file=ca.crt="+e.large.CAFile, "--from-file=token="+e.large.TokenFile)
	t.Logf("set up in %s", time.Since(e.started).Round(time.Second))
	return e
}
