package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/csi/reason"
	"github.com/lunar-csi/lunar/internal/ops/driverpods"
	"github.com/lunar-csi/lunar/internal/ops/inspect"
)

// A slow format outlives one call, and is done by the next.
const tooManyTimeouts = 2

func isAboutPaths(finding inspect.Finding) bool {
	return slices.Contains([]string{reason.AllPathsDown, reason.PathsMissing, reason.VolumeRevoked}, finding.Reason)
}

func (f *facts) pathsLink(n *nodeFacts) Link {
	seen := n.report.value
	if seen == nil {
		return f.unseen(n)
	}
	finding := worst(slices.DeleteFunc(slices.Clone(seen.Findings), func(finding inspect.Finding) bool { return !isAboutPaths(finding) }))
	last := f.mountFailure(n)
	switch fault := hostFault(n, "paths"); {
	case finding != nil && finding.Reason == reason.VolumeRevoked:
		return f.withRestart(fromFinding(*finding), n).fix(f.attachAnew("Its device is never used again.", n.name))
	case finding != nil:
		return fromFinding(*finding).fix("Check the array, its pool's free space, and the network. Lunar adds each path again when it returns.")
	case fault.Status != "":
		return fault
	case seen.HealthError != "":
		return f.silentDriver(n)
	case !seen.Staged && strings.Contains(last.message, attachStep) && !settledElsewhere.MatchString(last.message):
		return f.reported("the volume's device does not come up", last)
	case !seen.Staged:
		return link(Waiting, "no device yet")
	}
	return link(OK, "%d of %[1]d work", len(seen.Portals))
}

func (f *facts) silentDriver(n *nodeFacts) Link {
	pod := f.driverPod(driverpods.Node, n.name)
	return link(Unknown, "the node's driver does not report on the volume").because("%s", n.report.value.HealthError).
		fix("Read its log:", f.kubectl("-n %s logs %s", pod.Namespace, pod.Name))
}

func (f *facts) mountLink(n *nodeFacts) Link {
	seen, pods := n.report.value, podsOn(n.name, f.wantedPods())
	if seen == nil && !f.foreign() {
		// The pod's events take fewer rights than a look at the node does.
		if last := f.mountFailure(n); last.message != "" && cmp.Or(f.volume.err, n.report.err) != nil {
			return f.reported("mounting fails", last)
		}
		return f.unseen(n)
	}
	if len(f.unmounted(n)) > 0 || len(pods) == 0 {
		return f.notMounted(n)
	}
	mounted := link(OK, "mounted for %s", podList(pods))
	if seen != nil {
		if finding := worst(slices.DeleteFunc(slices.Clone(seen.Findings), isAboutPaths)); finding != nil && finding.Fatal {
			return f.withRestart(fromFinding(*finding), n).fix("Mend what caused it, such as an outage or a full pool. Then restart the pods, and Lunar mounts the volume again:", f.deletePods(pods))
		} else if finding != nil {
			return fromFinding(*finding).fix("Read the log of Lunar's pod on the node.")
		}
		if seen.HealthError != "" {
			return f.silentDriver(n)
		}
		mounted = link(OK, "%s, as %s, for %s", seen.Device, cmp.Or(seen.FSType, "a raw block device"), podList(pods))
	}
	if held := find(pods, func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodPending }); held != nil {
		mounted.Status = Warning
		return mounted.because("The volume is mounted, and pod %s is still Pending: %s", held.Name, driverpods.WhyNotRunning(held)).
			fix("If that lasts, it is not for this claim:", f.kubectl("-n %s describe pod %s", held.Namespace, held.Name))
	}
	return mounted
}

func (f *facts) notMounted(n *nodeFacts) Link {
	fault, last := hostFault(n, "mount"), f.mountFailure(n)
	switch {
	case fault.Status == Broken:
		return fault
	case f.ours() && stillAtWork.MatchString(last.message) && f.stageTimeouts(n) >= tooManyTimeouts:
		return f.reported("staging keeps timing out", last).
			fix("Read the log of Lunar's pod on the node, which names the step, and the node's kernel log. Only the first format of a large volume should take minutes.")
	case f.ours() && (strings.Contains(last.message, attachStep) || settledElsewhere.MatchString(last.message)):
		return link(Waiting, "not mounted yet")
	case last.message != "":
		return f.reported("mounting fails", last)
	case f.warnings.err != nil:
		return unknown(f.warnings.err)
	}
	return link(Waiting, "not mounted yet")
}

// stageTimeouts counts the calls that the kubelet has given up on, after two minutes each.
func (f *facts) stageTimeouts(n *nodeFacts) (count int32) {
	for _, event := range f.warnings.value {
		waits := slices.ContainsFunc(f.unmounted(n), func(pod corev1.Pod) bool { return pod.UID == event.InvolvedObject.UID })
		if waits && f.namesVolume(&event) && strings.Contains(event.Message, timedOut) {
			count += max(event.Count, 1)
		}
	}
	return count
}

func (f *facts) namesVolume(event *corev1.Event) bool {
	return strings.Contains(event.Message, fmt.Sprintf("%q", f.claim.value.Spec.VolumeName))
}

// unmounted returns the node's pods that lack the volume. For another driver's, only a pod's start shows the mount.
func (f *facts) unmounted(n *nodeFacts) []corev1.Pod {
	return slices.DeleteFunc(podsOn(n.name, f.wantedPods()), func(pod corev1.Pod) bool {
		if seen := n.report.value; seen != nil {
			return slices.Contains(seen.PodUIDs, string(pod.UID))
		}
		return pod.Status.Phase == corev1.PodRunning || condition(&pod, corev1.PodReadyToStartContainers).Status == corev1.ConditionTrue
	})
}

// mountFailure ignores what befell a pod that has the volume by now, and the pods' other volumes.
func (f *facts) mountFailure(n *nodeFacts) failure {
	var uids []types.UID
	for _, pod := range f.unmounted(n) {
		uids = append(uids, pod.UID)
	}
	return f.lastFailure(uids, func(event *corev1.Event) bool {
		reasons := []string{"FailedMount", "FailedMapVolume"}
		if f.foreign() || f.attachments.err != nil {
			reasons = append(reasons, "FailedAttachVolume")
		}
		return slices.Contains(reasons, event.Reason) && f.namesVolume(event)
	})
}
