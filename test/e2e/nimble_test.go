//go:build lab

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/ids"
	"github.com/lunar-csi/lunar/internal/lab/rig"
	"github.com/lunar-csi/lunar/internal/sim/nimblesim"
)

// The API is simulated; the initiators, the targets and the data are real.
func TestNimbleClaimOfADorydUser(t *testing.T) {
	const description, policy, folder = "Volume provisioned by doryd : Nimble SQLServer DATA KUB", "SQL Server", "kub-SQLDATA"
	suite.Begin(t)
	sim := nimblesim.New(rig.NewPlane(t, suite.Lab), nimblesim.Options{Folders: []string{folder}})
	server, passwordFile := rig.Serve(t, suite.Lab, sim), filepath.Join(t.TempDir(), "password")
	require.NoError(t, os.WriteFile(passwordFile, []byte(nimblesim.Password), 0o600))
	suite.UseArrays(t, rig.ArrayConfig{Name: "nimble", YAML: fmt.Sprintf(
		"{name: nimble, type: nimble, endpoint: %q, caFile: %q, username: %s, passwordFile: %q}",
		server.Endpoint, server.CAFile, nimblesim.Username, passwordFile)})

	v := suite.Create(t, rig.Claim{SizeMiB: 50 << 10, Parameters: map[string]string{
		"array": "nimble", "description": description, "perfPolicy": policy, "folder": folder,
	}})
	mount := func(node *rig.Node) {
		v.Mount(t, node)
		require.Equal(t, 2, v.Paths(t, node))
		host, err := ids.ParseNodeID(node.ID)
		require.NoError(t, err)
		view, _ := sim.Volume(v.Handle())
		assert.Equal(t, []string{host.IQN}, view.Initiators())
		assert.Equal(t, []any{int64(50 << 30), description, policy, folder}, []any{view.SizeBytes, view.Description, view.Policy, view.Folder})
	}
	mount(suite.Node1)
	assert.Greater(t, v.SizeOn(t, suite.Node1), int64(48<<30))
	written := v.Fill(t, suite.Node1)
	v.Unmount(t, suite.Node1)

	mount(suite.Node2)
	assert.Equal(t, written, v.Checksum(t, suite.Node2))
}
