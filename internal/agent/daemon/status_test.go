package daemon

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/agent"
)

func TestEachTokenOpensOnlyItsOwn(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, tokenFile), []byte("full"), 0o600))
	handler := newHandler(dir, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
		func(context.Context) (agent.Overview, error) { return agent.Overview{}, nil })
	opened := func(token string) (paths []string) {
		for _, path := range []string{"/v1/volumes", overviewPath, "/metrics"} {
			request, reply := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
			request.Header.Set("Authorization", "Bearer "+token)
			handler.ServeHTTP(reply, request)
			if reply.Code != http.StatusUnauthorized {
				paths = append(paths, path)
			}
		}
		return paths
	}
	require.Empty(t, opened(""))
	require.Len(t, opened("full"), 3, "a host that the first release set up has one token")

	require.NoError(t, os.WriteFile(filepath.Join(dir, metricsTokenFile), []byte("scrape\r\n"), 0o600))
	require.Empty(t, opened(""))
	require.Equal(t, []string{"/metrics"}, opened("scrape"))
	require.Equal(t, []string{"/v1/volumes", overviewPath}, opened("full"))
}

func setUpOnLoopback(t *testing.T) (Setup, net.Listener) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	setup := Setup{Name: "san1", ConfigDir: t.TempDir(), CertNames: []string{"san.invalid"}, Config: Config{
		Listen: listener.Addr().String(), StateDir: t.TempDir(), Directory: t.TempDir(), Overcommit: 1, Portals: []string{"192.0.2.1"},
	}}
	require.NoError(t, setup.Complete(t.Context()))
	_, err = setup.Init(t.Context())
	require.NoError(t, err)
	return setup, listener
}

func TestAnAgentHasStartedOnlyOnceItAnswers(t *testing.T) {
	setup, listener := setUpOnLoopback(t)
	// Until something serves, the listener is another program that holds the port.
	impatient, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.ErrorContains(t, setup.awaitServing(impatient), "journalctl --unit array-agent.service")

	serveMock(t, setup.ConfigDir, http.NotFoundHandler(), listener)
	require.NoError(t, setup.awaitServing(t.Context()))
}

func TestStatusReachesTheAgentWhateverItsName(t *testing.T) {
	setup, listener := setUpOnLoopback(t)
	serveMock(t, setup.ConfigDir, http.NotFoundHandler(), listener)

	var out strings.Builder
	require.NoError(t, Status(t.Context(), setup.ConfigDir, &out))
	require.Contains(t, out.String(), "Array 0123456789abcdef")
	require.Contains(t, out.String(), setup.Directory)
}
