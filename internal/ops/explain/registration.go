package explain

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lunar-csi/lunar/internal/csi/reason"
	"github.com/lunar-csi/lunar/internal/ops/driverpods"
)

func (f *facts) registrationLink(n *nodeFacts) Link {
	switch err := cmp.Or(n.node.err, f.csiNodes.err, f.volume.err); {
	case n.down():
		return f.withFailover(link(Broken, "the node is not ready"), n).fix(f.outOfService(n.name))
	case err != nil:
		return unknown(err)
	case n.node.value == nil:
		return f.withFailover(link(Broken, "the node does not exist"), n).fix("Correct the pod's nodeName. Kubernetes deletes the pods of a node that is gone.")
	case f.ours():
		return f.ownRegistration(n)
	case !f.foreign():
		return link(Waiting, "the claim has no driver yet")
	case f.csi() == nil:
		return link(Skipped, "not Lunar's")
	case f.nodeID(n.name) == "":
		return link(Broken, "driver %s is not registered on the node", f.driver()).fix("Start that driver's node plugin there, or run the pod elsewhere.")
	}
	return link(OK, "driver %s is registered; whether it runs is not checked", f.driver())
}

func (f *facts) ownRegistration(n *nodeFacts) Link {
	const detail = "the driver is not registered on the node"
	pod, iqn := f.driverPod(driverpods.Node, n.name), f.host(n.name).IQN
	switch {
	case f.driverPods.err != nil && iqn == "":
		return link(Broken, detail).fix("Check that a pod of Lunar's DaemonSet runs there, and read its log.")
	case f.driverPods.err != nil:
		return unknown(f.driverPods.err)
	case pod == nil:
		return f.noNodePod(link(Broken, detail), n.node.value)
	case !driverpods.Runs(pod):
		return link(Broken, "the driver is not running on the node").because("Pod %s/%s: %s", pod.Namespace, pod.Name, driverpods.WhyNotRunning(pod)).
			fix("Mend what stops it:", f.kubectl("-n %s describe pod %s", pod.Namespace, pod.Name))
	case iqn == "":
		return link(Broken, detail).because("Pod %s/%s runs, but the kubelet has not registered it.", pod.Namespace, pod.Name).
			fix("Unless it has just started, check that the host has open-iscsi and an initiator name, and that the chart's kubeletDir is "+
				"the kubelet's --root-dir. The log says what the host lacks, or has the kubelet's answer:",
				f.kubectl("-n %s logs %s", pod.Namespace, pod.Name))
	}
	registered := f.initiator(n, pod, iqn)
	if doubt := f.doubtAboutDriver(n, pod); doubt.Status != "" && registered.Status != Broken {
		return doubt
	}
	return registered
}

// doubtAboutDriver returns the zero Link for a driver that serves. A registration outlives its driver, and a
// container's status lags behind.
func (f *facts) doubtAboutDriver(n *nodeFacts, pod *corev1.Pod) Link {
	const advice = "Read its log, and why it last ended:"
	look := []Command{f.kubectl("-n %s logs %s", pod.Namespace, pod.Name), f.kubectl("-n %s describe pod %s", pod.Namespace, pod.Name)}
	status := valueOf(find(pod.Status.ContainerStatuses, func(s *corev1.ContainerStatus) bool { return s.Name == driverpods.Container }))
	starting := !driverpods.Ready(pod) && status.RestartCount == 0 && f.now.Sub(status.State.Running.StartedAt.Time) < patience
	switch silence := valueOf(n.report.value).DriverError; {
	case pod.DeletionTimestamp != nil:
		return link(Waiting, "the driver's pod is being deleted")
	case starting:
		return link(Waiting, "the driver is starting")
	case silence != "":
		return link(Broken, "the driver does not answer on the node").because("Pod %s/%s: %s", pod.Namespace, pod.Name, silence).fix(advice, look...)
	case !driverpods.Ready(pod):
		return link(Broken, "the driver is not ready on the node").
			because("Pod %s/%s is not ready, after %d restarts.", pod.Namespace, pod.Name, status.RestartCount).fix(advice, look...)
	case n.report.err != nil && f.attached(n.name) && !apierrors.IsForbidden(n.report.err):
		return unknown(n.report.err)
	}
	return Link{}
}

func (f *facts) noNodePod(l Link, node *corev1.Node) Link {
	l = l.because("No pod of Lunar runs on %s.", node.Name)
	if f.daemonSets.err == nil && len(f.daemonSets.value) == 0 {
		return l.fix("There is no DaemonSet of Lunar's: install the chart.")
	}
	// The chart gives all its DaemonSets one selector.
	for _, set := range f.daemonSets.value {
		var lacking []string
		for _, key := range slices.Sorted(maps.Keys(set.Spec.Template.Spec.NodeSelector)) {
			want := set.Spec.Template.Spec.NodeSelector[key]
			if value, ok := node.Labels[key]; !ok || value != want {
				lacking = append(lacking, key+"="+want)
			}
		}
		if labels := strings.Join(lacking, " "); labels != "" {
			return l.because("No pod of Lunar runs on %s, which lacks the label %s that DaemonSet %s selects.", node.Name, labels, set.Name).
				fix("Run the pod elsewhere, change the chart's node.nodeSelector, or label the node:", f.kubectl("label node %s --overwrite %s", node.Name, labels))
		}
	}
	return l.fix("Check that the chart's node.tolerations cover the node's taints, and that its namespace allows privileged pods:",
		f.kubectl("describe daemonsets --all-namespaces -l app.kubernetes.io/name=lunar"))
}

func (f *facts) initiator(n *nodeFacts, pod *corev1.Pod, iqn string) Link {
	restart := f.deletePods([]corev1.Pod{*pod})
	// The array serves the node that came first, so only the other one is broken.
	holder, twin := f.homeArray().InitiatorHolders[iqn], f.twinOf(n.name)
	refused := strings.Contains(valueOf(valueOf(f.attachment(n.name)).Status.AttachError).Message, reason.SameInitiator)
	switch actual := valueOf(n.report.value).Initiator; {
	case holder != "" && holder != n.name || holder == "" && twin != "" && refused:
		return link(Broken, "the node has the same initiator name as %s", cmp.Or(holder, twin)).
			because("%s and %s are both %s, as happens when a machine is cloned. They would see each other's volumes, so Lunar gives %[1]s none.",
				n.name, cmp.Or(holder, twin), iqn).
			fix("Give the node its own name, and restart iscsid and Lunar's pod there. Other iSCSI disks of the node then need the new name on their arrays.",
				Command{Node: n.name, Run: `echo "InitiatorName=$(iscsi-iname)" >/etc/iscsi/initiatorname.iscsi`},
				Command{Node: n.name, Run: "systemctl restart iscsid"}, restart)
	case twin != "":
		return link(Warning, "registered as %s, and so is %s", iqn, twin).
			fix("An array serves only the first of the two. On the one without volumes, put a new name in /etc/iscsi/initiatorname.iscsi, and restart iscsid and Lunar's pod.")
	case actual != "" && !strings.EqualFold(actual, iqn):
		return link(Warning, "registered as %s, but the host is now %s", iqn, actual).
			fix("The driver takes the new name when it restarts. Drain the node first, since its volumes are granted to the old one.", restart)
	}
	return link(OK, "registered as %s", iqn)
}
