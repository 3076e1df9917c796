package failover

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/csi/reason"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/node"
)

// diagnose runs the first node's requester. findings gives those of the volume "data" while a pod has it.
func (w *world) diagnose(findings func(pod string) []string) (stop func()) {
	ctx, stop := context.WithCancel(w.Context())
	go Requester{Client: w.api.CoreV1(), Namespace: "lunar", Pod: "lunar-node-1", Node: first, BootID: "boot-0"}.Run(ctx, func() ([]node.VolumeHealth, error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		health := node.VolumeHealth{ID: volumeID("data")}
		for _, uid := range w.machines[first].running {
			health.Targets = append(health.Targets, "/var/lib/kubelet/pods/"+string(uid)+"/volumes/kubernetes.io~csi/data/mount")
			for _, why := range findings(string(uid)) {
				health.Findings = append(health.Findings, array.Finding{Reason: why})
			}
		}
		return []node.VolumeHealth{health}, nil
	})
	return stop
}

func inFirstPod(finding string) func(string) []string {
	return func(pod string) []string {
		if pod == "pod-1" {
			return []string{finding}
		}
		return nil
	}
}

func TestAPodIsRestartedOnceAPathIsBack(t *testing.T) {
	inWorld(t, options{}, func(w *world) {
		back := time.Now().Add(time.Minute)
		defer w.diagnose(func(pod string) []string {
			if time.Now().Before(back) {
				return []string{reason.AllPathsDown, reason.FilesystemReadOnly}
			}
			return inFirstPod(reason.FilesystemReadOnly)(pod)
		})()
		w.run(time.Minute - time.Second)
		w.assertUntouched()
		w.run(time.Minute)
		// The request is still there for a new leader, and is not about the new pod.
		w.locked(w.killController)
		w.run(time.Minute)
		assert.Len(t, w.evictions, 1)
		assert.Equal(t, []string{"PodRestarted: the volume has FilesystemReadOnly on node node1: evicted pod shop/db-0"}, w.events())
	})
}

func TestRestartsBackOff(t *testing.T) {
	inWorld(t, options{}, func(w *world) {
		w.locked(func() { w.kube.pinned = true })
		defer w.diagnose(func(string) []string { return []string{reason.FilesystemReadOnly} })()
		w.run(5 * time.Minute)
		require.Len(t, w.evictions, 4)
		for i, pause := range []time.Duration{30 * time.Second, time.Minute, 2 * time.Minute} {
			assert.GreaterOrEqual(t, w.evictions[i+1].Sub(w.evictions[i]), pause)
		}
	})
}

func TestARevokedVolumeIsDetachedBeforeItsPodCanReturn(t *testing.T) {
	inWorld(t, options{}, func(w *world) {
		w.locked(func() { w.machines[second].kubelet = false })
		defer w.diagnose(inFirstPod(reason.VolumeRevoked))()
		require.True(t, w.runUntil(time.Minute, func() bool { return len(w.evictions) > 0 }))
		// The next leader removes the taint.
		w.locked(w.killController)
		require.True(t, w.runUntil(time.Minute, func() bool { return w.attachment("data", first) == nil }))
		assert.Nil(t, w.pod())
		w.awaitServing()
		assert.Empty(t, w.node(first).Spec.Taints)
	})
}

func TestATaintRunsOut(t *testing.T) {
	inWorld(t, options{}, func(w *world) {
		node, others := w.node(first), []corev1.Taint{{Key: "dedicated"}}
		node.Spec.Taints = []corev1.Taint{others[0], {Key: "iscsi.lunar.csi/detaching-" + attachmentName(volumeID("data"), first)[:20], TimeAdded: new(metav1.Now())}}
		w.put(node)
		time.Sleep(longestTaint - time.Second)
		assert.Len(t, w.node(first).Spec.Taints, 2)
		time.Sleep(2 * askPause)
		assert.Equal(t, others, w.node(first).Spec.Taints)
	})
}

func TestATaintThatOutlivesTheSwitchIsReported(t *testing.T) {
	inWorld(t, options{off: true}, func(w *world) {
		node := w.node(first)
		node.Spec.Taints = []corev1.Taint{{Key: "iscsi.lunar.csi/detaching-csi-1", TimeAdded: new(metav1.Now())}}
		w.put(node)
		time.Sleep(askPause)
		events, err := w.api.CoreV1().Events(metav1.NamespaceDefault).List(w.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		require.Len(t, events.Items, 1)
		assert.Contains(t, events.Items[0].Message, "kubectl taint node node1 iscsi.lunar.csi/detaching-csi-1-")
	})
}

func TestWhatIsNotRestarted(t *testing.T) {
	for why, arrange := range map[string]func(*world){
		"claim data has the annotation": func(w *world) { annotate(w, "", "false") },
		"has no owner":                  changePod(func(pod *corev1.Pod) { pod.OwnerReferences = nil }),
		"disruption budget":             func(w *world) { w.budgetForbids = true },
		"no route to the array":         func(w *world) { w.arrayDown = true },
	} {
		inWorld(t, options{}, func(w *world) {
			w.locked(func() { arrange(w) })
			defer w.diagnose(inFirstPod(reason.VolumeRevoked))()
			w.run(grace)
			w.assertUntouched()
			w.assertTold("RestartHeld: the volume has VolumeRevoked on node node1, and its pods are not restarted: .*" + why)
			assert.Empty(t, w.node(first).Spec.Taints)
		})
	}
}

func TestARebootOutdatesARequest(t *testing.T) {
	inWorld(t, options{}, func(w *world) {
		w.locked(func() { w.budgetForbids = true })
		stop := w.diagnose(inFirstPod(reason.FilesystemReadOnly))
		w.run(grace)
		stop()
		w.assertTold("RestartHeld")
		w.locked(func() { w.powerOffFirst(); w.bringBack(first); w.budgetForbids = false })
		w.run(2 * firstRestartPause)
		w.assertUntouched()
	})
}

func TestPodUID(t *testing.T) {
	assert.Equal(t, "u", podUID("/srv/kubelet/pods/u/volumes/kubernetes.io~csi/pv/mount"))
	assert.Equal(t, "u", podUID("/srv/kubelet/plugins/kubernetes.io/csi/volumeDevices/publish/pv/u"))
}
