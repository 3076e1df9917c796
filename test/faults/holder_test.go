//go:build faults

package faults

import (
	"context"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/lunar-csi/lunar/test/lab/rig"
)

// A container that mounts the host's root without propagation, as monitoring agents do, keeps such a copy.
func TestAHolderInAnotherMountNamespaceIsNamed(t *testing.T) {
	suite.Begin(t)
	node := suite.Node1
	v := mounted(t, node, rig.Claim{})
	pid := rig.Sh(t, node.VM, `unshare --mount --propagation private sleep 600 </dev/null >/dev/null 2>&1 & echo $!`)
	release := sync.OnceFunc(func() { _, _ = node.Script(context.Background(), `kill "$1"`, pid) })
	defer release()
	awaitOutput(t, node.VM, "sleep", "cat /proc/"+pid+"/comm")

	require.NoError(t, v.Unpublish(node))
	rig.RequireCode(t, v.Unstage(node), codes.FailedPrecondition, "process "+pid+` ("sleep") has it mounted at`, "in namespace mnt:[")
	release()
	require.NoError(t, v.Unstage(node))
}
