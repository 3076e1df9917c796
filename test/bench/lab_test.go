//go:build bench

package bench

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

// bench is the driver in the lab.
type bench struct {
	*rig.Driver
	// dataDisk is the array's disk whose writes and flushes are counted.
	dataDisk string
}

// BenchmarkLab has one agent, with the default pool.
func BenchmarkLab(b *testing.B) {
	l := openLab(b)
	s := startDriver(b, l, startAgent(b, l, "", rig.AgentSpec{
		Name: "bench", Port: 8443, ImageMiB: 16 << 10, Disk: lab.SpareDisks[1], InitFlags: []string{"--overcommit", "10"},
	}))
	b.Run("Stage", s.stage)
	b.Run("Library", s.library)
	b.Run("Burst", s.burst)
	b.Run("Restage", s.restage)
	b.Run("Crowded", s.crowded)
	b.Run("Agent", s.agent)
}

func openLab(b *testing.B) *lab.Lab {
	l, err := lab.Open(b.Context())
	require.NoError(b, err)
	b.Cleanup(func() { assert.NoError(b, l.Close()) })
	require.NoError(b, errors.Join(rig.ResetNode(b.Context(), l.Node1), rig.ResetNode(b.Context(), l.Node2)))
	return l
}

// startAgent runs the agent of a git commit, or with none that of the checkout.
func startAgent(b *testing.B, l *lab.Lab, commit string, spec rig.AgentSpec) rig.ArrayConfig {
	var agent *rig.Agent
	var err error
	if commit == "" {
		agent, err = rig.StartAgent(b.Context(), l, spec)
	} else {
		agent, err = rig.StartAgentOf(b.Context(), l, commit, spec)
	}
	require.NoError(b, err)
	b.Cleanup(func() { assert.NoError(b, agent.Remove(context.Background())) })
	return agent.Config()
}

func startDriver(b *testing.B, l *lab.Lab, arrays ...rig.ArrayConfig) bench {
	driver, err := rig.StartWith(b.Context(), l, rig.Setup{Arrays: arrays})
	require.NoError(b, err)
	b.Cleanup(func() { assert.NoError(b, driver.Close()) })
	for _, node := range driver.Nodes() {
		// As the chart runs it, without the lab's logging.
		require.NoError(b, node.Start(b.Context(), "-v", "0"))
	}
	return bench{driver, lab.SpareDisks[0]}
}
