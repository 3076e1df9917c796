package repair

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/host/hostexec"
)

func newImage(t *testing.T, size int64) string {
	path := filepath.Join(t.TempDir(), "image")
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.NoError(t, os.Truncate(path, size))
	return path
}

func tool(t *testing.T, name string, args ...string) {
	_, err := hostexec.Run(t.Context(), name, args...)
	require.NoError(t, err)
}

func TestTheRealToolsMendAClearedRootInode(t *testing.T) {
	for fsType, damage := range map[string]func(t *testing.T) string{
		"ext4": func(t *testing.T) string {
			image := newImage(t, 8<<20)
			tool(t, "mkfs.ext4", "-q", image)
			tool(t, "debugfs", "-w", "-R", "mkdir data", image)
			tool(t, "debugfs", "-w", "-R", "clri <2>", image)
			return image
		},
		"xfs": func(t *testing.T) string {
			image := newImage(t, 300<<20)
			tool(t, "mkfs.xfs", "-q", "-K", image)
			tool(t, "xfs_db", "-x", "-c", "path /", "-c", "write -d core.mode 0", image)
			return image
		},
	} {
		t.Run(fsType, func(t *testing.T) {
			fsck := Fsck{Device: damage(t), Log: io.Discard}
			for i, want := range []Verdict{Damaged, Damaged, Repaired, Clean, Clean} {
				fsck.Repair = i == 2 || i == 3
				result, err := fsck.Run(t.Context())
				require.NoError(t, err)
				assert.Equal(t, fsType, result.FSType)
				assert.Equal(t, want, result.Verdict, result.Output)
				assert.Equal(t, want == Repaired && fsType == "ext4", result.Orphans)
			}
		})
	}
}

func TestOtherContentIsLeftAlone(t *testing.T) {
	for start, want := range map[string]string{"": "the volume is blank", "LUKS\xba\xbe": "is encrypted", "XFSB": "holds xfs", "noise": "could not repair"} {
		image := newImage(t, 0)
		require.NoError(t, os.WriteFile(image, []byte(start), 0o600))
		require.NoError(t, os.Truncate(image, 8<<20))
		_, err := Fsck{Device: image, FSType: "ext4", Repair: true, Log: io.Discard}.Run(t.Context())
		assert.ErrorContains(t, err, want)
	}
}

func TestAResultFitsATerminationMessage(t *testing.T) {
	words := &transcript{}
	for _, piece := range []string{"Connect to /lost", "+found? yes\n", strings.Repeat("<\x01>\n", 5000), "the end\n"} {
		_, _ = words.Write([]byte(piece))
	}
	message := Result{Output: words.String()}.Encode()
	assert.LessOrEqual(t, len(message), maxResult)
	assert.Contains(t, message, "the end")
	assert.True(t, words.orphans)
}
