package explain

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/lunar-csi/lunar/internal/ops/inspect"
	"github.com/lunar-csi/lunar/pkg/array"
)

func (f *facts) schedulingLink() Link {
	pods := f.wantedPods()
	unscheduled := podsOn("", pods)
	switch {
	case f.pods.err != nil:
		return unknown(f.pods.err)
	case len(pods) == 0:
		return link(Waiting, "no pod uses the claim")
	case len(unscheduled) == 0 && f.awaitsConsumer():
		return link(Broken, "%s bypassed the scheduler, which the class waits for", podList(pods)).
			fix("Create the pod again with a nodeSelector on " + corev1.LabelHostname + " in place of nodeName.")
	case len(unscheduled) == 0:
		return link(OK, "%s on %s", podList(pods), strings.Join(f.wantedNodes(), ", "))
	case f.claim.value.Status.Phase != corev1.ClaimBound && !f.awaitsConsumer():
		return link(Waiting, "%s: waiting for the claim", podList(unscheduled))
	}
	pod := find(unscheduled, func(pod *corev1.Pod) bool { return condition(pod, corev1.PodScheduled).Message != "" })
	if pod == nil {
		return link(Waiting, "%s: waiting for the scheduler", podList(unscheduled))
	}
	l := link(Broken, "pod %s cannot be scheduled", pod.Name).because("The scheduler says: %s", condition(pod, corev1.PodScheduled).Message)
	if others := slices.DeleteFunc(claimsOf(pod), func(claim string) bool { return claim == f.name.Name }); len(others) > 0 {
		return l.fix("Change the pod or the nodes, or explain the pod's other claims: " + strings.Join(others, ", ") + ".")
	}
	return l.fix("Change the pod or the nodes so that one fits:", f.kubectl("-n %s describe pod %s", pod.Namespace, pod.Name))
}

func (f *facts) attachmentLink(n *nodeFacts) Link {
	attachment := f.attachment(n.name)
	switch err := cmp.Or(f.volume.err, f.attachments.err); {
	case err != nil:
		return unknown(err)
	case f.volume.value == nil:
		return link(Waiting, "there is no volume to attach")
	case attachment != nil && attachment.DeletionTimestamp != nil:
		return f.detaching(attachment)
	case f.attached(n.name):
		return link(OK, "attached")
	}
	other := find(f.attachments.value, func(a *storagev1.VolumeAttachment) bool { return a.Spec.NodeName != n.name })
	switch {
	case other != nil && !f.multiNode():
		return f.heldElsewhere(n.name, other)
	case f.arrays.value != nil && !f.controllerReady():
		return f.noController()
	case attachment != nil && attachment.Status.AttachError != nil:
		return f.reported("attaching fails", failure{attachment.Status.AttachError.Message, attachment.Status.AttachError.Time.Time})
	case attachment == nil && f.foreign():
		return link(Skipped, "no VolumeAttachment, and its driver may need none")
	}
	return link(Waiting, "not attached yet")
}

func (f *facts) detaching(attachment *storagev1.VolumeAttachment) Link {
	if err := attachment.Status.DetachError; err != nil {
		return f.reported("detaching from "+attachment.Spec.NodeName+" fails", failure{err.Message, err.Time.Time})
	}
	return link(Waiting, "being detached from %s first", attachment.Spec.NodeName)
}

func (f *facts) heldElsewhere(node string, held *storagev1.VolumeAttachment) Link {
	holder := held.Spec.NodeName
	if held.DeletionTimestamp != nil {
		return f.detaching(held)
	}
	l, pods := link(Broken, "the volume is held by %s", holder), podsOn(holder, f.pods.value)
	switch {
	case f.nodes[holder].down():
		l = l.because("The volume is attached to %s, which is not ready, so Kubernetes cannot tell that it has stopped writing.", holder)
		return f.withFailover(l, f.nodes[holder]).fix(f.outOfService(holder))
	case len(pods) == 0 || !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil }):
		return link(Waiting, "%s has yet to unmount the volume; if this lasts, read its driver's log", holder)
	}
	return l.because("Only one node at a time can have this volume, and %s has it for %s.", holder, podList(pods)).
		fix("Run all the claim's pods on one node. A Deployment needs the strategy Recreate. To hand the volume to "+node+":", f.deletePods(pods))
}

func (f *facts) outOfService(node string) (string, Command) {
	advice := "Bring " + node + " back, or mark it out of service, which evicts all its pods, and remove the taint when it returns. "
	if f.ours() {
		advice += "Lunar fences its volumes; for other drivers' volumes, power the node off first."
	} else {
		advice += "Power the node off first."
	}
	return advice, f.kubectl("taint node %s %s=nodeshutdown:NoExecute", node, corev1.TaintNodeOutOfService)
}

func (f *facts) grantLink(n *nodeFacts) Link {
	a := f.homeArray()
	switch err := cmp.Or(f.volume.err, f.arrays.err); {
	case f.foreign():
		return link(Skipped, "not Lunar's")
	case err != nil:
		return unknown(err)
	case f.volume.value == nil || a.Name != "" && a.Volume == nil:
		return link(Waiting, "there is no volume to grant")
	case a.Volume == nil:
		return link(Unknown, "the array could not be asked")
	}
	own := find(a.Volume.Grants, func(g *inspect.Grant) bool { return f.isFor(n.name, *g) })
	stray := find(a.Volume.Grants, func(g *inspect.Grant) bool { return !f.isFor(n.name, *g) && !f.accountedFor(*g) })
	switch {
	case stray != nil && !f.multiNode():
		return strayGrant(a.Name, *stray, f.attached(n.name) && own != nil)
	case own != nil:
		return link(OK, "array %s admits %s", a.Name, cmp.Or(own.IQN, own.InstanceID))
	case f.attached(n.name) && f.attachment(n.name).DeletionTimestamp == nil:
		return link(Broken, "array %s does not admit the node, though Kubernetes has the volume attached", a.Name).
			fix(f.attachAnew("The grant was removed on the array.", n.name)).stoppingIO()
	}
	return link(Waiting, "not granted yet")
}

func (f *facts) isFor(node string, grant inspect.Grant) bool {
	host := f.host(node)
	switch {
	case grant.Node != "":
		return grant.Node == node
	case grant.IQN != "":
		return strings.EqualFold(grant.IQN, host.IQN)
	}
	return grant.InstanceID != "" && grant.InstanceID == host.InstanceID
}

// accountedFor reports whether Kubernetes has an attachment for the grant, and so will end it by itself.
func (f *facts) accountedFor(grant inspect.Grant) bool {
	return slices.ContainsFunc(f.attachments.value, func(a storagev1.VolumeAttachment) bool { return f.isFor(a.Spec.NodeName, grant) })
}

func strayGrant(arrayName string, grant inspect.Grant, attached bool) Link {
	holder := cmp.Or(grant.Node, grant.IQN, grant.InstanceID)
	if grant.IQN == array.AnyInitiator {
		holder = "every host"
	}
	status := Broken
	if attached {
		status = Warning
	}
	return link(status, "array %s grants the volume to %s", arrayName, holder).
		because("Kubernetes has no attachment for the grant to %s, so it never removes it, and Lunar adds no second writer.", holder).
		fix("Make sure that nothing uses the volume through that grant, and remove it on the array.")
}

func (f *facts) attachAnew(why, node string) (string, Command) {
	return why + " Have the volume attached anew: stop its pods, or scale their workload to zero, and start them once its VolumeAttachment is gone.",
		f.deletePods(podsOn(node, f.pods.value))
}
