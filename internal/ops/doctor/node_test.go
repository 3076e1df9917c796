package doctor

import (
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestANodeTriesThePortalsThatItIsTold(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	routes := []Route{{Array: "san1", Portals: []string{listener.Addr().String()}}}
	portal := func() Check {
		checks := Node(t.Context(), HostOptions{}, routes)
		return checks[slices.IndexFunc(checks, func(c Check) bool { return c.Name == CheckPortal })]
	}
	assert.Equal(t, pass("array san1: %s accepts connections", listener.Addr()).named(CheckPortal), portal())
	require.NoError(t, listener.Close())
	assert.Equal(t, Failed, portal().Status)
}
