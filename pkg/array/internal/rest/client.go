// Package rest is the HTTP client that the back ends share. Each error from a call matches one of package
// array's kinds, and a call whose outcome is unknown is always array.ErrUnavailable.
package rest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

const (
	defaultMaxConcurrent = 16
	defaultMaxReplyBytes = 16 << 20
	defaultTimeout       = 2 * time.Minute
	maxTries             = 3
	firstBackOff         = 100 * time.Millisecond
)

// Settings are the config keys of every array that is reached over HTTP.
type Settings struct {
	Endpoint string `json:"endpoint"`
	// CAFile replaces the system's roots.
	CAFile             string `json:"caFile,omitempty"`
	InsecureSkipVerify bool   `json:"insecureSkipVerify,omitempty"`
	AllowHTTP          bool   `json:"allowHTTP,omitempty"`
}

// Options fit the client to one kind of array.
type Options struct {
	Auth Auth
	// Accept replaces application/json, for an array that takes its API's version from this header.
	Accept string
	// Transport replaces the network. The endpoint may then be empty.
	Transport http.RoundTripper
	// DecodeError gives the error in a reply that is not 2xx, or nil if the body is not the array's own.
	// Without it a 404 is never array.ErrNotFound, since any proxy or wrong address can answer 404.
	DecodeError func(status int, body []byte) error
	// MaxConcurrent bounds the requests in flight. A quarter of it is kept for urgent ones.
	MaxConcurrent int
	MaxReplyBytes int64
}

// Client calls one array. It follows no redirect and uses no proxy.
type Client struct {
	base    *url.URL
	options Options
	slots   *slots
}

// New checks the settings and the files that they name, without contacting the array.
func New(settings Settings, options Options) (*Client, error) {
	if options.Transport != nil && settings.Endpoint == "" {
		settings.Endpoint = "https://embedded.invalid"
	}
	base, err := settings.baseURL()
	if err != nil {
		return nil, err
	}
	if options.Transport == nil {
		options.Transport, err = newTransport(settings)
		if err != nil {
			return nil, err
		}
	}
	if options.Auth == nil {
		options.Auth = noAuth{}
	}
	if err := options.Auth.Check(); err != nil {
		return nil, err
	}
	options.MaxReplyBytes = cmp.Or(options.MaxReplyBytes, defaultMaxReplyBytes)
	return &Client{base: base, options: options, slots: newSlots(cmp.Or(options.MaxConcurrent, defaultMaxConcurrent))}, nil
}

// Connect checks the settings, and returns the endpoint and the way to it, for a back end with a client of its own.
func (s Settings) Connect() (*url.URL, http.RoundTripper, error) {
	base, err := s.baseURL()
	if err != nil {
		return nil, nil, err
	}
	transport, err := newTransport(s)
	return base, transport, err
}

// baseURL never quotes the endpoint, which may hold a password.
func (s Settings) baseURL() (*url.URL, error) {
	base, err := url.Parse(strings.TrimRight(strings.TrimSpace(s.Endpoint), "/"))
	switch {
	case err != nil || base.Hostname() == "" || base.Scheme != "https" && base.Scheme != "http":
		return nil, errors.New("endpoint must be a URL such as https://san1.example.com:8443")
	case base.User != nil || base.RawQuery != "" || base.Fragment != "":
		return nil, errors.New("endpoint must hold no user, password, query or fragment: credentials come from files")
	case base.Scheme == "http" && !s.AllowHTTP:
		return nil, errors.New("endpoint is plain HTTP, which sends credentials in clear: use https, or set allowHTTP: true")
	case s.CAFile != "" && (s.InsecureSkipVerify || base.Scheme == "http"):
		return nil, errors.New("caFile has no effect with insecureSkipVerify or plain HTTP: remove one of them")
	}
	return base, nil
}

// Close drops idle connections.
func (c *Client) Close() error {
	if closer, ok := c.options.Transport.(interface{ CloseIdleConnections() }); ok {
		closer.CloseIdleConnections()
	}
	return nil
}

// Do sends a request, and decodes the JSON of a 2xx answer into reply unless that is nil.
func (c *Client) Do(ctx context.Context, req Request, reply any) error {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, defaultTimeout)
		defer cancel()
	}
	call, err := c.prepare(req, reply)
	if err != nil {
		return err
	}
	if err := call.sendWithRetries(ctx); err != nil {
		return kit.Redact(fmt.Errorf("%s %s: %w", req.Method, call.url.EscapedPath(), err), call.secrets)
	}
	return nil
}

func (c *call) sendWithRetries(ctx context.Context) error {
	err := c.sendAuthorized(ctx)
	if !c.Repeatable && !c.reads() {
		return err
	}
	for try := 1; try < maxTries && errors.Is(err, array.ErrUnavailable) && backOff(ctx, try); try++ {
		first := err
		err = c.sendAuthorized(ctx)
		if kit.Refused(err) && !c.reads() {
			// Any other kind would promise that nothing changed, and the earlier try may have.
			return fmt.Errorf("%w; a second try answered: %s", first, err.Error())
		}
	}
	return err
}

// backOff waits before another try, and reports whether there is time for one.
func backOff(ctx context.Context, try int) bool {
	wait := firstBackOff << (try - 1)
	select {
	case <-time.After(wait + rand.N(wait)):
		return true
	case <-ctx.Done():
		return false
	}
}
