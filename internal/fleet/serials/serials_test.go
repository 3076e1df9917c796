package serials

import (
	"os"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/fleet"
)

const goldenSerial = "753430e96ce75902"

var golden = Dir{StateDir: "testdata/v1", Cluster: "prod"}

func remember(t *testing.T, store fleet.SerialStore, name, serial string) string {
	first, err := store.Remember(t.Context(), name, serial)
	assert.NoError(t, err)
	return first
}

func TestGoldenNote(t *testing.T) {
	noted, err := golden.Recall(t.Context(), "san1")
	require.NoError(t, err)
	assert.Equal(t, goldenSerial, noted)

	dir := Dir{StateDir: t.TempDir(), Cluster: "prod"}
	remember(t, dir, "san1", goldenSerial)
	want, err := os.ReadFile(golden.path("san1"))
	require.NoError(t, err)
	got, err := os.ReadFile(dir.path("san1"))
	require.NoError(t, err)
	assert.Equal(t, string(want), string(got))
}

func TestFirstSerialHoldsUntilItIsForgotten(t *testing.T) {
	dir := Dir{StateDir: t.TempDir() + "/absent", Cluster: "prod"}
	firsts := make([]string, 4)
	var racers sync.WaitGroup
	for i := range firsts {
		racers.Go(func() { firsts[i] = remember(t, dir, "san1", strconv.Itoa(i)) })
	}
	racers.Wait()
	for _, first := range firsts {
		assert.Equal(t, first, remember(t, dir, "san1", "new"))
	}
	assert.Equal(t, "new", remember(t, Dir{StateDir: dir.StateDir, Cluster: "test"}, "san1", "new"))

	for _, want := range []bool{true, false} {
		found, err := dir.Forget(t.Context(), "san1")
		require.NoError(t, err)
		assert.Equal(t, want, found)
	}
	assert.Equal(t, "new", remember(t, dir, "san1", "new"))
}

func TestUnreadableNoteAdmitsNoArray(t *testing.T) {
	dir := Dir{StateDir: t.TempDir(), Cluster: "prod"}
	remember(t, dir, "san1", "one")
	for content, says := range map[string]string{
		"": "damaged", "{}": "damaged", `{"version": 1}`: "damaged", `{"version": 3, "serial": []}`: "upgrade the driver",
		`{"version": 2, "serial": "two"}`: "damaged", `{"version": 2, "serial": "two", "lost": "2026-03-01T10:00:00Z"}`: "declared lost",
	} {
		require.NoError(t, os.WriteFile(dir.path("san1"), []byte(content), 0o600))
		for _, store := range []fleet.SerialStore{dir, ReadOnly(dir)} {
			_, err := store.Remember(t.Context(), "san1", "two")
			assert.ErrorContains(t, err, says)
			assert.ErrorContains(t, err, dir.path("san1"))
		}
	}
}

func TestHeedingWritesNothing(t *testing.T) {
	empty := Dir{StateDir: t.TempDir(), Cluster: "prod"}
	store := ReadOnly(empty, golden)
	assert.Equal(t, goldenSerial, remember(t, store, "san1", "other"))
	assert.Equal(t, goldenSerial, remember(t, store, "san1", goldenSerial))
	assert.Equal(t, "one", remember(t, store, "san2", "one"))
	assert.Equal(t, "one", remember(t, store, "san2", "two"))
	assert.NoDirExists(t, empty.String())
}
