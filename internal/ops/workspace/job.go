package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/csi/ids"
)

const (
	jobContainer = "job"
	// maxMessage is the kubelet's bound on a termination message.
	maxMessage = 4096
)

// Job is one run of csi-driver in a pod. It must be safe to start over, since a drain may evict it.
type Job struct {
	Name    string
	Args    []string
	Devices []Device
	Env     []corev1.EnvVar
	EnvFrom []corev1.EnvFromSource
	Volumes []corev1.Volume
	Mounts  []corev1.VolumeMount
	// Capabilities are none by default.
	Capabilities []corev1.Capability
	// Quiet marks a Job that may print nothing for long. Any other is given up after the timeout without a new line.
	Quiet bool
}

func (s *Scratch) jobObject(j Job, tolerations []corev1.Toleration) *batchv1.Job {
	container := corev1.Container{
		Name: jobContainer, Image: s.Image, ImagePullPolicy: s.pullPolicy, Args: j.Args, Env: j.Env, EnvFrom: j.EnvFrom,
		VolumeMounts:             append(slices.Clone(j.Mounts), corev1.VolumeMount{Name: "tmp", MountPath: "/tmp"}),
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("64Mi"),
		}},
		SecurityContext: &corev1.SecurityContext{
			// The device's node belongs to root. Owning it is all that most Jobs need.
			RunAsUser: new(int64(0)), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}, Add: j.Capabilities},
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
	volumes := append(slices.Clone(j.Volumes), corev1.Volume{Name: "tmp", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
	nodeLabels := map[string]string{corev1.LabelOSStable: "linux"}
	for _, device := range j.Devices {
		// An imported volume has no node affinity that would say so.
		nodeLabels[ids.TopologyKey] = "true"
		claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: s.nameOf(device.name), ReadOnly: device.readOnly}
		volumes = append(volumes, corev1.Volume{Name: device.name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: claim}})
		container.VolumeDevices = append(container.VolumeDevices, corev1.VolumeDevice{Name: device.name, DevicePath: device.Path})
	}
	return &batchv1.Job{ObjectMeta: s.meta(j.Name), Spec: batchv1.JobSpec{
		// An evicted pod is replaced, and only once it is gone. One that fails is not.
		BackoffLimit: new(int32(0)), PodReplacementPolicy: new(batchv1.Failed),
		PodFailurePolicy: &batchv1.PodFailurePolicy{Rules: []batchv1.PodFailurePolicyRule{{
			Action:          batchv1.PodFailurePolicyActionIgnore,
			OnPodConditions: []batchv1.PodFailurePolicyOnPodConditionsPattern{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}},
		}}},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: s.meta(j.Name).Labels}, Spec: corev1.PodSpec{
			// OpenShift lets this account's pods run as root. The pod gets none of its rights.
			ServiceAccountName: nodeAccount, AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
			RestartPolicy: corev1.RestartPolicyNever, NodeSelector: nodeLabels,
			Tolerations: tolerations, ImagePullSecrets: s.pullSecrets, Containers: []corev1.Container{container}, Volumes: volumes,
		}},
	}}
}

// RunJob starts a Job, or joins the one that an earlier try started, and returns its termination message.
func (s *Scratch) RunJob(ctx context.Context, j Job) (message string, err error) {
	tolerations, err := s.tolerationsFor(ctx, j.Devices)
	if err != nil {
		return "", err
	}
	if err := ensure(ctx, s.Kube.BatchV1().Jobs(s.Namespace), s.jobObject(j, tolerations)); err != nil {
		return "", fmt.Errorf("create a Job: %w", err)
	}
	shown, started, moved, answered := "", false, time.Now(), time.Now()
	err = wait.UntilRemote(ctx, func() (bool, error) {
		state, err := s.lookAtJob(ctx, j.Name)
		if isOutage(ctx, err) && time.Since(answered) <= s.Timeout {
			moved = time.Now()
			return false, nil
		}
		answered = time.Now()
		if err != nil || state.done {
			message = state.text
			return true, err
		}
		// Complaints may take turns for ever, so only a running Job's words count as movement.
		if state.running && (j.Quiet || state.unread || state.text != "" && state.text != shown || !started) {
			moved, started = time.Now(), true
		}
		if state.text != shown && state.text != "" {
			s.Progress(state.text)
			shown = state.text
		}
		if time.Since(moved) > s.Timeout {
			return false, fmt.Errorf("the Job has got no further in %s, which a full pool or a lost path can cause: %s", s.Timeout, shown)
		}
		return false, nil
	})
	return message, err
}

type jobState struct {
	running, done bool
	// unread marks a log that could not be read, which says nothing about the work.
	unread bool
	// text is what it waits for, its last line, or its termination message.
	text string
}

func (s *Scratch) lookAtJob(ctx context.Context, name string) (jobState, error) {
	job, err := s.Kube.BatchV1().Jobs(s.Namespace).Get(ctx, s.nameOf(name), metav1.GetOptions{})
	if err != nil {
		return jobState{}, err
	}
	pod, err := s.latestPod(ctx, name)
	if err != nil {
		return jobState{}, err
	}
	var container corev1.ContainerState
	if pod != nil && len(pod.Status.ContainerStatuses) > 0 {
		container = pod.Status.ContainerStatuses[0].State
	}
	ended := cmp.Or(container.Terminated, &corev1.ContainerStateTerminated{})
	failure, complete := conditionOf(job, batchv1.JobFailed), conditionOf(job, batchv1.JobComplete)
	switch {
	case pod != nil && pod.Status.Phase == corev1.PodSucceeded:
		return jobState{done: true, text: ended.Message}, nil
	case failure != nil && (pod == nil || pod.DeletionTimestamp != nil):
		return jobState{}, errors.New("the Job's pod was deleted before it had finished: try again")
	case failure != nil:
		return jobState{}, errors.New(cmp.Or(strings.TrimSpace(ended.Message), strings.TrimSpace("the Job failed: "+failure.Message+" "+ended.Reason)))
	case complete != nil && pod == nil:
		return jobState{}, errors.New("the Job's pod was deleted with its result: try again")
	case container.Running != nil && isCutOff(pod):
		return jobState{text: "waiting for the Job's pod, which is being deleted or is on a node that does not answer: " + pod.Spec.NodeName}, nil
	case ended.ExitCode != 0:
		// Its last line is its error, which follows once the Job has failed.
		return jobState{running: true}, nil
	case container.Running != nil || container.Terminated != nil:
		line, logErr := s.podLog(ctx, pod, new(int64(1)))
		return jobState{running: true, unread: logErr != nil, text: strings.TrimSpace(line)}, nil
	case pod == nil:
		return s.whyWaiting(ctx, job)
	case container.Waiting != nil && container.Waiting.Reason == "CreateContainerConfigError":
		return jobState{}, errors.New("the Job cannot start: " + container.Waiting.Message)
	}
	return s.whyWaiting(ctx, pod)
}

func (s *Scratch) whyWaiting(ctx context.Context, object metav1.Object) (jobState, error) {
	said, err := s.lastComplaint(ctx, object)
	if said.code() == "InvalidArgument" || said.code() == "NotFound" || strings.Contains(string(said), "violates PodSecurity") {
		return jobState{}, fmt.Errorf("the Job cannot start: %s", said)
	}
	return jobState{text: said.explain("waiting for the Job to start")}, err
}

// isCutOff tells a pod whose container may only seem to run, since no kubelet is left to say otherwise.
func isCutOff(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil || slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionFalse
	})
}

func conditionOf(job *batchv1.Job, kind batchv1.JobConditionType) *batchv1.JobCondition {
	for _, condition := range job.Status.Conditions {
		if condition.Type == kind && condition.Status == corev1.ConditionTrue {
			return &condition
		}
	}
	return nil
}

// latestPod returns nil while a Job has none.
func (s *Scratch) latestPod(ctx context.Context, name string) (*corev1.Pod, error) {
	pods, err := s.Kube.CoreV1().Pods(s.Namespace).List(ctx, metav1.ListOptions{LabelSelector: batchv1.JobNameLabel + "=" + s.nameOf(name)})
	if err != nil || len(pods.Items) == 0 {
		return nil, err
	}
	return new(slices.MaxFunc(pods.Items, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })), nil
}

func (s *Scratch) podLog(ctx context.Context, pod *corev1.Pod, lines *int64) (string, error) {
	text, err := s.Kube.CoreV1().Pods(s.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: jobContainer, TailLines: lines}).DoRaw(ctx)
	if err != nil {
		return "", err
	}
	return string(text), nil
}

// JobLog returns all that a Job has printed.
func (s *Scratch) JobLog(ctx context.Context, name string) (string, error) {
	pod, err := s.latestPod(ctx, name)
	if pod == nil {
		return "", cmp.Or(err, errors.New("the Job has no pod"))
	}
	return s.podLog(ctx, pod, nil)
}

// Conclude is a Job's last act: it leaves its result, or its error, where [Scratch.RunJob] finds it. It returns the error.
func Conclude(message string, err error) error {
	if err != nil {
		message = err.Error()
	}
	// Outside a pod there is no such file, and none is made.
	file, openErr := os.OpenFile(corev1.TerminationMessagePathDefault, os.O_WRONLY|os.O_TRUNC, 0)
	if openErr != nil {
		return err
	}
	_, writeErr := file.WriteString(strings.ToValidUTF8(message[:min(len(message), maxMessage)], ""))
	return cmp.Or(err, writeErr, file.Close())
}
