package failover

import (
	"fmt"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/csi/reason"
)

// The reasons of the events that tell what was done.
const (
	actionFenced     = "NodeFenced"
	actionFailedOver = "FailedOver"
	actionCalledOff  = "FailoverCalledOff"
	actionRestarted  = "PodRestarted"
)

const (
	// An error's words may differ with each try.
	rewordPause = 30 * time.Second
	// Kubernetes drops an event after an hour, so what is still true is told again.
	repeatPause = 30 * time.Minute
	maxMessage  = 1000
)

// reporter tells of the manager's work in events, metrics and the log. It never waits for the API server.
type reporter struct {
	events  record.EventRecorder
	actions *prometheus.CounterVec
	lost    *prometheus.Desc

	mu     sync.Mutex
	states map[placement]state
}

type placement struct{ node, volumeID string }

type state struct {
	reason, message string
	told            time.Time
}

func newReporter() *reporter {
	r := &reporter{
		actions: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "lunar_failover_actions_total", Help: "What failover has done, counted for each volume.",
		}, []string{"action"}),
		lost:   prometheus.NewDesc("lunar_lost_node_volumes", "Volumes that a lost node still holds.", []string{"lost_node", "state"}, nil),
		states: map[placement]state{},
	}
	for _, action := range []string{actionFenced, actionFailedOver, actionCalledOff, actionRestarted} {
		r.actions.WithLabelValues(action)
	}
	return r
}

// sendEvents must come before any report.
func (r *reporter) sendEvents(api kubernetes.Interface) (stop func()) {
	// The default rate, one event in five minutes after a burst, would drop the end of a long story.
	broadcaster := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{QPS: 0.1}))
	broadcaster.StartRecordingToSink(&typedv1.EventSinkImpl{Interface: api.CoreV1().Events(metav1.NamespaceAll)})
	r.events = broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: ids.DriverName})
	return broadcaster.Shutdown
}

// takeStock forgets the volumes that no lost node holds any more.
func (r *reporter) takeStock(lost map[string]lostNode, open failovers) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for p := range r.states {
		held := slices.ContainsFunc(lost[p.node].volumes, func(v volume) bool { return v.ID == p.volumeID })
		if !held && !open.bars(p.volumeID, p.node) {
			delete(r.states, p)
		}
	}
}

// state notes how volumes on a lost node stand, and warns their claims if that is news.
func (r *reporter) state(node string, volumes []volume, why, message string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, v := range volumes {
		p := placement{node, v.ID}
		last := r.states[p]
		age := time.Since(last.told)
		if why != last.reason || message != last.message && age >= rewordPause || age >= repeatPause {
			r.states[p] = state{why, message, time.Now()}
			r.tell(v, corev1.EventTypeWarning, why, message)
		}
	}
}

func (r *reporter) hold(node lostNode, volumes []volume, why string) {
	r.state(node.name, volumes, reason.FailoverHeld, fmt.Sprintf("%s, and the volume is not failed over: %s", node, why))
}

func (r *reporter) did(volumes []volume, action, message string) {
	for _, v := range volumes {
		r.actions.WithLabelValues(action).Inc()
		r.tell(v, corev1.EventTypeNormal, action, message)
	}
}

func (r *reporter) tell(v volume, kind, why, message string) {
	message = fmt.Sprintf("%.*s", maxMessage, report.Escape(message))
	klog.InfoS("Failover", "reason", why, "volume", v.ID, "claim", v.Claim.String(), "message", message)
	if r.events != nil && v.Claim.Name != "" {
		claim := &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: v.Claim.Namespace, Name: v.Claim.Name, UID: v.Claim.UID}
		r.events.Event(claim, kind, why, message)
	}
}

func (r *reporter) warnNode(node *corev1.Node, why, message string) {
	klog.InfoS("Failover", "reason", why, "node", node.Name, "message", message)
	if r.events != nil {
		r.events.Event(&corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}, corev1.EventTypeWarning, why, message)
	}
}

var statusPrefix = regexp.MustCompile(`rpc error: code = \w+ desc = `)

// describe leaves out the gRPC code that the controller's errors carry for the sidecars.
func describe(err error) string { return statusPrefix.ReplaceAllString(err.Error(), "") }

// Describe implements prometheus.Collector.
func (r *reporter) Describe(descriptions chan<- *prometheus.Desc) {
	r.actions.Describe(descriptions)
	descriptions <- r.lost
}

// Collect implements prometheus.Collector.
func (r *reporter) Collect(metrics chan<- prometheus.Metric) {
	r.actions.Collect(metrics)
	type series struct{ node, state string }
	counts := map[series]float64{}
	r.mu.Lock()
	for p, s := range r.states {
		counts[series{p.node, s.reason}]++
	}
	r.mu.Unlock()
	for s, count := range counts {
		metrics <- prometheus.MustNewConstMetric(r.lost, prometheus.GaugeValue, count, s.node, s.state)
	}
}
