package explain

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/csi/class"
	"github.com/lunar-csi/lunar/internal/csi/ids"
)

const (
	noProvisioner = "kubernetes.io/no-provisioner"
	// patience is how long a provisioner may stay silent before it counts as absent.
	patience = time.Minute
)

func (f *facts) classLink() Link {
	name, class := f.className(), f.class()
	switch {
	case !f.provisioning() && name == "":
		return link(OK, "none, and a claim with a volume needs none")
	case !f.provisioning():
		return link(OK, "%s", name)
	case name == "" && f.claim.value.Spec.StorageClassName != nil:
		return link(OK, "none: the claim asks for an existing PersistentVolume")
	case f.classes.err != nil:
		return unknown(f.classes.err)
	case name == "":
		return f.noClass()
	case class == nil:
		return link(Broken, "StorageClass %s does not exist", name).
			fix("Create it, or create the claim again with one of these:", f.kubectl("get storageclasses"))
	case f.attributes.err != nil:
		return unknown(f.attributes.err)
	case f.attributes.value == nil && valueOf(f.claim.value.Spec.VolumeAttributesClassName) != "":
		return link(Broken, "VolumeAttributesClass %s does not exist", *f.claim.value.Spec.VolumeAttributesClassName).
			fix("Create it, or create the claim again with one of these:", f.kubectl("get volumeattributesclasses"))
	case !f.ours():
		return link(OK, "%s, of %s and not Lunar's", name, class.Provisioner)
	case f.arrays.err != nil:
		return unknown(f.arrays.err)
	case f.arrays.value == nil:
		return link(Waiting, "%s: no controller runs to check its parameters", name)
	case f.arrays.value.Lost:
		return link(Broken, "%s allows only an array that was declared lost", name).because("%s", f.arrays.value.Refusal).
			fix("Create the claim again with a class for another array:", f.kubectl("get storageclasses"))
	case f.arrays.value.Refusal != "":
		return f.badParameters(name, f.arrays.value.Refusal)
	}
	return link(OK, "%s, with parameters that Lunar accepts", name)
}

func (f *facts) noClass() Link {
	var ours string
	for _, class := range f.classes.value {
		if class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" {
			return link(Waiting, "Kubernetes is about to give the claim the default class, %s", class.Name)
		}
		// The chart's own class has this name.
		if class.Provisioner == ids.DriverName && (ours == "" || class.Name == "lunar") {
			ours = class.Name
		}
	}
	l := link(Broken, "the claim names no class, and the cluster has no default class")
	if ours == "" {
		return l.fix("Create a StorageClass, and mark it as the default. Lunar's chart makes one from its storageClasses value.")
	}
	return l.fix("Mark a StorageClass as the default, or give this claim one:",
		f.kubectl(`-n %s patch pvc %s -p '{"spec":{"storageClassName":%q}}'`, f.name.Namespace, f.name.Name, ours))
}

func (f *facts) badParameters(name, refusal string) Link {
	const advice = "Parameters cannot be edited, so replace the class; its volumes stay. If the chart made it, correct the values too."
	l := link(Broken, "Lunar refuses the parameters of %s", name).because("%s", refusal)
	key, meant, mistyped := class.Mistyped(refusal)
	if !mistyped {
		return l.fix(advice)
	}
	return l.fix(advice+" If "+meant+" was meant:",
		pipe(f.kubectl("get storageclass %s -o yaml", name), Command{Run: "sed 's/^  " + key + ":/  " + meant + ":/'"}, f.kubectl("replace --force -f -")))
}

// awaitsConsumer tells that nothing will be made until the scheduler has chosen a node.
func (f *facts) awaitsConsumer() bool {
	return f.provisioning() && f.selectedNode() == "" && valueOf(valueOf(f.class()).VolumeBindingMode) == storagev1.VolumeBindingWaitForFirstConsumer
}

func (f *facts) claimLink() Link {
	claim, volume := f.claim.value, f.volume.value
	switch err := cmp.Or(f.claim.err, f.volume.err); {
	case err != nil:
		return unknown(err)
	case claim == nil:
		return link(Broken, "namespace %s has no claim %s", f.name.Namespace, f.name.Name).
			fix("Check the name, the namespace and the context:", f.kubectl("get pvc --all-namespaces"))
	case claim.DeletionTimestamp != nil:
		return link(Broken, "the claim is being deleted").
			fix("No new pod can use it, and it goes with its last pod. To keep the data, set its PersistentVolume's reclaim policy to Retain before then.")
	case f.provisioning():
		return f.unboundClaim()
	case volume == nil:
		return link(Broken, "its PersistentVolume %s does not exist", claim.Spec.VolumeName).
			fix("The data may still be on the array. Create the PersistentVolume again under this name, with the same volumeHandle, and the claim binds again.")
	case volume.Spec.ClaimRef != nil && volume.Spec.ClaimRef.UID != "" && volume.Spec.ClaimRef.UID != claim.UID:
		return link(Broken, "PersistentVolume %s is reserved for another claim, %s/%s", volume.Name, volume.Spec.ClaimRef.Namespace, volume.Spec.ClaimRef.Name).
			fix("If that claim is gone and this one is to have its data, remove spec.claimRef from the PersistentVolume. Else use another volume.")
	case claim.Status.Phase != corev1.ClaimBound:
		return f.claimFailure("binding to "+volume.Name+" fails", link(Waiting, "being bound to %s", volume.Name))
	case volume.DeletionTimestamp != nil:
		return link(Warning, "bound to %s, which is being deleted", volume.Name).
			fix("It goes with the claim, and cannot be attached anew. Copy the data, or set its reclaim policy to Retain and create it again.")
	}
	return link(OK, "bound to %s", volume.Name)
}

func (f *facts) unboundClaim() Link {
	static := f.className() == "" && f.claim.value.Spec.StorageClassName != nil || f.driver() == noProvisioner
	switch spec := f.claim.value.Spec; {
	case f.ours() && slices.Contains(spec.AccessModes, corev1.ReadWriteMany) && valueOf(spec.VolumeMode) != corev1.PersistentVolumeBlock:
		return link(Broken, "the claim asks for a ReadWriteMany filesystem, which several writers would corrupt").
			fix("Create the claim again with ReadWriteOnce, or with volumeMode Block.")
	case f.awaitsConsumer():
		return link(Waiting, "Pending until its first pod is scheduled")
	case static:
		return link(Broken, "no PersistentVolume matches the claim, and nothing makes one").
			fix("Create a PersistentVolume of its class, size, access modes and volume mode, or create the claim again with a class that provisions.")
	}
	return link(Waiting, "Pending until it has a volume")
}

// claimFailure returns the newest failure to give the claim a volume, if there is one.
func (f *facts) claimFailure(detail string, otherwise Link) Link {
	if f.warnings.err != nil {
		return unknown(f.warnings.err)
	}
	last := f.lastFailure([]types.UID{f.claim.value.UID}, func(event *corev1.Event) bool {
		return slices.Contains([]string{"ProvisioningFailed", "VolumeMismatch", "FailedBinding"}, event.Reason)
	})
	if last.message == "" {
		return otherwise
	}
	return f.reported(detail, last)
}
