// Package driver puts the CSI services, their config and their servers together into one process.
package driver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/base/version"
	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/csi/seal"
	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/internal/driver/events"
	"github.com/lunar-csi/lunar/internal/driver/failover"
	"github.com/lunar-csi/lunar/internal/driver/registration"
	"github.com/lunar-csi/lunar/internal/driver/server"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/ops/doctor"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/controller"
	"github.com/lunar-csi/lunar/pkg/identity"
	"github.com/lunar-csi/lunar/pkg/node"
)

// Together these fit in a pod's default grace period of 30 seconds.
const (
	drainTimeout  = 20 * time.Second
	stopTimeout   = 3 * time.Second
	resignTimeout = 5 * time.Second
)

// Options say what to serve.
type Options struct {
	// Socket is the path of the CSI socket.
	Socket string
	// Config turns on the controller service. The caller closes it.
	Config *config.Live
	// Node turns on the node service. With a KubeletDir, the driver registers with the kubelet.
	Node *node.Config
	// SealKey is the controller's. Without it, a controller uses the key of the node in its process.
	SealKey seal.Keeper
	// SweepInterval spaces the controller's sweeps for deferred deletes; 0 turns them off.
	SweepInterval time.Duration
	// Lease, if set, keeps the controller a standby until it is held.
	Lease Lease
	// HTTPAddress, if set, is where health and metrics are served.
	HTTPAddress string
	// CheckHost, if set, is what the node runs at its start and from then on, to report on its host.
	CheckHost func(context.Context) []doctor.Check
	// Events, if set, is where changes in health are told.
	Events corev1.CoreV1Interface
	// Failover is for a controller in a cluster, which keeps the bars of earlier leaders even if it is not enabled.
	Failover *failover.Config
	// Backups, if set, reports on the claims that a schedule should back up.
	Backups *events.Backups
	// Restarts, if set, is how the node asks for the restart of pods whose volume has died.
	Restarts *failover.Requester
}

// Lease elects the one active controller.
type Lease interface {
	// Hold takes and keeps the lease until the context ends. It returns an error on losing it.
	Hold(ctx context.Context) error
	Held() bool
	Resign(ctx context.Context) error
}

// Driver is a process's CSI services.
type Driver struct {
	options      Options
	metrics      *prometheus.Registry
	grpc         *server.GRPC
	socket, http net.Listener
	controller   *controller.Service
	failover     *failover.Manager
	node         *node.Service
	host         hostMonitor
	registrar    *registration.Registrar
	stopping     atomic.Bool
}

// New builds the services and opens their sockets, which [Driver.Run] closes.
func New(options Options) (*Driver, error) {
	options.defaultSealKey()
	d := &Driver{options: options, host: hostMonitor{check: options.CheckHost}}
	d.metrics = d.newRegistry()
	d.grpc = server.NewGRPC(d.metrics, d.active)
	csi.RegisterIdentityServer(d.grpc, identity.New(identity.Config{Ready: d.active, GroupSnapshots: d.takesGroupSnapshots}))
	if options.Config != nil {
		d.controller = controller.NewReloading(options.Config.Fleet, options.SealKey)
		csi.RegisterControllerServer(d.grpc, d.controller)
		csi.RegisterGroupControllerServer(d.grpc, d.controller)
		d.metrics.MustRegister(d.controller.Collector(), fleet.Collector())
	}
	if options.Failover != nil {
		d.failover = failover.New(*options.Failover, d.controller, d.active)
		d.controller.Honor(d.failover)
		d.metrics.MustRegister(d.failover.Collector())
	}
	if options.Backups != nil {
		d.metrics.MustRegister(options.Backups)
	}
	var err error
	if options.Node != nil && options.Node.KubeletDir != "" {
		d.registrar, err = registration.New(options.Node.KubeletDir, options.Socket)
		if err != nil {
			return nil, err
		}
	}
	// The socket comes before the node, so that a second process stops before it touches the host.
	d.socket, err = server.Listen(options.Socket)
	if err != nil {
		return nil, err
	}
	err = d.addNode()
	if err == nil {
		err = d.listenHTTP()
	}
	if err != nil {
		return nil, errors.Join(err, d.socket.Close())
	}
	return d, nil
}

func (o *Options) defaultSealKey() {
	if o.SealKey != nil || o.Config == nil || o.Node == nil {
		return
	}
	nodeConfig := *o.Node
	nodeConfig.SealKeyFile = cmp.Or(nodeConfig.SealKeyFile, filepath.Join(nodeConfig.StateDir, "seal.key"))
	o.SealKey, o.Node = seal.File(nodeConfig.SealKeyFile), &nodeConfig
}

func (d *Driver) takesGroupSnapshots() bool {
	return d.options.Config == nil || slices.ContainsFunc(d.options.Config.Fleet().Arrays(), func(a *fleet.Array) bool {
		_, takes := a.Backend.(array.GroupSnapshotter)
		return takes
	})
}

func (d *Driver) addNode() (err error) {
	if d.options.Node == nil {
		return nil
	}
	d.node, err = node.New(*d.options.Node)
	if err != nil {
		return err
	}
	csi.RegisterNodeServer(d.grpc, d.node)
	d.metrics.MustRegister(d.node.Collector(), &d.host)
	return nil
}

func (d *Driver) listenHTTP() (err error) {
	if d.options.HTTPAddress == "" {
		return nil
	}
	d.http, err = net.Listen("tcp", d.options.HTTPAddress)
	if err != nil {
		return fmt.Errorf("serve health and metrics: %w: choose another --http-address", err)
	}
	return nil
}

// Run serves until the context ends, and then lets running calls finish. After a failure, such as the loss
// of the lease, it cuts them off and returns at once.
func (d *Driver) Run(ctx context.Context) error {
	// The lease must be renewed while calls drain, so the tasks outlive ctx.
	tasks := newTasks(context.WithoutCancel(ctx))
	defer tasks.cancel()
	if d.http != nil {
		web := server.NewHTTP(d.metrics, d.ready)
		defer web.Close()
		go func() { tasks.fail(web.Serve(d.http)) }()
	}
	go func() { tasks.fail(d.grpc.Serve(d.socket)) }()
	d.start(tasks)
	klog.InfoS("Serving", "driver", ids.DriverName, "version", version.String(), "socket", d.options.Socket,
		"controller", d.options.Config != nil, "node", d.node != nil)

	drained := make(chan bool, 1)
	defer context.AfterFunc(ctx, func() {
		klog.InfoS("Shutting down")
		d.stopping.Store(true)
		drained <- d.grpc.Drain(drainTimeout)
	})()
	select {
	case err := <-tasks.failed:
		d.grpc.Drain(0)
		tasks.stop()
		return err
	case idle := <-drained:
		stopped := tasks.stop()
		if !idle {
			klog.InfoS("Cut off the calls that were still running; their callers will repeat them")
		} else if stopped {
			d.resignLease(ctx)
		}
		return nil
	}
}

func (d *Driver) start(tasks *tasks) {
	if d.options.Config != nil {
		tasks.run(d.options.Config.Watch)
		d.followLosses(tasks)
	}
	if d.controller != nil && d.options.SweepInterval > 0 {
		tasks.run(func(ctx context.Context) {
			sweepWhileActive(ctx, d.options.SweepInterval, d.active, d.controller.Sweep)
		})
	}
	if d.failover != nil {
		tasks.run(d.failover.Run)
	}
	if d.options.Backups != nil {
		go d.options.Backups.Run(tasks.ctx, d.active)
	}
	if d.options.Restarts != nil {
		go d.options.Restarts.Run(tasks.ctx, d.node.Health)
	}
	if d.node != nil {
		// A stuck disk can hold this one up, so nothing waits for it.
		go d.runNode(tasks.ctx)
	}
	if d.options.Events != nil {
		d.startEvents(tasks.ctx)
	}
	if d.registrar != nil {
		tasks.run(func(ctx context.Context) { tasks.fail(d.register(ctx)) })
	}
	if d.options.Lease != nil {
		tasks.run(func(ctx context.Context) { tasks.fail(d.options.Lease.Hold(ctx)) })
	}
}

// register waits for the host, since the node's ID holds its initiator name, and a registered node gets volumes.
func (d *Driver) register(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-d.node.Prepared():
		return d.registrar.Run(ctx)
	}
}

func (d *Driver) runNode(ctx context.Context) {
	// The checks come second, or they would report the settings that are about to be installed.
	d.node.PrepareHost(ctx)
	if d.options.CheckHost != nil {
		go d.host.run(ctx)
	}
	d.node.Run(ctx)
}

// startEvents starts what nothing waits for, so that a slow API or array cannot delay a shutdown.
func (d *Driver) startEvents(ctx context.Context) {
	if d.controller != nil {
		go events.WatchArrays(ctx, d.options.Events, d.active, d.controller.Health)
	}
	if d.node != nil {
		go events.WatchNode(ctx, d.options.Events, events.Node{Name: d.options.Node.Name, Volumes: d.node.Health, Host: d.host.findings})
	}
}

func (d *Driver) resignLease(ctx context.Context) {
	if d.options.Lease == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), resignTimeout)
	defer cancel()
	if err := d.options.Lease.Resign(ctx); err != nil {
		klog.ErrorS(err, "A standby must wait for the Lease to expire")
	}
}
