package inventory

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
)

// Missing is a PersistentVolume of Lunar's whose volume was not found among this cluster's.
type Missing struct {
	PersistentVolume string `json:"persistentVolume"`
	Claim            string `json:"claim,omitempty"`
	// ID is its volume handle.
	ID     string `json:"id"`
	Reason Reason `json:"reason"`
}

// Reason is why a volume was not found.
type Reason string

// The reasons. All but the last are certain.
const (
	Gone         Reason = "gone"
	Foreign      Reason = "foreign"
	Unconfigured Reason = "unconfigured"
	ArrayLost    Reason = "array-lost"
	Unchecked    Reason = "unchecked"
)

var reasonNotes = map[Reason]struct{ meaning, fix string }{
	Gone: {"the array says that the volume does not exist",
		"Check that the array's entry leads to the right pool. If the volume was deleted there, restore the claim from a snapshot or a backup."},
	Foreign: {"the array has the volume as another cluster's, or as nobody's",
		"Check --context, and that the config's cluster is unchanged. To adopt the volume, use csi-driver import."},
	Unconfigured: {"the volume's ID names no array of the config",
		"Add the array back under its old name, or correct the PersistentVolume's volumeHandle."},
	ArrayLost: {"its array was declared lost", "Delete the claim, and restore it from a backup."},
	Unchecked: {"the array did not answer, so the volume may well be there",
		"Mend the way to the array, or raise --timeout. If it is gone for good, the last resort is csi-driver declare-lost."},
}

// Meaning says what is known of such a volume.
func (r Reason) Meaning() string { return reasonNotes[r].meaning }

// Fix says what to do about it.
func (r Reason) Fix() string { return reasonNotes[r].fix }

// missing describes the PersistentVolumes with an ID, but for those that are on their way out: their volume goes first.
func (c *cluster) missing(id string, reason Reason) (found []Missing) {
	for _, pv := range c.volumes[id] {
		leaving := pv.DeletionTimestamp != nil || pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
		if leaving && pv.Status.Phase == corev1.VolumeReleased && reason == Gone {
			continue
		}
		m := Missing{PersistentVolume: pv.Name, ID: id, Reason: reason}
		if ref := pv.Spec.ClaimRef; ref != nil {
			m.Claim = ref.Namespace + "/" + ref.Name
		}
		found = append(found, m)
	}
	return found
}

func (c *cluster) outOfService(f *fleet.Fleet) (found []Missing) {
	for id := range c.volumes {
		// An ID that cannot be parsed has the empty name, which no array has.
		parsed, _ := ids.Parse(id)
		if _, lost := f.Loss(parsed.Array); lost {
			found = append(found, c.missing(id, ArrayLost)...)
		} else if _, configured := f.Lookup(parsed.Array); !configured {
			found = append(found, c.missing(id, Unconfigured)...)
		}
	}
	return found
}

// findMissing asks the array about each volume that Kubernetes names and the listing lacks. It may be newer than that.
func (h *arrayContents) findMissing(ctx context.Context, owner string, c *cluster) {
	listed := map[string]bool{}
	for _, v := range h.volumes {
		listed[v.source.Handle] = !v.source.Deleted
	}
	for id := range c.volumes {
		parsed, _ := ids.Parse(id)
		if parsed.Array != h.array.Name || listed[parsed.Handle] {
			continue
		}
		if reason, isMissing := h.whyUnlisted(ctx, owner, parsed.Handle); isMissing {
			h.missing = append(h.missing, c.missing(id, reason)...)
		}
	}
}

func (h *arrayContents) whyUnlisted(ctx context.Context, owner, handle string) (reason Reason, isMissing bool) {
	if !h.complete {
		return Unchecked, true
	}
	switch volume, err := h.array.Backend.Get(ctx, handle); {
	case errors.Is(err, array.ErrNotFound) || err == nil && volume.Deleted:
		return Gone, true
	case err != nil:
		return Unchecked, true
	case volume.Labels.Cluster != owner:
		return Foreign, true
	}
	return "", false
}

func printMissing(printer *report.Printer, missing []Missing) {
	if len(missing) == 0 {
		return
	}
	rows := [][]report.Cell{report.Row(report.Strong, "PERSISTENTVOLUME", "CLAIM", "VOLUME", "STATE")}
	var reasons []Reason
	for _, m := range missing {
		rows = append(rows, report.Row(report.Bad, m.PersistentVolume, cmp.Or(m.Claim, "-"), m.ID, string(m.Reason)))
		reasons = append(reasons, m.Reason)
	}
	printer.Line(report.Plain, "")
	printer.Table(rows)
	printer.Line(report.Plain, "")
	slices.Sort(reasons)
	for _, reason := range slices.Compact(reasons) {
		printer.Line(report.Bad, "%s: %s. %s", reason, reason.Meaning(), reason.Fix())
	}
}
