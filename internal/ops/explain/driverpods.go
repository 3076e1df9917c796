package explain

import (
	"cmp"
	"context"
	"path"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/lunar-csi/lunar/internal/csi/csiargs"
	"github.com/lunar-csi/lunar/internal/ops/driverpods"
	"github.com/lunar-csi/lunar/internal/ops/inspect"
)

// driverPod returns the fittest pod of a component, on the given node if there is one.
func (f *facts) driverPod(component, node string) *corev1.Pod {
	return cmp.Or(driverpods.Fittest(f.driverPods.value, component, node)...)
}

func (f *facts) controller() *corev1.Pod { return f.driverPod(driverpods.Controller, "") }

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	return valueOf(find(pod.Status.Conditions, func(c *corev1.PodCondition) bool { return c.Type == kind }))
}

// secretBehind returns the Secret and the key that a pod's driver sees as a file.
func secretBehind(pod *corev1.Pod, file string) (secret, key string) {
	mount := find(driverpods.Spec(pod).VolumeMounts, func(m *corev1.VolumeMount) bool { return m.MountPath == path.Dir(file) })
	volume := find(pod.Spec.Volumes, func(v *corev1.Volume) bool { return mount != nil && v.Name == mount.Name })
	return valueOf(valueOf(volume).Secret).SecretName, path.Base(file)
}

func (c Cluster) inspectArrays(ctx context.Context, f *facts) fact[*inspect.ArrayReport] {
	var req inspect.ArrayRequest
	if claim := f.claim.value; f.provisioning() {
		req.Name, req.SizeBytes = "pvc-"+string(claim.UID), claim.Spec.Resources.Requests.Storage().Value()
		req.Parameters, req.MutableParameters = f.class().Parameters, valueOf(f.attributes.value).Parameters
	} else {
		req.VolumeID = f.csi().VolumeHandle
		for _, node := range f.wantedNodes() {
			if iqn := f.host(node).IQN; iqn != "" {
				req.Initiators = append(req.Initiators, iqn)
			}
		}
	}
	pod := f.controller()
	if !driverpods.Runs(pod) {
		return fact[*inspect.ArrayReport]{err: f.driverPods.err}
	}
	return ask[inspect.ArrayReport](ctx, c, pod, append([]string{"array"}, driverpods.ServedWith(pod, "--config")...), req)
}

func (c Cluster) inspectNode(ctx context.Context, f *facts, n *nodeFacts) fact[*inspect.NodeReport] {
	pod := f.driverPod(driverpods.Node, n.name)
	if !f.attached(n.name) || n.down() || !driverpods.Runs(pod) {
		return fact[*inspect.NodeReport]{err: cmp.Or(f.attachments.err, f.driverPods.err)}
	}
	grant, err := csiargs.ParsePublishContext(f.attachment(n.name).Status.AttachmentMetadata)
	if err != nil {
		return fact[*inspect.NodeReport]{err: cannot("read the VolumeAttachment", err)}
	}
	req := inspect.NodeRequest{VolumeID: f.csi().VolumeHandle, PersistentVolume: f.volume.value.Name, Target: grant.Target, Portals: grant.Portals}
	return ask[inspect.NodeReport](ctx, c, pod, append([]string{"node"}, driverpods.ServedWith(pod, "--endpoint", "--kubelet-dir", "--initiator")...), req)
}

// ask runs an inspect command in a driver's pod.
func ask[Answer, Request any](ctx context.Context, c Cluster, pod *corev1.Pod, args []string, req Request) fact[*Answer] {
	answer, err := driverpods.Ask[Answer](ctx, c.Exec, pod, args, req)
	if err != nil {
		return fact[*Answer]{err: err}
	}
	return fact[*Answer]{value: &answer}
}

// dropLookalikes keeps the pods and DaemonSets of Lunar's namespace. Another's answers would become commands to run as
// root, or name the Secret that gets an array's credentials.
func (f *facts) dropLookalikes(binding *rbacv1.ClusterRoleBinding) {
	switch namespace, err := driverpods.NamespaceOf(f.driverPods.value, binding); {
	case err != nil:
		f.driverPods = fact[[]corev1.Pod]{err: cannot("tell which pods are Lunar's", err)}
	case namespace != "":
		f.driverPods.value = slices.DeleteFunc(f.driverPods.value, func(pod corev1.Pod) bool { return pod.Namespace != namespace })
		f.daemonSets.value = slices.DeleteFunc(f.daemonSets.value, func(set appsv1.DaemonSet) bool { return set.Namespace != namespace })
	}
}
