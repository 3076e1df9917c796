package driverpods

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/util/exec"

	"github.com/lunar-csi/lunar/internal/ops/podexec"
)

func running(name, component string) corev1.Pod {
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "lunar", Name: name, Labels: map[string]string{"app.kubernetes.io/name": "lunar", componentLabel: component}},
		Spec: corev1.PodSpec{NodeName: "node1", Containers: []corev1.Container{
			{Name: Container, Image: "lunar:0.1.0", Args: []string{"serve", "--config=/etc/lunar/config.yaml", "--kubelet-dir", "/srv/kubelet"}},
		}},
		Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: Container, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}},
	}
}

func crashing(name, component string) corev1.Pod {
	pod := running(name, component)
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{
		{Name: "attacher", LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: "lost the driver"}}},
		{Name: Container, LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: "log\ncluster is missing\n"}}},
	}
	return pod
}

// answering returns a set whose pods answer with their command line, or fail as told.
func answering(failures map[string]error, pods ...corev1.Pod) *Set {
	return &Set{Namespace: "lunar", Pods: pods, Exec: func(_ context.Context, c podexec.Command) ([]byte, error) {
		return fmt.Appendf(nil, `{"version": 1, "body": "%s %s"}`, c.Pod, c.Argv), failures[c.Pod]
	}}
}

func TestOnlyLunarsOwnNamespaceIsUsed(t *testing.T) {
	own, lookalike := running("own", Controller), running("lookalike", Controller)
	lookalike.Namespace = "a-tenant"
	client := fake.NewSimpleClientset(&own, &lookalike)
	_, err := list(t.Context(), client, "")
	assert.ErrorContains(t, err, "several namespaces: a-tenant, lunar: name Lunar's with --driver-namespace")
	_, err = list(t.Context(), client, "empty")
	assert.ErrorContains(t, err, "there are none")

	named, err := list(t.Context(), client, "lunar")
	require.NoError(t, err)
	require.NoError(t, client.Tracker().Add(&rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: Binding}, Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: "lunar"}},
	}))
	bound, err := list(t.Context(), client, "")
	require.NoError(t, err)
	for _, found := range []*Set{named, bound} {
		assert.Equal(t, "lunar", found.Namespace)
		assert.Equal(t, []corev1.Pod{own}, found.Pods)
	}
}

func TestAnyControllerThatAnswersWillDo(t *testing.T) {
	older := fmt.Errorf("unknown flag: %w", exec.CodeExitError{Err: errors.New("exit code 2"), Code: 2})
	failures := map[string]error{"older": older, "guarded": apierrors.NewForbidden(corev1.Resource("pods"), "guarded", errors.New("no"))}
	ask := func(pods ...corev1.Pod) (string, error) {
		return AskController[string](t.Context(), answering(failures, pods...), "array", struct{}{})
	}
	answer, err := ask(crashing("crashed", Controller), running("older", Controller), running("plugin", Node), running("standby", Controller))
	require.NoError(t, err)
	assert.Equal(t, "standby [csi-driver inspect array --config=/etc/lunar/config.yaml]", answer)

	_, err = ask(running("older", Controller))
	assert.ErrorContains(t, err, "pod lunar/older: its image, lunar:0.1.0, is of a release that does not know this question")
	_, err = ask(running("guarded", Controller), running("standby", Controller))
	assert.ErrorContains(t, err, "get and create on pods/exec")
	_, err = ask(crashing("crashed", Controller))
	assert.EqualError(t, err, "Lunar's controller is not running: pod lunar/crashed: container driver: cluster is missing")
	_, err = ask()
	assert.ErrorIs(t, err, ErrNotRunning)
}

func TestANodeIsAskedOnlyThroughItsOwnPod(t *testing.T) {
	broken := crashing("broken", Node)
	broken.Spec.NodeName = "node2"
	s := answering(nil, running("plugin", Node), broken, running("controller", Controller))
	assert.Equal(t, []string{"node1", "node2"}, s.NodeNames())
	answer, err := AskNode[string](t.Context(), s, "node1", "node", struct{}{}, "--kubelet-dir", "--initiator")
	require.NoError(t, err)
	assert.Equal(t, "plugin [csi-driver inspect node --kubelet-dir=/srv/kubelet]", answer)
	for _, node := range []string{"node2", "node3"} {
		_, err = AskNode[string](t.Context(), s, node, "node", struct{}{})
		assert.ErrorIs(t, err, ErrNotRunning, node)
	}
}
