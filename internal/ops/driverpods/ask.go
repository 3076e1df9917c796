package driverpods

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/exec"

	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/internal/ops/inspect"
	"github.com/lunar-csi/lunar/internal/ops/podexec"
)

// ErrNotRunning means that there is no driver to ask.
var ErrNotRunning = errors.New("is not running")

// Exec is [podexec.Run] for one cluster.
type Exec = func(context.Context, podexec.Command) ([]byte, error)

// Inspect returns the inspect command with these arguments, for a pod's driver.
func Inspect(pod *corev1.Pod, args ...string) podexec.Command {
	return podexec.Command{Namespace: pod.Namespace, Pod: pod.Name, Container: Container, Argv: append([]string{"csi-driver", "inspect"}, args...)}
}

// Ask gives a request to an inspect command in a pod, and returns its answer.
func Ask[Answer, Request any](ctx context.Context, run Exec, pod *corev1.Pod, args []string, req Request) (answer Answer, err error) {
	command := Inspect(pod, args...)
	if deadline, ok := ctx.Deadline(); ok {
		// The command gives up first, so that it can still say what did not answer.
		limit := max(time.Until(deadline)*2/3, time.Millisecond)
		command.Argv = append(command.Argv, "--timeout="+limit.Round(time.Millisecond).String())
	}
	var stdin bytes.Buffer
	if err := inspect.Encode(&stdin, req); err != nil {
		return answer, err
	}
	command.Stdin = stdin.Bytes()
	stdout, err := run(ctx, command)
	if err == nil {
		answer, err = inspect.Decode[Answer](bytes.NewReader(stdout))
	}
	return answer, ExecError(pod, err)
}

// ExecError names the pod in the failure of an inspect command. It returns nil for nil.
func ExecError(pod *corev1.Pod, err error) error {
	exit, exited := errors.AsType[exec.CodeExitError](err)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("no answer in time: %w", context.DeadlineExceeded)
	case apierrors.IsForbidden(err):
		err = fmt.Errorf("%w: it takes the rights get and create on pods/exec in that namespace", err)
	case exited && exit.Code == cli.ExitUsage && strings.Contains(err.Error(), "unknown "):
		err = fmt.Errorf("its image, %s, is of a release that does not know this question: upgrade Lunar, or use the csi-driver of that release", Spec(pod).Image)
	}
	return fmt.Errorf("cannot exec in pod %s/%s: %w", pod.Namespace, pod.Name, err)
}

// AskController asks whichever controller answers, with the --config that it serves. The request must be one that can
// be repeated.
func AskController[Answer, Request any](ctx context.Context, s *Set, question string, req Request) (answer Answer, err error) {
	err = s.TryControllers(ctx, func(pod *corev1.Pod) (err error) {
		answer, err = Ask[Answer](ctx, s.Exec, pod, append([]string{question}, ServedWith(pod, "--config")...), req)
		return err
	})
	return answer, err
}

// AskNode asks a node's pod, with the named flags as its driver has them.
func AskNode[Answer, Request any](ctx context.Context, s *Set, node, question string, req Request, flags ...string) (answer Answer, err error) {
	pods := Fittest(s.Pods, Node, node)
	if len(pods) == 0 || !Runs(pods[0]) {
		return answer, s.notRunning("Lunar's driver on node "+node, pods)
	}
	return Ask[Answer](ctx, s.Exec, pods[0], append([]string{question}, ServedWith(pods[0], flags...)...), req)
}

// TryControllers calls try with each running controller until one succeeds. A standby does as well as the leader,
// since an inspect command reads the config and the credentials for itself.
func (s *Set) TryControllers(ctx context.Context, try func(*corev1.Pod) error) error {
	pods := Fittest(s.Pods, Controller, "")
	var failures []error
	for _, pod := range pods {
		if !Runs(pod) {
			break
		}
		err := try(pod)
		if err == nil {
			return nil
		}
		failures = append(failures, err)
		if ctx.Err() != nil || apierrors.IsForbidden(err) {
			break
		}
	}
	if len(failures) == 0 {
		return s.notRunning("Lunar's controller", pods)
	}
	return errors.Join(failures...)
}

func (s *Set) notRunning(what string, pods []*corev1.Pod) error {
	if len(pods) == 0 {
		return fmt.Errorf("%s %w: it has no pod in namespace %s", what, ErrNotRunning, s.Namespace)
	}
	return fmt.Errorf("%s %w: pod %s/%s: %s", what, ErrNotRunning, s.Namespace, pods[0].Name, WhyNotRunning(pods[0]))
}
