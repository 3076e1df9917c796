package failover

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// checkNotLost refuses a volume whose array was declared lost. Its attachment can go without a fence, so the lack
// of one proves nothing.
func (m *Manager) checkNotLost(volumes []volume) error {
	for _, v := range volumes {
		if m.arrays.Lost(v.ID) {
			return fmt.Errorf("the array of volume %s was declared lost, which is no fence: once the node is off, delete its pod yourself, with --force", v.ID)
		}
	}
	return nil
}

func (m *Manager) withoutLost(volumes []volume) []volume {
	return slices.DeleteFunc(slices.Clone(volumes), func(v volume) bool { return m.arrays.Lost(v.ID) })
}

// awaitUnfenced holds a failover that the loss of an array has overtaken, until an operator has removed its pods.
// It can then end, and free the volumes of the other arrays.
func (m *Manager) awaitUnfenced(ctx context.Context, f failover) error {
	refusal := m.checkNotLost(f.Volumes)
	if refusal == nil {
		return nil
	}
	pods, err := m.livePods(ctx, f.Node)
	if err == nil && slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return slices.Contains(f.Pods, objectOf(&pod)) }) {
		return refusal
	}
	return err
}
