package backup

import (
	"bytes"
	"encoding/json"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/ops/backup/restic"
	"github.com/lunar-csi/lunar/internal/ops/backup/restic/restictest"
)

// bench runs tasks as a Job does, with the real restic, and files for volumes.
type bench struct {
	*testing.T
	dir string
}

func newBench(t *testing.T) bench {
	t.Parallel()
	return bench{t, restictest.Init(t, t.TempDir())}
}

func (b bench) work(t task, log io.Writer) (string, error) {
	return Work(b.Context(), restic.At(b.dir, restictest.Password), t.encode(), log)
}

// volume returns an empty one of 8 MiB, with some content at its start.
func (b bench) volume(content []byte) string {
	file, err := os.Create(filepath.Join(b.TempDir(), "volume"))
	require.NoError(b, err)
	defer file.Close()
	require.NoError(b, file.Truncate(8<<20))
	_, err = file.WriteAt(content, 0)
	require.NoError(b, err)
	return file.Name()
}

func noise(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return content
}

func (b bench) save(device, cluster string, uid types.UID, day int) {
	record := Record{Version: recordVersion, Cluster: cluster, Namespace: "shop", Name: "db", UID: uid, Time: epoch.AddDate(0, 0, day)}
	_, err := b.work(task{Device: device, Save: &saveTask{Record: record}}, io.Discard)
	require.NoError(b, err)
}

func (b bench) list() (c Catalog) {
	var log strings.Builder
	_, err := b.work(task{List: &listTask{}}, &log)
	require.NoError(b, err)
	require.NoError(b, decodeResult(log.String(), &c))
	return c
}

func TestAVolumeComesBackWholeAndThin(t *testing.T) {
	b := newBench(t)
	source, target := b.volume(noise(1<<20)), b.volume(nil)
	record := goldenRecord(t)
	message, err := b.work(task{Device: source, Save: &saveTask{Record: record, Verify: true}}, io.Discard)
	require.NoError(t, err)
	assert.Regexp(t, `^backup \w{8}: read 8Mi in .*, and verified it$`, message)

	backups := b.list().Backups
	require.Len(t, backups, 1)
	record.SizeBytes, record.SectorBytes = 8<<20, 0
	assert.Equal(t, record, backups[0].Record)
	message, err = b.work(task{Device: target, Load: &backups[0]}, io.Discard)
	require.NoError(t, err)
	assert.Equal(t, "wrote and verified 1Mi of data in 8Mi", message)
	want, _ := os.ReadFile(source)
	got, _ := os.ReadFile(target)
	assert.True(t, bytes.Equal(want, got))
	var stat syscall.Stat_t
	require.NoError(t, syscall.Stat(target, &stat))
	assert.Less(t, stat.Blocks*512, int64(2<<20))

	restictest.Damage(t, restictest.LargestPack(t, b.dir))
	_, err = b.work(task{Device: b.volume(nil), Load: &backups[0]}, io.Discard)
	require.ErrorIs(t, err, restic.ErrDamaged)
	assert.ErrorContains(t, err, "name an older one with --backup")

	// The next backup shares the damaged data.
	_, err = b.work(task{Device: source, Save: &saveTask{Record: record, Verify: true}}, io.Discard)
	require.ErrorIs(t, err, restic.ErrDamaged)
	assert.Len(t, b.list().Backups, 1)
}

func TestABlankFilesystemIsNoBackup(t *testing.T) {
	b := newBench(t)
	_, err := b.work(task{Device: b.volume(nil), Save: &saveTask{}}, io.Discard)
	assert.ErrorIs(t, err, errBlank)
}

func TestOnlyTheClaimsOwnBackupsExpire(t *testing.T) {
	b := newBench(t)
	device := b.volume(noise(1 << 20))
	b.save(device, "prod", "earlier", 0)
	b.save(device, "other", "elsewhere", 1)
	for day := 2; day < 5; day++ {
		b.save(device, "prod", "own", day)
	}
	expire := task{Expire: &expireTask{Policy: restic.Policy{Daily: 2}, Claims: []types.UID{"own"}, Before: time.Now()}}
	days := func() (kept []int) {
		for _, backup := range b.list().Backups {
			kept = append(kept, backup.Time.Day()-1)
		}
		return kept
	}
	message, err := b.work(expire, io.Discard)
	require.NoError(t, err)
	assert.Equal(t, "Backups removed: 1.", message)
	assert.Equal(t, []int{0, 1, 3, 4}, days())

	require.NoError(t, os.Remove(restictest.LargestPack(t, b.dir)))
	expire.Expire.Policy.Daily = 1
	_, err = b.work(expire, io.Discard)
	require.ErrorIs(t, err, restic.ErrDamaged)
	assert.Len(t, days(), 4)
}

func TestATaskOfAnotherReleaseIsRefused(t *testing.T) {
	for _, text := range []string{`{"version":2,"prepare":true}`, `{"version":1,"expire":{"spare":true}}`, `prepare`} {
		_, err := decodeTask(text)
		assert.ErrorContains(t, err, "use the same release", text)
	}
	text := task{Save: &saveTask{Record: Record{Annotations: map[string]string{"price": "$$(HOME)"}}}}.encode()
	assert.NotContains(t, text, "$")
	var decoded task
	require.NoError(t, json.Unmarshal([]byte(text), &decoded))
	assert.Equal(t, "$$(HOME)", decoded.Save.Record.Annotations["price"])
}
