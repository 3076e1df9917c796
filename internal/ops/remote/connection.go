package remote

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"net/rpc/jsonrpc"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/ops/driverpods"
	"github.com/lunar-csi/lunar/internal/ops/inspect"
	"github.com/lunar-csi/lunar/pkg/array"
)

// greetingTimeout is when to try the next pod. One on a node that has just died is still said to run.
const greetingTimeout = 15 * time.Second

// connection keeps one session, so that each array sees one login. It opens another after a controller has ended.
type connection struct {
	pods    *driverpods.Set
	purpose Purpose

	mu   sync.Mutex
	last *session
}

type session struct {
	*rpc.Client
	pod      *corev1.Pod
	greeting greeting
	broken   atomic.Bool
}

func (c *connection) session(ctx context.Context) (*session, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last != nil && !c.last.broken.Load() {
		return c.last, nil
	}
	err := c.pods.TryControllers(ctx, func(pod *corev1.Pod) error {
		next, err := c.dial(ctx, pod)
		switch {
		case err != nil:
			return driverpods.ExecError(pod, err)
		case c.last != nil && !reflect.DeepEqual(next.greeting, c.last.greeting):
			return errors.Join(fmt.Errorf("pod %s has another config than this command began with: run it again", pod.Name), next.Close())
		}
		c.last = next
		return nil
	})
	return c.last, err
}

func (c *connection) dial(ctx context.Context, pod *corev1.Pod) (*session, error) {
	args := append([]string{"session"}, driverpods.ServedWith(pod, "--config")...)
	if c.purpose == ToTakeOver {
		args = append(args, "--take-over")
	}
	stream, err := c.pods.Start(driverpods.Inspect(pod, args...))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	hello, err := wait.Value(ctx, func() (greeting, error) { return readGreeting(stream) })
	if err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	s := &session{pod: pod, greeting: hello}
	s.Client = jsonrpc.NewClient(watchedStream{Reader: stream, Writer: stream, Closer: stream, onEnd: func() { s.broken.Store(true) }})
	return s, nil
}

// readGreeting can read ahead, since nothing follows the greeting unasked.
func readGreeting(stream io.Reader) (greeting, error) {
	buffered := bufio.NewReader(stream)
	if _, err := buffered.Peek(1); err != nil {
		return greeting{}, err
	}
	return inspect.Decode[greeting](buffered)
}

func (c *connection) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last.end()
}

func (s *session) end() {
	s.broken.Store(true)
	// The only failure is that it is closed already.
	_ = s.Close()
}

// call never repeats a call. Without an answer its outcome is unknown, which is [array.ErrUnavailable].
func call[Value, Args any](ctx context.Context, b backend, method string, args Args) (none Value, _ error) {
	if err := ctx.Err(); err != nil {
		return none, array.Errorf(array.ErrUnavailable, "%w", err)
	}
	s, err := b.connection.session(ctx)
	if err != nil {
		return none, array.Errorf(array.ErrUnavailable, "%w", err)
	}
	req := Request[Args]{Array: b.Name, Args: args}
	if deadline, ok := ctx.Deadline(); ok {
		// The pod gives up first, so that it can still say what did not answer.
		req.Timeout = max(time.Until(deadline)/10*9, time.Nanosecond)
	}
	reply, err := wait.Value(ctx, func() (reply Reply[Value], err error) {
		err = s.Call(serviceName+"."+method, req, &reply)
		return reply, err
	})
	_, refused := errors.AsType[rpc.ServerError](err)
	switch {
	case refused:
		return none, array.Errorf(array.ErrUnavailable, "pod %s does not take the call: %w: use the csi-driver of the release that the cluster runs", s.pod.Name, err)
	case err != nil && ctx.Err() != nil:
		return none, array.Errorf(array.ErrUnavailable, "no answer through pod %s: %w", s.pod.Name, err)
	case err != nil:
		s.end()
		return none, array.Errorf(array.ErrUnavailable, "lost the connection to pod %s: %w: run the command again", s.pod.Name, err)
	case reply.Failure != nil:
		return none, reply.Failure
	}
	return reply.Value, nil
}
