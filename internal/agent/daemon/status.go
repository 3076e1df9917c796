package daemon

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/lunar-csi/lunar/internal/agent"
	"github.com/lunar-csi/lunar/internal/agent/observe"
	"github.com/lunar-csi/lunar/internal/base/textfile"
)

const (
	// overviewPath is for the status command of the same release, and no part of the API.
	overviewPath  = "/overview"
	statusTimeout = time.Minute
)

func readToken(configDir, name string) (string, error) {
	return textfile.ReadCredential(filepath.Join(configDir, name))
}

// newHandler keeps all behind a token, since the metrics name claims. Theirs opens nothing else.
func newHandler(configDir string, api http.Handler, source observe.Source) http.Handler {
	token := func() (string, error) { return readToken(configDir, tokenFile) }
	metricsToken := func() (string, error) {
		text, err := readToken(configDir, metricsTokenFile)
		if errors.Is(err, fs.ErrNotExist) {
			return token()
		}
		return text, err
	}
	overview := agent.Endpoint(func(r *http.Request) (any, error) { return source(r.Context()) })
	mux := http.NewServeMux()
	mux.Handle("/", agent.RequireToken(token, api))
	mux.Handle("GET "+overviewPath, agent.RequireToken(token, overview))
	mux.Handle("GET /metrics", agent.RequireToken(metricsToken, observe.Metrics(source)))
	return mux
}

// Status prints what this host's running agent sees.
func Status(ctx context.Context, configDir string, out io.Writer) error {
	config, err := loadConfig(configDir)
	if err != nil {
		return err
	}
	overview, err := fetchOverview(ctx, configDir, config.Listen)
	if err != nil {
		return fmt.Errorf("ask the agent at %s: %w\nSee systemctl status array-agent. The pool is %s", config.Listen, err, config.DescribePool())
	}
	observe.PrintStatus(out, config.DescribePool(), overview)
	return nil
}

func fetchOverview(ctx context.Context, configDir, address string) (overview agent.Overview, err error) {
	token, err := readToken(configDir, tokenFile)
	if err != nil {
		return overview, err
	}
	certPath := filepath.Join(configDir, certFile)
	certificate, err := os.ReadFile(certPath)
	if err != nil {
		return overview, err
	}
	host, err := certifiedHost(certPath, certificate, nil)
	if err != nil {
		return overview, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	// The certificate's name may lead elsewhere, or nowhere, from here. An address without a host is this host.
	client := http.Client{Timeout: statusTimeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		TLSClientConfig:   &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots, ServerName: host},
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, address)
		},
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://localhost"+overviewPath, nil)
	if err != nil {
		return overview, err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := client.Do(request)
	if err != nil {
		return overview, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return overview, fmt.Errorf("it answered %s: restart it, if it is older than this program", response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&overview)
	return overview, err
}
