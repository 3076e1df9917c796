package kubesim

import (
	"cmp"
	"strings"

	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/lunar-csi/lunar/internal/csi/csiargs"
	"github.com/lunar-csi/lunar/internal/csi/ids"
)

const prefix = "csi.storage.k8s.io/"

func (c *Cluster) settle() {
	c.syncSnapshots()
	c.syncVolumes()
	for _, claim := range all[*corev1.PersistentVolumeClaim](c, claims) {
		if claim.Spec.VolumeName == "" && claim.Status.Phase == "" {
			c.provision(claim)
		}
	}
	c.syncJobs()
}

// syncVolumes binds what is reserved, and destroys what is released with the Delete policy.
func (c *Cluster) syncVolumes() {
	for _, pv := range all[*corev1.PersistentVolume](c, volumes) {
		ref := pv.Spec.ClaimRef
		if ref == nil {
			continue
		}
		switch claim := get[*corev1.PersistentVolumeClaim](c, claims, ref.Namespace, ref.Name); {
		case ref.UID != "" && (claim == nil || claim.UID != ref.UID):
			if pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete {
				delete(c.Disks, pv.Spec.CSI.VolumeHandle)
				c.remove(pv)
			}
		case claim == nil || ref.UID != "" && claim.Status.Phase == corev1.ClaimBound:
		case claim.Spec.VolumeName == pv.Name || claim.Spec.VolumeName == "":
			ref.UID, claim.Spec.VolumeName, claim.Status.Phase = claim.UID, pv.Name, corev1.ClaimBound
			c.store(pv)
			c.store(claim)
		}
	}
}

func secretFor(class *storagev1.StorageClass, call string) *corev1.SecretReference {
	if name := class.Parameters[prefix+call+"-secret-name"]; name != "" {
		return &corev1.SecretReference{Name: name, Namespace: class.Parameters[prefix+call+"-secret-namespace"]}
	}
	return nil
}

func arrayOf(id string) string { return strings.Split(id, ":")[1] }

func (c *Cluster) provision(claim *corev1.PersistentVolumeClaim) {
	class := get[*storagev1.StorageClass](c, classes, "", *claim.Spec.StorageClassName)
	if class == nil {
		return
	}
	array, disk := cmp.Or(class.Parameters["array"], "san1"), &Disk{}
	if source := claim.Spec.DataSource; source != nil {
		snapshot := get[*unstructured.Unstructured](c, snapshots, claim.Namespace, source.Name)
		content := get[*unstructured.Unstructured](c, contents, "", field(snapshot, "status", "boundVolumeSnapshotContentName"))
		id := field(content, "status", "snapshotHandle")
		array, disk.Data = arrayOf(id), c.Disks[id].Data
	}
	claim.Status.Phase = corev1.ClaimPending
	c.store(claim)
	if refusal := c.Refusals[array]; refusal != "" {
		require.NoError(c.t, c.create(&corev1.Event{
			ObjectMeta: metav1.ObjectMeta{Namespace: claim.Namespace, Name: c.next()}, InvolvedObject: corev1.ObjectReference{UID: claim.UID},
			Type: corev1.EventTypeWarning, Message: "failed to provision volume: " + refusal,
		}))
		return
	}

	context, err := csiargs.ParseVolumeContext(class.Parameters)
	require.NoError(c.t, err)
	context.FormatIfBlank = claim.Spec.DataSource == nil && class.Parameters["forClaim"] == ""
	source := &corev1.CSIPersistentVolumeSource{
		Driver: ids.DriverName, VolumeHandle: ids.ID{Array: array, Handle: c.next()}.String(), VolumeAttributes: context.Encode(),
		FSType: class.Parameters[prefix+"fstype"], NodeStageSecretRef: secretFor(class, "node-stage"), ControllerPublishSecretRef: secretFor(class, "controller-publish"),
	}
	c.Disks[source.VolumeHandle] = disk
	require.NoError(c.t, c.create(&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pvc-" + string(claim.UID)}, Spec: corev1.PersistentVolumeSpec{
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: source}, Capacity: claim.Spec.Resources.Requests,
		AccessModes: claim.Spec.AccessModes, VolumeMode: claim.Spec.VolumeMode, MountOptions: class.MountOptions,
		StorageClassName: class.Name, PersistentVolumeReclaimPolicy: *class.ReclaimPolicy,
		ClaimRef: &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
	}}))
	c.syncVolumes()
}

func (c *Cluster) syncJobs() {
	for _, pod := range all[*corev1.Pod](c, pods) {
		if name := pod.Labels[batchv1.JobNameLabel]; name != "" && get[*batchv1.Job](c, jobs, pod.Namespace, name) == nil {
			c.remove(pod)
		}
	}
	for _, job := range all[*batchv1.Job](c, jobs) {
		if len(job.Status.Conditions) == 0 {
			c.runJob(job)
		}
	}
}

func (c *Cluster) runJob(job *batchv1.Job) {
	pod := &corev1.Pod{ObjectMeta: *job.Spec.Template.ObjectMeta.DeepCopy(), Spec: job.Spec.Template.Spec}
	pod.Namespace, pod.Name, pod.Labels[batchv1.JobNameLabel] = job.Namespace, job.Name+"-pod", job.Name
	devices := map[string]Device{}
	for _, device := range pod.Spec.Containers[0].VolumeDevices {
		for _, volume := range pod.Spec.Volumes {
			if volume.Name == device.Name {
				_, view, disk := c.Bound(job.Namespace, volume.PersistentVolumeClaim.ClaimName)
				require.Equal(c.t, corev1.PersistentVolumeBlock, *view.Spec.VolumeMode)
				devices[device.DevicePath] = Device{disk, view}
			}
		}
	}
	outcome := c.RunJob(job, devices)
	c.log = outcome.Log
	pod.Status.Phase, job.Status.Conditions = corev1.PodSucceeded, []batchv1.JobCondition{{Type: batchv1.JobComplete, Status: corev1.ConditionTrue}}
	if outcome.Failed {
		pod.Status.Phase, job.Status.Conditions[0].Type = corev1.PodFailed, batchv1.JobFailed
	}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Message: outcome.Message}}}}
	require.NoError(c.t, c.create(pod))
	c.store(job)
}
