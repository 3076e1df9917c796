// Package conform runs the two contract suites against what a rig has put into the lab.
package conform

import (
	"context"
	"path"
	"strings"
	"testing"

	csisanity "github.com/kubernetes-csi/csi-test/v5/pkg/sanity"

	"github.com/lunar-csi/lunar/pkg/array/arraytest"
	"github.com/lunar-csi/lunar/test/lab/rig"
	"github.com/lunar-csi/lunar/test/sanity"
)

// Agent runs arraytest.
func Agent(t *testing.T, agent *rig.Agent) {
	const guard = "deletionProtection"
	arraytest.Run(t, agent.Backend(t, "first"), arraytest.Options{
		Cluster: "first", Other: agent.Backend(t, "second"),
		BadModify: map[string]string{guard: "maybe"},
		Protect:   map[string]string{guard: "true"}, Unprotect: map[string]string{guard: "false"},
	})
}

// Driver runs csi-sanity on the first node, with these class parameters. A process can do that once.
func Driver(t *testing.T, driver *rig.Driver, parameters map[string]string) {
	node := driver.Node1
	config := sanity.Config(node.Socket)
	config.ControllerAddress = driver.ControllerSocket
	config.TestVolumeParameters = parameters
	config.TargetPath, config.StagingPath = path.Join(rig.MountRoot, "target"), path.Join(rig.MountRoot, "staging")
	// The driver leaves these two directories empty, so they are made once and not for each of the specs.
	rig.Sh(t, node.VM, `mkdir -p "$@"`, config.TargetPath, config.StagingPath)
	config.CreateTargetDir = func(dir string) (string, error) { return dir, nil }
	config.RemoveTargetPath = func(string) error { return nil }
	config.CreateStagingDir, config.RemoveStagingPath = config.CreateTargetDir, config.RemoveTargetPath
	config.CheckPath = func(path string) (csisanity.PathKind, error) {
		kind, err := node.Script(context.Background(), `if [[ -f $1 ]]; then echo file; elif [[ -d $1 ]]; then echo directory
			elif [[ -e $1 ]]; then echo other; else echo not_found; fi`, path)
		return csisanity.PathKind(strings.TrimSpace(kind)), err
	}
	sanity.Run(t, config)
	rig.Sh(t, node.VM, `rmdir "$@"`, config.TargetPath, config.StagingPath)
}
