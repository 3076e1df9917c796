// Package podexec runs a command in a pod through the API server, as kubectl exec does.
package podexec

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/lunar-csi/lunar/internal/base/wait"
)

const (
	maxOutputBytes    = 1 << 20
	maxComplaintBytes = 1 << 10
)

// Command is a program to run in a container, without a shell.
type Command struct {
	Namespace, Pod, Container string
	Argv                      []string
	Stdin                     []byte
}

// Run returns the command's standard output, of at most 1 MiB. An error carries its standard error.
func Run(ctx context.Context, config *rest.Config, command Command) ([]byte, error) {
	executor, err := newExecutor(config, command)
	if err != nil {
		return nil, err
	}
	// The handshake does not heed the context.
	return wait.Value(ctx, func() ([]byte, error) {
		stdout, stderr := &capped{limit: maxOutputBytes}, &capped{limit: maxComplaintBytes}
		err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: bytes.NewReader(command.Stdin), Stdout: stdout, Stderr: stderr})
		switch {
		case ctx.Err() != nil:
			// The streams may still be writing.
			return nil, ctx.Err()
		case err != nil:
			return nil, failure(err, stderr, command.Pod)
		case stdout.overflowed:
			return nil, fmt.Errorf("it printed more than %d bytes", maxOutputBytes)
		}
		return stdout.data, nil
	})
}

// failure adds the command's standard error, or restores the API server's refusal, of which the SPDY client keeps
// only the words.
func failure(err error, stderr *capped, pod string) error {
	if complaint := strings.TrimSpace(string(stderr.data)); complaint != "" {
		return fmt.Errorf("%s: %w", complaint, err)
	}
	if _, reason, refused := strings.Cut(err.Error(), " is forbidden: "); refused {
		return apierrors.NewForbidden(corev1.Resource("pods"), pod, errors.New(reason))
	}
	return err
}

// newExecutor prefers WebSocket, which passes proxies, and falls back on SPDY for older API servers.
func newExecutor(config *rest.Config, command Command) (remotecommand.Executor, error) {
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	options := &corev1.PodExecOptions{Container: command.Container, Command: command.Argv, Stdin: true, Stdout: true, Stderr: true}
	url := client.RESTClient().Post().Namespace(command.Namespace).Resource("pods").Name(command.Pod).SubResource("exec").
		VersionedParams(options, scheme.ParameterCodec).URL()
	websocket, err := remotecommand.NewWebSocketExecutor(config, http.MethodGet, url.String())
	if err != nil {
		return nil, err
	}
	spdy, err := remotecommand.NewSPDYExecutor(config, http.MethodPost, url)
	if err != nil {
		return nil, err
	}
	return remotecommand.NewFallbackExecutor(websocket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
}

// capped keeps the start of a stream and takes the rest unseen, so that the command can end.
type capped struct {
	limit      int
	data       []byte
	overflowed bool
}

func (c *capped) Write(data []byte) (int, error) {
	kept := min(len(data), c.limit-len(c.data))
	c.data, c.overflowed = append(c.data, data[:kept]...), c.overflowed || kept < len(data)
	return len(data), nil
}
