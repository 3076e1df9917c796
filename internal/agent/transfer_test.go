package agent

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/agent/wire"
	"github.com/lunar-csi/lunar/pkg/array"
)

func TestATransferNeverCutsOffAConnectedHost(t *testing.T) {
	f := newFixture(t)
	volume := f.volume("a")
	idle, connected := node(1), node(2)
	idle.Shared, connected.Shared, connected.IQN = true, true, "iqn.2001-04.com.example:connected"
	f.mustGrant(volume, idle)
	f.mustGrant(volume, connected)
	connections, err := f.connections(t.Context(), volume)
	require.NoError(t, err)
	require.Equal(t, []string{connected.IQN}, connections.Initiators)

	transfer := wire.Transfer{Labels: wire.Labels{Cluster: "new"}, RevokeIdle: true}
	require.ErrorIs(t, errorOf(f.transferVolume(t.Context(), volume, transfer)), array.ErrInUse)
	require.Len(t, f.target.exports, 2, "a refusal must revoke nothing")

	f.mustRevoke(volume, connected)
	for step := 1; f.crashAt(step, func() { _, _ = f.transferVolume(t.Context(), volume, transfer) }); step++ {
		o := f.state.get(volume)
		require.False(t, o.granted() && o.Labels.Cluster == "new", "the new owner sees the old one's grant after step %d", step)
	}
	require.Equal(t, transfer.Labels, f.state.get(volume).Labels)
	require.Empty(t, f.target.exports)
	f.requireConsistent()
}
