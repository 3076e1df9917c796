package rest

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"time"

	"github.com/lunar-csi/lunar/internal/base/textfile"
)

const (
	maxCABytes     = 1 << 20
	connectTimeout = 20 * time.Second
	maxHeaderBytes = 64 << 10
	// Shorter than servers commonly allow, so that a change is rarely sent into a connection that is closing.
	idleTimeout = 25 * time.Second
)

var pemIndent = regexp.MustCompile(`(?m)^[ \t]+`)

func newTransport(settings Settings) (http.RoundTripper, error) {
	if settings.CAFile == "" {
		return networkTransport(&tls.Config{InsecureSkipVerify: settings.InsecureSkipVerify}), nil
	}
	ca := &LiveFile[trust]{Path: settings.CAFile, Read: readTrust}
	return caTransport{ca}, ca.Check()
}

// networkTransport speaks HTTP/1.1 only: one dead HTTP/2 connection would stall every call.
func networkTransport(config *tls.Config) *http.Transport {
	config.MinVersion = tls.VersionTLS12
	return &http.Transport{
		DialContext:            (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:        config,
		TLSHandshakeTimeout:    connectTimeout,
		IdleConnTimeout:        idleTimeout,
		MaxIdleConnsPerHost:    defaultMaxConcurrent,
		MaxResponseHeaderBytes: maxHeaderBytes,
	}
}

// trust is a transport that trusts the certificates in a CA file's text.
type trust struct {
	text      string
	transport *http.Transport
}

// readTrust parses the certificates only when they change, since the file is read for each request.
func readTrust(path string, last trust) (trust, error) {
	data, err := textfile.Read(path, maxCABytes)
	if err != nil {
		return trust{}, fmt.Errorf("caFile: %w", err)
	}
	if last.transport != nil && string(data) == last.text {
		return last, nil
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pemIndent.ReplaceAll(data, nil)) {
		return trust{}, fmt.Errorf("caFile %s holds no PEM certificate", path)
	}
	if last.transport != nil {
		last.transport.CloseIdleConnections()
	}
	return trust{string(data), networkTransport(&tls.Config{RootCAs: roots})}, nil
}

// caTransport starts over with new connections whenever the CA file changes.
type caTransport struct{ ca *LiveFile[trust] }

func (t caTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	current, err := t.ca.Value()
	if err != nil {
		return nil, err
	}
	return current.transport.RoundTrip(req)
}

func (t caTransport) CloseIdleConnections() {
	if current, err := t.ca.Value(); err == nil {
		current.transport.CloseIdleConnections()
	}
}

// HandlerTransport calls a handler in this process. As over a network, the handler runs on when the caller
// gives up, and one that panics with http.ErrAbortHandler loses its reply.
func HandlerTransport(handler http.Handler) http.RoundTripper { return handlerTransport{handler} }

type handlerTransport struct{ handler http.Handler }

func (t handlerTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	panicked := make(chan any, 1)
	served := req.Clone(req.Context())
	if served.Body == nil {
		served.Body = http.NoBody
	}
	go func() {
		defer func() { panicked <- recover() }()
		t.handler.ServeHTTP(recorder, served)
	}()
	select {
	case <-req.Context().Done():
		return nil, req.Context().Err()
	case reason := <-panicked:
		if reason != nil {
			return nil, fmt.Errorf("the connection ended without a reply: %v", reason)
		}
		return recorder.Result(), nil
	}
}
