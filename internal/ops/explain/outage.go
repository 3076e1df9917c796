package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/internal/csi/reason"
	"github.com/lunar-csi/lunar/internal/ops/inspect"
)

// outage says where pods have the volume and cannot use it, if anywhere.
func (f *facts) outage() string {
	var sentences []string
	for _, name := range f.nodesInUse() {
		finding := valueOf(worst(f.nodes[name].report.value.Findings))
		what := "fails"
		switch finding.Reason {
		case reason.AllPathsDown:
			what = "is stalled"
		case reason.VolumeRevoked, reason.FilesystemReadOnly:
		default:
			continue
		}
		sentences = append(sentences, fmt.Sprintf("I/O %s on %s: %s.", what, name, fromFinding(finding).Detail))
	}
	return strings.Join(sentences, " ")
}

// nodesInUse returns those that are seen to have the volume staged.
func (f *facts) nodesInUse() []string {
	if f.claim.value == nil {
		return nil
	}
	return slices.DeleteFunc(f.wantedNodes(), func(name string) bool { return !valueOf(f.nodes[name].report.value).Staged })
}

// urgent returns the first broken link that keeps I/O from a volume in use. It outranks any earlier one that does not,
// such as a silent API.
func (f *facts) urgent(links []Link) *Link {
	if len(f.nodesInUse()) == 0 {
		return nil
	}
	return find(links, func(l *Link) bool { return l.Status == Broken && l.stopsIO })
}

func (l Link) stoppingIO() Link {
	l.stopsIO = true
	return l
}

// silentAPI adds to unreachable portals what the controller has found.
func (f *facts) silentAPI() string {
	if a := find(valueOf(f.arrays.value).Arrays, func(a *inspect.ArrayState) bool { return a.Error != "" && !a.Denied }); a != nil {
		return " The controller cannot use array " + a.Name + " either, so check first that the array is running."
	}
	return ""
}

// reassurance is given only where every node that has the volume has just shown a working path.
func (f *facts) reassurance() string {
	nodes := f.wantedNodes()
	inDoubt := func(name string) bool {
		seen := f.nodes[name].report.value
		return seen == nil || !seen.Staged || seen.HealthError != "" || valueOf(worst(seen.Findings)).Fatal ||
			!slices.ContainsFunc(seen.Portals, func(p inspect.Portal) bool { return p.LoggedIn })
	}
	if len(nodes) == 0 || slices.ContainsFunc(nodes, inDoubt) {
		return ""
	}
	return " The volume is mounted and has a working path, so its I/O goes on without the API."
}
