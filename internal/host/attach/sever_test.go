package attach

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/host/blockdev"
	"github.com/lunar-csi/lunar/internal/host/scsi"
	"github.com/lunar-csi/lunar/pkg/array"
)

const (
	ours   = "36001405aaaaaaaaaaaaaaaaaaaaaaaa0"
	theirs = "36001405bbbbbbbbbbbbbbbbbbbbbbbb0"
)

func TestProofOfAMap(t *testing.T) {
	for name, test := range map[string]struct {
		leadsTo    []string
		want       error
		wantEvents []string
	}{
		"both paths confirm it":   {[]string{ours, ours}, nil, nil},
		"one path is silent":      {[]string{silent, ours}, nil, nil},
		"both paths are silent":   {[]string{silent, silent}, array.ErrUnavailable, nil},
		"one path lost its LUN":   {[]string{ours, unmapped}, nil, []string{"offline sdb", "delete sdb"}},
		"both paths lost the LUN": {[]string{unmapped, unmapped}, ErrRevoked, nil},
		"a denial beside silence": {[]string{unmapped, silent}, ErrRevoked, nil},
		"the LUN is reused":       {[]string{theirs, theirs}, ErrRevoked, nil},
		"one path leads astray":   {[]string{theirs, silent}, ErrRevoked, nil},
	} {
		t.Run(name, func(t *testing.T) {
			h := newFakeHost(t, ours, ours)
			h.addMap()
			h.leadsTo = test.leadsTo
			require.ErrorIs(t, NewISCSI("", nil).Prove(t.Context(), h.volume(ours)), test.want)
			if errors.Is(test.want, ErrRevoked) {
				h.requireCutOff()
			} else {
				assert.Equal(t, test.wantEvents, h.events)
			}
		})
	}
}

func TestRescanDoesNotHideAReusedLUN(t *testing.T) {
	reuse := func(h *fakeHost) {
		for path := range h.leadsTo {
			h.leadsTo[path] = theirs
			h.rescan(path)
			require.Equal(h.t, scsi.Identity{theirs}, diskOn(path).CachedIdentity())
		}
	}
	t.Run("under a map", func(t *testing.T) {
		h := newFakeHost(t, ours, ours)
		h.addMap()
		reuse(h)
		require.ErrorIs(t, NewISCSI("", nil).Prove(t.Context(), h.volume(ours)), ErrRevoked)
		h.requireCutOff()
	})
	t.Run("without a map, after a restart", func(t *testing.T) {
		h := newFakeHost(t, ours)
		require.NoError(t, NewISCSI("", nil).Prove(t.Context(), h.volume(ours)))
		reuse(h)
		require.ErrorIs(t, NewISCSI("", nil).Prove(t.Context(), h.volume(ours)), ErrRevoked)
		assert.Equal(t, []string{"offline sda", "delete sda"}, h.events)
	})
	t.Run("from the volume that has the LUN now", func(t *testing.T) {
		h, transport := newFakeHost(t, ours), NewISCSI("", nil)
		_, err := transport.assemble(t.Context(), h.volume(ours), []blockdev.Device{"sda"})
		require.NoError(t, err)
		reuse(h)
		device, err := transport.Device(h.volume(theirs))
		require.NoError(t, err)
		assert.Empty(t, device, "the old volume may be mounted on that disk")

		assert.Equal(t, path{device: "sda"}, transport.openPath(t.Context(), h.volume(theirs), "127.0.0.1:3260", array.CHAP{}))
		want := []string{"offline sda", "delete sda", "scan 0 0 7"}
		assert.Equal(t, want, h.events)

		require.ErrorIs(t, transport.Prove(t.Context(), h.volume(ours)), ErrRevoked)
		require.NoError(t, transport.Sever(t.Context(), h.volume(ours)))
		require.NoError(t, transport.Prove(t.Context(), h.volume(theirs)))
		assert.Equal(t, want, h.events, "the old volume's teardown leaves the new disk alone")
	})
}

func TestANoteDoesNotPassToALaterDisk(t *testing.T) {
	h, transport := newFakeHost(t, ours), NewISCSI("", nil)
	require.NoError(t, transport.Prove(t.Context(), h.volume(ours)))
	require.NoError(t, diskOn(0).Remove())
	h.leadsTo[0] = theirs
	h.addDisk(0)
	assert.Equal(t, theirs, believedWWID(diskOn(0)))
}

func TestSeveredMapStaysDeadWhenTheVolumeReturns(t *testing.T) {
	h, transport := newFakeHost(t, ours), NewISCSI("", nil)
	h.addMap()
	require.NoError(t, transport.Sever(t.Context(), h.volume(ours)))
	want := []string{"fail_if_no_path", "offline sda", "delete sda", "fail_if_no_path"}
	require.Equal(t, want, h.events)

	require.ErrorIs(t, transport.Heal(t.Context(), h.volume(ours)), ErrRevoked)
	require.ErrorIs(t, transport.prepare(t.Context(), h.volume(ours)), ErrRevoked)
	assert.Equal(t, want, h.events)
}

func TestAGrantOfAnotherVolumeLeavesNoDisk(t *testing.T) {
	h := newFakeHost(t, theirs)
	require.NoError(t, diskOn(0).Remove())
	err := NewISCSI("", nil).openPath(t.Context(), h.volume(ours), "127.0.0.1:3260", array.CHAP{}).err
	require.ErrorIs(t, err, errElsewhere)
	assert.Equal(t, []string{"scan 0 0 7", "offline sda", "delete sda"}, h.events[2:])
}

func TestResizeProvesBeforeItRescans(t *testing.T) {
	h, transport := newFakeHost(t, ours), NewISCSI("", nil)
	require.NoError(t, transport.Resize(t.Context(), h.volume(ours), 1<<20))
	h.leadsTo[0] = theirs
	require.ErrorIs(t, transport.Resize(t.Context(), h.volume(ours), 1<<20), errElsewhere)
	assert.Equal(t, []string{"rescan sda", "offline sda", "delete sda"}, h.events)
}
