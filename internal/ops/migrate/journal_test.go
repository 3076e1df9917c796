package migrate

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fixed replaces what differs from run to run by the values that the golden files have.
func (w *world) fixed(text []byte, newName string) string {
	mark := regexp.MustCompile(`"mark": ".*"`)
	return strings.NewReplacer(w.onArray().Handle, "HANDLE", newName, "nimble.new", w.options.Journal, "/journal").
		Replace(mark.ReplaceAllString(string(text), `"mark": "host:/journal (ID)"`))
}

func TestStoredFormats(t *testing.T) {
	w := newDoryWorld(t)
	report := w.succeed(apply)
	text, err := json.MarshalIndent(report, "", "  ")
	require.NoError(t, err)
	files := map[string][]byte{"report-v1.json": text}
	paths, err := filepath.Glob(w.options.Journal + "/*")
	require.NoError(t, err)
	require.Len(t, paths, 2)
	for _, path := range paths {
		files["journal-v1/"+filepath.Base(path)], err = os.ReadFile(path)
		require.NoError(t, err)
	}
	for name, text := range files {
		golden, err := os.ReadFile("testdata/" + name)
		require.NoError(t, err)
		assert.JSONEq(t, string(golden), w.fixed(text, report.Items[0].NewVolume.Name), name)
	}
}

func TestStepsKeepTheirNames(t *testing.T) {
	j, err := openJournal("testdata/journal-v1", false)
	require.NoError(t, err)
	var names []string
	for _, e := range j.entries {
		for _, e.Rollback = range []bool{false, true} {
			for _, s := range (&run{Options: Options{Cluster: newWorld(t, "nimble").options.Cluster}}).stepsOf(e) {
				names = append(names, s.Name)
			}
		}
	}
	assert.Equal(t, "remove create remove create retain import reserve unclaim claim bind remove "+
		"retain release reserve unclaim claim bind remove restore", strings.Join(names, " "))
}

func TestAJournalThatCannotBeTrustedStopsEverything(t *testing.T) {
	for says, edit := range map[string]*strings.Replacer{
		"it has version 2":           strings.NewReplacer("\n  \"version\": 1", "\n  \"version\": 2"),
		"it is damaged":              strings.NewReplacer(`"old": {`, `"old": `),
		"damaged: restore it":        strings.NewReplacer(`"old":`, `"older":`),
		"it is a copy of":            strings.NewReplacer(`"name": "sql-7c1e"`, `"name": "other"`),
		"belongs to another cluster": strings.NewReplacer("the-cluster", "elsewhere"),
	} {
		w := newDoryWorld(t)
		require.True(t, w.kill(3, apply))
		paths, err := filepath.Glob(w.options.Journal + "/*")
		require.NoError(t, err)
		text, err := os.ReadFile(paths[0])
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(paths[0], []byte(edit.Replace(string(text))), 0o600))
		w.ClearActions()
		for _, change := range []func(*Options){apply, rollBack} {
			_, err = w.try(change)
			assert.ErrorContains(t, err, says)
		}
		assert.Empty(t, w.writes())
	}
}

func TestNoStepIsTakenThatTheJournalLacks(t *testing.T) {
	w := newDoryWorld(t)
	report := w.run(apply, atStep("reserve a PersistentVolume", func() { require.NoError(t, os.RemoveAll(w.options.Journal)) }))
	assert.Contains(t, report.Items[0].Reason, "write the journal")
	assert.EqualValues(t, "old-claim", w.claim().UID)
}

func TestAJournalHoldsAnyText(t *testing.T) {
	const text = "\ufffd \ufeff \r"
	w := newDoryWorld(t, func(in *Inventory) { in.claims[0].Annotations["note"] = text })
	w.succeed(apply)
	w.succeed(rollBack)
	assert.Equal(t, text, w.claim().Annotations["note"])

	in, err := ReadSaved(writeFile(t, "kind: StorageClass\nmetadata: {name: a, annotations: {note: \ufffd}}"))
	require.NoError(t, err)
	assert.Equal(t, "\ufffd", in.classes[0].Annotations["note"])
}
