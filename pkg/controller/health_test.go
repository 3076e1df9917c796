package controller

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/test/agenttest"
)

func (r *rig) health(id string) (findings []string) {
	r.t.Helper()
	response, err := r.ControllerGetVolumeHealth(r.t.Context(), &csi.ControllerGetVolumeHealthRequest{VolumeId: id})
	require.NoError(r.t, err)
	require.Equal(r.t, id, response.GetVolumeHealth().GetVolumeId())
	for _, entry := range response.GetVolumeHealth().GetHealthStatuses() {
		findings = append(findings, entry.GetStatus().String()+" "+entry.GetReason())
	}
	return findings
}

// capacityOnly reports its space, but not its health.
type capacityOnly struct {
	array.Array
	array.CapacityReporter
}

func TestVolumeHealth(t *testing.T) {
	for name, wrap := range map[string]func(*agenttest.Mock) array.Array{
		"from the array": func(mock *agenttest.Mock) array.Array { return mock },
		"from its space": func(mock *agenttest.Mock) array.Array { return capacityOnly{mock, mock} },
	} {
		t.Run(name, func(t *testing.T) {
			mock := agenttest.Start(t, cluster, 100*mib)
			r := newRig(t, inZone("a", wrap(mock)), inZone("b", newMock(t)))
			id := r.create("pvc")
			r.create("healthy", within("b"))
			assert.Empty(t, r.health(id))

			large := r.create("large", sized(90*mib, 0))
			assert.Equal(t, []string{"DEGRADED PoolNearlyFull"}, r.health(id))
			response, err := r.ControllerListVolumeHealth(t.Context(), nil)
			require.NoError(t, err)
			var unhealthy []string
			for _, entry := range response.GetEntries() {
				unhealthy = append(unhealthy, entry.GetVolumeId())
			}
			assert.ElementsMatch(t, []string{id, large}, unhealthy)

			require.NoError(t, mock.Delete(t.Context(), parsed(t, id).Handle))
			assert.Equal(t, []string{"DATA_LOSS VolumeNotFound"}, r.health(id))
			failAll(mock, array.ErrUnavailable)
			assert.Equal(t, []string{"DEGRADED ArrayUnreachable"}, r.health(id))
			expect(t, errorOf(r.ControllerGetVolumeHealth(t.Context(), &csi.ControllerGetVolumeHealthRequest{VolumeId: "x"})), codes.NotFound)
		})
	}
}

// scrape returns each value under its metric's name and label values.
func scrape(t *testing.T, collector prometheus.Collector) map[string]float64 {
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(collector))
	families, err := registry.Gather()
	require.NoError(t, err)
	samples := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.GetMetric() {
			words := []string{family.GetName()}
			for _, label := range metric.GetLabel() {
				words = append(words, label.GetValue())
			}
			samples[strings.Join(words, " ")] = metric.GetGauge().GetValue() + metric.GetCounter().GetValue()
		}
	}
	return samples
}

func TestMetrics(t *testing.T) {
	a, down := agenttest.Start(t, cluster, 100*mib), newMock(t)
	r := newRig(t, inZone("a", a), inZone("down", down))
	r.create("pvc", sized(90*mib, 0))
	expect(t, r.tryPublish("v1:a:absent", node1), codes.NotFound)
	failAll(down, array.ErrUnavailable)
	want := map[string]float64{
		"lunar_array_up a": 1, "lunar_array_up down": 0, "lunar_array_lost a": 0, "lunar_array_lost down": 0,
		"lunar_array_available_bytes a": 10 * mib, "lunar_array_pool_size_bytes a": 100 * mib, "lunar_array_pool_used_bytes a": 90 * mib,
		"lunar_array_health_finding a PoolNearlyFull degraded": 1, "lunar_array_health_finding down ArrayUnreachable degraded": 1,
		"lunar_array_volume_not_found_total a": 1, "lunar_array_volume_not_found_total down": 0,
	}
	assert.Equal(t, want, scrape(t, r.Collector()))

	a.OnRequest(func(*http.Request) agenttest.Fault {
		t.Error("a second scrape reached the array")
		return agenttest.Fault{}
	})
	assert.Equal(t, want, scrape(t, r.Collector()))

	a.OnRequest(nil)
	down.OnRequest(nil)
	r.metrics.surveyed = r.metrics.surveyed.Add(-surveyInterval)
	assert.EqualValues(t, 1, scrape(t, r.Collector())["lunar_array_up down"])
}

func TestVolumeFindingsBecomeMetricsAPageAtATime(t *testing.T) {
	const count = 2*patrolPage + 1
	mock := agenttest.Start(t, cluster, count*mib)
	r := newRig(t, san(mock))
	for i := range count {
		r.create(fmt.Sprint("pvc", i), sized(mib, 0))
	}
	volumes := r.listedVolumes()
	first, last := volumes[0], volumes[count-1]
	file := func(id string) string { return filepath.Join(mock.Dir, "pool", parsed(t, id).Handle+".img") }
	require.NoError(t, os.Remove(file(first)))
	require.NoError(t, os.Remove(file(last)))

	var requests atomic.Int32
	mock.OnRequest(func(*http.Request) agenttest.Fault {
		requests.Add(1)
		return agenttest.Fault{}
	})
	// The pool is full too, which is the array's finding and not each volume's.
	expectAfterSurvey := func(broken ...string) {
		t.Helper()
		requests.Store(0)
		r.metrics.surveyed = r.metrics.surveyed.Add(-surveyInterval)
		var got, want []string
		for sample := range scrape(t, r.Collector()) {
			if labels, ok := strings.CutPrefix(sample, "lunar_array_volume_health_finding "); ok {
				got = append(got, labels)
			}
		}
		for _, id := range broken {
			want = append(want, "san BackingStoreMissing data_loss "+id)
		}
		assert.ElementsMatch(t, want, got)
		assert.LessOrEqual(t, int(requests.Load()), patrolPage+4)
	}
	r.metrics.timeout = time.Hour
	expectAfterSurvey(first)
	expectAfterSurvey(first)
	expectAfterSurvey(first, last)

	require.NoError(t, os.WriteFile(file(first), nil, 0o600))
	require.NoError(t, r.tryDelete(last))
	expectAfterSurvey(last)
	expectAfterSurvey()
}

func TestAnArrayThatStopsAnsweringHasNotRecovered(t *testing.T) {
	mock := agenttest.Start(t, cluster, 100*mib)
	r := newRig(t, san(mock))
	r.create("pvc", sized(90*mib, 0))
	before := r.Health()
	require.Len(t, before["san"].Shared, 1)
	assert.Equal(t, "PoolNearlyFull", before["san"].Shared[0].Reason)

	failAll(mock, array.ErrUnavailable)
	r.metrics.surveyed = r.metrics.surveyed.Add(-surveyInterval)
	assert.Equal(t, before, r.Health())
}
