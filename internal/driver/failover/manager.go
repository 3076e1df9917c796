// Package failover takes volumes and their pods off a lost node, and restarts a pod whose volume has died.
// It runs in the active controller. See docs/using/failover.md.
package failover

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/base/keylock"
	"github.com/lunar-csi/lunar/internal/csi/reason"
	"github.com/lunar-csi/lunar/pkg/controller"
)

const (
	// roundPause spaces the looks at the caches, which cost the API server nothing.
	roundPause = time.Second
	// askPause spaces the questions to the API server and the arrays about what has to wait.
	askPause = 5 * time.Second
)

// Config is what a [Manager] is built from.
type Config struct {
	// API is for single requests, and Watcher for watches, which must have no time limit.
	API, Watcher kubernetes.Interface
	// Namespace is the driver's own.
	Namespace string
	// Events tells claims what is done, or why not.
	Events bool
	// Enabled lets the manager act. Without it, it only reports, and keeps the bars that it finds.
	Enabled bool
	// Grace is how long a node must be not ready. ConnectedGrace takes its place while the node may
	// still be connected to an array.
	Grace, ConnectedGrace time.Duration
}

// Arrays is what a failover needs of the controller service.
type Arrays interface {
	Presence(ctx context.Context, volumeID, nodeID string) (controller.Presence, error)
	Fence(ctx context.Context, volumeID, nodeID string) error
	// Lost goes by what ReadLosses has last read.
	Lost(volumeID string) bool
	ReadLosses(ctx context.Context) error
}

// Manager watches for lost nodes and dead volumes. It is a [controller.Bars].
type Manager struct {
	config  Config
	arrays  Arrays
	active  func() bool
	journal *journal
	cache   *caches
	report  *reporter
	lag     time.Duration

	workers sync.WaitGroup
	busy    keylock.Set
	// nodeWrites keeps the workers from spoiling each other's changes to one Node.
	nodeWrites keylock.Set
	restarts   *flowcontrol.Backoff
	// doubted holds, by a failover's key, when its node last may have been connected.
	doubted sync.Map
	// answered holds the names of the nodes' requests for a restart that need no more work.
	answered sync.Map
}

// New contacts nothing. The manager acts only while active reports true.
func New(config Config, arrays Arrays, active func() bool) *Manager {
	return &Manager{
		config: config, arrays: arrays, active: active,
		journal:  newJournal(config),
		cache:    newCaches(config),
		report:   newReporter(),
		lag:      lagTime,
		restarts: flowcontrol.NewBackOff(firstRestartPause, longestRestartPause),
	}
}

// Collector returns the manager's metrics.
func (m *Manager) Collector() prometheus.Collector { return m.report }

// Barred implements [controller.Bars]. Its first call reads the bars that earlier leaders left.
func (m *Manager) Barred(ctx context.Context, volumeID, node string) (bool, error) {
	all, err := m.journal.known(ctx)
	return all.bars(volumeID, node), err
}

// Run returns once the context has ended and all work has stopped.
func (m *Manager) Run(ctx context.Context) {
	for !m.active() {
		if !pause(ctx, roundPause) {
			return
		}
	}
	if m.config.Events {
		defer m.report.sendEvents(m.config.API)()
	}
	defer m.workers.Wait()
	if !m.cache.start(ctx) {
		return
	}
	for ok := true; ok; ok = pause(ctx, roundPause) {
		if err := m.round(ctx); err != nil && ctx.Err() == nil {
			klog.ErrorS(err, "Cannot look for lost nodes")
			pause(ctx, askPause)
		}
	}
}

func (m *Manager) round(ctx context.Context) error {
	if !m.active() {
		return nil
	}
	all, err := m.journal.current(ctx, m.config.Enabled)
	if err != nil {
		return err
	}
	for key, f := range all {
		if f.released() {
			m.liftIfSafe(ctx, f)
		} else {
			m.start(ctx, "failover "+key, func(ctx context.Context) { m.carryOut(ctx, key) })
		}
	}
	lost, open := m.cache.lostNodes(), all.underWay()
	m.report.takeStock(lost, open)
	m.forgetDoubts()
	for _, node := range lost {
		m.watchOver(ctx, node, open)
	}
	if m.config.Enabled {
		m.answerRestartRequests(ctx, open)
		m.removeSpentTaints(ctx)
	} else {
		m.reportSpentTaints(ctx)
	}
	return nil
}

// watchOver decides, from the caches alone, whether a lost node is due for a closer look.
func (m *Manager) watchOver(ctx context.Context, node lostNode, open failovers) {
	volumes := open.unbarred(node.name, node.volumes)
	switch {
	case len(volumes) == 0:
	case !m.config.Enabled:
		m.report.state(node.name, volumes, reason.NodeLost, fmt.Sprintf(
			"%s, and holds the volume. Automatic failover is off: bring the node back, or run csi-driver explain on this claim", node))
	case !node.lostFor(m.config.Grace):
		m.report.state(node.name, volumes, reason.NodeLost, fmt.Sprintf("%s, and holds the volume. Failover waits %s for it", node, m.config.Grace))
	case !node.deleted && m.cache.manyNodesLost():
		m.report.hold(node, volumes, "most nodes are not ready or only just back, which is likelier the control plane's fault")
	default:
		m.start(ctx, "survey "+node.name, func(ctx context.Context) {
			m.survey(ctx, node)
			pause(ctx, askPause)
		})
	}
}

// start runs work in the background, unless work of that name still runs. So a slow array holds up only its own volumes.
func (m *Manager) start(ctx context.Context, name string, work func(context.Context)) {
	done, free := m.busy.TryLock(name)
	if !free {
		return
	}
	m.workers.Go(func() {
		defer done()
		work(ctx)
	})
}

// pause reports false if the context has ended.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
	return ctx.Err() == nil
}
