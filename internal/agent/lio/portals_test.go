package lio

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestListenAddresses(t *testing.T) {
	local := []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}
	for _, c := range []struct{ portals, others, want string }{
		{"192.0.2.1:3260 [2001:db8::1]:3260", "192.0.2.1:3260", "192.0.2.1:3260 [2001:db8::1]:3260"},
		{"192.0.2.1:3260 san.example.com:3260", "192.0.2.1:3260", "192.0.2.1:3260 [2001:db8::1]:3260"},
		{"192.0.2.1:3260 san.example.com:3260", "0.0.0.0:3260", "0.0.0.0:3260"},
		{"192.0.2.1:3261", "[::0]:3260", "192.0.2.1:3261"},
	} {
		require.Equal(t, strings.Fields(c.want), listenAddresses(strings.Fields(c.portals), strings.Fields(c.others), local))
	}
}
