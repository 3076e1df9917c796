package nimble

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/pkg/array"
)

const (
	notePrefix  = "lunar_"
	notesFormat = "1"
	// An array's bound on a value is not published, so a longer one goes on under KEY-2, KEY-3 and so on.
	maxValueLength = 255
)

// The names of the notes, beside the labels. A mark that must not hold for a clone, which may get a copy of
// its parent's metadata, has its object's id or name as its value.
const (
	noteFormat = "format"
	// noteDeleted holds the id of what is kept only for its dependents.
	noteDeleted = "deleted"
	// noteUnfinished holds the name of a copy that has yet to grow and to lose its parent's notes.
	noteUnfinished = "unfinished"
	// noteBaseOf, on a snapshot, holds the name of the clone that it was taken for.
	noteBaseOf = "base_of"
	// noteClonedFrom holds the id of the volume that a clone was asked to copy.
	noteClonedFrom = "cloned_from"
	// noteResize holds a [resize], from the request that grows a volume until its snapshot is marked.
	noteResize = "resize"
	// noteResizeOf, on a snapshot that the array took for a resize, holds the id of its volume.
	noteResizeOf = "resize_of"
	// noteLastLUN holds the number that a volume last had on the group's target.
	noteLastLUN = "last_lun"
	// noteGrant starts the name of a note that holds what an access record cannot.
	noteGrant = "grant_"
)

type keyValue struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// notes are Lunar's part of an object's metadata, decoded and without the prefix.
type notes map[string]string

func notesOf(l array.Labels) notes {
	return notes{
		noteFormat: notesFormat, "cluster": l.Cluster, "request": l.RequestName, "digest": l.RequestDigest,
		"namespace": l.ClaimNamespace, "claim": l.ClaimName, "usage": l.Usage,
	}
}

func (n notes) labels() array.Labels {
	return array.Labels{
		Cluster: n["cluster"], RequestName: n["request"], RequestDigest: n["digest"],
		ClaimNamespace: n["namespace"], ClaimName: n["claim"], Usage: n["usage"],
	}
}

// with returns a copy with one note set, or removed if the value is empty.
func (n notes) with(name, value string) notes {
	changed := notes{}
	maps.Copy(changed, n)
	changed[name] = value
	return changed
}

func (n notes) withoutGrants() notes {
	kept := maps.Clone(n)
	maps.DeleteFunc(kept, func(name, _ string) bool { return strings.HasPrefix(name, noteGrant) })
	return kept
}

func (n notes) checkFormat(o object) error {
	if format := n[noteFormat]; format != "" && format != notesFormat {
		return array.Errorf(array.ErrUnsupported, "%s has Lunar's metadata in format %.16q, and this version reads format %s: upgrade Lunar",
			o.Name, format, notesFormat)
	}
	return nil
}

func grantNote(iqn string) string {
	sum := sha256.Sum256([]byte(strings.ToLower(iqn)))
	return fmt.Sprintf("%s%x", noteGrant, sum[:10])
}

// tokenNote names the random value that tells an initiator's grant from its earlier ones.
func tokenNote(iqn string) string { return grantNote(iqn) + "_token" }

func (n notes) withoutGrant(iqn string) notes {
	return n.with(grantNote(iqn), "").with(tokenNote(iqn), "")
}

// withGrant notes a grant as "rw|ro:exclusive|shared:<node>:<instance>".
func (n notes) withGrant(g array.Grant) notes {
	access, sharing := "rw", "exclusive"
	if g.ReadOnly {
		access = "ro"
	}
	if g.Shared {
		sharing = "shared"
	}
	return n.with(grantNote(g.Host.IQN), strings.Join([]string{access, sharing, g.Host.Name, g.Host.InstanceID}, ":"))
}

// grant describes an initiator's access. Without a note, it was given by hand.
func (n notes) grant(iqn string) array.Grant {
	parts := strings.SplitN(n[grantNote(iqn)], ":", 4)
	if len(parts) < 4 {
		return array.Grant{Host: array.Host{IQN: iqn}}
	}
	return array.Grant{Host: array.Host{Name: parts[2], IQN: iqn, InstanceID: parts[3]}, ReadOnly: parts[0] == "ro", Shared: parts[1] == "shared"}
}

func partKey(name string, part int) string {
	if part == 1 {
		return notePrefix + name
	}
	return fmt.Sprintf("%s%s-%d", notePrefix, name, part)
}

// encode returns the metadata, by key. Escaping keeps every value in printable ASCII.
func (n notes) encode() map[string]string {
	encoded := map[string]string{}
	for name, value := range n {
		for part, rest := 1, url.PathEscape(value); rest != ""; part++ {
			length := min(len(rest), maxValueLength)
			encoded[partKey(name, part)], rest = rest[:length], rest[length:]
		}
	}
	return encoded
}

// changesTo returns the metadata for an update, which the array merges: an empty value removes its key.
func (n notes) changesTo(wanted notes) (changes []keyValue) {
	old, next := n.encode(), wanted.encode()
	keys := maps.Clone(old)
	maps.Copy(keys, next)
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if old[key] != next[key] {
			changes = append(changes, keyValue{key, next[key]})
		}
	}
	return changes
}

// metadata is for a create.
func (n notes) metadata() []keyValue { return notes{}.changesTo(n) }

// metadata is an object's metadata as the array sends it, reduced to Lunar's notes.
type metadata struct{ notes }

func (m *metadata) UnmarshalJSON(data []byte) error {
	var pairs []keyValue
	if err := json.Unmarshal(data, &pairs); err != nil {
		return err
	}
	values := map[string]string{}
	for _, pair := range pairs {
		values[pair.Key] = pair.Value
	}
	m.notes = notes{}
	for key := range values {
		name, ours := strings.CutPrefix(key, notePrefix)
		if !ours || strings.Contains(name, "-") {
			continue
		}
		for part := 1; values[partKey(name, part)] != ""; part++ {
			m.notes[name] += values[partKey(name, part)]
		}
		// A value that somebody edited stands as it is.
		if text, err := url.PathUnescape(m.notes[name]); err == nil {
			m.notes[name] = text
		}
	}
	return nil
}
