package loop

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/host/blockdev"
)

func TestDiscardsThatAnEarlierUserTurnedOffComeBack(t *testing.T) {
	path := filepath.Join(t.TempDir(), "disk")
	require.NoError(t, os.WriteFile(path, make([]byte, 1<<20), 0o600))
	const limit = "queue/discard_max_bytes"
	earlier, err := Attach(t.Context(), path, false)
	require.NoError(t, err)
	require.NoError(t, errors.Join(blockdev.WriteAttribute(earlier.SysPath(limit), "0"), Detach(t.Context(), earlier)))

	// The kernel hands out the lowest free number, so this is the same device unless another test was quicker.
	device, err := Attach(t.Context(), path, false)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, Detach(context.Background(), device)) })
	require.NotEqual(t, "0", blockdev.ReadAttribute(device.SysPath(limit)))
}
