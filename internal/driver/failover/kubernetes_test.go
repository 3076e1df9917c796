package failover

import (
	"fmt"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/csi/ids"
)

// This file models Kubernetes 1.34 and external-attacher 4.12. What they do once a minute may come at any moment here.

const (
	tick = 500 * time.Millisecond
	// longestLag bounds the age of the attach-detach controller's knowledge of the pod.
	longestLag = 2 * time.Second
)

type kubernetesModel struct {
	podsMade int
	// pinned makes each new pod go to the first node.
	pinned bool
	// The attach-detach controller's beliefs: what is attached, where the pod is, and what each Node last had in use.
	attached map[placement]bool
	podNode  string
	podSeen  time.Time
	inUse    map[string][]corev1.UniqueVolumeName
}

// run lets time pass.
func (w *world) run(length time.Duration) {
	w.runUntil(length, func() bool { return false })
}

func (w *world) runUntil(limit time.Duration, done func() bool) (reached bool) {
	for end := time.Now().Add(limit); !reached && time.Now().Before(end); {
		time.Sleep(tick)
		w.locked(func() {
			if w.controller == nil && w.oneIn(4) {
				w.startController()
			}
			w.runStatefulSet()
			w.runAttachDetach()
			w.runAttacher()
			for _, node := range []string{first, second} {
				if w.machines[node].kubelet && w.oneIn(2) {
					w.runKubelet(node)
				}
			}
			reached = done()
		})
	}
	return reached
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func (w *world) failovers() failovers {
	stored := get[corev1.ConfigMap](w, "lunar", ConfigMap)
	if stored == nil {
		return nil
	}
	all, err := decode(stored.Data)
	require.NoError(w, err)
	return all
}

// serving reports whether the pod runs on a ready node, with all its volumes.
func (w *world) serving() bool {
	pod := w.pod()
	if pod == nil || ended(pod) || len(w.failovers().underWay()) > 0 {
		return false
	}
	node := pod.Spec.NodeName
	return w.machines[node].kubelet && slices.Contains(w.machines[node].running, pod.UID) && w.usable(node)
}

func (w *world) awaitServing() {
	w.Helper()
	require.True(w, w.runUntil(5*time.Minute, w.serving), "the pod does not serve again; the events are %q", w.events())
}

func (w *world) usable(node string) bool {
	return !slices.ContainsFunc(volumeNames, func(name string) bool {
		attachment := w.attachment(name, node)
		return attachment == nil || attachment.DeletionTimestamp != nil || !attachment.Status.Attached || !w.granted(name, node)
	})
}

func (w *world) setReady(name string, status corev1.ConditionStatus, since time.Time) {
	node := w.node(name)
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status, LastTransitionTime: metav1.NewTime(since)}}
	w.put(node)
}

func (w *world) register(name string, since time.Time) {
	if w.node(name) == nil {
		w.put(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	node := w.node(name)
	node.Status.NodeInfo.BootID = fmt.Sprint("boot-", w.machines[name].boots)
	w.put(node)
	w.setReady(name, corev1.ConditionTrue, since)
	w.put(&storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: ids.DriverName, NodeID: ids.NodeID(hostOf(name))}}},
	})
}

// cutOff takes a node from Kubernetes, some time ago. Its processes write on.
func (w *world) cutOff(name string, ago time.Duration) {
	w.machines[name].kubelet = false
	w.setReady(name, corev1.ConditionUnknown, time.Now().Add(-ago))
}

func (w *world) powerOffFirst() {
	w.cutOff(first, 0)
	w.machines[first] = &machine{boots: w.machines[first].boots + 1}
}

func (w *world) deleteFirst() {
	w.machines[first].kubelet = false
	w.remove(w.node(first))
	w.remove(get[storagev1.CSINode](w, "", first))
}

func (w *world) bringBack(name string) {
	w.machines[name].powered, w.machines[name].kubelet = true, true
	w.register(name, time.Now())
}

func (w *world) runStatefulSet() {
	pod := w.pod()
	if pod != nil {
		if ended(pod) && w.oneIn(2) {
			w.remove(pod)
		}
		return
	}
	name := []string{first, second, second, second}[w.random.IntN(4)]
	if w.kube.pinned {
		w.put(w.newPod(first))
	} else if w.machines[name].kubelet && len(w.node(name).Spec.Taints) == 0 {
		w.put(w.newPod(name))
	}
}

func (w *world) runAttachDetach() {
	k := &w.kube
	if pod := w.pod(); w.oneIn(4) || time.Since(k.podSeen) >= longestLag {
		k.podNode, k.podSeen = "", time.Now()
		if pod != nil && !ended(pod) {
			k.podNode = pod.Spec.NodeName
		}
	}
	verifies := w.oneIn(4)
	for _, node := range []string{first, second} {
		if object := w.node(node); object != nil {
			k.inUse[node] = object.Status.VolumesInUse
		}
		for _, name := range volumeNames {
			p, attachment := placement{node, name}, w.attachment(name, node)
			unwanted := k.podNode != node && !slices.Contains(k.inUse[node], nameInUse(volumeID(name)))
			elsewhere := k.attached[placement{first, name}] || k.attached[placement{second, name}]
			switch {
			case k.attached[p] && attachment == nil && (verifies || unwanted):
				delete(k.attached, p)
			case k.attached[p] && unwanted:
				w.deleteAttachment(attachment)
			case !k.attached[p] && k.podNode == node && (w.shared || !elsewhere):
				k.attached[p] = true
				w.put(newAttachment(name, node))
			}
		}
	}
}

// deleteAttachment leaves it to the attacher, whose finalizer each one has.
func (w *world) deleteAttachment(attachment *storagev1.VolumeAttachment) {
	if attachment != nil && attachment.DeletionTimestamp == nil {
		attachment.DeletionTimestamp = new(metav1.Now())
		w.put(attachment)
	}
}

func (w *world) runAttacher() {
	p := w.controller
	for _, node := range []string{first, second} {
		for _, name := range volumeNames {
			key, attachment := placement{node, name}, w.attachment(name, node)
			if p == nil || attachment == nil || p.attaching[key] {
				continue
			}
			work := w.detach
			if attachment.DeletionTimestamp == nil {
				// It also publishes what is granted, if its listing of the array is out of date.
				if attachment.Status.Attached && w.granted(name, node) && !w.oneIn(3) || get[storagev1.CSINode](w, "", node) == nil {
					continue
				}
				attachment.Annotations = map[string]string{nodeIDAnnotation: ids.NodeID(hostOf(node))}
				w.put(attachment)
				work = w.attach
			}
			p.attaching[key] = true
			go func() {
				work(p, name, node)
				w.locked(func() { delete(p.attaching, key) })
			}()
		}
	}
}

func (w *world) publish(p *process, name, node string) error {
	mode := csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	if w.shared {
		mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	}
	_, err := p.service.ControllerPublishVolume(p.ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId: volumeID(name), NodeId: ids.NodeID(hostOf(node)),
		VolumeCapability: &csi.VolumeCapability{
			AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: mode},
		},
	})
	return err
}

func (w *world) attach(p *process, name, node string) {
	err := w.publish(p, name, node)
	w.locked(func() {
		if attachment := w.attachment(name, node); err == nil && attachment != nil {
			attachment.Status.Attached = true
			w.put(attachment)
		}
	})
}

func (w *world) detach(p *process, name, node string) {
	_, err := p.service.ControllerUnpublishVolume(p.ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: volumeID(name), NodeId: ids.NodeID(hostOf(node))})
	if err == nil {
		w.locked(func() { w.remove(newAttachment(name, node)) })
	}
}

func (w *world) runKubelet(name string) {
	m, pod, node := w.machines[name], w.pod(), w.node(name)
	wanted := pod != nil && pod.Spec.NodeName == name && !ended(pod)
	// A process takes its time to end.
	m.running = slices.DeleteFunc(m.running, func(uid types.UID) bool { return (!wanted || uid != pod.UID) && !m.stuck && w.oneIn(4) })
	if wanted && len(m.running) == 0 && w.usable(name) {
		m.running = append(m.running, pod.UID)
		w.checkWriters()
	}
	var inUse []corev1.UniqueVolumeName
	if wanted || len(m.running) > 0 {
		inUse = []corev1.UniqueVolumeName{nameInUse(volumeID(volumeNames[0])), nameInUse(volumeID(volumeNames[1]))}
	}
	if !slices.Equal(inUse, node.Status.VolumesInUse) {
		node.Status.VolumesInUse = inUse
		w.put(node)
	}
}

// events returns those of the first claim, in order, each as "REASON: MESSAGE".
func (w *world) events() (told []string) {
	list, err := w.objects.List(resourceOf(&corev1.Event{}), corev1.SchemeGroupVersion.WithKind("Event"), namespace)
	require.NoError(w, err)
	events := list.(*corev1.EventList).Items
	slices.SortFunc(events, func(a, b corev1.Event) int { return a.FirstTimestamp.Compare(b.FirstTimestamp.Time) })
	for _, event := range events {
		if event.InvolvedObject.UID == "uid-data" {
			told = append(told, event.Reason+": "+event.Message)
		}
	}
	return told
}
