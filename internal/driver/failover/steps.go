package failover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/csi/reason"
	"github.com/lunar-csi/lunar/pkg/controller"
)

const (
	// fenceTimeout is that of the attacher's calls in the chart.
	fenceTimeout = 2 * time.Minute
	// A step that has waited this often for Kubernetes says so.
	patientTries = 10
)

var (
	errDetaching = errors.New("its VolumeAttachment is not gone yet: check kube-controller-manager and the attacher's log")
	errCalledOff = errors.New("the failover is no longer needed")
)

// carryOut takes a failover from its bar to the release of its volumes. Each step can be repeated, so a new leader
// starts from the first.
func (m *Manager) carryOut(ctx context.Context, key string) {
	f, open := m.journal.lookUp(key)
	if !open || f.released() {
		return
	}
	steps := []step{m.fence, m.awaitOperator, m.journal.markReleased}
	if m.config.Enabled {
		steps = []step{m.fence, m.awaitUnfenced, m.removePods, m.release, m.journal.markReleased}
		m.report.state(f.Node, f.Volumes, reason.FailoverStarted, "taking the volume away from node "+f.Node+listPods(", with pod ", f.Pods))
	}
	switch err := m.take(ctx, f, steps...); {
	case err == nil:
		m.report.did(m.withoutLost(f.Volumes), actionFailedOver, fmt.Sprintf("the volume has left node %s, and can be attached elsewhere", f.Node))
	case errors.Is(err, errCalledOff) && m.take(ctx, f, m.journal.remove) == nil:
		m.report.did(f.Volumes, actionCalledOff, fmt.Sprintf("node %s was not fenced, and keeps the volume", f.Node))
	}
}

func (m *Manager) take(ctx context.Context, f failover, steps ...step) error {
	for _, s := range steps {
		if err := m.insist(ctx, f, s); err != nil {
			return err
		}
	}
	return nil
}

type step func(context.Context, failover) error

// insist repeats a step until it succeeds, or is no longer this process's to take.
func (m *Manager) insist(ctx context.Context, f failover, s step) error {
	for tries := 1; ; tries++ {
		if _, open := m.journal.lookUp(f.key()); !open || !m.active() {
			return context.Canceled
		}
		err := s(ctx, f)
		if err == nil || errors.Is(err, errCalledOff) || ctx.Err() != nil {
			return err
		}
		if !errors.Is(err, errDetaching) || tries > patientTries {
			m.report.state(f.Node, f.Volumes, reason.FailoverHeld, fmt.Sprintf("the failover from node %s cannot go on: %s", f.Node, describe(err)))
		}
		if !pause(ctx, min(time.Duration(tries)*roundPause/2, askPause)) {
			return ctx.Err()
		}
	}
}

// fence leaves the volumes of a lost array to awaitUnfenced.
func (m *Manager) fence(ctx context.Context, f failover) error {
	f.Volumes = m.withoutLost(f.Volumes)
	if err := m.checkStillNeeded(ctx, f); err != nil {
		return err
	}
	err := forEach(f.Volumes, func(_ int, v volume) error {
		ctx, cancel := context.WithTimeout(ctx, fenceTimeout)
		defer cancel()
		// The ID is read behind the bar, so that of a publish which slipped in before it is seen.
		nodeID, err := m.nodeID(ctx, v, f.Node)
		if nodeID == "" {
			return err
		}
		if !m.active() {
			return context.Canceled
		}
		return m.arrays.Fence(ctx, v.ID, nodeID)
	})
	if err == nil {
		// An earlier leader may have let an attachment go for a loss that this one has not read yet.
		err = m.arrays.ReadLosses(ctx)
	}
	if err != nil {
		return fmt.Errorf("the fence is not confirmed, so no pod is removed: %w", err)
	}
	m.report.did(m.withoutLost(f.Volumes), actionFenced, fmt.Sprintf("node %s can no longer write to the volume", f.Node))
	return nil
}

// checkStillNeeded spares a node if it is ready again or failover has been switched off, unless it has lost a volume already.
func (m *Manager) checkStillNeeded(ctx context.Context, f failover) error {
	node, err := m.readNode(ctx, f.Node)
	if err != nil {
		return err
	}
	if _, lost := asLost(f.Node, node); lost && m.config.Enabled {
		return nil
	}
	found, err := m.presence(ctx, f.Node, f.Volumes...)
	if err != nil || slices.Contains(found, controller.NotGranted) {
		return err
	}
	return errCalledOff
}

func (m *Manager) removePods(ctx context.Context, f failover) error {
	return forEach(f.Pods, func(_ int, pod object) error {
		if err := m.removePod(ctx, pod); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("remove pod %s: %w", pod, err)
		}
		return nil
	})
}

// removePod does as Kubernetes' own garbage collector. The phase comes first, since a finalizer may keep the pod,
// and a Job replaces only one that has ended.
func (m *Manager) removePod(ctx context.Context, name object) error {
	pods := m.config.API.CoreV1().Pods(name.Namespace)
	pod, err := pods.Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil || pod.UID != name.UID {
		return err
	}
	if !ended(pod) {
		pod.Status.Phase = corev1.PodFailed
		pod.Status.Conditions = append(
			slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.DisruptionTarget }),
			corev1.PodCondition{
				Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now(),
				Reason: actionFenced, Message: "Lunar has fenced the pod's volumes from its lost node",
			})
		if _, err := pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	err = pods.Delete(ctx, name.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{UID: &name.UID}})
	if apierrors.IsConflict(err) {
		// Its owner has replaced it already.
		return nil
	}
	return err
}

// release succeeds once no attachment is left that could bring an old grant back.
func (m *Manager) release(ctx context.Context, f failover) error {
	node, err := m.readNode(ctx, f.Node)
	if err != nil {
		return err
	}
	_, lost := asLost(f.Node, node)
	pods, err := m.livePods(ctx, f.Node)
	if err != nil {
		return err
	}
	return forEach(f.Volumes, func(_ int, v volume) error {
		successor := slices.IndexFunc(pods, v.usedBy)
		if successor >= 0 && lost && node != nil {
			return fmt.Errorf("pod %s was put on the node though it is lost: move that pod", objectOf(&pods[successor]))
		}
		attachment, err := m.readAttachment(ctx, v, f.Node)
		switch {
		case attachment == nil:
			return err
		case attachment.DeletionTimestamp != nil:
			return errDetaching
		case !lost && successor < 0:
			// The kubelet is back, and unmounts the volume itself.
			return errDetaching
		case node != nil && successor < 0:
			return cmp.Or(m.markUnused(ctx, v, f.Node), errDetaching)
		case node != nil && !attachment.Status.Attached:
			// This one is for a new pod on a node that is back, and waits for the bar to be lifted.
			return nil
		}
		// Kubernetes would go on waiting for a deleted Node to unmount, or keep the fenced attachment for the new pod.
		err = m.config.API.StorageV1().VolumeAttachments().Delete(ctx, attachment.Name, *metav1.NewPreconditionDeleteOptions(string(attachment.UID)))
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("delete the attachment of volume %s: %w", v.ID, err)
		}
		return errDetaching
	})
}

// markUnused says for the kubelet that a fenced volume is unmounted, upon which Kubernetes detaches it at once. It would
// take up to a minute to notice an attachment that Lunar deleted.
func (m *Manager) markUnused(ctx context.Context, v volume, nodeName string) error {
	return m.changeNode(ctx, nodeName, func(node *corev1.Node) error {
		i := slices.Index(node.Status.VolumesInUse, nameInUse(v.ID))
		if i < 0 {
			return nil
		}
		return m.patchNode(ctx, node, nodePatch{Status: &inUsePatch{slices.Delete(node.Status.VolumesInUse, i, i+1)}}, "status")
	})
}

// awaitOperator keeps the bar of a failover that was switched off half-way, without the rights to finish it.
func (m *Manager) awaitOperator(ctx context.Context, f failover) error {
	for _, v := range f.Volumes {
		attachment, err := m.readAttachment(ctx, v, f.Node)
		if err != nil {
			return err
		}
		if attachment != nil {
			return fmt.Errorf("failover has been switched off: switch it on again, or delete VolumeAttachment %s%s",
				attachment.Name, listPods(" after pod ", f.Pods))
		}
	}
	return nil
}

// listPods is empty if there are none.
func listPods(prefix string, pods []object) string {
	if len(pods) == 0 {
		return ""
	}
	names := make([]string, len(pods))
	for i, pod := range pods {
		names[i] = pod.String()
	}
	return prefix + strings.Join(names, ", ")
}
