//go:build kubernetes

package kubernetes

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"os"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/agent/wire"
	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

func (e *environment) startArrays(ctx context.Context) (err error) {
	e.large, err = rig.StartAgent(ctx, e.lab, rig.AgentSpec{Name: "san1", Port: 8451, ImageMiB: 48 << 10, Disk: lab.SpareDisks[0]})
	if err != nil {
		return err
	}
	e.small, err = rig.StartAgent(ctx, e.lab, rig.AgentSpec{Name: "san2", Port: 8452, ThinPoolMiB: 1 << 10, InitFlags: []string{"--overcommit=1"}})
	return err
}

func (s *scene) readFile(path string) string {
	s.Helper()
	content, err := os.ReadFile(path)
	require.NoError(s, err)
	return string(content)
}

// volumeOnArray asks the large array itself about a claim's volume.
func (s *scene) volumeOnArray(claim string) (volume wire.Volume) {
	s.Helper()
	id := s.kubectl("get", "pv", s.kubectl("get", "pvc", claim, "--output=jsonpath={.spec.volumeName}"), "--output=jsonpath={.spec.csi.volumeHandle}")
	handle, found := strings.CutPrefix(id, "v1:"+s.large.Name+":")
	require.True(s, found, id)

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(s.readFile(s.large.CAFile)))
	transport := &http.Transport{DialContext: s.lab.DialContext, TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}
	request, err := http.NewRequestWithContext(s.Context(), http.MethodGet, s.large.Endpoint+"/v1/volumes/"+handle, nil)
	require.NoError(s, err)
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(s.readFile(s.large.TokenFile)))
	reply, err := (&http.Client{Transport: transport, Timeout: awaitTimeout}).Do(request)
	require.NoError(s, err)
	defer reply.Body.Close()
	require.Equal(s, http.StatusOK, reply.StatusCode)
	require.NoError(s, json.NewDecoder(reply.Body).Decode(&volume))
	return volume
}
