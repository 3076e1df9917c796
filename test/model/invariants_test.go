package model

import (
	"os"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

// copying follows the sources of a copy while its call runs. The copy must show one of these moments.
type copying struct {
	sources []*object
	moments [][]content
}

func (c *copying) addMoment() {
	var moment []content
	for _, source := range c.sources {
		moment = append(moment, source.content)
	}
	c.moments = append(c.moments, moment)
}

// disturbed allows for a pool of plain files, which refuses to copy what is being written.
func (c *copying) disturbed() refusal { return refusal{codes.FailedPrecondition, len(c.moments) > 1} }

func (w *world) watch(sources ...*object) *copying {
	c := &copying{sources: sources}
	c.addMoment()
	w.copying = append(w.copying, c)
	return c
}

func (w *world) unwatch(c *copying) {
	w.copying = slices.DeleteFunc(w.copying, func(other *copying) bool { return other == c })
}

func (w *world) checkCopies(c *copying, copies ...*object) {
	var got []content
	for _, o := range copies {
		s, handle := w.locate(o.id)
		o.content = readContent(w.t, s.file(handle))
		got = append(got, o.content)
	}
	require.Contains(w.t, c.moments, got, "%s holds what its source never did during the call", copies[0].name)
}

// useDevices has each node verify the volumes that it holds, and write to some.
func (w *world) useDevices() {
	for _, v := range w.volumes {
		w.checkAccess(v)
		for _, a := range v.attachments {
			if a.device == nil {
				continue
			}
			path := w.reach(v.id, *a.device)
			require.Equal(w.t, v.content, readContent(w.t, path), "%s lost acknowledged data", v.name)
			if w.random.IntN(2) == 0 {
				w.write(v, path)
			}
		}
	}
}

func (w *world) write(v *object, path string) {
	w.serial++
	place := w.random.IntN(len(v.content))
	writeNumber(w.t, path, place, w.serial)
	v.content[place] = w.serial
	w.tally["write"]++
	for _, c := range w.copying {
		if slices.Contains(c.sources, v) {
			c.addMoment()
		}
	}
}

// checkAccess asks the target, since a fenced node may try to write at any time.
func (w *world) checkAccess(v *object) {
	s, handle := w.locate(v.id)
	require.True(w.t, v.shared || s.target.peakWriters(handle) <= 1, "%s had two writers", v.name)
	for _, export := range s.target.all() {
		if export.Volume != handle {
			continue
		}
		for node, a := range v.attachments {
			require.False(w.t, !a.wanted && strings.HasPrefix(export.IQN, iqnPrefix(node)), "%s can write to %s, which is not published to it", export.IQN, v.name)
			require.True(w.t, a.device == nil || export.SizeBytes >= v.size, "nodes see %s smaller than it was made", v.name)
		}
	}
}

func (w *world) checkUnused(v *object) {
	for node, a := range v.attachments {
		require.Nil(w.t, a.device, "%s was deleted under node%d", v.name, node)
	}
}

// tearDown audits the arrays as the faults left them, and again once all is deleted.
func (w *world) tearDown() {
	for _, v := range slices.Clone(w.volumes) {
		if v.doomed {
			w.retire(v)
		}
	}
	w.audit()
	for len(w.volumes)+len(w.captures) > 0 {
		if w.random.IntN(len(w.volumes)+len(w.captures)) < len(w.volumes) {
			w.retire(pick(w, w.volumes))
		} else {
			w.deleteCapture(pick(w, w.captures))
		}
		w.audit()
	}
}

func (w *world) audit() {
	w.useDevices()
	for _, s := range w.sans {
		var stores, records []string
		descriptions := map[string]string{}
		for _, v := range w.volumes {
			if home, handle := w.locate(v.id); home == s {
				stores, records, descriptions[handle] = append(stores, w.checkStore(v)), append(records, handle), v.description
			}
		}
		for _, c := range w.captures {
			if home, record := w.locate(c.id()); home == s {
				records = append(records, record)
				for _, member := range c.members {
					stores = append(stores, w.checkStore(member))
				}
			}
		}
		require.ElementsMatch(w.t, stores, s.handlesIn("pool"), "array %s leaked a file", s.name)
		require.ElementsMatch(w.t, records, s.handlesIn("state/objects"), "array %s leaked or lost a record", s.name)
		s.checkBooks(descriptions)
	}
}

func (w *world) checkStore(o *object) (handle string) {
	s, handle := w.locate(o.id)
	require.Equal(w.t, o.content, readContent(w.t, s.file(handle)), "%s lost acknowledged data", o.name)
	size := must(os.Stat(s.file(handle))).Size()
	require.True(w.t, o.size <= size && size <= o.largest, "%s has %d bytes: want %d to %d", o.name, size, o.size, o.largest)
	return handle
}

// checkBooks compares the agent's volumes with those expected, with its target and with its free space.
func (s *san) checkBooks(descriptions map[string]string) {
	got, grants, free := map[string]string{}, 0, s.capacity
	for _, v := range s.volumes() {
		got[v.Handle], grants, free = v.Description, grants+len(v.Grants), free-v.SizeBytes
	}
	require.Equal(s.t, descriptions, got)
	require.Len(s.t, s.target.all(), grants, "array %s leaked a grant or an export", s.name)
	require.Equal(s.t, free, s.space().AvailableBytes, "array %s leaked space", s.name)
}

func (c *capture) id() string {
	if c.group != "" {
		return c.group
	}
	return c.members[0].id
}
