package rig

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/linux"
	"github.com/lunar-csi/lunar/test/lab"
)

// AgentSpec describes an agent on the array machine. Several can run at once.
// At most one of ImageMiB, Device and ThinPoolMiB is set. With none, the pool is a directory on ext4.
type AgentSpec struct {
	// Name is the array's name in the driver's config.
	Name string
	// Port is for the REST API, and is each agent's own.
	Port int
	// ImageMiB is the size of the pool that init makes by default, in an image file.
	ImageMiB int
	// Device is a blank disk for init --device, such as one of lab.SpareDisks.
	Device string
	// ThinPoolMiB is the size of an LVM thin pool.
	ThinPoolMiB int
	// Disk, if set, is a blank disk for the thin pool, or for the ext4 that holds the image or the directory.
	// Otherwise these share the array's data disk or its root filesystem.
	Disk string
	// Portals default to the array's IPv4 address on each data network.
	Portals []string
	// InitFlags go to array-agent init, beside those that the above imply.
	InitFlags []string
}

// Agent is a running agent. It starts again whenever the array boots.
type Agent struct {
	AgentSpec
	// Endpoint is reachable from the guests, and from the host through the lab's DialContext or a lab.Process.
	Endpoint string
	// CAFile and TokenFile are on the host.
	CAFile, TokenFile string

	lab     *lab.Lab
	program string
}

// Daemon is the agent's name among the array's daemons.
func (s AgentSpec) Daemon() string { return "agent-" + s.Name }

func (s AgentSpec) dir() string { return "/srv/agents/" + s.Name }

// StartAgent sets an empty agent up as a user would, in place of any of its name.
func StartAgent(ctx context.Context, l *lab.Lab, spec AgentSpec) (*Agent, error) {
	if err := l.Array.Install(ctx, "./cmd/array-agent"); err != nil {
		return nil, err
	}
	return startAgent(ctx, l, spec, "array-agent")
}

// StartAgentOf is StartAgent with the program of a git commit, which runs beside the checkout's agents.
func StartAgentOf(ctx context.Context, l *lab.Lab, commit string, spec AgentSpec) (*Agent, error) {
	binary, err := lab.BuildCommit(ctx, commit, "./cmd/array-agent")
	if err != nil {
		return nil, err
	}
	program := "/usr/local/bin/array-agent-" + commit
	if err := l.Array.Copy(ctx, binary, program); err != nil {
		return nil, err
	}
	return startAgent(ctx, l, spec, program)
}

func startAgent(ctx context.Context, l *lab.Lab, spec AgentSpec, program string) (*Agent, error) {
	vm, hostDir := l.Array, filepath.Join(lab.Dir, spec.Daemon())
	a := &Agent{
		AgentSpec: spec, lab: l, program: program,
		Endpoint: "https://" + net.JoinHostPort(vm.IP(lab.Management), strconv.Itoa(spec.Port)),
		CAFile:   filepath.Join(hostDir, "ca.crt"), TokenFile: filepath.Join(hostDir, "token"),
	}
	if len(a.Portals) == 0 {
		a.Portals = []string{vm.IP(lab.PathA), vm.IP(lab.PathB)}
	}
	if l.Joined() {
		if err := a.Remove(ctx); err != nil {
			return nil, err
		}
	}
	if err := os.MkdirAll(hostDir, 0o700); err != nil {
		return nil, err
	}
	if err := a.setUp(ctx); err != nil {
		return nil, fmt.Errorf("set agent %s up: %w", a.Name, err)
	}
	argv := []string{a.program, "serve", "--config-dir", a.dir() + "/config", "-v", "4"}
	if err := vm.StartDaemon(ctx, lab.Daemon{Name: a.Daemon(), Argv: argv, AtBoot: true}); err != nil {
		return nil, err
	}
	return a, a.AwaitReady(ctx)
}

func (a *Agent) setUp(ctx context.Context) error {
	vm := a.lab.Array
	poolFlags, err := a.preparePool(ctx)
	if err != nil {
		return err
	}
	argv := slices.Concat([]string{
		a.program, "init", "--name", a.Name, "--config-dir", a.dir() + "/config", "--state-dir", a.dir() + "/state",
		"--listen", ":" + strconv.Itoa(a.Port), "--portal", strings.Join(a.Portals, ","),
		"--cert-name", vm.IP(lab.Management), "--cert-name", "127.0.0.1",
	}, poolFlags, a.InitFlags)
	if _, err := vm.Run(ctx, argv...); err != nil {
		return err
	}
	if err := a.linkPool(ctx); err != nil {
		return err
	}
	if err := a.fetchCredentials(ctx, vm, a.dir()+"/config"); err != nil {
		return err
	}
	// What was just installed must outlast a power cut.
	_, err = vm.Run(ctx, "sync")
	return err
}

func (a *Agent) fetchCredentials(ctx context.Context, vm *lab.VM, configDir string) error {
	for guestFile, hostFile := range map[string]string{"tls.crt": a.CAFile, "token": a.TokenFile} {
		content, err := vm.Run(ctx, "cat", path.Join(configDir, guestFile))
		if err = cmp.Or(err, os.WriteFile(hostFile, []byte(content), 0o600)); err != nil {
			return err
		}
	}
	return nil
}

// Config returns the agent's entry for a controller on the host.
func (a *Agent) Config() ArrayConfig {
	entry := fmt.Sprintf("{name: %s, type: linux, endpoint: %q, caFile: %q, tokenFile: %q}", a.Name, a.Endpoint, a.CAFile, a.TokenFile)
	return ArrayConfig{Name: a.Name, YAML: entry}
}

// AwaitReady waits until the agent accepts connections, which it does once its exports are restored.
func (a *Agent) AwaitReady(ctx context.Context) error {
	return poll(ctx, func(ctx context.Context) error {
		conn, err := a.dial(ctx)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func (a *Agent) dial(ctx context.Context) (net.Conn, error) {
	return a.lab.DialContext(ctx, "tcp", strings.TrimPrefix(a.Endpoint, "https://"))
}

// Remove stops the agent and deletes all that it has, by force.
func (a *Agent) Remove(ctx context.Context) error {
	if err := a.lab.Array.RemoveDaemon(ctx, a.Daemon()); err != nil {
		return err
	}
	if _, err := a.lab.Array.Script(ctx, removeAgentScript, a.dir()); err != nil {
		return err
	}
	return a.removePool(ctx)
}

// CheckClean fails, listing them, if the agent has any volume, snapshot, export or grant left.
func (a *Agent) CheckClean(ctx context.Context) error {
	output, err := a.lab.Array.Script(ctx, agentLeftoversScript, a.dir(), a.Name)
	if output = strings.TrimSpace(output); err == nil && output != "" {
		return fmt.Errorf("array %s is not clean:\n%s", a.Name, output)
	}
	return err
}

// Sh is the package's Sh on the array's machine. The script has the agent's target portal group in $tpg,
// and a function bytes that prints the path of a volume's bytes from its handle.
func (a *Agent) Sh(t testing.TB, script string, args ...string) string {
	t.Helper()
	return Sh(t, a.lab.Array, agentPrelude+script, append([]string{a.dir()}, args...)...)
}

// Backend returns a back end for the agent that works from this process.
func (a *Agent) Backend(t testing.TB, cluster string) array.Array {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go relay(listener, copyAll, a.dial)

	settings := fmt.Sprintf(`{"endpoint": "https://%s", "caFile": %q, "tokenFile": %q}`, listener.Addr(), a.CAFile, a.TokenFile)
	backend, err := linux.New(array.Options{
		Name: a.Name, Cluster: cluster, Decode: func(into any) error { return json.Unmarshal([]byte(settings), into) },
	})
	require.NoError(t, err)
	return backend
}
