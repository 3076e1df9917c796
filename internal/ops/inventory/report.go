package inventory

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/pkg/array"
)

const reportVersion = 1

// Report is what the volumes command prints.
type Report struct {
	Version int `json:"version"`
	// Kubernetes is the API server that the volumes were compared with, if any.
	Kubernetes string   `json:"kubernetes,omitempty"`
	Volumes    []Volume `json:"volumes"`
	// Unlisted names the arrays whose volumes are not all shown.
	Unlisted []string `json:"unlisted,omitempty"`
	// LostArrays names those that were declared lost, and so are not asked.
	LostArrays []string `json:"lostArrays,omitempty"`
	// Missing holds the PersistentVolumes that none of Volumes belongs to.
	Missing []Missing `json:"missing,omitempty"`
	// Deferred holds the deletes that wait on the arrays.
	Deferred []Deferred `json:"deferred,omitempty"`
	// Problems say what could not be learned.
	Problems []string `json:"problems,omitempty"`
}

// Volume is one volume on an array.
type Volume struct {
	ID    string `json:"id"`
	Array string `json:"array"`
	Name  string `json:"name"`
	// Claim is NAMESPACE/NAME as Kubernetes has it, or else as the array noted it.
	Claim            string  `json:"claim,omitempty"`
	PersistentVolume string  `json:"persistentVolume,omitempty"`
	State            State   `json:"state,omitempty"`
	SizeBytes        int64   `json:"sizeBytes"`
	UsedBytes        int64   `json:"usedBytes,omitempty"`
	Grants           []Grant `json:"grants"`
	// Snapshots are names. They are nil if they could not be listed.
	Snapshots []string `json:"snapshots"`
	// Twins are the IDs of other volumes that were made for the same claim.
	Twins []string `json:"twins,omitempty"`

	source      array.Volume
	arraySerial string
}

// Grant is one host's access to a volume.
type Grant struct {
	Node      string `json:"node,omitempty"`
	Initiator string `json:"initiator,omitempty"`
	Instance  string `json:"instance,omitempty"`
	ReadOnly  bool   `json:"readOnly,omitempty"`
	// Stale tells that no VolumeAttachment asks for it.
	Stale bool `json:"stale,omitempty"`

	// unwanted is Stale before it has been confirmed.
	unwanted bool
}

// State is how a volume stands. It is empty where that is not known.
type State string

// The states. The last two come from the array, and the others from Kubernetes.
const (
	Bound        State = "bound"
	Unbound      State = "unbound"
	Provisioning State = "provisioning"
	Lost         State = "lost"
	Orphaned     State = "orphaned"
	Twin         State = "twin"
	Incomplete   State = "incomplete"
	Deleted      State = "deleted"
)

var notes = map[State]string{
	Lost: "lost: the claim still exists, but no PersistentVolume names its volume. Keep the volume.",
	Twin: "twin: its claim is bound to another volume, and no PersistentVolume or host has this one. " +
		"If it was never attached it is empty, and can be deleted on the array.",
	Orphaned: "orphaned: no PersistentVolume or claim names it. It may hold data that was retained or is being imported, " +
		"or belong to another cluster of the same name.",
}

const staleNote = "stale: the host has access that no VolumeAttachment asks for. Find out whether it still uses the volume."

// Print writes the volumes for people. It leaves the problems to the caller.
func (r Report) Print(out io.Writer) {
	printer := report.NewPrinter(out)
	rows := [][]report.Cell{report.Row(report.Strong, "ARRAY", "VOLUME", "CLAIM", "SIZE", "USED", "SNAPSHOTS", "STATE", "NODES")}
	var size int64
	var legend []string
	for _, v := range r.Volumes {
		rows, size = append(rows, v.row()), size+v.SizeBytes
		if note, ok := notes[v.State]; ok {
			legend = append(legend, note)
		}
		if v.hasStaleGrant() {
			legend = append(legend, staleNote)
		}
		if len(v.Twins) > 0 {
			all := slices.Sorted(slices.Values(append([]string{v.ID}, v.Twins...)))
			legend = append(legend, strings.Join(all, " and ")+" were made for one claim.")
		}
	}
	if len(r.Volumes) > 0 {
		printer.Table(rows)
		printer.Line(report.Plain, "")
	}
	printer.Line(report.Plain, "%s", r.summary(size))
	for _, name := range r.LostArrays {
		printer.Line(report.Warning, "Array %s was declared lost, and is not listed.", name)
	}
	slices.Sort(legend)
	for _, note := range slices.Compact(legend) {
		printer.Line(report.Warning, "%s", note)
	}
	printDeferred(printer, r.Deferred)
	printMissing(printer, r.Missing)
}

func (r Report) summary(size int64) string {
	text := fmt.Sprintf("Volumes: %d, of %s in all", len(r.Volumes), report.Bytes(size))
	if len(r.Unlisted) > 0 {
		text += ", but array " + strings.Join(r.Unlisted, ", ") + " could not be listed"
	}
	switch {
	case r.Kubernetes == "":
		return text + ". Not compared with Kubernetes."
	case len(r.Missing) > 0:
		return fmt.Sprintf("%s. Compared with Kubernetes at %s: no volume was found for %d of its PersistentVolumes.", text, r.Kubernetes, len(r.Missing))
	}
	return text + ". Compared with Kubernetes at " + r.Kubernetes + "."
}

func (v Volume) hasStaleGrant() bool {
	return slices.ContainsFunc(v.Grants, func(g Grant) bool { return g.Stale })
}

func (v Volume) row() []report.Cell {
	used, snapshots := "-", "?"
	if v.UsedBytes > 0 {
		used = report.Bytes(v.UsedBytes)
	}
	if v.Snapshots != nil {
		snapshots = strconv.Itoa(len(v.Snapshots))
	}
	var nodes []string
	for _, grant := range v.Grants {
		nodes = append(nodes, grant.String())
	}
	tone := report.Plain
	if notes[v.State] != "" || v.hasStaleGrant() {
		tone = report.Warning
	}
	return report.Row(tone, v.Array, v.Name, cmp.Or(v.Claim, "-"), report.Bytes(v.SizeBytes), used, snapshots,
		cmp.Or(string(v.State), "-"), cmp.Or(strings.Join(nodes, ", "), "-"))
}

func (g Grant) String() string {
	text := cmp.Or(g.Node, g.Initiator, g.Instance)
	if g.Initiator == array.AnyInitiator {
		text = "EVERY INITIATOR"
	}
	if g.ReadOnly {
		text += " (read-only)"
	}
	if g.Stale {
		text += " (stale)"
	}
	return text
}
