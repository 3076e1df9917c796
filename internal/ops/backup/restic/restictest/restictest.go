// Package restictest makes restic repositories for tests.
package restictest

import (
	"embed"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Password opens each repository.
const Password = "password-of-the-tests"

// empty is what restic init wrote, but for a key that takes no time to derive. Its chunks always end at the same places.
//
//go:embed empty
var empty embed.FS

// Init fills a directory with an empty repository, and returns its path.
func Init(t *testing.T, dir string) string {
	t.Helper()
	files, err := fs.Sub(empty, "empty")
	require.NoError(t, err)
	require.NoError(t, os.CopyFS(dir, files))
	for _, name := range []string{"data", "index", "locks", "snapshots"} {
		require.NoError(t, os.Mkdir(filepath.Join(dir, name), 0o700))
	}
	return dir
}

// LargestPack returns the path of the largest file of data.
func LargestPack(t *testing.T, dir string) (largest string) {
	t.Helper()
	packs, err := filepath.Glob(filepath.Join(dir, "data", "*", "*"))
	require.NoError(t, err)
	var most int64
	for _, pack := range packs {
		info, err := os.Stat(pack)
		require.NoError(t, err)
		if info.Size() > most {
			largest, most = pack, info.Size()
		}
	}
	require.NotEmpty(t, largest)
	return largest
}

// Damage changes one byte in the middle of a file.
func Damage(t *testing.T, path string) {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	content[len(content)/2]++
	require.NoError(t, os.Chmod(path, 0o600))
	require.NoError(t, os.WriteFile(path, content, 0o600))
}
