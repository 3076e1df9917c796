package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

const (
	// SecretDir is where a Job finds the repository's Secret.
	SecretDir = "/etc/lunar/repository"
	// DefaultSecret is that Secret's usual name.
	DefaultSecret = "lunar-backup"

	taskVersion = 1
	jobName     = "restic"
	deviceName  = "volume"
)

// task is the argument of a Job, which may run another release than the command does. It has one of the fields that follow Device.
type task struct {
	Version int    `json:"version"`
	Device  string `json:"device,omitempty"`

	Prepare bool        `json:"prepare,omitempty"`
	Save    *saveTask   `json:"save,omitempty"`
	Load    *Backup     `json:"load,omitempty"`
	List    *listTask   `json:"list,omitempty"`
	Expire  *expireTask `json:"expire,omitempty"`
	Forget  []string    `json:"forget,omitempty"`
}

type saveTask struct {
	Record   Record `json:"record"`
	VolumeID string `json:"volumeID"`
	Verify   bool   `json:"verify,omitempty"`
}

type listTask struct {
	// Claims is empty for all.
	Claims []types.NamespacedName `json:"claims,omitempty"`
}

func (t task) isSilent() bool { return t.Expire != nil || t.Forget != nil }

func (t task) encode() string {
	t.Version = taskVersion
	// Every field always encodes.
	text, _ := json.Marshal(t)
	// The kubelet would expand $(NAME) and $$ in an annotation.
	return strings.ReplaceAll(string(text), "$", `\u0024`)
}

func decodeTask(text string) (t task, _ error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&t); err != nil || t.Version != taskVersion {
		return t, errors.New("the cluster's release of Lunar does not know this task: use the same release of the command")
	}
	return t, nil
}

// runTask runs a Job, or joins the one that the scratch has, and returns its last words.
func runTask(ctx context.Context, s *workspace.Scratch, secret string, t task, devices ...workspace.Device) (string, error) {
	for _, device := range devices {
		t.Device = device.Path
	}
	return s.RunJob(ctx, workspace.Job{
		Name: jobName, Args: []string{"job", "restic", t.encode()}, Devices: devices,
		// A missing Secret is then the Job's prompt error, and not a pod that never starts.
		Volumes: []corev1.Volume{{Name: "repository", VolumeSource: corev1.VolumeSource{
			Secret: &corev1.SecretVolumeSource{SecretName: secret, Optional: new(true)},
		}}},
		Mounts: []corev1.VolumeMount{{Name: "repository", MountPath: SecretDir, ReadOnly: true}},
		Quiet:  t.isSilent(),
	})
}

// resultPrefix marks the line of a Job's log that holds a result too large for a termination message.
const resultPrefix = "result: "

func decodeResult(log string, result any) error {
	lines := strings.Split(log, "\n")
	i := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, resultPrefix) })
	if i < 0 {
		return errors.New("the Job's log has no result: if the kubelet has cut it, name fewer claims")
	}
	if err := json.Unmarshal([]byte(strings.TrimPrefix(lines[i], resultPrefix)), result); err != nil {
		return fmt.Errorf("read the Job's result: %w", err)
	}
	return nil
}
