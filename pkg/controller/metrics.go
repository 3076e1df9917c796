package controller

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
)

const (
	surveyTimeout = 5 * time.Second
	// Scrapes within this time of a survey get its results again, so that they cannot load an array.
	surveyInterval = 30 * time.Second
)

var (
	upDesc        = arrayDesc("up", "Whether the array's API answered, with the expected serial.")
	lostDesc      = arrayDesc("lost", "Whether the array was declared lost.")
	availableDesc = arrayDesc("available_bytes", "The sum of the sizes of the volumes that could still be created.")
	poolSizeDesc  = arrayDesc("pool_size_bytes", "The real space in the array's default pool.")
	poolUsedDesc  = arrayDesc("pool_used_bytes", "The real space in use in the array's default pool.")
	findingDesc   = arrayDesc("health_finding", "1 for each thing that is wrong with the array.", "severity", "reason")
	volumeDesc    = arrayDesc("volume_health_finding", "1 for each thing that was wrong with a volume at its last check.", "volume", "severity", "reason")
)

func arrayDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("lunar_array_"+name, help, append([]string{"array"}, labels...), nil)
}

type collector struct {
	fleet    func() *fleet.Fleet
	notFound *prometheus.CounterVec
	timeout  time.Duration
	// revokeFailed holds the serials of the lost arrays that have returned, and whose grants could not be revoked.
	revokeFailed sync.Map

	mu       sync.Mutex
	surveyed time.Time
	results  []prometheus.Metric
	patrols  map[string]*patrol
}

func newCollector(current func() *fleet.Fleet) *collector {
	return &collector{fleet: current, timeout: surveyTimeout, patrols: map[string]*patrol{}, notFound: prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "lunar_array_volume_not_found_total",
		Help: "Calls that needed a volume which the array no longer has.",
	}, []string{"array"})}
}

// countIfGone passes on the error of a call that expected its volume to exist.
func (c *collector) countIfGone(o object, err error) error {
	if isNotFound(err) {
		c.notFound.WithLabelValues(o.array.Name).Inc()
	}
	return err
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{upDesc, lostDesc, availableDesc, poolSizeDesc, poolUsedDesc, findingDesc, volumeDesc} {
		descs <- desc
	}
	c.notFound.Describe(descs)
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	for _, metric := range c.recentResults() {
		metrics <- metric
	}
	c.collectLosses(metrics)
	c.notFound.Collect(metrics)
}

func (c *collector) collectLosses(metrics chan<- prometheus.Metric) {
	f, lost := c.fleet(), map[string]float64{}
	for _, a := range f.Arrays() {
		lost[a.Name] = 0
	}
	for _, loss := range f.Losses() {
		lost[loss.Array] = 1
		if _, failed := c.revokeFailed.Load(loss.Serial); failed && loss.GrantsRemain() {
			metrics <- prometheus.MustNewConstMetric(findingDesc, prometheus.GaugeValue, 1, loss.Array, "degraded", "OldGrantsRemain")
		}
	}
	for name, value := range lost {
		metrics <- prometheus.MustNewConstMetric(lostDesc, prometheus.GaugeValue, value, name)
	}
}

func (c *collector) recentResults() []prometheus.Metric {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refresh()
	return c.results
}

func (c *collector) recentHealth() map[string]ArrayHealth {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refresh()
	health := map[string]ArrayHealth{}
	for _, a := range c.fleet().Arrays() {
		if loss, lost := c.fleet().Loss(a.Name); lost {
			health[a.Name] = ArrayHealth{Shared: []array.Finding{lostFinding(loss)}}
		} else if p := c.patrols[a.Name]; p != nil {
			health[a.Name] = ArrayHealth{Shared: p.shared, Volumes: maps.Clone(p.findings)}
		}
	}
	return health
}

// refresh surveys the arrays, unless that was done lately. The caller holds mu.
func (c *collector) refresh() {
	if time.Since(c.surveyed) < surveyInterval {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), c.timeout)
	defer cancel()
	f := c.fleet()
	arrays := f.InService()
	for _, a := range arrays {
		// A counter that starts at 0 shows its first rise.
		c.notFound.WithLabelValues(a.Name)
		c.patrols[a.Name] = cmp.Or(c.patrols[a.Name], newPatrol())
	}
	results := wait.All(arrays, func(a *fleet.Array) []prometheus.Metric { return arrayMetrics(ctx, f.Cluster(), a, c.patrols[a.Name]) })
	c.surveyed, c.results = time.Now(), slices.Concat(results...)
}

func arrayMetrics(ctx context.Context, cluster string, a *fleet.Array, p *patrol) []prometheus.Metric {
	var metrics []prometheus.Metric
	gauge := func(desc *prometheus.Desc, value int64, labels ...string) {
		metrics = append(metrics, prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), append([]string{a.Name}, labels...)...))
	}
	capacity, findings, err := survey(ctx, a)
	if err != nil {
		klog.ErrorS(err, "Cannot survey an array", "array", a.Name)
		gauge(upDesc, 0)
		findings = []array.Finding{unreachable(err)}
	} else {
		gauge(upDesc, 1)
		p.shared = findings
	}
	if err == nil && is[array.CapacityReporter](a) {
		gauge(availableDesc, capacity.AvailableBytes)
		gauge(poolSizeDesc, capacity.TotalBytes)
		gauge(poolUsedDesc, capacity.UsedBytes)
	}
	for _, finding := range distinct(findings) {
		gauge(findingDesc, 1, findingLabels(finding)...)
	}
	if err == nil && is[array.HealthReporter](a) {
		p.advance(ctx, cluster, a)
	}
	for id, own := range p.findings {
		for _, finding := range own {
			gauge(volumeDesc, 1, append([]string{id}, findingLabels(finding)...)...)
		}
	}
	return metrics
}

func findingLabels(finding array.Finding) []string {
	return []string{strings.ToLower(healthTypes[finding.Severity].String()), strings.ToValidUTF8(finding.Reason, "?")}
}

func survey(ctx context.Context, a *fleet.Array) (array.Capacity, []array.Finding, error) {
	if err := a.VerifyNow(ctx); err != nil {
		return array.Capacity{}, nil, failed(a, "check health", err)
	}
	capacity, err := capacityOf(ctx, a, nil)
	reporter, ok := a.Backend.(array.HealthReporter)
	if err != nil || !ok {
		return capacity, spaceFindings(capacity), err
	}
	findings, err := fleet.Timed(a.Name, "Health", func() ([]array.Finding, error) { return reporter.Health(ctx) })
	return capacity, findings, failed(a, "check health", err)
}
