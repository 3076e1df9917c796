package blockcopy

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lunar-csi/lunar/internal/host/filesystem"
)

func quiet(int64) {}

func newDevice(t *testing.T, size int64, writes map[int64][]byte) *Device {
	path := filepath.Join(t.TempDir(), "device")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.NoError(t, os.Truncate(path, size))
	d, err := Open(path, true)
	require.NoError(t, err)
	t.Cleanup(func() { d.Close() })
	for offset, data := range writes {
		_, err := d.file.WriteAt(data, offset)
		require.NoError(t, err)
	}
	return d
}

func TestACopyIsEqualAndStaysThin(t *testing.T) {
	const size = 5*chunkSize + blockSize + 512
	src := newDevice(t, size, map[int64][]byte{0: {1}, chunkSize - 1: {2, 3}, 3*chunkSize + blockSize: {4}, size - 1: {5}})
	dst := newDevice(t, size+chunkSize, nil)
	for range 2 {
		summary, err := Copy(t.Context(), dst, src, io.Discard)
		require.NoError(t, err)
		assert.EqualValues(t, 4*blockSize+512, summary.DataBytes)
	}
	want, err := io.ReadAll(src.Reader())
	require.NoError(t, err)
	got, err := os.ReadFile(dst.file.Name())
	require.NoError(t, err)
	assert.True(t, len(want) == size && bytes.Equal(want, got[:size]))
	info, err := dst.file.Stat()
	require.NoError(t, err)
	assert.Less(t, info.Sys().(*syscall.Stat_t).Blocks*512, int64(chunkSize))
}

func TestLargerSectorsAreRefused(t *testing.T) {
	small, large := newDevice(t, 1<<20, nil), newDevice(t, 1<<20, nil)
	small.sectorSize, large.sectorSize = 512, 4096
	_, err := Copy(t.Context(), large, small, io.Discard)
	require.ErrorContains(t, err, "has sectors of 4096 bytes")
	_, err = Copy(t.Context(), small, large, io.Discard)
	assert.NoError(t, err)
}

func TestATargetThatWasNotBlankFailsToVerify(t *testing.T) {
	_, err := Copy(t.Context(), newDevice(t, 1<<20, map[int64][]byte{1 << 19: {9}}), newDevice(t, 1<<20, map[int64][]byte{0: {1}}), io.Discard)
	assert.ErrorContains(t, err, "reads back other data")
}

func TestFillRefusesASourceOfAnotherLength(t *testing.T) {
	data := func(n int) io.Reader { return bytes.NewReader(bytes.Repeat([]byte{1}, n)) }
	for want, src := range map[string]io.Reader{
		"ended after 4095 of 4096": data(4095),
		"ended after 0 of 4096":    data(0),
		"more than the 4096":       data(4097),
		"damaged pack":             io.MultiReader(data(4096), iotest.ErrReader(errors.New("damaged pack"))),
	} {
		_, err := Fill(t.Context(), newDevice(t, 8192, nil), src, 4096, quiet)
		assert.ErrorContains(t, err, want)
	}
	_, err := Fill(t.Context(), newDevice(t, 512, nil), data(4096), 4096, quiet)
	assert.ErrorContains(t, err, "must take 4096")
}

func TestAFailedWriteIsReported(t *testing.T) {
	readOnly, err := Open(newDevice(t, 8*chunkSize, nil).file.Name(), false)
	require.NoError(t, err)
	defer readOnly.Close()
	_, err = Copy(t.Context(), readOnly, newDevice(t, 8*chunkSize, map[int64][]byte{0: {1}}), io.Discard)
	assert.ErrorContains(t, err, "its pool is not full")
}

func TestADeviceThatShrinksDoesNotEndCleanly(t *testing.T) {
	d := newDevice(t, 2*chunkSize, nil)
	require.NoError(t, d.file.Truncate(chunkSize))
	_, err := io.Copy(io.Discard, d.Reader())
	assert.ErrorContains(t, err, "at byte 4194304")
}

func sum(pieces ...[]byte) Summary {
	s := NewSummer()
	for _, piece := range pieces {
		_, _ = s.Write(piece)
	}
	return s.Summary()
}

func TestASummaryDependsOnTheContentAlone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		content := make([]byte, rapid.IntRange(1, 3*blockSize).Draw(t, "size"))
		place := rapid.IntRange(0, len(content)-1)
		content[place.Draw(t, "data")] = 1
		whole := sum(content)
		require.Equal(t, whole, sum(slices.Collect(slices.Chunk(content, rapid.IntRange(100, 2*blockSize).Draw(t, "piece")))...))
		content[place.Draw(t, "change")] ^= 2
		require.NotEqual(t, whole.Digest, sum(content).Digest)
	})
}

func TestAVolumeThatWaitsForItsFormatIsRefused(t *testing.T) {
	const size, id = 8 << 20, "v1:san1:7"
	marked := map[int64][]byte{0: {1}, filesystem.MarkerOffset(size): filesystem.Marker(id, size)}
	assert.ErrorIs(t, CheckFormatted(newDevice(t, size, nil), id), ErrUnformatted)
	assert.ErrorIs(t, CheckFormatted(newDevice(t, size, marked), id), ErrUnformatted)
	assert.NoError(t, CheckFormatted(newDevice(t, size, marked), "v1:san1:8"))
	assert.NoError(t, CheckFormatted(newDevice(t, size, map[int64][]byte{4096: {1}}), id), "a damaged filesystem can be moved")
}
