package restic

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/ops/backup/restic/restictest"
)

const dyingWriterVariable = "LUNAR_TEST_DYING_WRITER"

func TestMain(m *testing.M) {
	if dir := os.Getenv(dyingWriterVariable); dir != "" {
		dieWhileWriting(dir)
	}
	os.Exit(m.Run())
}

func newRepository(t *testing.T) (*Repository, string) {
	t.Parallel()
	dir := restictest.Init(t, t.TempDir())
	return At(dir, restictest.Password), dir
}

func noise(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return content
}

func streamOf(content []byte) Stream {
	return Stream{
		Host: "prod", Name: "volume.img", Tags: []string{"test"}, Time: time.Now(), Size: int64(len(content)),
		Open: func() io.Reader { return bytes.NewReader(content) },
	}
}

func filesIn(t *testing.T, dir, kind string) []string {
	files, err := filepath.Glob(filepath.Join(dir, kind, "*"))
	require.NoError(t, err)
	return files
}

func onlySnapshot(t *testing.T, r *Repository) Snapshot {
	found, unreadable, err := r.Snapshots(t.Context(), "test")
	require.NoError(t, err)
	require.Empty(t, unreadable)
	require.Len(t, found, 1)
	return found[0]
}

func readAll(t *testing.T, r *Repository, snapshot Snapshot) (content []byte, err error) {
	err = r.Read(t.Context(), snapshot, func(stream io.Reader) error {
		content, err = io.ReadAll(stream)
		return err
	})
	return content, err
}

func TestAStreamComesBackUntilItIsDamaged(t *testing.T) {
	r, dir := newRepository(t)
	content := noise(3 << 20)
	written, err := r.Write(t.Context(), streamOf(content))
	require.NoError(t, err)
	assert.InDelta(t, len(content), written.NewBytes, 4096)
	snapshot := onlySnapshot(t, r)
	assert.Equal(t, written.ID, snapshot.ID[:8])
	read, err := readAll(t, r, snapshot)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(content, read))

	errDisk := errors.New("the disk is gone")
	assert.Equal(t, errDisk, r.Read(t.Context(), snapshot, func(io.Reader) error { return errDisk }))

	pack := restictest.LargestPack(t, dir)
	intact, err := os.ReadFile(pack)
	require.NoError(t, err)
	restictest.Damage(t, pack)
	require.NoError(t, r.Read(t.Context(), snapshot, func(stream io.Reader) error {
		_, err := io.Copy(io.Discard, stream)
		return errors.Join(err, os.WriteFile(pack, intact, 0o600))
	}), "a failure that does not repeat is no damage")
	restictest.Damage(t, pack)
	_, err = readAll(t, r, snapshot)
	require.ErrorIs(t, err, ErrDamaged)
	assert.NotContains(t, err.Error(), "github.com", "restic's stack is left out")

	require.NoError(t, os.Remove(pack))
	assert.ErrorIs(t, r.Check(t.Context()), ErrDamaged)

	restictest.Damage(t, filesIn(t, dir, "snapshots")[0])
	found, unreadable, err := r.Snapshots(t.Context(), "test")
	require.NoError(t, err)
	assert.Empty(t, found)
	assert.Equal(t, []string{written.ID}, unreadable)
}

func TestAReadThatFailsOrEndsEarlyLeavesNoSnapshot(t *testing.T) {
	for want, end := range map[string]io.Reader{
		"at byte 1048576: input/output error":      iotest.ErrReader(syscall.EIO),
		"it gave 1048576 bytes, and should have 2": strings.NewReader(""),
	} {
		t.Run(want, func(t *testing.T) {
			r, dir := newRepository(t)
			stream := streamOf(noise(2 << 20))
			stream.Open = func() io.Reader { return io.MultiReader(bytes.NewReader(noise(1<<20)), end) }
			_, err := r.Write(t.Context(), stream)
			require.ErrorContains(t, err, want)
			assert.Empty(t, filesIn(t, dir, "snapshots"))
			assert.Empty(t, filesIn(t, dir, "locks"))
		})
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(buffer []byte) (int, error) { return f(buffer) }

// dieWhileWriting prints restic's process ID, and is killed halfway through its stream.
func dieWhileWriting(dir string) {
	stream := streamOf(noise(2 << 20))
	stream.Open = func() io.Reader {
		return io.MultiReader(bytes.NewReader(noise(1<<20)), readerFunc(func([]byte) (int, error) {
			threads, _ := filepath.Glob("/proc/self/task/*/children")
			for _, thread := range threads {
				children, _ := os.ReadFile(thread)
				fmt.Print(string(children))
			}
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		}))
	}
	_, err := At(dir, restictest.Password).Write(context.Background(), stream)
	panic(err)
}

func TestAKilledWriterLeavesNoSnapshot(t *testing.T) {
	r, dir := newRepository(t)
	writer := exec.CommandContext(t.Context(), os.Args[0])
	writer.Env = append(os.Environ(), dyingWriterVariable+"="+dir)
	output, err := writer.Output()
	require.ErrorContains(t, err, "killed")
	orphan, err := strconv.Atoi(strings.TrimSpace(string(output)))
	require.NoError(t, err)

	// The orphan has had the time of a whole backup to finish its own.
	_, err = r.Write(t.Context(), streamOf(noise(2<<20)))
	assert.NoError(t, err)
	assert.Len(t, filesIn(t, dir, "snapshots"), 1)
	require.NoError(t, syscall.Kill(orphan, syscall.SIGKILL), "restic should still wait for its input")
	assert.Len(t, filesIn(t, dir, "locks"), 1)
}

func TestTheLockOfADeadPruneIsRemoved(t *testing.T) {
	r, dir := newRepository(t)
	// A pipe in the place of a snapshot stops restic once it has its lock.
	blocker := filepath.Join(dir, "snapshots", strings.Repeat("0", 64))
	require.NoError(t, syscall.Mkfifo(blocker, 0o600))
	prune := r.command(t.Context(), "prune")
	require.NoError(t, prune.Start())
	pipe, err := os.OpenFile(blocker, os.O_WRONLY, 0)
	require.NoError(t, err)
	require.NoError(t, prune.Process.Kill())
	require.Error(t, prune.Wait())
	require.NoError(t, errors.Join(pipe.Close(), os.Remove(blocker)))

	_, err = r.write(t.Context(), streamOf(noise(1<<20)))
	require.ErrorIs(t, err, ErrLocked)
	_, _, err = r.Snapshots(t.Context(), "test")
	require.NoError(t, err, "reading needs no lock")
	_, err = r.Write(t.Context(), streamOf(noise(1<<20)))
	require.NoError(t, err)
	assert.Empty(t, filesIn(t, dir, "locks"))
}

func TestAFullRepository(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"), "this test needs root")
	t.Cleanup(func() { assert.NoError(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	_, err := At(restictest.Init(t, dir), restictest.Password).Write(t.Context(), streamOf(noise(3<<20)))
	require.ErrorIs(t, err, ErrFull)
	assert.Empty(t, filesIn(t, dir, "snapshots"))
}

func TestOnlyAMissingRepositoryIsCreated(t *testing.T) {
	r, dir := newRepository(t)
	created, err := r.Prepare(t.Context())
	require.NoError(t, err)
	assert.False(t, created)
	_, err = At(dir, "another").Prepare(t.Context())
	require.ErrorIs(t, err, ErrPassword)

	for status, want := range map[int][]string{
		http.StatusNotFound:            {"HEAD /config", "HEAD /config", "POST /"},
		http.StatusUnauthorized:        {"HEAD /config"},
		http.StatusInternalServerError: {"HEAD /config"},
	} {
		var asked []string
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			asked = append(asked, request.Method+" "+request.URL.Path)
			w.WriteHeader(status)
		}))
		_, err = At("rest:"+strings.Replace(server.URL, "//", "//lunar:hunter2@", 1), "another").Prepare(t.Context())
		server.Close()
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "hunter2")
		assert.Equal(t, want, asked, status)
	}
}
