//go:build pair

// Package pair breaks an array of two hosts in every way that it must survive, under a writer that never flushes.
package pair

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

var standing = flag.Bool("standing", false, "use the pair that an earlier run has left in a standing lab")

var (
	theLab *lab.Lab
	pair   *rig.Pair
	formed bool
	driver *rig.Driver
)

func TestMain(m *testing.M) {
	code, err := run(context.Background(), m)
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAIL: the lab:", err)
		code = 1
	}
	os.Exit(code)
}

func run(ctx context.Context, m *testing.M) (code int, err error) {
	if theLab, err = lab.Open(ctx); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, theLab.Close()) }()
	if err := theLab.Array.PowerOff(ctx); err != nil {
		return 0, err
	}
	pair = rig.NewPair(theLab)
	code = m.Run()
	printPauses()
	if driver != nil {
		err = driver.Close()
	}
	return code, err
}

// begin starts a test on a pair that is in sync, and which it must leave without volumes.
func begin(t *testing.T) (active, standby *lab.VM) {
	t.Cleanup(func() {
		if t.Failed() {
			dumpPair(t)
		}
	})
	if driver == nil {
		start(t)
	}
	t.Cleanup(func() { driver.RequireClean(t) })
	return pair.Settle(t)
}

func start(t *testing.T) {
	ctx := context.Background()
	require.NoError(t, errors.Join(rig.ResetNode(ctx, theLab.Node1), rig.ResetNode(ctx, theLab.Node2)))
	switch {
	case formed:
	case *standing:
		for _, vm := range pair.VMs() {
			for _, network := range []lab.Network{lab.Management, lab.Replication} {
				// The witness has only the first.
				_ = vm.Restore(ctx, network)
			}
			require.NoError(t, errors.Join(vm.PowerOn(ctx), vm.Install(ctx, "./cmd/array-agent")))
		}
		pair.FetchCredentials(t)
	default:
		pair.Boot(t)
		pair.Form(t)
	}
	formed = true
	var err error
	driver, err = rig.StartWith(ctx, theLab, rig.Setup{Arrays: []rig.ArrayConfig{pair.Config()}})
	require.NoError(t, err)
	driver.DeleteAllVolumes(t)
	// As the chart runs it.
	require.NoError(t, driver.Node1.Start(ctx, "--install-multipath-config"))
	require.NoError(t, driver.Node1.Install(ctx, "./test/lab/cmd/scatter"))
}

func dumpPair(t *testing.T) {
	for _, vm := range pair.Hosts {
		output, err := vm.Script(context.Background(), `cat /proc/drbd; crm_mon -1 -A -f || true; journalctl --boot --lines 120 --no-hostname`)
		t.Logf("===== %s: %v\n%s", vm.Name, err, output)
	}
}

// refused runs a command that must fail, and say all these things.
func refused(t *testing.T, vm *lab.VM, argv []string, parts ...string) {
	t.Helper()
	_, err := vm.Run(t.Context(), argv...)
	exit, ok := errors.AsType[*lab.ExitError](err)
	require.True(t, ok, "%q must fail, and gave: %v", argv, err)
	assert.Equal(t, 1, exit.Status)
	for _, part := range parts {
		assert.Contains(t, exit.Stderr, part)
	}
}

func pairCommand(verb string) []string { return []string{"array-agent", "pair", verb} }

// awaitStatus waits until a host's status has all these parts.
func awaitStatus(t *testing.T, vm *lab.VM, parts ...string) {
	t.Helper()
	rig.Eventually(t, func() error {
		time.Sleep(2 * time.Second)
		status, err := vm.Run(t.Context(), "array-agent", "status")
		if slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(status, part) }) {
			return errors.Join(fmt.Errorf("the status of %s lacks one of %q:\n%s", vm.Name, parts, status), err)
		}
		t.Logf("%s:\n%s", vm.Name, status)
		return err
	})
}

// awaitFindings waits until the driver's back end gets exactly these reasons.
func awaitFindings(t *testing.T, want ...string) {
	t.Helper()
	backend := pair.Backend(t, rig.Cluster).(array.HealthReporter)
	rig.Eventually(t, func() error {
		findings, err := backend.Health(t.Context())
		var got []string
		for _, finding := range findings {
			got = append(got, finding.Reason)
		}
		if err != nil || !slices.Equal(got, want) {
			return errors.Join(fmt.Errorf("the findings are %q, not %q", got, want), err)
		}
		return nil
	})
}

func awaitReset(t *testing.T, vm *lab.VM) {
	t.Helper()
	rig.Eventually(t, func() error {
		if vm.Running() {
			return fmt.Errorf("%s has not reset itself", vm.Name)
		}
		return nil
	})
}

// cut lasts until it is mended, or the test ends.
func cut(t *testing.T, vm *lab.VM, networks ...lab.Network) (mend func()) {
	mend = func() {
		for _, network := range networks {
			require.NoError(t, vm.Restore(context.Background(), network))
		}
	}
	t.Cleanup(mend)
	for _, network := range networks {
		require.NoError(t, vm.Cut(t.Context(), network))
	}
	return mend
}
