package failover

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/csi/ids"
)

const (
	// The key goes on with the start of an attachment's name, so a new leader can tell when the taint is spent.
	taintPrefix = ids.DriverName + "/detaching-"
	// longestTaint keeps a pod that never ends from closing its node for good.
	longestTaint = 5 * time.Minute

	reasonTaintLeft = "FailoverTaintLeft"
)

func taintKey(attachment string) string {
	const nameLength = 20
	return taintPrefix + attachment[:min(len(attachment), nameLength)]
}

func (m *Manager) addTaint(ctx context.Context, nodeName string, v volume) error {
	taint := corev1.Taint{Key: taintKey(attachmentName(v.ID, nodeName)), Effect: corev1.TaintEffectNoSchedule, TimeAdded: new(metav1.Now())}
	return m.changeNode(ctx, nodeName, func(node *corev1.Node) error {
		others := slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == taint.Key })
		return m.patchNode(ctx, node, nodePatch{Spec: &taintsPatch{append(others, taint)}})
	})
}

func (m *Manager) removeSpentTaints(ctx context.Context) {
	for _, node := range m.cache.nodes.all() {
		if !slices.ContainsFunc(node.Spec.Taints, m.cache.spent) {
			continue
		}
		m.start(ctx, "untaint "+node.Name, func(ctx context.Context) {
			err := m.changeNode(ctx, node.Name, func(node *corev1.Node) error {
				return m.patchNode(ctx, node, nodePatch{Spec: &taintsPatch{slices.DeleteFunc(node.Spec.Taints, m.cache.spent)}})
			})
			if err != nil {
				klog.ErrorS(err, "Cannot remove Lunar's taint for now", "node", node.Name)
				pause(ctx, askPause)
			}
		})
	}
}

// reportSpentTaints stands in for their removal, the right to which goes when failover is switched off.
func (m *Manager) reportSpentTaints(ctx context.Context) {
	for _, node := range m.cache.nodes.all() {
		for _, taint := range node.Spec.Taints {
			if !m.cache.spent(taint) {
				continue
			}
			m.start(ctx, "report "+node.Name+" "+taint.Key, func(ctx context.Context) {
				m.report.warnNode(node, reasonTaintLeft, fmt.Sprintf(
					"failover was switched off while its taint kept new pods from node %[1]s: run kubectl taint node %[1]s %[2]s-", node.Name, taint.Key))
				pause(ctx, repeatPause)
			})
		}
	}
}

// spent reports whether a taint is one of Lunar's that has done its work, or has run out of time.
func (c *caches) spent(taint corev1.Taint) bool {
	if !strings.HasPrefix(taint.Key, taintPrefix) {
		return false
	}
	return taint.TimeAdded == nil || time.Since(taint.TimeAdded.Time) >= longestTaint ||
		!slices.ContainsFunc(c.attachments.all(), func(a *storagev1.VolumeAttachment) bool { return taintKey(a.Name) == taint.Key })
}
