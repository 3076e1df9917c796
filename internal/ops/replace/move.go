package replace

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/csi/csiargs"
	"github.com/lunar-csi/lunar/internal/ops/swap"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

// Move copies the claim's volume into a new one of a class. An encrypted volume keeps its Secret, unless another is given.
func Move(ctx context.Context, w *workspace.Workspace, req Request, className string, luksSecret *corev1.SecretReference) error {
	req.Command, req.Goal, req.Fill = "move", "--to-class "+className, copyVolume
	if luksSecret != nil {
		req.Goal += " --luks-secret " + luksSecret.Namespace + "/" + luksSecret.Name
	}
	req.Plan = func(ctx context.Context, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (Plan, error) {
		if claim == nil {
			return Plan{}, errNoClaim
		}
		class, err := w.Kube.StorageV1().StorageClasses().Get(ctx, className, metav1.GetOptions{})
		if err != nil {
			return Plan{}, fmt.Errorf("%w: see kubectl get storageclass", err)
		}
		array := workspace.ArrayNamedBy(class)
		if swap.ClassOf(pv) == className && (array == "" || array == workspace.ArrayOf(pv)) {
			return Plan{Done: fmt.Sprintf("claim %s is in class %s, on array %s", req.Claim, className, workspace.ArrayOf(pv))}, nil
		}
		settings, err := workspace.SettingsOf(pv)
		if err != nil {
			return Plan{}, err
		}
		if luksSecret != nil {
			if settings.Encryption != workspace.LUKS {
				return Plan{}, errors.New("it is not encrypted: leave --luks-secret out")
			}
			settings.LUKSSecret = luksSecret
		}
		plan := Plan{Volume: workspace.Volume{Class: class, Settings: settings, SizeBytes: pv.Spec.Capacity.Storage().Value(), Beside: pv}}
		plan.Notes = []string{"the claim's snapshots stay on array " + workspace.ArrayOf(pv)}
		if array == "" {
			plan.Notes = append(plan.Notes, fmt.Sprintf("class %s names no array, so the new volume may be on %s again", className, workspace.ArrayOf(pv)))
		}
		if swap.ClassOf(pv) != className {
			plan.Notes = append(plan.Notes, "the claim's storageClassName changes: change it in any manifest that you apply again")
		}
		return plan, nil
	}
	return Run(ctx, w, req)
}

func copyVolume(ctx context.Context, s *workspace.Scratch, target workspace.Device, old *corev1.PersistentVolume) error {
	source, err := s.View(ctx, "source", old, workspace.Read)
	if err != nil {
		return err
	}
	job := workspace.Job{Name: "copy", Args: []string{"job", "copy", source.Path, target.Path}, Devices: []workspace.Device{source, target}}
	if mayBeFormatted(old) {
		job.Args = append(job.Args, "--formatted-as="+old.Spec.CSI.VolumeHandle)
	}
	result, err := s.RunJob(ctx, job)
	if err == nil {
		s.Progress(result)
	}
	return err
}

// mayBeFormatted reports whether a node would format the volume if it were blank. Its context has been read before.
func mayBeFormatted(pv *corev1.PersistentVolume) bool {
	context, _ := csiargs.ParseVolumeContext(pv.Spec.CSI.VolumeAttributes)
	isBlock := pv.Spec.VolumeMode != nil && *pv.Spec.VolumeMode == corev1.PersistentVolumeBlock
	return context.FormatIfBlank && (context.Encrypted || !isBlock)
}
