//go:build lab

package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/test/lab/conform"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

func TestAgentConformance(t *testing.T) {
	for _, agent := range []*rig.Agent{suite.Thin, suite.Files} {
		t.Run(agent.Name, func(t *testing.T) {
			suite.Lab.DumpOnFailure(t)
			conform.Agent(t, agent)
			rig.Eventually(t, func() error { return agent.CheckClean(t.Context()) })
		})
	}
}

func TestSanity(t *testing.T) {
	suite.Begin(t)
	conform.Driver(t, suite.Driver, rig.OnFiles())
}

func TestSelftestOverISCSI(t *testing.T) {
	suite.Begin(t)
	node := suite.Node2
	for name, hostFile := range map[string]string{"ca.crt": suite.Thin.CAFile, "token": suite.Thin.TokenFile} {
		require.NoError(t, node.Copy(t.Context(), hostFile, "/run/selftest/"+name))
	}
	config := fmt.Sprintf("cluster: %s\narrays: [{name: thin, type: linux, endpoint: %q, caFile: /run/selftest/ca.crt, tokenFile: /run/selftest/token}]",
		rig.Cluster, suite.Thin.Endpoint)
	require.NoError(t, node.WriteFile(t.Context(), "/run/selftest/config.yaml", []byte(config), 0o600))
	assert.Contains(t, rig.Sh(t, node.VM, `csi-driver selftest --config /run/selftest/config.yaml`), "Passed")
}
