// Package rig puts Lunar into a lab: agents on the array, a controller on the host and a node plugin on each
// node, with the steps that the kubelet and the sidecars would take.
package rig

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/lunar-csi/lunar/test/lab"
)

const (
	// Cluster is the name that the controller marks its volumes with.
	Cluster = "lab"
	// MountRoot holds every staging and target path on the nodes.
	MountRoot = "/var/lib/lunar-test"
	// NodeDaemon is the node plugin's name among a node's daemons.
	NodeDaemon = "csi-driver"

	nodeMetrics       = "127.0.0.1:9808"
	nodeSocket        = "/run/lunar.sock"
	controllerProcess = lab.Process("csi-controller")
	callTimeout       = 5 * time.Minute
)

// Driver is a running controller and its two nodes.
type Driver struct {
	Lab          *lab.Lab
	Controller   csi.ControllerClient
	Groups       csi.GroupControllerClient
	Node1, Node2 *Node
	// ControllerSocket is on the host.
	ControllerSocket string

	arrays  []ArrayConfig
	dir     string
	argv    []string
	closers []io.Closer
}

// Node is the node plugin of one machine.
type Node struct {
	*lab.VM
	CSI csi.NodeClient
	// ID is what the plugin reported when it last started.
	ID string
	// Socket is the plugin's socket, forwarded to the host.
	Socket string
}

// ArrayConfig is one entry of the controller's arrays.
type ArrayConfig struct {
	Name string
	// YAML is the whole entry, in flow style: {name: a, type: linux, ...}.
	YAML string
}

// Setup says what a driver is started with.
type Setup struct {
	// Arrays holds at least one array. Claims that name none go to the first.
	Arrays []ArrayConfig
}

// StartWith runs the driver.
func StartWith(ctx context.Context, l *lab.Lab, setup Setup) (d *Driver, err error) {
	d = &Driver{Lab: l, arrays: setup.Arrays}
	if d.dir, err = os.MkdirTemp("", "lunar-rig"); err != nil {
		return nil, err
	}
	if err := d.startController(ctx); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	if d.Node1, err = d.connect(l.Node1); err == nil {
		d.Node2, err = d.connect(l.Node2)
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	var group errgroup.Group
	for _, node := range d.Nodes() {
		group.Go(func() error { return node.install(ctx) })
	}
	if err := group.Wait(); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// Nodes returns both nodes.
func (d *Driver) Nodes() []*Node { return []*Node{d.Node1, d.Node2} }

func (d *Driver) startController(ctx context.Context) error {
	binary, err := d.Lab.Program(ctx, "./cmd/csi-driver")
	if err != nil {
		return err
	}
	if err := d.writeConfig(d.arrays); err != nil {
		return err
	}
	d.ControllerSocket = filepath.Join(d.dir, "controller.sock")
	d.argv = []string{
		binary, "serve", "--role", "controller", "--endpoint", "unix://" + d.ControllerSocket, "--config", d.ConfigFile(),
		"--state-dir", filepath.Join(d.dir, "state"), "-v", "5",
	}
	conn, err := d.dial(d.ControllerSocket)
	if err != nil {
		return err
	}
	d.Controller, d.Groups = csi.NewControllerClient(conn), csi.NewGroupControllerClient(conn)
	return d.RestartController(ctx)
}

// ConfigFile is the controller's, on the host.
func (d *Driver) ConfigFile() string { return filepath.Join(d.dir, "config.yaml") }

func (d *Driver) writeConfig(arrays []ArrayConfig) error {
	config := "cluster: " + Cluster + "\narrays:\n"
	for _, a := range arrays {
		config += "  - " + a.YAML + "\n"
	}
	return os.WriteFile(d.ConfigFile(), []byte(config), 0o600)
}

// UseArrays gives the controller more arrays for the length of one test, at whose end they must be empty.
func (d *Driver) UseArrays(t testing.TB, more ...ArrayConfig) {
	t.Helper()
	use := func(arrays []ArrayConfig) {
		require.NoError(t, d.writeConfig(arrays))
		require.NoError(t, d.RestartController(context.Background()))
	}
	t.Cleanup(func() {
		defer func() {
			use(d.arrays)
			// A later test may give one of these names to a new array.
			for _, a := range more {
				require.NoError(t, os.RemoveAll(filepath.Join(d.dir, "state", "serials", Cluster, a.Name+".json")))
			}
		}()
		if t.Failed() {
			t.Log("the controller's log:\n" + d.ControllerLog(t))
			return
		}
		d.RequireClean(t)
	})
	use(slices.Concat(d.arrays, more))
}

// RestartController kills the controller, starts it again and waits until it answers.
func (d *Driver) RestartController(ctx context.Context) error {
	if err := errors.Join(controllerProcess.Kill(ctx), controllerProcess.Start(d.argv...)); err != nil {
		return err
	}
	_, err := Retry(ctx, Bind(d.Controller.ControllerGetCapabilities, &csi.ControllerGetCapabilitiesRequest{}))
	return err
}

// ControllerLog returns all that the controller has printed.
func (d *Driver) ControllerLog(t testing.TB) string {
	t.Helper()
	text, err := os.ReadFile(controllerProcess.LogFile())
	require.NoError(t, err)
	return string(text)
}

func (d *Driver) dial(socket string) (*grpc.ClientConn, error) {
	quickly := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.5, MaxDelay: time.Second}
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: quickly, MinConnectTimeout: time.Minute}))
	if err == nil {
		d.closers = append(d.closers, conn)
	}
	return conn, err
}

func (d *Driver) connect(vm *lab.VM) (*Node, error) {
	node := &Node{VM: vm, Socket: filepath.Join(d.dir, vm.Name+".sock")}
	forward, err := vm.Forward(node.Socket, "unix", nodeSocket)
	if err != nil {
		return nil, err
	}
	d.closers = append(d.closers, forward)
	conn, err := d.dial(node.Socket)
	node.CSI = csi.NewNodeClient(conn)
	return node, err
}

// Close stops the driver.
func (d *Driver) Close() error {
	ctx := context.Background()
	failures := []error{controllerProcess.Kill(ctx)}
	for _, closer := range d.closers {
		failures = append(failures, closer.Close())
	}
	if d.Lab.Joined() {
		for _, vm := range d.Lab.Nodes() {
			failures = append(failures, vm.StopDaemon(ctx, NodeDaemon))
		}
	}
	return errors.Join(append(failures, os.RemoveAll(d.dir))...)
}

// RequireClean fails the test unless the nodes and the arrays hold nothing.
func (d *Driver) RequireClean(t testing.TB) {
	t.Helper()
	ctx := context.WithoutCancel(t.Context())
	for _, node := range d.Nodes() {
		require.NoError(t, CheckNodeClean(ctx, node.VM))
	}
	volumes, err := d.Controller.ListVolumes(ctx, &csi.ListVolumesRequest{})
	require.NoError(t, err)
	require.Empty(t, volumes.GetEntries(), "volumes left on the arrays")
	snapshots, err := d.Controller.ListSnapshots(ctx, &csi.ListSnapshotsRequest{})
	require.NoError(t, err)
	require.Empty(t, snapshots.GetEntries(), "snapshots left on the arrays")
}

func (n *Node) install(ctx context.Context) error {
	if err := errors.Join(n.Install(ctx, "./cmd/csi-driver"), n.Install(ctx, "./test/lab/cmd/scribe")); err != nil {
		return err
	}
	return n.Start(ctx)
}

// ResetNode stops the node plugin of an earlier run, and removes by force whatever that run left.
func ResetNode(ctx context.Context, vm *lab.VM) error {
	if err := errors.Join(vm.RemoveDaemon(ctx, NodeDaemon), vm.RemoveDaemon(ctx, writerDaemon)); err != nil {
		return err
	}
	_, err := vm.Script(ctx, resetScript, StateDir, MountRoot, vm.Guest().ISCSIDatabase())
	return err
}

// Start runs the node plugin, in place of any that runs, with these flags beside the usual ones.
func (n *Node) Start(ctx context.Context, flags ...string) error {
	return n.start(ctx, append(n.command(), flags...))
}

// StartUnder is Start through a script, which gets these arguments and then the plugin's command line.
func (n *Node) StartUnder(ctx context.Context, script string, args ...string) error {
	return n.start(ctx, lab.Shell(script, append(args, n.command()...)...))
}

func (n *Node) command() []string {
	return []string{
		"csi-driver", "serve", "--role", "node", "--endpoint", "unix://" + nodeSocket, "--node-name", n.Name,
		"--state-dir", StateDir, "--http-address", nodeMetrics, "-v", "5",
	}
}

func (n *Node) start(ctx context.Context, argv []string) error {
	if err := n.StartDaemon(ctx, lab.Daemon{Name: NodeDaemon, Argv: argv}); err != nil {
		return err
	}
	info, err := Retry(ctx, Bind(n.CSI.NodeGetInfo, &csi.NodeGetInfoRequest{}))
	n.ID = info.GetNodeId()
	return err
}

// Restart is Start for the length of one test.
func (n *Node) Restart(t testing.TB, flags ...string) {
	t.Helper()
	require.NoError(t, n.Start(t.Context(), flags...))
	t.Cleanup(func() { require.NoError(t, n.Start(context.Background())) })
}

// Metrics returns what the node plugin serves to Prometheus.
func (n *Node) Metrics(t testing.TB) string {
	t.Helper()
	client := &http.Client{Transport: &http.Transport{DialContext: n.DialContext, DisableKeepAlives: true}, Timeout: callTimeout}
	response, err := client.Get("http://" + nodeMetrics + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(text)
}

// CutForTest cuts the node off these networks, until the test ends or they are restored.
func (n *Node) CutForTest(t testing.TB, networks ...lab.Network) {
	t.Helper()
	for _, network := range networks {
		require.NoError(t, n.Cut(t.Context(), network))
		t.Cleanup(func() { require.NoError(t, n.Restore(context.Background(), network)) })
	}
}

// Initiator returns a machine's IQN, after starting iscsid if that has yet to make one.
func Initiator(t testing.TB, vm *lab.VM) string {
	t.Helper()
	return Sh(t, vm, `grep -q ^InitiatorName= "$1" || lab-daemon start iscsid; sed -n 's/^InitiatorName=//p' "$1"`,
		"/etc/iscsi/initiatorname.iscsi")
}

// Records returns the directory of open-iscsi's node records.
func (n *Node) Records() string { return n.Guest().ISCSIDatabase() + "/nodes" }

// Sh runs a bash script on a machine, requires it to succeed, and returns its trimmed output.
func Sh(t testing.TB, vm *lab.VM, script string, args ...string) string {
	t.Helper()
	output, err := vm.Script(context.WithoutCancel(t.Context()), script, args...)
	require.NoError(t, err, "on %s: %s %q", vm.Name, script, args)
	return strings.TrimSpace(output)
}
