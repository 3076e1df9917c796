package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/ops/driverpods"
	"github.com/lunar-csi/lunar/internal/ops/inspect"
)

const migrateAdvice = "FlexVolume is deprecated. If the volume is on an array that Lunar drives, migrate can take it over without copying it:"

var migrateHelp = Command{Run: "csi-driver migrate --help"}

func (f *facts) volumeLink() Link {
	switch {
	case f.foreign():
		return f.foreignVolume()
	case !f.ours():
		if err := cmp.Or(f.volume.err, f.classes.err); err != nil {
			return f.unseenVolume(err)
		}
		return link(Waiting, "there is none yet")
	case f.arrays.err != nil:
		return f.unseenVolume(f.arrays.err)
	case f.arrays.value == nil || f.provisioning() && !f.controllerReady():
		return f.noController()
	case f.provisioning():
		return f.newVolume()
	}
	return f.existingVolume()
}

// unseenVolume falls back on the claim's events, which take fewer rights than the class and the array do.
func (f *facts) unseenVolume(err error) Link {
	if !f.provisioning() || f.warnings.err != nil {
		return unknown(err)
	}
	return f.claimFailure("provisioning fails", unknown(err))
}

func (f *facts) foreignVolume() Link {
	switch {
	case f.volume.value != nil && f.volume.value.Spec.FlexVolume != nil:
		return link(Warning, "a FlexVolume of %s, not Lunar's", f.volume.value.Spec.FlexVolume.Driver).fix(migrateAdvice, migrateHelp)
	case !f.provisioning():
		return link(Skipped, "a volume of %s, not Lunar's", cmp.Or(f.driver(), "a plugin built into Kubernetes"))
	case f.awaitsConsumer() || f.driver() == noProvisioner:
		return link(Waiting, "there is none yet")
	}
	silence := link(Waiting, "%s has been asked for it", f.driver())
	if f.now.Sub(f.claim.value.CreationTimestamp.Time) > patience {
		silence = link(Broken, "provisioner %s has neither made a volume nor reported a failure", f.driver()).
			fix("It is probably not running. Install or start it and read its log, or create the claim again with another class:", f.kubectl("get storageclasses"))
		silence.hearsay = true
	}
	return f.claimFailure("provisioning fails", silence)
}

// controllerReady tells that the sidecars run too. It needs a controller that has answered.
func (f *facts) controllerReady() bool { return driverpods.Ready(f.controller()) }

func (f *facts) noController() Link {
	// A volume that exists may be fine, but nothing can tell.
	status := Unknown
	if f.provisioning() || slices.ContainsFunc(f.wantedNodes(), func(node string) bool { return !f.attached(node) }) {
		status = Broken
	}
	l, pod := link(status, "Lunar's controller is not running"), f.controller()
	if pod == nil {
		return l.because("No pod of Lunar's controller exists, so no volume is made, attached or detached.").
			fix("Install the chart, or see why its Deployment has no pod:", f.kubectl("describe deployments --all-namespaces -l app.kubernetes.io/name=lunar"))
	}
	return l.because("Pod %s/%s is not ready: %s", pod.Namespace, pod.Name, driverpods.WhyNotRunning(pod)).
		fix("Mend what stops it:", f.kubectl("-n %s describe pod %s", pod.Namespace, pod.Name))
}

func (f *facts) newVolume() Link {
	if f.arrays.value.Refusal != "" {
		return link(Waiting, "there is none yet")
	}
	arrays := slices.DeleteFunc(slices.Clone(f.arrays.value.Arrays), f.outOfReach)
	if len(arrays) == 0 {
		return link(Broken, "node %s is outside the topology of every array that the class allows", f.selectedNode()).
			fix("Run the pod on a node whose labels match an array's topology in the config, or correct either.")
	}
	if made := find(arrays, func(a *inspect.ArrayState) bool { return a.Error == "" && a.Volume != nil }); made != nil {
		return f.claimFailure("provisioning fails", link(Waiting, "being made on array %s", made.Name))
	}
	// The controller makes nothing while one array is silent, since that might hold the volume already.
	if silent := find(arrays, func(a *inspect.ArrayState) bool { return a.Error != "" }); silent != nil {
		return f.unusableArray(*silent)
	}
	roomy := find(arrays, func(a *inspect.ArrayState) bool { return a.NoRoom == "" })
	if roomy == nil {
		return f.noRoom(arrays)
	}
	possible := link(Waiting, "there is none yet, and array %s can make it", roomy.Name)
	if f.awaitsConsumer() && len(f.pods.value) == 0 {
		return possible
	}
	return f.claimFailure("provisioning fails", possible)
}

func (f *facts) outOfReach(a inspect.ArrayState) bool {
	n, chosen := f.nodes[f.selectedNode()]
	return chosen && n.node.value != nil && !labels.SelectorFromSet(a.Topology).Matches(labels.Set(n.node.value.Labels))
}

func (f *facts) noRoom(arrays []inspect.ArrayState) Link {
	var names, causes []string
	for _, a := range arrays {
		names, causes = append(names, a.Name), append(causes, fmt.Sprintf("array %s: %s", a.Name, a.NoRoom))
	}
	size := report.Bytes(f.claim.value.Spec.Resources.Requests.Storage().Value())
	return link(Broken, "no room for %s on array %s", size, strings.Join(names, ", ")).
		because("The claim asks for %s, and does not fit on %s.", size, strings.Join(causes, "; ")).
		fix("Grow the array's pool, ask for less, or delete claims or snapshots that are no longer needed. This lists the volumes:", f.lunar("volumes"))
}

func (f *facts) unusableArray(a inspect.ArrayState) Link {
	if !a.Denied {
		return link(Broken, "the controller cannot use array %s", a.Name).because("Array %s: %s.%s", a.Name, a.Error, f.reassurance()).
			fix("Check the array, the network to its API, and its entry in the config:", f.lunar("doctor --arrays-only"))
	}
	var commands []Command
	pod := f.controller()
	for _, file := range a.CredentialFiles {
		if secret, key := secretBehind(pod, file); secret != "" {
			commands = append(commands, pipe(
				f.kubectl("create secret generic %s --from-file=%s=FILE --dry-run=client -o json", secret, key),
				f.kubectl("-n %s patch secret %s --patch-file /dev/stdin", pod.Namespace, secret)))
		}
	}
	return link(Broken, "array %s refuses the controller's credentials", a.Name).because("Array %s: %s", a.Name, a.Error).
		fix("Store the right ones, from FILE, and in the chart's values if they hold them. The controller has them within two minutes, without a restart.", commands...)
}

func (f *facts) existingVolume() Link {
	found := f.arrays.value
	if found.Lost {
		return link(Broken, "its array was declared lost").because("The volume is given up, since %s.", found.Refusal).
			fix("Delete the claim, and bring it back on another array with restore:", append(f.deleteClaim(), f.lunar("restore --help"))...).stoppingIO()
	}
	if found.Refusal != "" || len(found.Arrays) == 0 {
		return link(Broken, "the config has no array for %s", f.csi().VolumeHandle).because("%s", found.Refusal).
			fix("Add the array back to the config under its old name, or correct the PersistentVolume's volumeHandle.")
	}
	a := found.Arrays[0]
	switch volume := a.Volume; {
	case a.Error != "":
		return f.unusableArray(a)
	case volume == nil:
		return f.lostVolume(a.Name).stoppingIO()
	case volume.Cluster != found.Cluster:
		return link(Broken, "%s on array %s belongs to %s", volume.Name, a.Name, cmp.Or(volume.Cluster, "no cluster")).
			fix("Cluster "+found.Cluster+" leaves it alone. If the config's cluster was changed, change it back. "+
				"To adopt the volume, import it with --from-cluster:", Command{Run: "csi-driver import --help"})
	case volume.Incomplete:
		return link(Broken, "%s on array %s is only half made", volume.Name, a.Name).fix("Check it on the array, or create the claim again.")
	}
	if finding := worst(a.Volume.Findings); finding != nil {
		return fromFinding(*finding).fix("Mend that on array " + a.Name + ".")
	}
	return link(OK, "%s on array %s, as %s", report.Bytes(a.Volume.SizeBytes), a.Name, a.Volume.Name)
}

func (f *facts) deleteClaim() (commands []Command) {
	if len(f.pods.value) > 0 {
		commands = append(commands, f.deletePods(f.pods.value))
	}
	return append(commands, f.kubectl("-n %s delete pvc %s", f.name.Namespace, f.name.Name))
}

func (f *facts) lostVolume(array string) Link {
	return link(Broken, "array %s no longer has the volume", array).
		because("Array %s says that %s does not exist: it was deleted there, or the config now points at another array.", array, f.csi().VolumeHandle).
		fix("Check the array's endpoint, and restore the volume there if you can. If it is gone for good, delete the claim and create it again, from a snapshot if there is one:",
			f.deleteClaim()...)
}

func worst(findings []inspect.Finding) *inspect.Finding {
	return cmp.Or(find(findings, func(f *inspect.Finding) bool { return f.Fatal }), find(findings, func(*inspect.Finding) bool { return true }))
}

func fromFinding(finding inspect.Finding) Link {
	status := Warning
	if finding.Fatal {
		status = Broken
	}
	detail, _, _ := strings.Cut(finding.Message, ": ")
	return link(status, "%s", detail).because("%s", finding.Message).stoppingIO()
}
