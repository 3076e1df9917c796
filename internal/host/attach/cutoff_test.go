package attach

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/pkg/array"
)

func TestAnotherProcessDoesNotHealWhatWasCutOff(t *testing.T) {
	h, plugin := newFakeHost(t, ours), NewISCSI("", nil)
	h.addMap()
	v := h.volume(ours)
	require.NoError(t, plugin.Prove(t.Context(), v))
	for range 2 {
		require.NoError(t, NewISCSI("", nil).CutOff(t.Context(), v))
	}
	text, err := os.Readlink(h.root + "/run/cut-off-v1/" + ours)
	require.NoError(t, err)
	require.Equal(t, v.ID, text, "other versions read this")

	renamed := v
	renamed.ID = "under a new name"
	require.ErrorIs(t, plugin.Prove(t.Context(), v), ErrRevoked)
	assert.ErrorIs(t, plugin.Heal(t.Context(), v), ErrRevoked)
	assert.ErrorIs(t, plugin.openPath(t.Context(), v, v.Portals[0], array.CHAP{}).err, ErrRevoked, "a heal that was under way")
	assert.ErrorIs(t, plugin.prepare(t.Context(), renamed), ErrRevoked, "the old map is still there")
	h.requireCutOff()
}

func TestACutOffVolumeReturnsOnlyUnderANewID(t *testing.T) {
	h, plugin := newFakeHost(t, ours), NewISCSI("", nil)
	v := h.volume(ours)
	require.NoError(t, NewISCSI("", nil).CutOff(t.Context(), v))
	require.NoError(t, plugin.unclaim(v))
	require.ErrorIs(t, plugin.prepare(t.Context(), v), ErrRevoked)

	v.ID = "under a new name"
	require.NoError(t, plugin.prepare(t.Context(), v))
	assert.Equal(t, path{device: "sda"}, plugin.openPath(t.Context(), v, v.Portals[0], array.CHAP{}))
}
