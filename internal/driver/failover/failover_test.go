package failover

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

func (w *world) assertTold(pattern string) {
	w.Helper()
	assert.Regexp(w, pattern, strings.Join(w.events(), "\n"))
}

func (w *world) assertUntouched() {
	w.Helper()
	w.locked(func() {
		assert.EqualValues(w, "pod-1", w.pod().UID)
		assert.True(w, w.usable(first), "the node has its volumes")
	})
}

func (w *world) assertMovesAfter(wait time.Duration) {
	w.Helper()
	w.run(wait - time.Second)
	w.assertUntouched()
	require.True(w, w.runUntil(15*time.Second, func() bool { return w.pod() == nil || w.pod().UID != "pod-1" }), "%q", w.events())
	w.awaitServing()
	w.run(2 * askPause)
	w.locked(func() { assert.False(w, w.mayWrite(first)) })
}

// lostVolumes returns the metric's values, by its labels.
func (w *world) lostVolumes() map[string]float64 {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(w.controller.manager.Collector())
	families, err := registry.Gather()
	require.NoError(w, err)
	values := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			if family.GetName() == "lunar_lost_node_volumes" {
				values[metric.GetLabel()[0].GetValue()+" "+metric.GetLabel()[1].GetValue()] = metric.GetGauge().GetValue()
			}
		}
	}
	return values
}

func TestADeadNodeIsFailedOverAfterTheGraceTime(t *testing.T) {
	inWorld(t, options{}, func(w *world) {
		w.locked(func() { w.powerOffFirst() })
		w.assertMovesAfter(grace)
		assert.Equal(t, []string{
			"NodeLost: node node1 is not ready, and holds the volume. Failover waits 30s for it",
			"FailoverStarted: taking the volume away from node node1, with pod shop/db-0",
			"NodeFenced: node node1 can no longer write to the volume",
			"FailedOver: the volume has left node node1, and can be attached elsewhere",
		}, w.events())
		assert.Empty(t, w.lostVolumes())
	})
}

func TestANodeThatMayBeConnectedGetsTheLongerTime(t *testing.T) {
	inWorld(t, options{}, func(w *world) {
		w.locked(func() { w.cutOff(first, 0) })
		w.assertMovesAfter(connectedGrace)
		w.assertTold("FailoverWaiting: .* still connected to the array, .* waits 1m0s")
	})
	inWorld(t, options{}, func(w *world) {
		w.locked(func() { w.powerOffFirst(); w.cannotTell = true })
		w.assertMovesAfter(connectedGrace)
		w.assertTold("FailoverWaiting: .* the array cannot tell")
	})
}

func TestSessionsThatEndForAMomentDoNotEndTheLongerTime(t *testing.T) {
	inWorld(t, options{}, func(w *world) {
		w.locked(func() { w.cutOff(first, grace) })
		w.run(askPause)
		w.locked(func() { w.machines[first].powered = false })
		w.run(3 * askPause)
		w.assertUntouched()
	})
}

func TestABarWhoseWriteSeemedToFailIsCalledOff(t *testing.T) {
	inWorld(t, options{}, func(w *world) {
		w.run(askPause)
		f := failover{Version: formatVersion, Node: first, Volumes: []volume{{ID: volumeID("data")}}}
		entries, err := encode(failovers{f.key(): f})
		require.NoError(t, err)
		w.put(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "lunar", Name: ConfigMap}, Data: entries})
		w.run(2 * rereadPause)
		assert.Empty(t, w.failovers())
		w.assertUntouched()
	})
}

func TestASecondFailoverKeepsTheBarsOfTheFirst(t *testing.T) {
	j := newJournal(Config{API: fake.NewClientset(), Namespace: "lunar"})
	f := failover{Version: formatVersion, Node: first, Volumes: []volume{{ID: "a"}, {ID: "b"}, {ID: "c"}}}
	require.NoError(t, j.markReleased(t.Context(), f))
	require.NoError(t, j.add(t.Context(), failover{Version: formatVersion, Node: first, Volumes: f.Volumes[:1]}))
	all, err := j.known(t.Context())
	require.NoError(t, err)
	assert.Empty(t, all.unbarred(first, f.Volumes))
	assert.Equal(t, f.Volumes[1:], all.underWay().unbarred(first, f.Volumes))
}

func TestADeletedNodeIsFailedOverAtOnce(t *testing.T) {
	inWorld(t, options{}, func(w *world) {
		w.locked(func() { w.deleteFirst() })
		w.assertMovesAfter(0)
	})
}

func TestAnAttachmentWithoutAPodIsReleased(t *testing.T) {
	inWorld(t, options{}, func(w *world) {
		w.locked(func() { w.powerOffFirst(); w.remove(w.pod()) })
		w.awaitServing()
	})
}

func TestTheOldNodeStaysBarredUntilItHasLetGo(t *testing.T) {
	lifted := func(w *world) func() bool { return func() bool { return len(w.failovers()) == 0 } }
	inWorld(t, options{shared: true}, func(w *world) {
		w.locked(func() { w.cutOff(first, connectedGrace); w.machines[first].stuck = true })
		w.awaitServing()
		w.run(askPause)
		w.locked(w.killController)
		require.False(t, w.runUntil(grace, lifted(w)))
		assert.Len(t, w.events(), 3, "a new leader has nothing to repeat")
		assert.Empty(t, w.lostVolumes())

		w.locked(func() { w.bringBack(first) })
		require.False(t, w.runUntil(severTime+grace, lifted(w)))
		assert.ErrorContains(t, w.publishWhenIdle(first), "taken it away from node node1")
		w.locked(func() { w.machines[first].stuck = false })
		assert.True(t, w.runUntil(grace, lifted(w)))
	})
	for _, end := range []func(*world){func(w *world) { w.bringBack(first) }, func(w *world) { w.deleteFirst() }} {
		inWorld(t, options{}, func(w *world) {
			w.locked(func() { w.powerOffFirst() })
			w.awaitServing()
			require.False(t, w.runUntil(askPause, lifted(w)))
			w.locked(func() { end(w) })
			assert.True(t, w.runUntil(askPause, lifted(w)))
		})
	}
}

func changePod(change func(*corev1.Pod)) func(*world) {
	return func(w *world) {
		w.addClaim("other", "other.example.com")
		pod := w.pod()
		change(pod)
		w.put(pod)
	}
}

func annotate(w *world, class, claim string) {
	notes := func(value string) map[string]string {
		if value == "" {
			return nil
		}
		return map[string]string{OptOutAnnotation: value}
	}
	w.put(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "lunar", Annotations: notes(class)}})
	for _, name := range volumeNames {
		object := get[corev1.PersistentVolumeClaim](w, namespace, name)
		object.Annotations = notes(claim)
		w.put(object)
	}
}

func otherClaim(readOnly bool) corev1.VolumeSource {
	return corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "other", ReadOnly: readOnly}}
}

func TestWhatIsLeftAlone(t *testing.T) {
	for why, arrange := range map[string]func(*world){
		`claim log has the annotation .*"false"`:  func(w *world) { annotate(w, "", "false") },
		`class lunar has the annotation .*"no"`:   func(w *world) { annotate(w, "no", "") },
		"pod shop/db-0 has no owner":              changePod(func(pod *corev1.Pod) { pod.OwnerReferences = nil }),
		"no owner that would start it on another": changePod(func(pod *corev1.Pod) { pod.OwnerReferences[0].Kind = "DaemonSet" }),
		"its volume other, which is not Lunar's":  changePod(func(pod *corev1.Pod) { mount(pod, "other", otherClaim(false)) }),
		"its volume nfs, which is not Lunar's": changePod(func(pod *corev1.Pod) {
			mount(pod, "nfs", corev1.VolumeSource{NFS: &corev1.NFSVolumeSource{}})
		}),
		"put on the node after it was lost":         changePod(func(pod *corev1.Pod) { pod.CreationTimestamp = metav1.NewTime(time.Now().Add(time.Second)) }),
		"most nodes are not ready":                  func(w *world) { w.cutOff(second, 0) },
		"not be confirmed: .*no route to the array": func(w *world) { w.arrayDown = true },
	} {
		t.Run(why, func(t *testing.T) {
			inWorld(t, options{}, func(w *world) {
				w.locked(func() { arrange(w); w.powerOffFirst() })
				w.run(connectedGrace + 2*askPause)
				w.assertUntouched()
				w.assertTold("FailoverHeld: node node1 is not ready, and the volume is not failed over: .*" + why)
				assert.Equal(t, map[string]float64{"node1 FailoverHeld": 2}, w.lostVolumes())
			})
		})
	}
}

func TestWhatIsNoObjection(t *testing.T) {
	inWorld(t, options{}, func(w *world) {
		w.locked(func() {
			annotate(w, "false", " True\r\n")
			changePod(func(pod *corev1.Pod) {
				mount(pod, "other", otherClaim(true))
				mount(pod, "scratch", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
			})(w)
			w.powerOffFirst()
		})
		w.assertMovesAfter(grace)
	})
}

func TestPodsThatShareAVolumeLeaveTogetherOrNotAtAll(t *testing.T) {
	volumes := []volume{{"a", object{Namespace: "n", Name: "a"}}, {"b", object{Namespace: "n", Name: "b"}}, {"c", object{Namespace: "n", Name: "c"}}}
	pod := func(name string, claims ...string) corev1.Pod {
		p := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "n", Name: name}, Spec: corev1.PodSpec{Containers: make([]corev1.Container, 1)}}
		if name != "bare" {
			p.OwnerReferences = []metav1.OwnerReference{{Kind: "Job", Controller: new(true)}}
		}
		for _, claim := range claims {
			mount(&p, claim, corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}})
		}
		return p
	}
	found := newCaches(Config{}).workloads(lostNode{volumes: volumes}, []corev1.Pod{pod("bare", "a"), pod("b", "b"), pod("c", "c"), pod("both", "b", "a"), pod("none")})
	require.Len(t, found, 2)
	assert.Equal(t, workload{pods: []object{{Namespace: "n", Name: "c"}}, volumes: volumes[2:]}, found[0])
	assert.Equal(t, volumes[:2], found[1].volumes)
	assert.Len(t, found[1].pods, 3)
	assert.Contains(t, found[1].objection, "n/bare has no owner")
}

func TestTheLastNodeToReturnFromAnOutageIsSpared(t *testing.T) {
	inWorld(t, options{}, func(w *world) {
		w.locked(func() { w.cutOff(first, time.Minute); w.cutOff(second, time.Minute) })
		w.run(askPause)
		// A new leader knows nothing of the outage.
		w.locked(func() { w.bringBack(second); w.killController() })
		w.assertMovesAfter(settleTime)
	})
}

func TestAFenceThatIsNotConfirmedRemovesNoPod(t *testing.T) {
	inWorld(t, options{}, func(w *world) {
		w.locked(func() { w.powerOffFirst(); w.revokeFails = true })
		w.run(2 * grace)
		assert.EqualValues(t, "pod-1", w.pod().UID)
		w.assertTold("FailoverHeld: .* the fence is not confirmed, .*the session does not end")
		w.locked(func() { w.revokeFails = false })
		w.awaitServing()
	})
}

func TestANodeThatReturnsBeforeTheFenceKeepsItsPod(t *testing.T) {
	o := options{atStep: func(w *world, _ int) {
		if get[corev1.ConfigMap](w, "lunar", ConfigMap) != nil && !w.machines[first].kubelet {
			w.bringBack(first)
		}
	}}
	inWorld(t, o, func(w *world) {
		w.locked(func() { w.cutOff(first, connectedGrace) })
		w.run(grace)
		w.assertUntouched()
		w.assertTold("FailoverCalledOff")
		assert.NoError(t, w.publishWhenIdle(first))
	})
}

// publishWhenIdle lets the calls of the attacher end first.
func (w *world) publishWhenIdle(node string) error {
	time.Sleep(time.Minute)
	return w.publish(w.controller, volumeNames[0], node)
}

func TestAPodThatIsPinnedToTheLostNodeGetsNoGrant(t *testing.T) {
	o := options{shared: true, atStep: func(w *world, _ int) {
		if pod := w.pod(); pod == nil {
			w.put(w.newPod(first))
		}
	}}
	inWorld(t, o, func(w *world) {
		w.locked(func() { w.cutOff(first, connectedGrace); w.kube.pinned = true })
		w.run(2 * grace)
		w.locked(func() { assert.False(t, w.mayWrite(first)) })
		w.assertTold("FailoverHeld: .* pod shop/db-0 was put on the node though it is lost")
		w.locked(func() { w.bringBack(first) })
		w.awaitServing()
	})
}

func TestWithoutTheSwitchALostNodeIsOnlyReported(t *testing.T) {
	inWorld(t, options{off: true}, func(w *world) {
		w.locked(func() { w.powerOffFirst() })
		w.run(2 * connectedGrace)
		w.assertUntouched()
		require.Len(t, w.events(), 1)
		w.assertTold("NodeLost: node node1 is not ready, .* Automatic failover is off")
		assert.Equal(t, map[string]float64{"node1 NodeLost": 2}, w.lostVolumes())
		assert.Nil(t, get[corev1.ConfigMap](w, "lunar", ConfigMap))

		w.locked(func() { w.bringBack(first) })
		w.run(askPause)
		assert.Empty(t, w.lostVolumes())
	})
}

func TestABarOutlastsTheSwitch(t *testing.T) {
	inWorld(t, options{shared: true}, func(w *world) {
		w.locked(func() { w.cutOff(first, connectedGrace); w.revokeFails = true })
		w.run(grace)
		w.locked(func() { w.killController(); w.off, w.revokeFails = true, false; w.startController() })
		assert.ErrorContains(t, w.publish(w.controller, "data", first), "taken it away from node node1")
		w.run(grace)
		w.assertTold("FailoverHeld: .* switched off: switch it on again, or delete VolumeAttachment csi-.* after pod shop/db-0")

		w.locked(func() { w.remove(w.pod()) })
		w.run(askPause)
		w.locked(func() {
			w.deleteAttachment(w.attachment("data", first))
			w.deleteAttachment(w.attachment("log", first))
		})
		w.awaitServing()
	})
}

func TestSwitchingOffCallsOffWhatHasFencedNothing(t *testing.T) {
	o := options{atStep: func(w *world, _ int) {
		if get[corev1.ConfigMap](w, "lunar", ConfigMap) != nil && !w.off {
			w.killController()
			w.off = true
		}
	}}
	inWorld(t, o, func(w *world) {
		w.locked(func() { w.cutOff(first, connectedGrace) })
		w.run(grace)
		w.assertUntouched()
		w.assertTold("FailoverCalledOff")
	})
}

func TestGoldenBar(t *testing.T) {
	text, err := os.ReadFile("testdata/failovers-v1.json")
	require.NoError(t, err)
	var golden corev1.ConfigMap
	require.NoError(t, json.Unmarshal(text, &golden))

	inWorld(t, options{}, func(w *world) {
		w.locked(func() { w.cutOff(first, connectedGrace) })
		w.awaitServing()
		stored := get[corev1.ConfigMap](w, "lunar", golden.Name).Data
		for key, entry := range stored {
			stored[key] = regexp.MustCompile(`T00:00:\d\dZ`).ReplaceAllString(entry, "T00:00:00Z")
		}
		assert.Equal(t, golden.Data, stored)
	})
	open, err := decode(golden.Data)
	require.NoError(t, err)
	assert.True(t, open.bars("v1:san:log", first))
	assert.False(t, open.bars("v1:san:log", second) || open.bars("v1:san:other", first))
}

func TestABarThatCannotBeReadStopsEveryPublish(t *testing.T) {
	for entry, want := range map[string]string{`{"version": 2, "volumes": 7}`: "has version 2", `{"version": 1}`: "is damaged", "": "is damaged"} {
		inWorld(t, options{off: true}, func(w *world) {
			w.put(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "lunar", Name: ConfigMap}, Data: map[string]string{"a": entry}})
			assert.ErrorContains(t, w.publish(w.controller, "data", first), "ConfigMap lunar/lunar-failovers: entry a "+want)
		})
	}
}
