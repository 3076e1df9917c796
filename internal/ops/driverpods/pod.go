package driverpods

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// The chart's names for its pods and their parts.
const (
	// Selector matches all of Lunar's pods and DaemonSets.
	Selector = "app.kubernetes.io/name=lunar"
	// Container runs csi-driver.
	Container = "driver"

	Controller = "controller"
	Node       = "node"

	componentLabel = "app.kubernetes.io/component"
)

// Fittest returns the pods of a component, with the one that is likeliest to answer first. An empty node matches all.
func Fittest(pods []corev1.Pod, component, node string) (fittest []*corev1.Pod) {
	for i := range pods {
		if pods[i].Labels[componentLabel] == component && (node == "" || pods[i].Spec.NodeName == node) {
			fittest = append(fittest, &pods[i])
		}
	}
	slices.SortStableFunc(fittest, func(a, b *corev1.Pod) int { return fitness(b) - fitness(a) })
	return fittest
}

func fitness(pod *corev1.Pod) (score int) {
	for _, good := range []bool{Runs(pod), pod.DeletionTimestamp == nil, Ready(pod)} {
		score *= 2
		if good {
			score++
		}
	}
	return score
}

// Runs reports whether a pod exists and its driver runs, as far as the kubelet has told.
func Runs(pod *corev1.Pod) bool {
	return pod != nil && slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
		return s.Name == Container && s.State.Running != nil
	})
}

// Ready reports whether all of a pod's containers are ready.
func Ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// WhyNotRunning gives a pod's last words, which name what stopped it.
func WhyNotRunning(pod *corev1.Pod) string {
	// The sidecars end when the driver does, so its words come first.
	statuses := slices.Clone(pod.Status.ContainerStatuses)
	if i := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == Container }); i > 0 {
		statuses[0], statuses[i] = statuses[i], statuses[0]
	}
	for _, status := range statuses {
		if status.State.Running != nil {
			continue
		}
		ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated, &corev1.ContainerStateTerminated{})
		waiting := cmp.Or(status.State.Waiting, &corev1.ContainerStateWaiting{})
		lines := strings.Split(strings.TrimSpace(ended.Message), "\n")
		return fmt.Sprintf("container %s: %s", status.Name, cmp.Or(lines[len(lines)-1], waiting.Message, waiting.Reason, ended.Reason, "it has ended"))
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Message != "" {
			return condition.Message
		}
	}
	return "it is " + string(pod.Status.Phase)
}

// Spec returns the driver's container.
func Spec(pod *corev1.Pod) corev1.Container {
	for _, container := range pod.Spec.Containers {
		if container.Name == Container {
			return container
		}
	}
	return corev1.Container{}
}

// ServedWith returns the named flags as the pod's driver has them.
func ServedWith(pod *corev1.Pod, names ...string) (flags []string) {
	args := Spec(pod).Args
	for i, arg := range args {
		name, _, hasValue := strings.Cut(arg, "=")
		if !slices.Contains(names, name) {
			continue
		}
		if !hasValue && i+1 < len(args) {
			arg += "=" + args[i+1]
		}
		flags = append(flags, arg)
	}
	return flags
}
