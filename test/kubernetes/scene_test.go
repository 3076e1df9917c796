//go:build kubernetes

package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

const (
	awaitTimeout = 8 * time.Minute
	pollInterval = 2 * time.Second
	sceneLabel   = "iscsi.lunar.csi/test"
	// repeats is how often a warning may come before waiting for better is in vain.
	repeats = 4
)

var hopeless = regexp.MustCompile(`code = (InvalidArgument|FailedPrecondition|OutOfRange|NotFound|Unimplemented|Internal|Unknown)|forbidden|ErrImageNeverPull`)

// scene is a test with a namespace of its own.
type scene struct {
	*testing.T
	*environment
	namespace string
	// expectErrors keeps waits going through warnings and crashes.
	expectErrors bool
}

// newScene does not wait for its namespace to go, so that the next scene overlaps with the teardown.
func (e *environment) newScene(t *testing.T) *scene {
	t.Helper()
	namespace, err := e.cluster.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "test-", Labels: map[string]string{sceneLabel: "true"}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	s := &scene{T: t, environment: e, namespace: namespace.Name}
	t.Cleanup(func() {
		s.dumpIfFailed()
		s.cleanUp("delete", "namespace", s.namespace, "--wait=false", "--ignore-not-found")
	})
	s.await("the default service account", func() error {
		_, err := e.cluster.Client.CoreV1().ServiceAccounts(s.namespace).Get(t.Context(), "default", metav1.GetOptions{})
		return err
	})
	return s
}

// kubectl works in the scene's namespace, unless args name another.
func (s *scene) kubectl(args ...string) string {
	s.Helper()
	out, err := s.tryKubectl(args...)
	require.NoError(s, err)
	return out
}

func (s *scene) tryKubectl(args ...string) (string, error) {
	// Clean-ups run after the test's own context has ended.
	ctx, cancel := context.WithTimeout(context.Background(), awaitTimeout)
	defer cancel()
	out, err := s.cluster.Kubectl(ctx, append([]string{"--namespace", s.namespace}, args...)...)
	return strings.TrimSpace(out), err
}

func (s *scene) cleanUp(args ...string) {
	s.Helper()
	_, err := s.tryKubectl(args...)
	assert.NoError(s, err)
}

func (s *scene) shell(pod, script string) string {
	s.Helper()
	return s.kubectl("exec", pod, "--", "sh", "-ec", script)
}

func (s *scene) apply(objects ...any) {
	s.Helper()
	for _, object := range objects {
		require.NoError(s, s.cluster.Apply(s.Context(), s.marshal(object), "--namespace", s.namespace))
	}
}

func (s *scene) marshal(value any) string {
	s.Helper()
	text, err := json.Marshal(value)
	require.NoError(s, err)
	return string(text)
}

// readExample returns an example's text, with each old string replaced by the new one after it.
func (s *scene) readExample(file string, oldNew ...string) string {
	s.Helper()
	return strings.NewReplacer(oldNew...).Replace(s.readFile(examplesDir + file))
}

func (s *scene) applyExample(file string, oldNew ...string) {
	s.Helper()
	require.NoError(s, s.cluster.Apply(s.Context(), s.readExample(file, oldNew...), "--namespace", s.namespace))
}

// example returns the object of type T in an example.
func example[T any](s *scene, file string) *T {
	s.Helper()
	return decode[T](s, s.readExample(file))
}

func decode[T any](s *scene, documents string) *T {
	s.Helper()
	kind, object := reflect.TypeFor[T]().Name(), new(T)
	for document := range strings.SplitSeq(documents, "\n---\n") {
		if strings.Contains(document, "\nkind: "+kind+"\n") {
			require.NoError(s, yaml.UnmarshalStrict([]byte(document), object))
			return object
		}
	}
	s.Fatalf("no %s in:\n%s", kind, documents)
	return nil
}

// await polls until check passes. It gives up early on an error that will not go away.
func (s *scene) await(what string, check func() error) {
	s.Helper()
	began := time.Now()
	for err := check(); err != nil; err = check() {
		if time.Since(began) > awaitTimeout {
			s.Fatalf("waited %s for %s: %v", awaitTimeout, what, err)
		}
		if !s.expectErrors {
			require.NoError(s, errors.Join(s.hopelessWarning(), s.crashLoop()), "while waiting for %s", what)
		}
		time.Sleep(pollInterval)
	}
	if took := time.Since(began); took > pollInterval {
		s.Logf("%s: %s", what, took.Round(time.Second))
	}
}

// awaitField waits until a JSONPath of an object, such as "pvc/data", has the wanted value.
func (s *scene) awaitField(object, path, want string) {
	s.Helper()
	s.await(fmt.Sprintf("%s to have %s=%s", object, path, want), func() error {
		got, err := s.tryKubectl("get", object, "--output=jsonpath={"+path+"}")
		if err == nil && got != want {
			return fmt.Errorf("it is %q", got)
		}
		return err
	})
}

func (s *scene) warnings(namespace string) []corev1.Event {
	s.Helper()
	events, err := s.cluster.Client.CoreV1().Events(namespace).List(s.Context(), metav1.ListOptions{FieldSelector: "type=Warning"})
	require.NoError(s, err)
	return events.Items
}

// awaitWarning waits for an event about the named object that matches a pattern.
func (s *scene) awaitWarning(name, pattern string) {
	s.Helper()
	matches := regexp.MustCompile(pattern).MatchString
	s.await(fmt.Sprintf("a warning on %s like %q", name, pattern), func() error {
		var seen []string
		for _, event := range s.warnings(s.namespace) {
			if event.InvolvedObject.Name == name && matches(event.Message) {
				s.Logf("%s: %s", name, event.Message)
				return nil
			}
			seen = append(seen, event.Message)
		}
		return fmt.Errorf("there are only %q", seen)
	})
}

func (s *scene) hopelessWarning() error {
	for _, event := range s.warnings(s.namespace) {
		if event.Count >= repeats && hopeless.MatchString(event.Message) {
			return fmt.Errorf("%s %s: %s", event.InvolvedObject.Kind, event.InvolvedObject.Name, event.Message)
		}
	}
	return nil
}

func (s *scene) crashLoop() error {
	for _, pod := range append(s.pods(s.namespace, ""), s.pods(driverNamespace, "")...) {
		for _, status := range pod.Status.ContainerStatuses {
			waiting := status.State.Waiting
			if pod.DeletionTimestamp == nil && waiting != nil && (status.RestartCount >= repeats || waiting.Reason == "ErrImageNeverPull") {
				return fmt.Errorf("container %s of %s: %s; before that: %v", status.Name, pod.Name, waiting.Message, status.LastTerminationState.Terminated)
			}
		}
	}
	return nil
}

func (s *scene) volumeOf(claim string) string {
	return "pv/" + s.kubectl("get", "pvc", claim, "--output=jsonpath={.spec.volumeName}")
}

func (s *scene) pods(namespace, selector string) []corev1.Pod {
	s.Helper()
	pods, err := s.cluster.Client.CoreV1().Pods(namespace).List(context.Background(), metav1.ListOptions{LabelSelector: selector})
	require.NoError(s, err)
	return pods.Items
}

// dumpIfFailed shows the scene's objects and events, and the logs of its pods and the driver's.
func (s *scene) dumpIfFailed() {
	if !s.Failed() {
		return
	}
	show := func(args ...string) {
		out, err := s.tryKubectl(append(args, "--request-timeout=30s")...)
		if err != nil {
			out += err.Error()
		}
		fmt.Fprintf(s.Output(), "===== kubectl %s\n%s\n", strings.Join(args, " "), out)
	}
	show("get", "pods,pvc,volumeattachments,volumesnapshots", "--all-namespaces", "--output=wide")
	for _, namespace := range []string{s.namespace, driverNamespace} {
		show("events", "--namespace", namespace, "--types=Warning")
		for _, pod := range s.pods(namespace, "") {
			for _, status := range pod.Status.ContainerStatuses {
				lines := "--tail=10"
				if status.Name == "driver" {
					lines = "--tail=60"
				}
				show("logs", "--namespace", namespace, pod.Name, "--container", status.Name, lines)
			}
		}
	}
}
