package explain

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/lunar-csi/lunar/internal/ops/driverpods"
	"github.com/lunar-csi/lunar/internal/ops/inspect"
	"github.com/lunar-csi/lunar/internal/ops/podexec"
)

// fakeCluster serves the objects and the reports of some facts.
type fakeCluster struct {
	*fake.Clientset
	facts *facts

	mu sync.Mutex
	// ran has each command under its second argument: array or node.
	ran map[string]podexec.Command
}

func serve(f *facts) *fakeCluster {
	objects := []runtime.Object{f.claim.value, &f.classes.value[0], &f.daemonSets.value[0]}
	if f.volume.value != nil {
		objects = append(objects, f.volume.value)
	}
	for _, pod := range append(f.pods.value, f.driverPods.value...) {
		objects = append(objects, &pod)
	}
	for _, attachment := range f.attachments.value {
		objects = append(objects, &attachment)
	}
	for _, csiNode := range f.csiNodes.value {
		objects = append(objects, &csiNode, f.nodes[csiNode.Name].node.value)
	}
	return &fakeCluster{Clientset: fake.NewSimpleClientset(objects...), facts: f, ran: map[string]podexec.Command{}}
}

func (c *fakeCluster) exec(_ context.Context, command podexec.Command) ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ran[command.Argv[2]] = command
	var answer any = c.facts.arrays.value
	if command.Argv[2] == "node" {
		answer = c.facts.seen()
	}
	var out bytes.Buffer
	err := inspect.Encode(&out, answer)
	return out.Bytes(), err
}

func (c *fakeCluster) explain(ctx context.Context) Report {
	return Explain(ctx, Cluster{Client: c, Exec: c.exec}, c.facts.name)
}

func TestGatheringOnlyReadsAndTellsThePodsNoSecret(t *testing.T) {
	f := healthy()
	ended, stranger, elsewhere := workload("ended", "node2"), workload("stranger", "node2"), attachmentTo("node2")
	ended.Status.Phase, stranger.Spec.Volumes, elsewhere.Spec.Source.PersistentVolumeName = corev1.PodSucceeded, nil, new("pv2")
	f.pods.value, f.attachments.value = append(f.pods.value, ended, stranger), append(f.attachments.value, elsewhere)
	c := serve(f)

	assert.Equal(t, judge(healthy()), c.explain(t.Context()))
	for _, action := range c.Actions() {
		assert.Contains(t, []string{"get", "list"}, action.GetVerb())
		assert.NotEqual(t, "secrets", action.GetResource().Resource)
	}
	assert.Equal(t, []string{"csi-driver", "inspect", "array", "--config=/etc/lunar/config.yaml"}, c.ran["array"].Argv)
	assert.JSONEq(t, `{"version": 1, "body": {"volumeID": "v1:san1:v1", "initiators": ["`+iqn1+`"]}}`, string(c.ran["array"].Stdin))
	assert.Equal(t, "node-node1", c.ran["node"].Pod)
	assert.Equal(t, []string{"csi-driver", "inspect", "node", "--kubelet-dir=/srv/kubelet"}, c.ran["node"].Argv)
	assert.Contains(t, string(c.ran["node"].Stdin), "192.0.2.2:3260")
	assert.NotContains(t, string(c.ran["node"].Stdin), chapPassword)
}

func TestAControllerThatRunsIsAskedAboutANewVolume(t *testing.T) {
	f := healthy()
	f.unbind()
	f.classes.value[0].Parameters = map[string]string{"array": "san1"}
	crashed := driverPod("controller", "a-node")
	crashed.Status = corev1.PodStatus{}
	f.driverPods.value = append(f.driverPods.value, crashed)
	c := serve(f)
	c.explain(t.Context())
	assert.Equal(t, "controller-node2", c.ran["array"].Pod)
	assert.JSONEq(t, `{"version": 1, "body": {"name": "pvc-claim-uid", "sizeBytes": 1073741824, "parameters": {"array": "san1"}}}`, string(c.ran["array"].Stdin))
}

func TestAPodThatOnlyLooksLikeLunarsIsNotAsked(t *testing.T) {
	withLookalike := func() *fakeCluster {
		f, lookalike := healthy(), driverPod("controller", "node1")
		lookalike.Namespace = "a-tenant"
		f.driverPods.value = append(f.driverPods.value, lookalike)
		return serve(f)
	}
	c := withLookalike()
	r := c.explain(t.Context())
	assert.Empty(t, c.ran)
	require.NotNil(t, r.Problem)
	assert.Equal(t, Unknown, r.Problem.Status)
	assert.Regexp(t, "(?s)several namespaces: a-tenant, lunar.*ClusterRoleBinding lunar-controller", advice(r.Problem))

	c = withLookalike()
	require.NoError(t, c.Tracker().Add(&rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: driverpods.Binding},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: "lunar", Name: "lunar-controller"}},
	}))
	assert.True(t, c.explain(t.Context()).Healthy)
	assert.Equal(t, "lunar", c.ran["array"].Namespace)
}

func TestAGenericEphemeralVolumeHasItsPod(t *testing.T) {
	pod := workload("db", "node1")
	pod.Spec.Volumes = []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}}}
	assert.True(t, uses(&pod, "db-scratch"))
}

func TestEachMissingRightIsNamedAndNothingIsGuessed(t *testing.T) {
	for _, resource := range []string{"persistentvolumeclaims", "persistentvolumes", "pods", "volumeattachments", "csinodes", "nodes"} {
		c := serve(healthy())
		c.PrependReactor("*", resource, func(action clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("no"))
		})
		r := c.explain(t.Context())
		require.NotNil(t, r.Problem, resource)
		assert.False(t, r.Healthy)
		assert.Equal(t, Unknown, r.Problem.Status, printed(r))
		assert.Contains(t, r.Problem.Detail, "too few rights")
		assert.Contains(t, r.Problem.Cause, resource)
	}
}

func TestPodsThatDoNotAnswerLeaveTheirLinksUnknown(t *testing.T) {
	for says, exec := range map[string]func(context.Context, podexec.Command) ([]byte, error){
		"no answer in time": func(ctx context.Context, command podexec.Command) ([]byte, error) {
			assert.Contains(t, command.Argv, "--timeout=20s")
			<-ctx.Done()
			return nil, ctx.Err()
		},
		"has version 2": func(context.Context, podexec.Command) ([]byte, error) { return []byte(`{"version": 2}`), nil },
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
			defer cancel()
			r := Explain(ctx, Cluster{Client: serve(healthy()), Exec: exec}, healthy().name)
			statuses := map[Status][]string{}
			for _, link := range r.Links {
				statuses[link.Status] = append(statuses[link.Status], link.Name)
			}
			assert.Equal(t, map[Status][]string{
				OK: {"class", "claim", "scheduling", "attachment"}, Unknown: {"volume", "grant", "registration", "login", "paths", "mount"},
			}, statuses)
			assert.Contains(t, r.Problem.Cause, says)
			assert.False(t, r.Healthy)
		})
	}
}
