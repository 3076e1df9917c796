// Package jsonrpc makes JSON-RPC 2.0 calls over one WebSocket.
package jsonrpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/sync/semaphore"

	"github.com/lunar-csi/lunar/internal/base/wait"
)

const maxReplyBytes = 16 << 20

// Options fit a connection to its server.
type Options struct {
	Transport http.RoundTripper
	// MaxCalls bounds the calls that the server is working on, counting those whose callers gave up.
	// A ping comes on top.
	MaxCalls        int64
	MaxRequestBytes int
	// PingMethod is called every PingInterval. A server that takes as long to answer is given up.
	PingMethod   string
	PingInterval time.Duration
}

// Error is the server's answer to a call that failed.
type Error struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	// Data stays out of the error's text, since servers echo secrets in it.
	Data json.RawMessage `json:"data"`
}

func (e *Error) Error() string { return fmt.Sprintf("%s (%d)", e.Message, e.Code) }

// ErrClosed is a connection that ended before the reply came. The call may have run.
var ErrClosed = errors.New("the connection ended")

type response struct {
	ID     *int64          `json:"id"`
	Result json.RawMessage `json:"result"`
	Error  *Error          `json:"error"`
}

// Conn is a connection. It is safe for concurrent use.
type Conn struct {
	socket  *websocket.Conn
	options Options
	slots   *semaphore.Weighted
	life    context.Context
	end     context.CancelCauseFunc

	mu      sync.Mutex
	lastID  int64
	pending map[int64]chan response
}

// Dial connects, and follows no redirect.
func Dial(ctx context.Context, url string, options Options) (*Conn, error) {
	client := &http.Client{Transport: options.Transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	socket, _, err := websocket.Dial(ctx, url, &websocket.DialOptions{HTTPClient: client}) //nolint:bodyclose // The library closes it.
	if err != nil {
		return nil, err
	}
	socket.SetReadLimit(maxReplyBytes)
	c := &Conn{socket: socket, options: options, slots: semaphore.NewWeighted(options.MaxCalls), pending: map[int64]chan response{}}
	c.life, c.end = context.WithCancelCause(context.Background())
	go func() { c.fail(c.read()) }()
	go wait.Every(c.life, options.PingInterval, c.ping)
	return c, nil
}

// Alive reports whether the connection has not ended.
func (c *Conn) Alive() bool { return c.life.Err() == nil }

// Close ends the connection and its calls.
func (c *Conn) Close() { c.fail(errors.New("closed by the client")) }

// CloseWhenIdle ends the connection after the calls that have begun, without waiting for them.
func (c *Conn) CloseWhenIdle() {
	go func() {
		if c.slots.Acquire(c.life, c.options.MaxCalls) == nil {
			defer c.slots.Release(c.options.MaxCalls)
			c.Close()
		}
	}()
}

func (c *Conn) fail(cause error) {
	c.end(fmt.Errorf("%w: %s", ErrClosed, cause.Error()))
	_ = c.socket.CloseNow()
}

// Call calls a method, and decodes its answer into result unless that is nil.
func (c *Conn) Call(ctx context.Context, result any, method string, params ...any) error {
	if err := c.slots.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("wait for earlier calls: %w", err)
	}
	var answer json.RawMessage
	done := make(chan error, 1)
	go func() {
		defer c.slots.Release(1)
		var err error
		answer, err = c.exchange(method, params)
		done <- err
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case err := <-done:
		if err != nil || result == nil {
			return err
		}
	}
	if err := json.Unmarshal(answer, result); err != nil {
		return fmt.Errorf("read the reply: %w", err)
	}
	return nil
}

// exchange lasts until the reply comes or the connection ends.
func (c *Conn) exchange(method string, params []any) (json.RawMessage, error) {
	replies := make(chan response, 1)
	c.mu.Lock()
	c.lastID++
	id := c.lastID
	c.pending[id] = replies
	c.mu.Unlock()
	defer c.take(id)

	data, err := json.Marshal(struct {
		Version string `json:"jsonrpc"`
		ID      int64  `json:"id"`
		Method  string `json:"method"`
		Params  []any  `json:"params"`
	}{"2.0", id, method, append([]any{}, params...)})
	if err != nil {
		return nil, err
	}
	if len(data) > c.options.MaxRequestBytes {
		return nil, fmt.Errorf("the request has %d bytes, and the server takes %d", len(data), c.options.MaxRequestBytes)
	}
	if err := c.socket.Write(c.life, websocket.MessageText, data); err != nil {
		c.fail(err)
	}
	select {
	case r := <-replies:
		if r.Error != nil {
			return nil, r.Error
		}
		return r.Result, nil
	case <-c.life.Done():
		return nil, context.Cause(c.life)
	}
}

func (c *Conn) take(id int64) chan response {
	c.mu.Lock()
	defer c.mu.Unlock()
	replies := c.pending[id]
	delete(c.pending, id)
	return replies
}

func (c *Conn) read() error {
	for {
		_, data, err := c.socket.Read(c.life)
		if err != nil {
			return err
		}
		var r response
		switch {
		case json.Unmarshal(data, &r) != nil:
			return errors.New("the server does not speak JSON-RPC")
		case r.ID == nil && r.Error != nil:
			// There is no telling whose call it was.
			return r.Error
		case r.ID != nil:
			if replies := c.take(*r.ID); replies != nil {
				replies <- r
			}
		}
	}
}

func (c *Conn) ping(context.Context) {
	watchdog := time.AfterFunc(c.options.PingInterval, func() { c.fail(errors.New("the server stopped answering")) })
	defer watchdog.Stop()
	// Any answer shows that the server is there.
	_, _ = c.exchange(c.options.PingMethod, nil)
}
