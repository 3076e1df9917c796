package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

func TestNodeLabels(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/api/v1/nodes/n1" {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion": "v1", "kind": "Node", "metadata": {"labels": {"zone": "a", "other": "b"}}}`)
	}))
	defer api.Close()
	client := typedv1.NewForConfigOrDie(&rest.Config{Host: api.URL})

	labels, err := NodeLabels(t.Context(), client, "n1", []string{"zone"})
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"zone": "a"}, labels)
	_, err = NodeLabels(t.Context(), client, "n1", []string{"rack"})
	assert.ErrorContains(t, err, "kubectl label node n1 rack=VALUE")
	_, err = NodeLabels(t.Context(), client, "n2", []string{"zone"})
	assert.ErrorContains(t, err, "check --node-name")
}

// leaseObject is a Lease in an API server, which refuses a write based on an old read.
type leaseObject struct {
	sync.Mutex
	record  resourcelock.LeaderElectionRecord
	version int
}

type replica struct {
	*Lease
	object *leaseObject
	name   string
	seen   int
	cutOff atomic.Bool
	// lag is how long the reply to a write takes.
	lag   atomic.Int64
	stop  func()
	ended chan error
}

func startReplica(t *testing.T, object *leaseObject, name string) *replica {
	ctx, stop := context.WithCancel(t.Context())
	r := &replica{object: object, name: name, stop: stop, ended: make(chan error, 1)}
	r.Lease = newLease(r)
	go func() { r.ended <- r.Hold(ctx) }()
	synctest.Wait()
	return r
}

func (r *replica) Identity() string { return r.name }
func (*replica) Describe() string   { return "test" }
func (*replica) RecordEvent(string) {}

func (r *replica) Get(context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	r.object.Lock()
	defer r.object.Unlock()
	if r.cutOff.Load() {
		return nil, nil, errors.New("no route")
	}
	if r.seen = r.object.version; r.seen == 0 {
		return nil, nil, apierrors.NewNotFound(schema.GroupResource{}, "lease")
	}
	record := r.object.record
	raw, err := json.Marshal(record)
	return &record, raw, err
}

func (r *replica) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return r.Update(ctx, record)
}

func (r *replica) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	err := r.store(record)
	select {
	case <-time.After(time.Duration(r.lag.Load())):
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *replica) store(record resourcelock.LeaderElectionRecord) error {
	r.object.Lock()
	defer r.object.Unlock()
	if r.cutOff.Load() || r.seen != r.object.version {
		return errors.New("refused")
	}
	r.seen++
	r.object.record, r.object.version = record, r.seen
	return nil
}

func TestAReleasedLeasePassesOnAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var object leaseObject
		a, b, c := startReplica(t, &object, "a"), startReplica(t, &object, "b"), startReplica(t, &object, "c")
		c.stop()
		require.NoError(t, <-c.ended)
		require.NoError(t, c.Resign(t.Context()), "a standby has nothing to release")
		time.Sleep(10 * time.Minute)
		require.True(t, a.Held() && !b.Held())

		a.stop()
		require.NoError(t, <-a.ended)
		time.Sleep(3 * retryPeriod)
		require.False(t, a.Held() || b.Held(), "stopping alone must not release")
		require.NoError(t, a.Resign(t.Context()))
		time.Sleep(3 * retryPeriod)
		assert.True(t, b.Held())
	})
}

func TestALeaderThatIsCutOffStopsBeforeTheNextStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var object leaseObject
		a, b := startReplica(t, &object, "a"), startReplica(t, &object, "b")
		a.cutOff.Store(true)
		time.Sleep(20 * time.Second)
		a.cutOff.Store(false)
		time.Sleep(leaseDuration)
		require.True(t, a.Held(), "a short outage is survived")

		a.cutOff.Store(true)
		assert.ErrorContains(t, <-a.ended, "lost the Lease")
		time.Sleep(leaseDuration - renewDeadline - time.Millisecond)
		assert.False(t, a.Held() || b.Held())
		time.Sleep(leaseDuration)
		assert.True(t, b.Held())
	})
}

func TestASlowAPIServerNeitherEndsALeaderNorKeepsItTooLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var object leaseObject
		a, b := startReplica(t, &object, "a"), startReplica(t, &object, "b")
		a.lag.Store(int64(renewTimeout))
		for range 100 {
			time.Sleep(time.Second)
			require.True(t, a.Held() && !b.Held())
		}

		a.cutOff.Store(true)
		object.Lock()
		lastRenewal := object.record.RenewTime.Time
		object.Unlock()
		assert.ErrorContains(t, <-a.ended, "lost the Lease")
		assert.LessOrEqual(t, time.Since(lastRenewal), renewDeadline)
		assert.False(t, b.Held())
		time.Sleep(leaseDuration)
		assert.True(t, b.Held())
	})
}

func TestALeaseTakenAwayIsNoticedAtTheNextRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var object leaseObject
		a, start := startReplica(t, &object, "a"), time.Now()
		object.Lock()
		object.record.HolderIdentity = "b"
		object.version++
		object.Unlock()
		assert.ErrorContains(t, <-a.ended, "lost the Lease")
		assert.LessOrEqual(t, time.Since(start), retryPeriod)
	})
}
