package doctor

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/linux"
	"github.com/lunar-csi/lunar/test/agenttest"
)

// dressed is the mock array with what only a real one has.
type dressed struct {
	*agenttest.Mock
	portals     []string
	describeErr error
	faults      []array.Finding
	open        bool
}

func (d *dressed) Describe(context.Context) (array.Description, error) {
	return array.Description{Product: "Mock", Version: "1", Portals: d.portals}, d.describeErr
}

func (d *dressed) Health(context.Context) ([]array.Finding, error) { return d.faults, nil }

func (d *dressed) List(ctx context.Context, page array.Page) ([]array.Volume, string, error) {
	if d.open {
		return []array.Volume{{Name: "c.open", Grants: []array.Grant{{Host: array.Host{IQN: array.AnyInitiator}}}}}, "", nil
	}
	return d.Mock.List(ctx, page)
}

func arrays(t *testing.T, configs ...fleet.Config) []*fleet.Array {
	f, err := fleet.New("c", configs, nil)
	require.NoError(t, err)
	return f.Arrays()
}

func TestArray(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	// A portal without a port fails with no packet sent.
	live, dead := listener.Addr().String(), "127.0.0.1"
	network := func(text string) []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix(text)} }
	node, bare := []Check{pass("").named("multipathd")}, []Check{warn(installMultipath, "").named("multipathd")}
	refuse := func(kind error) func(*dressed, *fleet.Config) {
		return func(d *dressed, _ *fleet.Config) {
			d.OnRequest(func(*http.Request) agenttest.Fault { return agenttest.Fault{Fail: array.Errorf(kind, "no")} })
		}
	}
	fill := func(mebibytes int64) func(*dressed, *fleet.Config) {
		return func(d *dressed, _ *fleet.Config) {
			_, err := d.Create(t.Context(), array.CreateRequest{Name: "c.v", SizeBytes: mebibytes << 20, Labels: array.Labels{Cluster: "c"}})
			require.NoError(t, err)
		}
	}
	for _, c := range []struct {
		host   []Check
		change func(*dressed, *fleet.Config)
		want   string
	}{
		{bare, func(d *dressed, _ *fleet.Config) { d.portals = []string{live} }, "$"},
		{node, refuse(array.ErrDenied), "failed credentials"},
		{node, refuse(array.ErrUnavailable), "failed connection"},
		{node, func(_ *dressed, c *fleet.Config) { c.Serial = "other" }, "failed serial"},
		{node, func(d *dressed, _ *fleet.Config) { d.describeErr = array.ErrUnsupported }, "failed version"},
		{node, func(d *dressed, _ *fleet.Config) { d.describeErr = array.ErrNotFound }, "failed settings"},
		{node, fill(90), "warning space: room for 10Mi"},
		{node, fill(100), "failed space"},
		{node, func(d *dressed, _ *fleet.Config) { d.faults = []array.Finding{{Severity: array.Degraded}} }, "warning health"},
		{node, func(d *dressed, _ *fleet.Config) { d.faults = []array.Finding{{Severity: array.DataLoss}} }, "failed health"},
		{node, func(d *dressed, _ *fleet.Config) { d.open = true }, "failed access: .*c.open"},
		{node, func(d *dressed, _ *fleet.Config) { d.portals = []string{live, dead} }, "failed portal"},
		{nil, func(d *dressed, _ *fleet.Config) { d.portals = []string{live, dead} }, "warning portal: .*from here"},
		{node, func(d *dressed, c *fleet.Config) {
			d.portals, c.Topology = []string{dead}, map[string]string{"zone": "a"}
		}, "warning portal"},
		{bare, func(d *dressed, _ *fleet.Config) { d.portals = []string{live, live} }, "failed paths"},
		{bare, func(d *dressed, c *fleet.Config) {
			d.portals, c.PortalNetworks = []string{live, "[::1]:0"}, network("127.0.0.0/8")
		}, "$"},
		{nil, func(d *dressed, c *fleet.Config) { d.portals, c.PortalNetworks = []string{live}, network("10.0.0.0/8") }, "failed portal: none of"},
	} {
		backend := &dressed{Mock: agenttest.Start(t, "c", 100<<20)}
		config := fleet.Config{Name: "a", Backend: backend}
		c.change(backend, &config)
		checks := examination{arrays(t, config)[0], func() []Check { return c.host }}.run(t.Context())
		assert.Regexp(t, "^"+c.want+".*$", findings(t, checks))
	}
}

func TestTLS(t *testing.T) {
	mock := agenttest.Start(t, "c", 100<<20)
	secure, plain := httptest.NewUnstartedServer(mock), httptest.NewServer(mock)
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	defer plain.Close()
	ca := filepath.Join(t.TempDir(), "ca")
	require.NoError(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o600))
	token := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(token, []byte("unchecked-by-the-mock"), 0o600))
	type connection struct {
		Endpoint, CAFile, TokenFile   string
		InsecureSkipVerify, AllowHTTP bool
	}
	for want, settings := range map[string]connection{
		"$":                               {Endpoint: secure.URL, CAFile: ca},
		"failed tls: .*unknown authority": {Endpoint: secure.URL},
		"warning tls: .*not verified":     {Endpoint: secure.URL, InsecureSkipVerify: true},
		"warning tls: plain HTTP":         {Endpoint: plain.URL, AllowHTTP: true},
	} {
		settings.TokenFile = token
		backend, err := linux.New(array.Options{Cluster: "c", Decode: func(into any) error {
			text, err := json.Marshal(settings)
			require.NoError(t, err)
			return json.Unmarshal(text, into)
		}})
		require.NoError(t, err)
		checks := Run(t.Context(), Options{Arrays: arrays(t, fleet.Config{Name: "a", Backend: backend})}).Arrays[0].Checks
		assert.Equal(t, "tls", checks[0].Name)
		assert.Regexp(t, "^"+want+".*$", findings(t, checks))
	}

	chain := []*x509.Certificate{{NotAfter: time.Now().AddDate(1, 0, 0)}, {NotAfter: time.Now().AddDate(0, 0, 7)}}
	assert.Equal(t, Warning, certificate(&tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{chain}}).Status)
}

// silent is an array that answers only once the other has been heard, and then that time is up.
type silent struct {
	array.Array
	heard chan struct{}
}

func (s silent) Serial(context.Context) (string, error) {
	<-s.heard
	return "", context.DeadlineExceeded
}

func TestSilentArrayHoldsNoOtherUp(t *testing.T) {
	mock, heard := agenttest.Start(t, "c", 100<<20), make(chan struct{})
	mock.OnRequest(func(r *http.Request) (none agenttest.Fault) {
		if r.URL.Path == "/v1/capacity" {
			close(heard)
		}
		return none
	})
	r := Run(t.Context(), Options{Arrays: arrays(t, fleet.Config{Name: "a", Backend: silent{mock, heard}}, fleet.Config{Name: "b", Backend: mock})})
	assert.False(t, r.Passed)
	assert.Contains(t, findings(t, r.Arrays[0].Checks), "failed connection")
	assert.Empty(t, findings(t, r.Arrays[1].Checks))
}

func TestGoldenReport(t *testing.T) {
	backend := &dressed{Mock: agenttest.Start(t, "c", 100<<20), faults: []array.Finding{{Severity: array.Degraded, Reason: "Odd", Message: "\x1b[2J"}}}
	r := Run(t.Context(), Options{Arrays: arrays(t, fleet.Config{Name: "san1", Backend: backend}), ConfigError: errors.New("line 3 is wrong")})
	host := fitHost()
	host.findISCSIAdm = func() (string, error) { return "", os.ErrNotExist }
	r.Host = host.run(t)

	encoded, err := json.MarshalIndent(r, "", "  ")
	require.NoError(t, err)
	golden, err := os.ReadFile("testdata/report-v1.json")
	require.NoError(t, err)
	assert.JSONEq(t, string(golden), string(encoded))

	var text bytes.Buffer
	r.Print(&text)
	assert.Contains(t, text.String(), `  warning  health       Odd: \x1b[2J`)
	assert.Contains(t, text.String(), "Red Hat: dnf install iscsi-initiator-utils")
}

type notesOfLoss struct{ fleet.SerialMemory }

func (*notesOfLoss) Losses(context.Context) ([]fleet.Loss, error) {
	return []fleet.Loss{{Array: "a", Declared: time.Now()}}, nil
}

func TestALostArrayIsOnlyAWarning(t *testing.T) {
	f, err := fleet.New("c", []fleet.Config{{Name: "a", Backend: agenttest.Start(t, "c", 100<<20)}}, nil)
	require.NoError(t, err)
	f.KeepSerialsIn(&notesOfLoss{})
	checks := examination{f.Arrays()[0], func() []Check { return nil }}.run(t.Context())
	assert.Regexp(t, "^warning lost: array a was declared lost", findings(t, checks))
}
