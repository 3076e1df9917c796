package remote

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/ops/driverpods"
	"github.com/lunar-csi/lunar/internal/ops/podexec"
	"github.com/lunar-csi/lunar/pkg/array"
)

var update = flag.Bool("update", false, "rewrite the golden file")

var (
	labels = array.Labels{Cluster: "prod", RequestName: "pvc-1", RequestDigest: "digest", ClaimNamespace: "shop", ClaimName: "db", Usage: "usage"}
	volume = array.Volume{
		Handle: "v1", Name: "data", SizeBytes: 1<<53 + 1, UsedBytes: 1, Labels: labels, Parent: array.Source{Snapshot: "s0"},
		Grants: []array.Grant{{Host: array.Host{Name: "node1", IQN: "iqn.2001-04.com.example:node1"}, Shared: true}},
	}
	candidate = array.Candidate{Volume: volume, Connected: []string{"iqn"}, Warnings: []string{"warning"}, Former: `{"version":1}`}
	snapshot  = array.Snapshot{Handle: "s1", Name: "monday", Volume: "v1", Created: time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC), Ready: true}
)

// plain is an array with none of the optional interfaces.
type plain struct {
	array.Array
	// get answers Get.
	get func(context.Context) error
}

func (plain) Traits() array.Traits {
	return array.Traits{MaxNameLength: 64, MaxHandleLength: 32, SizeUnit: 1 << 20, Labels: true, Parameters: []string{"pool"}}
}
func (plain) Serial(context.Context) (string, error)             { return "serial", nil }
func (plain) Find(context.Context, string) (array.Volume, error) { return volume, nil }
func (p plain) Get(ctx context.Context, _ string) (array.Volume, error) {
	return volume, p.get(ctx)
}

func (plain) List(_ context.Context, page array.Page) ([]array.Volume, string, error) {
	return []array.Volume{volume}, page.Token + "+", nil
}

// able has all that can be carried, and notes the changes that it is asked for.
type able struct {
	plain
	array.Snapshotter
	changes []string
}

func (*able) ListSnapshots(_ context.Context, volume string, page array.Page) ([]array.Snapshot, string, error) {
	return []array.Snapshot{snapshot}, volume + page.Token, nil
}

func (*able) InspectHost(context.Context, string) (array.HostState, error) {
	return array.HostState{Grants: 2, Name: "node1", CHAPUser: "hunter2"}, nil
}

func (*able) Describe(context.Context) (array.Description, error) {
	return array.Description{Product: "product", Version: "1", Portals: []string{"192.0.2.1:3260"}}, nil
}
func (*able) Locate(context.Context, string) (array.Candidate, error) { return candidate, nil }
func (*able) LocateTarget(_ context.Context, target string, lun int) (array.Candidate, error) {
	return array.Candidate{}, array.Errorf(array.ErrNotFound, "%s has no LUN %d", target, lun)
}

func (a *able) Import(_ context.Context, req array.ImportRequest) (array.Volume, error) {
	a.changes = append(a.changes, fmt.Sprint("import ", req))
	return volume, nil
}

func (a *able) Release(_ context.Context, handle, former string) error {
	a.changes = append(a.changes, "release "+handle+" "+former)
	return nil
}

// cluster has two controllers, whose sessions run in this process.
type cluster struct {
	t       *testing.T
	backend array.Array
	common  config.Common
	losses  []fleet.Loss
	// instead replaces a pod's session.
	instead map[string]func(io.ReadWriteCloser)

	mu       sync.Mutex
	sessions []net.Conn
	wire     bytes.Buffer
}

func newCluster(t *testing.T, backend array.Array) *cluster {
	return &cluster{t: t, backend: backend, common: config.Common{
		Name: "san1", Type: "nimble", Serial: "serial", Topology: map[string]string{"zone": "a"}, PortalNetworks: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")},
	}}
}

func (c *cluster) Close() {}
func (c *cluster) Config() *config.Config {
	return &config.Config{Cluster: "prod", Arrays: []config.Array{{Common: c.common}}}
}

func (c *cluster) Fleet() *fleet.Fleet {
	f, err := fleet.New("prod", []fleet.Config{{Name: c.common.Name, Backend: c.backend, Serial: c.common.Serial, Topology: c.common.Topology}}, nil)
	assert.NoError(c.t, err)
	f.KeepSerialsIn(&notes{losses: c.losses})
	assert.NoError(c.t, f.ReadLosses(c.t.Context()))
	return f
}

func (c *cluster) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.wire.Write(data)
}

func (c *cluster) start(command podexec.Command) (io.ReadWriteCloser, error) {
	near, far := net.Pipe()
	c.sessions = append(c.sessions, far)
	other := c.instead[command.Pod]
	go func() {
		if other != nil {
			other(far)
			return
		}
		purpose := Purpose(slices.Contains(command.Argv, "--take-over"))
		_ = Serve(c.t.Context(), c, purpose, io.TeeReader(far, c), io.MultiWriter(c, far))
	}()
	return near, nil
}

func (c *cluster) tryOpen(purpose Purpose) (*Arrays, error) {
	pods := &driverpods.Set{Start: c.start}
	for _, name := range []string{"first", "second"} {
		pods.Pods = append(pods.Pods, corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "lunar", Name: name, Labels: map[string]string{"app.kubernetes.io/component": driverpods.Controller}},
			Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{
				{Name: driverpods.Container, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
			}},
		})
	}
	return Open(c.t.Context(), pods, purpose)
}

func (c *cluster) open(purpose Purpose) array.Array {
	arrays, err := c.tryOpen(purpose)
	require.NoError(c.t, err)
	c.t.Cleanup(arrays.Close)
	assert.Equal(c.t, c.Config(), arrays.Config())
	a := arrays.Fleet().Arrays()[0]
	assert.Equal(c.t, c.common.Topology, a.Topology)
	return a.Backend
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// The two ends may be of different releases, so a renamed field of package array must not go unnoticed.
func TestEveryCallArrivesWholeAndMatchesTheGoldenFile(t *testing.T) {
	backend, ctx := &able{plain: plain{get: func(context.Context) error { return nil }}}, t.Context()
	c := newCluster(t, backend)
	a := c.open(ToTakeOver).(targetLocator)

	assert.Equal(t, backend.Traits(), a.Traits())
	assert.Equal(t, "serial", must(a.Serial(ctx)))
	assert.Equal(t, volume, must(a.Find(ctx, "data")))
	assert.Equal(t, volume, must(a.Get(ctx, "v1")))
	volumes, next, err := a.List(ctx, array.Page{Token: "token", Limit: 500})
	assert.Equal(t, []any{[]array.Volume{volume}, "token+", nil}, []any{volumes, next, err})
	snapshots, next, err := a.ListSnapshots(ctx, "v1", array.Page{Token: "token"})
	assert.Equal(t, []any{[]array.Snapshot{snapshot}, "v1token", nil}, []any{snapshots, next, err})
	assert.Equal(t, array.HostState{Grants: 2, Name: "node1", CHAPUser: withheld}, must(a.InspectHost(ctx, "iqn")))
	assert.Equal(t, must(backend.Describe(ctx)), must(a.Describe(ctx)))
	assert.Equal(t, candidate, must(a.Locate(ctx, "data")))
	_, err = a.LocateTarget(ctx, "target", 7)
	assert.EqualError(t, err, "target has no LUN 7")
	req := array.ImportRequest{Handle: "v1", Labels: labels, RevokeIdle: true}
	assert.Equal(t, volume, must(a.Import(ctx, req)))
	require.NoError(t, a.Release(ctx, "v1", candidate.Former))
	assert.Equal(t, []string{fmt.Sprint("import ", req), "release v1 " + candidate.Former}, backend.changes)

	const golden = "testdata/session-v1.txt"
	if *update {
		require.NoError(t, os.WriteFile(golden, c.wire.Bytes(), 0o644))
	}
	assert.Equal(t, string(must(os.ReadFile(golden))), c.wire.String())
	assert.NotContains(t, c.wire.String(), "hunter2")
	assert.Len(t, c.sessions, 1)
}

func TestAnErrorKeepsItsKindsAndGainsNone(t *testing.T) {
	var sent error
	a := newCluster(t, plain{get: func(context.Context) error { return sent }}).open(ToLook)
	cases := []error{errors.New("no kind"), array.Errorf(array.ErrUnavailable, "both: %w", array.ErrInUse)}
	for _, kind := range errorKinds {
		cases = append(cases, array.Errorf(kind, "words"))
	}
	for _, sent = range cases {
		_, err := a.Get(t.Context(), "v1")
		require.EqualError(t, err, sent.Error())
		for name, kind := range errorKinds {
			assert.Equal(t, errors.Is(sent, kind), errors.Is(err, kind), name)
		}
	}
}

func TestWhatAnArrayLacksIsNotMadeUp(t *testing.T) {
	a, ctx := newCluster(t, plain{}).open(ToTakeOver).(backend), t.Context()
	assert.NotImplements(t, (*array.TargetLocator)(nil), a)
	assert.Zero(t, must(a.InspectHost(ctx, "iqn")))
	assert.Zero(t, must(a.Describe(ctx)))
	_, err := a.Locate(ctx, "data")
	assert.EqualError(t, err, "it cannot import volumes")
	_, err = a.Grant(ctx, "v1", array.GrantRequest{})
	assert.ErrorIs(t, err, array.ErrUnsupported)
}

func TestThePodGuardsTheArray(t *testing.T) {
	backend := &able{}
	c := newCluster(t, backend)
	looking := c.open(ToLook).(array.Importer)
	_, err := looking.Import(t.Context(), array.ImportRequest{})
	assert.ErrorContains(t, err, "only to look")
	assert.ErrorContains(t, looking.Release(t.Context(), "v1", ""), "only to look")

	c.common.Serial = "another"
	_, err = c.open(ToTakeOver).(array.Importer).Import(t.Context(), array.ImportRequest{})
	assert.ErrorIs(t, err, fleet.ErrWrongArray)
	assert.Empty(t, backend.changes)
}

func TestALostArrayIsLostAtBothEnds(t *testing.T) {
	c := newCluster(t, plain{})
	c.losses = []fleet.Loss{{Array: "san1", Declared: snapshot.Created}}
	arrays := must(c.tryOpen(ToLook))
	defer arrays.Close()
	a := arrays.Fleet().Arrays()[0]
	assert.ErrorIs(t, a.Verify(t.Context()), fleet.ErrLost)
	assert.Equal(t, c.losses, arrays.Fleet().Losses())
	_, err := a.Backend.Find(t.Context(), "data")
	assert.ErrorIs(t, err, fleet.ErrLost)
}

func TestASilentArrayHoldsUpNoOtherCallAndSaysSoItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newCluster(t, plain{get: func(ctx context.Context) error {
			<-ctx.Done()
			return array.Errorf(array.ErrUnavailable, "the array is silent")
		}}).open(ToLook)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		stuck := make(chan error, 1)
		go func() { _, err := a.Get(ctx, "v1"); stuck <- err }()
		synctest.Wait()
		assert.Equal(t, volume, must(a.Find(ctx, "data")))
		assert.Empty(t, stuck)
		assert.EqualError(t, <-stuck, "the array is silent")
	})
}

func TestAControllerThatEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c *cluster
		calls := 0
		c = newCluster(t, plain{get: func(ctx context.Context) error {
			calls++
			c.sessions[0].Close()
			// The bubble would fail if the end of the input did not cancel this.
			<-ctx.Done()
			return array.ErrNotFound
		}})
		a := c.open(ToLook)
		_, err := a.Get(t.Context(), "v1")
		synctest.Wait()
		assert.ErrorIs(t, err, array.ErrUnavailable)
		assert.NotErrorIs(t, err, array.ErrNotFound)
		assert.Equal(t, 1, calls, "a call of unknown outcome is not repeated")
		assert.Equal(t, volume, must(a.Find(t.Context(), "data")))

		c.sessions[1].Close()
		synctest.Wait()
		assert.Equal(t, volume, must(a.Find(t.Context(), "data")), "an end between two calls costs nothing")

		c.sessions[2].Close()
		synctest.Wait()
		c.common.Type = "linux"
		_, err = a.Find(t.Context(), "data")
		assert.ErrorContains(t, err, "has another config")
	})
}

func TestPodsThatCannotServeArePassedOver(t *testing.T) {
	for says, session := range map[string]func(io.ReadWriteCloser){
		"no answer in time": func(io.ReadWriteCloser) {},
		"has version 2":     func(stream io.ReadWriteCloser) { _, _ = io.WriteString(stream, `{"version": 2}`) },
	} {
		synctest.Test(t, func(t *testing.T) {
			c := newCluster(t, plain{})
			c.instead = map[string]func(io.ReadWriteCloser){"first": session}
			assert.Equal(t, "serial", must(c.open(ToLook).Serial(t.Context())))

			c.instead["second"] = session
			_, err := c.tryOpen(ToLook)
			require.Error(t, err)
			assert.Equal(t, 2, strings.Count(err.Error(), says), err)
		})
	}
}

func TestACallThatThePodsReleaseLacksRulesNothingOut(t *testing.T) {
	a := newCluster(t, plain{}).open(ToLook).(backend)
	_, err := call[nothing](t.Context(), a, "AddedLater", nothing{})
	assert.ErrorIs(t, err, array.ErrUnavailable)
	assert.ErrorContains(t, err, "use the csi-driver of the release that the cluster runs")
	assert.Equal(t, "serial", must(a.Serial(t.Context())))
}
