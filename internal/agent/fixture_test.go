package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/agent/pool"
	"github.com/lunar-csi/lunar/internal/agent/wire"
)

const mib = 1 << 20

var errCrash = errors.New("simulated crash")

// fixture is an agent on a real directory pool, with a target that outlives it as LIO does.
type fixture struct {
	*Agent
	t        testing.TB
	stateDir string
	pool     *gaugedPool
	target   *fakeTarget
	onStep   func(step string)
}

func newFixture(t testing.TB) *fixture {
	f := &fixture{
		t: t, stateDir: t.TempDir(),
		pool:   &gaugedPool{Directory: pool.Directory(t.TempDir()), usage: pool.Usage{TotalBytes: 1 << 40}},
		target: &fakeTarget{exports: map[string]Export{}},
	}
	_, err := Init(f.stateDir)
	require.NoError(t, err)
	f.restart()
	t.Cleanup(func() { f.Close() })
	return f
}

func (f *fixture) restart() {
	if f.Agent != nil {
		require.NoError(f.t, f.Close())
	}
	f.onStep = func(string) {}
	var err error
	f.Agent, err = Open(context.Background(), Options{
		StateDir: f.stateDir, Pool: f.pool, Target: f.target, Overcommit: 2, BeforeStep: func(step string) { f.onStep(step) },
	})
	require.NoError(f.t, err)
}

// crashAt runs change, but crashes and restarts the agent before its nth step, if it has that many.
func (f *fixture) crashAt(n int, change func()) (crashed bool) {
	f.onStep = func(string) {
		if n--; n == 0 {
			crashed = true
			panic(errCrash)
		}
	}
	defer func() {
		if f.onStep = func(string) {}; crashed {
			require.Equal(f.t, errCrash, recover())
			f.restart()
		}
	}()
	change()
	return false
}

func (f *fixture) volume(name string) string {
	volume, err := f.createVolume(f.t.Context(), wire.CreateVolume{Name: name, SizeBytes: mib})
	require.NoError(f.t, err)
	return volume.Handle
}

func (f *fixture) mustGrant(handle string, req wire.CreateGrant) wire.Attachment {
	attachment, err := f.grant(f.t.Context(), handle, req)
	require.NoError(f.t, err)
	return attachment
}

func (f *fixture) mustRevoke(handle string, req wire.CreateGrant) {
	require.NoError(f.t, f.revoke(f.t.Context(), handle, req.IQN, req.Node))
}

func (f *fixture) file(handle string) string {
	return filepath.Join(string(f.pool.Directory), handle+".img")
}

// requireConsistent checks that the records, the pool and the target hold the same things.
func (f *fixture) requireConsistent() {
	files, exports, committed := []string{}, map[string]Export{}, int64(0)
	for _, o := range f.state.all(func(*object) bool { return true }) {
		require.False(f.t, o.unsettled(), o.Name)
		committed += o.SizeBytes
		for _, handle := range o.stores() {
			files = append(files, f.file(handle))
		}
		for _, g := range o.Grants {
			require.True(f.t, g.Shared || len(o.Grants) == 1, "a second grant beside an exclusive one")
			export := o.export(g)
			export.Path = f.file(o.Handle)
			require.NotContains(f.t, exports, slot(export))
			exports[slot(export)] = export
		}
	}
	inPool, err := filepath.Glob(f.file("*"))
	require.NoError(f.t, err)
	require.ElementsMatch(f.t, files, inPool)
	require.Equal(f.t, exports, f.target.exports)
	require.Equal(f.t, committed, f.state.committedBytes())
	records, err := os.ReadDir(filepath.Join(f.stateDir, objectsDir))
	require.NoError(f.t, err)
	require.Len(f.t, records, len(f.state.objects))
}

func node(number int) wire.CreateGrant {
	name := fmt.Sprint("node", number)
	return wire.CreateGrant{Grant: wire.Grant{IQN: "iqn.2001-04.com.example:" + name, Node: name}}
}

// gaugedPool reports the usage that the test gives it.
type gaugedPool struct {
	pool.Directory
	usage pool.Usage
}

func (p *gaugedPool) Usage(context.Context) (pool.Usage, error) { return p.usage, nil }

type fakeTarget struct {
	mu         sync.Mutex
	initiators map[string]wire.CHAP
	exports    map[string]Export
	// broken fails Export and Unexport.
	broken error
}

func slot(e Export) string { return fmt.Sprint(e.IQN, " ", e.LUN) }

func (t *fakeTarget) change(do func()) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.broken == nil {
		do()
	}
	return t.broken
}

func (t *fakeTarget) Restore(initiators map[string]wire.CHAP, exports []Export) error {
	t.initiators, t.exports = maps.Clone(initiators), map[string]Export{}
	for _, e := range exports {
		if _, admitted := initiators[e.IQN]; admitted && e.Path != "" {
			t.exports[slot(e)] = e
		}
	}
	return nil
}

func (t *fakeTarget) Admit(iqn string, chap wire.CHAP) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.initiators[iqn] = chap
	return nil
}

func (t *fakeTarget) Export(e Export) error   { return t.change(func() { t.exports[slot(e)] = e }) }
func (t *fakeTarget) Unexport(e Export) error { return t.change(func() { delete(t.exports, slot(e)) }) }

func (t *fakeTarget) Resize(resized Export) error {
	return t.change(func() {
		for key, e := range t.exports {
			if e.Volume == resized.Volume {
				e.SizeBytes = resized.SizeBytes
				t.exports[key] = e
			}
		}
	})
}

func (t *fakeTarget) Exported(e Export) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.exports[slot(e)].Volume == e.Volume
}

func (*fakeTarget) Locate(e Export) wire.Attachment { return wire.Attachment{File: e.Path} }
func (*fakeTarget) LoggedIn(iqn string) bool        { return strings.HasSuffix(iqn, ":connected") }
func (*fakeTarget) Health() []wire.Finding          { return nil }
