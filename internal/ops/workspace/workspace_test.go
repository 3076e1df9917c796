package workspace_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
	"github.com/lunar-csi/lunar/test/sim/kubesim"
)

func newCluster(t *testing.T) (*kubesim.Cluster, *workspace.Scratch, *corev1.PersistentVolume) {
	c := kubesim.New(t)
	c.MustAdd(kubesim.Class("secret", map[string]string{"encryption": "luks2"}), kubesim.Claim("shop", "data", "secret"))
	_, pv, disk := c.Bound("shop", "data")
	disk.Data = "rows"
	s := c.Workspace().Scratch("test")
	// No wait here ends by itself.
	s.Timeout = time.Millisecond
	return c, s, pv
}

func inZone(pv *corev1.PersistentVolume, zone string) *corev1.PersistentVolume {
	pv = pv.DeepCopy()
	pv.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{zone}}},
	}}}}
	return pv
}

func TestANewVolumeGoesWhereAWorkingNodeReachesBoth(t *testing.T) {
	c, s, pv := newCluster(t)
	c.AddNode("node2", "b")
	c.AddNode("node3", "b")
	c.AddNode("cordoned", "c", corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	class := kubesim.Class("any", nil)
	class.VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)

	_, err := s.Provision(t.Context(), "new", workspace.Volume{Class: class, Beside: inZone(pv, "c")})
	require.ErrorContains(t, err, "no working node both reaches")
	_, err = s.Provision(t.Context(), "new", workspace.Volume{Class: class, Beside: inZone(pv, "b")})
	require.NoError(t, err)
	made, err := c.Kube.StorageV1().StorageClasses().Get(t.Context(), "test-new", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, storagev1.VolumeBindingImmediate, *made.VolumeBindingMode)
	assert.Equal(t, []corev1.TopologySelectorTerm{{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{
		{Key: ids.TopologyKey, Values: []string{"true"}}, {Key: corev1.LabelTopologyZone, Values: []string{"b"}},
	}}}, made.AllowedTopologies)
}

func TestAJobHasNoPrivilegeAndOnlyTheTolerationsThatItNeeds(t *testing.T) {
	for zone, want := range map[string]int{"a": 0, "b": 1} {
		c, s, pv := newCluster(t)
		c.AddNode("node2", "b", corev1.Taint{Key: "databases", Effect: corev1.TaintEffectNoSchedule})
		c.RunJob = func(job *batchv1.Job, _ map[string]kubesim.Device) kubesim.Outcome {
			pod := job.Spec.Template.Spec
			assert.Len(t, pod.Tolerations, want)
			assert.Equal(t, "true", pod.NodeSelector[ids.TopologyKey])
			assert.False(t, *pod.AutomountServiceAccountToken)
			assert.Equal(t, &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}, pod.Containers[0].SecurityContext.Capabilities)
			assert.Equal(t, "lunar:test", pod.Containers[0].Image)
			return kubesim.Outcome{Message: "done"}
		}
		device, err := s.View(t.Context(), "source", inZone(pv, zone), workspace.Read)
		require.NoError(t, err)
		message, err := s.RunJob(t.Context(), workspace.Job{Name: "read", Devices: []workspace.Device{device}})
		require.NoError(t, err)
		assert.Equal(t, "done", message)
	}
}

func TestAJobThatPrintsNothingIsGivenUp(t *testing.T) {
	c, s, _ := newCluster(t)
	c.RunJob = func(*batchv1.Job, map[string]kubesim.Device) kubesim.Outcome { return kubesim.Outcome{} }
	_, err := s.RunJob(t.Context(), workspace.Job{Name: "hung"})
	require.NoError(t, err)
	pod, err := c.Kube.CoreV1().Pods(kubesim.Namespace).Get(t.Context(), "test-hung-pod", metav1.GetOptions{})
	require.NoError(t, err)
	pod.Status.Phase, pod.Status.ContainerStatuses[0].State = corev1.PodRunning, corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	c.Update(pod)
	_, err = s.RunJob(t.Context(), workspace.Job{Name: "hung"})
	assert.ErrorContains(t, err, "has got no further")

	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse}}
	c.Update(pod)
	_, err = s.RunJob(t.Context(), workspace.Job{Name: "hung", Quiet: true})
	assert.ErrorContains(t, err, "a node that does not answer")
}

func TestASnapshotIsReadAsCiphertextAndOutlivesItsView(t *testing.T) {
	c, s, pv := newCluster(t)
	claim, _, _ := c.Bound("shop", "data")
	snapshot, err := s.TakeSnapshot(t.Context(), claim, "nightly", "", nil)
	require.NoError(t, err)
	_, err = s.ViewSnapshot(t.Context(), "source", snapshot, pv)
	require.NoError(t, err)
	_, view, disk := c.Bound(kubesim.Namespace, "test-source")
	assert.Equal(t, "rows", disk.Data)
	assert.Equal(t, "ciphertext", view.Spec.CSI.VolumeAttributes["encryption"])
	contents, err := c.Dynamic.Resource(workspace.SnapshotContents).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	for _, content := range contents.Items {
		assert.Equal(t, content.GetName() == "test-source", len(content.GetAnnotations()) > 0, "only the alias may change its mode")
	}

	require.NoError(t, s.Clean(t.Context()))
	assert.Empty(t, c.Leftovers())
	assert.Equal(t, "rows", c.Snapshots("shop")["nightly"].Data)
}

func TestAViewStaysUntilItIsDetached(t *testing.T) {
	c, s, pv := newCluster(t)
	_, err := s.View(t.Context(), "source", pv, workspace.Write)
	require.NoError(t, err)
	attachment := &storagev1.VolumeAttachment{ObjectMeta: metav1.ObjectMeta{Name: "csi-1"}}
	attachment.Spec.NodeName, attachment.Spec.Source.PersistentVolumeName = "node1", new("test-source")
	c.MustAdd(attachment)
	require.ErrorContains(t, s.Clean(t.Context()), "test-source to detach")
	assert.NotNil(t, c.Volume("test-source"))

	c.Delete(attachment)
	require.NoError(t, s.Clean(t.Context()))
	assert.Empty(t, c.Leftovers())
	assert.Equal(t, "rows", c.Disks[pv.Spec.CSI.VolumeHandle].Data)
}

func TestAClaimStaysWhileItsVolumeMayHaveBeenMade(t *testing.T) {
	c, s, _ := newCluster(t)
	c.Refusals["san1"] = "rpc error: code = Unavailable desc = the array does not answer"
	_, err := s.Provision(t.Context(), "new", workspace.Volume{Class: kubesim.Class("any", nil)})
	require.ErrorContains(t, err, "the array does not answer")
	require.ErrorContains(t, s.Clean(t.Context()), "the driver's answer")
	assert.ElementsMatch(t, []string{"PersistentVolumeClaim test-new", "StorageClass test-new"}, c.Leftovers())
}

func TestASnapshotsCopyKeepsItsSourcesKeyButNotItsProtection(t *testing.T) {
	c, s, _ := newCluster(t)
	c.MustAdd(kubesim.Class("keyed", map[string]string{"kmsKeyID": "key", "deletionProtection": "true"}), kubesim.Claim("shop", "keyed", "keyed"))
	claim, pv, _ := c.Bound("shop", "keyed")
	snapshot, err := s.TakeSnapshot(t.Context(), claim, "nightly", "", nil)
	require.NoError(t, err)
	_, err = s.ViewSnapshot(t.Context(), "source", snapshot, pv)
	require.NoError(t, err)
	made, err := c.Kube.StorageV1().StorageClasses().Get(t.Context(), "test-source", metav1.GetOptions{})
	require.NoError(t, err)
	assert.Equal(t, "key", made.Parameters["kmsKeyID"])
	assert.NotContains(t, made.Parameters, "deletionProtection")
}

func TestAnUnnamedFilesystemKeepsItsMountOptions(t *testing.T) {
	_, s, _ := newCluster(t)
	class := kubesim.Class("ext4", nil)
	class.MountOptions = []string{"data=ordered"}
	pv, err := s.Provision(t.Context(), "new", workspace.Volume{Class: class, Settings: workspace.Settings{MountOptions: []string{"noatime"}}})
	require.NoError(t, err)
	assert.Equal(t, []string{"noatime"}, pv.Spec.MountOptions)
}

func TestAHungJobKeepsOnlyTheVolumesThatItHas(t *testing.T) {
	c, s, pv := newCluster(t)
	c.MustAdd(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: kubesim.Namespace, Name: "hung", Labels: map[string]string{workspace.Label: "test"}}})
	require.NoError(t, s.LetGo(t.Context(), pv))
	_, err := s.View(t.Context(), "source", pv, workspace.Read)
	require.NoError(t, err)
	assert.ErrorContains(t, s.LetGo(t.Context(), pv), "pod lunar/hung to end")
}
