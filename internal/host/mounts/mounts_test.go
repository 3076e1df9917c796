package mounts

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestStackedMountsBehindALinkWithSpaces(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Join(dir, `real \ dir`, "mount"), 0o700))
	require.NoError(t, os.Symlink(`real \ dir`, filepath.Join(dir, "link")))
	path := filepath.Join(dir, "link", "mount")
	t.Cleanup(func() { _ = unix.Unmount(path, unix.MNT_DETACH) })
	require.NoError(t, unix.Mount("tmpfs", path, "tmpfs", 0, ""), "this test needs root")
	require.NoError(t, unix.Mount("", path, "", unix.MS_PRIVATE, ""))
	require.NoError(t, Bind(path, path, true))

	table, err := Read()
	require.NoError(t, err)
	top, mounted := table.At(path + "/")
	require.True(t, mounted)
	assert.True(t, top.ReadOnly)
	assert.False(t, top.FilesystemReadOnly)
	assert.True(t, top.Virtual())
	assert.False(t, table.Shared(path+"/pod"))

	require.NoError(t, Unmount(t.Context(), path))
	table, err = Read()
	require.NoError(t, err)
	_, mounted = table.At(path)
	assert.False(t, mounted)
	require.NoError(t, Unmount(t.Context(), path+"/gone"))
}

func TestAFailedMountIsOneShortLine(t *testing.T) {
	path := t.TempDir()
	err := Filesystem("none", path, "tmpfs", nil, []string{"size=much"})
	require.Error(t, err)
	assert.Regexp(t, `^mount failed: exit status 32; mount -t tmpfs -o size=\S+ none; .*[^\n]$`, err.Error())
	for _, noise := range []string{"\n", `\n`, path, "Mounting"} {
		assert.NotContains(t, err.Error(), noise)
	}
}
