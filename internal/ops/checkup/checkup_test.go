package checkup

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/lunar-csi/lunar/internal/ops/doctor"
	"github.com/lunar-csi/lunar/internal/ops/driverpods"
	"github.com/lunar-csi/lunar/internal/ops/inspect"
	"github.com/lunar-csi/lunar/internal/ops/inventory"
	"github.com/lunar-csi/lunar/internal/ops/podexec"
)

func node(name string, ready corev1.ConditionStatus) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"zone": "a"}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}},
	}
}

func pod(component, node string, runs bool) corev1.Pod {
	state := corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}}
	if runs {
		state = corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	}
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "lunar", Name: component + "-" + node, Labels: map[string]string{"app.kubernetes.io/component": component}},
		Spec:       corev1.PodSpec{NodeName: node},
		Status:     corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: driverpods.Container, State: state}}},
	}
}

func TestEachNodeIsReportedThoughTheControllerCrashes(t *testing.T) {
	const yes = corev1.ConditionTrue
	pods := &driverpods.Set{
		Namespace: "lunar",
		Client:    fake.NewSimpleClientset(node("bare", yes), node("crashing", yes), node("dead", corev1.ConditionUnknown), node("fit", yes), node("silent", yes)),
		Pods: []corev1.Pod{
			pod(driverpods.Controller, "fit", false), pod(driverpods.Node, "crashing", false),
			pod(driverpods.Node, "dead", true), pod(driverpods.Node, "fit", true), pod(driverpods.Node, "silent", true),
		},
		Exec: func(_ context.Context, c podexec.Command) ([]byte, error) {
			if c.Pod != "node-fit" {
				assert.Equal(t, "node-silent", c.Pod)
				return nil, errors.New("no route to host")
			}
			var out bytes.Buffer
			err := inspect.Encode(&out, inspect.HostChecks{Checks: []doctor.Check{
				{Name: "kernel", Status: doctor.OK}, {Name: "iscsid", Status: doctor.OK}, {Name: "multipathd", Status: doctor.Warning, Detail: "stopped"},
			}})
			return out.Bytes(), err
		},
	}
	r := Run(t.Context(), Options{Pods: pods, Limit: time.Minute})
	assert.False(t, r.Passed)
	var text strings.Builder
	r.Print(&text)
	for _, line := range []string{
		`failed +controller +no pod is ready`, `warning +controller +pod lunar/controller-fit is not ready: container driver: CrashLoopBackOff`,
		`failed +arrays +not checked: Lunar's controller is not running`, `failed +volumes +neither`,
		`Node bare\n +warning +driver +no pod`, `Node crashing\n +failed +driver .*is not running.*CrashLoopBackOff`, `Node dead\n +failed +kubelet`,
		`Node fit\n +warning +multipathd +stopped\n +ok +passed +kernel, iscsid\n`, `Node silent\n +failed +driver .*no route to host`,
	} {
		assert.Regexp(t, line, text.String())
	}
}

func TestANodeMustReachOnlyTheArraysOfItsTopology(t *testing.T) {
	routes := []doctor.Route{{Array: "all"}, {Array: "near", Topology: map[string]string{"zone": "a"}}, {Array: "far", Topology: map[string]string{"zone": "b"}}}
	assert.Equal(t, []doctor.Route{{Array: "all"}, {Array: "near"}}, routesFrom(node("node1", corev1.ConditionTrue), routes))
	assert.Equal(t, routes, routesFrom(nil, routes))
}

func TestVolumesPassOnlyIfAllWereFound(t *testing.T) {
	assert.Equal(t, doctor.OK, judgeVolumes(inventory.Report{Kubernetes: "k8s"})[0].Status)
	assert.Equal(t, doctor.Warning, judgeVolumes(inventory.Report{Problems: []string{"forbidden"}})[0].Status)

	found := inventory.Report{Kubernetes: "k8s", Missing: []inventory.Missing{{PersistentVolume: "pv", Claim: "shop/db", Reason: inventory.Gone}}}
	for range 7 {
		found.Missing = append(found.Missing, inventory.Missing{PersistentVolume: "other", Reason: inventory.Unchecked})
	}
	checks := judgeVolumes(found)
	assert.Equal(t, []doctor.Status{doctor.Failed, doctor.Failed}, []doctor.Status{checks[0].Status, checks[1].Status})
	assert.Equal(t, "PersistentVolume pv (shop/db): the array says that the volume does not exist", checks[0].Detail)
	assert.Contains(t, checks[1].Detail, "other, and 2 more")
}
