package lio

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/agent"
)

func TestWithdrawEndsTheSessionsBeforeAnyLUNGoes(t *testing.T) {
	tree := newFakeConfigfs(t)
	exports := []agent.Export{directOn(0, exportOf(volume1, nodeA, 1)), exportOf(volume2, nodeB, 2)}
	tree.restored(t, logins, exports...)
	// As in after-stop, this process knows only what the kernel shows.
	target := New("array", nil, nil)
	target.devices = tree

	realSessions := hostSessions
	t.Cleanup(func() { hostSessions = realSessions })
	hostSessions = configPath(t.TempDir())
	own := hostSessions.at("session1")
	require.NoError(t, os.Mkdir(string(own), 0o700))
	require.NoError(t, os.WriteFile(string(own.at("targetname")), []byte("array:1\n"), 0o600))
	require.ErrorContains(t, target.WithdrawForShutdown(), "its own array")
	assert.NotEmpty(t, target.globTargets("np/*"))
	require.NoError(t, os.RemoveAll(string(own)))

	tree.refused = "enable=0"
	require.Error(t, target.Withdraw())
	assert.Len(t, target.Survey().Exports, len(exports))
	assert.Empty(t, target.globTargets("np/*"))

	tree.refused, tree.changes = "", nil
	require.NoError(t, target.Withdraw())
	assert.Equal(t, "write "+portalGroup+"enable=0", tree.changes[0])
	assert.Empty(t, target.backstores())
	assert.Empty(t, tree.Opened())

	assert.Len(t, tree.restored(t, logins, exports...).Survey().Exports, len(exports))
}
