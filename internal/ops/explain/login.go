package explain

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/lunar-csi/lunar/internal/csi/csiargs"
	"github.com/lunar-csi/lunar/internal/csi/reason"
	"github.com/lunar-csi/lunar/internal/ops/doctor"
	"github.com/lunar-csi/lunar/internal/ops/inspect"
)

// copyCHAP returns a template that makes a patch of a Secret's CHAP keys alone, since the other Secret may
// hold a LUKS passphrase.
func copyCHAP() string {
	var fields []string
	for _, key := range csiargs.CHAPKeys() {
		fields = append(fields, fmt.Sprintf(`%[1]q:"{{or (index .data %[1]q) ""}}"`, key))
	}
	return `{"data":{` + strings.Join(fields, ",") + `}}`
}

// attachStep is how the node's errors name the step that logs in.
const attachStep = ": " + reason.AttachStep + ": "

var (
	timedOut    = "code = " + codes.DeadlineExceeded.String()
	stillAtWork = regexp.MustCompile(timedOut + "|code = " + codes.Aborted.String())
	// settledElsewhere matches work that still goes on, and failures whose cause another link looks for live.
	// The last phrase is the kubelet's.
	settledElsewhere = regexp.MustCompile(strings.Join([]string{
		stillAtWork.String(), reason.RefusedLogin, reason.Unreachable + ": ", reason.StartISCSID, reason.NoMultipathd,
		"not found in the list of registered CSI drivers",
	}, "|"))
	debianFamily = regexp.MustCompile(`Debian|Ubuntu`)
)

// unseen returns the verdict on a link of a node that has made no report.
func (f *facts) unseen(n *nodeFacts) Link {
	switch err := cmp.Or(f.volume.err, n.report.err); {
	case f.foreign():
		return link(Skipped, "not Lunar's")
	case err != nil:
		return unknown(err)
	case f.attached(n.name):
		return link(Unknown, "the node could not be asked")
	}
	return link(Waiting, "not attached yet")
}

func (f *facts) loginLink(n *nodeFacts) Link {
	seen := n.report.value
	if seen == nil {
		return f.unseen(n)
	}
	var loggedIn int
	var unreachable []string
	for _, portal := range seen.Portals {
		if portal.LoggedIn {
			loggedIn++
		} else if portal.Unreachable != "" {
			unreachable = append(unreachable, portal.Unreachable)
		}
	}
	// A volume that is staged lives on one path, whatever its class asks of a new stage.
	needed, reachable := f.minPaths(), len(seen.Portals)-len(unreachable)
	if seen.Staged {
		needed = 1
	}
	fault := hostFault(n, "login")
	switch last := f.mountFailure(n); {
	case fault.Status == Broken:
		return fault
	case len(seen.Portals) < needed:
		return link(Broken, "the class sets minPaths to %d, and the array offers %d portals", needed, len(seen.Portals)).
			fix(f.attachAnew("Add portals to the array, or widen portalNetworks in the config.", n.name))
	case reachable < needed:
		return link(Broken, "%d of %d portals can be reached, and %d must be", reachable, len(seen.Portals), needed).
			because("From %s: %s.%s", n.name, strings.Join(unreachable, "; "), f.silentAPI()).stoppingIO().
			fix("Restore the network from the node to these portals: check its links and routes, firewalls on the way, and the array's ports. Lunar then logs in by itself.")
	case loggedIn < needed && strings.Contains(last.message, reason.RefusedLogin):
		return f.reported("the array refuses the node's login", last).fix(f.chapFix(n.name))
	case loggedIn < needed:
		return link(Waiting, "%d of %d portals answer; not logged in yet", reachable, len(seen.Portals))
	case fault.Status == Warning:
		return fault
	case len(unreachable) > 0:
		return link(Warning, "logged in to %d of %d portals", loggedIn, len(seen.Portals)).because("From %s: %s.", n.name, strings.Join(unreachable, "; ")).
			fix("Restore the network to the others, and Lunar adds their paths by itself.")
	}
	return link(OK, "logged in to %d of %d portals", loggedIn, len(seen.Portals))
}

func (f *facts) chapFix(node string) (string, Command) {
	array, stage := f.csi().ControllerPublishSecretRef, f.csi().NodeStageSecretRef
	switch {
	case array == nil:
		return f.attachAnew("The volume has no controller-publish Secret, so Lunar gave the array no CHAP secret. Check whether the array demands one, "+
			"and whether the node's name has changed.", node)
	case stage == nil:
		return "The array has a CHAP secret, and the volume names no node-stage Secret to log in with. Add one to the class, and create the claim " +
			"again, or its PersistentVolume if it holds data. Compare:", f.kubectl("get pv %s -o yaml", f.volume.value.Name)
	case *array == *stage:
		return f.attachAnew(fmt.Sprintf("The array has the CHAP keys that Secret %s/%s held at the attach, and they have changed since.", array.Namespace, array.Name), node)
	}
	return fmt.Sprintf("The array expects the CHAP keys of Secret %s/%s, and the node logs in with those of %s/%s. Make them the same:",
			array.Namespace, array.Name, stage.Namespace, stage.Name),
		pipe(f.kubectl("-n %s get secret %s -o go-template='%s'", array.Namespace, array.Name, copyCHAP()),
			f.kubectl("-n %s patch secret %s --patch-file /dev/stdin", stage.Namespace, stage.Name))
}

// hostFault returns the first failed check of the host that bears on a link, or the zero Link.
func hostFault(n *nodeFacts, linkName string) Link {
	seen := valueOf(n.report.value)
	fault := find(seen.Faults, func(fault *inspect.Fault) bool { return linkOf(fault.Check) == linkName })
	if fault == nil {
		return Link{}
	}
	// A volume that is staged goes on working, and a lone path needs no multipath.
	status := Broken
	if seen.Staged || linkName == "paths" && len(seen.Portals) == 1 {
		status = Warning
	}
	l := link(status, "%s", fault.Detail).because("The host fails the check %q: %s.", fault.Check, fault.Detail)
	switch system := valueOf(n.node.value).Status.NodeInfo.OSImage; {
	case fault.Debian == "" && fault.RedHat == "":
		return l.fix(fault.Fix)
	case fault.Debian == fault.RedHat || debianFamily.MatchString(system):
		return l.fix(fault.Fix, Command{Node: n.name, Run: fault.Debian})
	}
	return l.fix(fault.Fix+" On the Debian family: "+fault.Debian+". On the Red Hat family:", Command{Node: n.name, Run: fault.RedHat})
}

func linkOf(check string) string {
	switch check {
	case doctor.CheckMultipathd, doctor.CheckMultipath, doctor.CheckBlacklist:
		return "paths"
	case doctor.CheckPropagation:
		return "mount"
	}
	return "login"
}
