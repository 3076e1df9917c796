package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/driver/events"
	"github.com/lunar-csi/lunar/internal/ops/backup/restic"
)

func (u unit) wasBackedUp() bool {
	return slices.ContainsFunc(u.sources, func(s source) bool { return s.claim.Annotations[events.LastBackupAnnotation] != "" })
}

// markSaved leaves the time that the controller watches.
func (r *run) markSaved(ctx context.Context, u unit, moment time.Time) (err error) {
	for _, s := range u.sources {
		err = errors.Join(err, r.annotate(ctx, s.claim, map[string]*string{
			events.LastBackupAnnotation: new(moment.Format(time.RFC3339)), events.BackupFailedAnnotation: nil,
		}))
	}
	return err
}

// markFailed tells the claims. A run that was interrupted has not failed, and counts as late if none follows.
func (r *run) markFailed(ctx context.Context, cause error, units ...unit) (err error) {
	if ctx.Err() != nil {
		return nil //nolint:nilerr // The caller has that error.
	}
	for _, u := range units {
		for _, s := range u.sources {
			err = errors.Join(err,
				r.annotate(ctx, s.claim, map[string]*string{events.BackupFailedAnnotation: new(time.Now().UTC().Format(time.RFC3339))}),
				events.TellBackupFailed(ctx, r.Kube.CoreV1(), s.claim, restic.WithoutQuotes(cause.Error())))
		}
	}
	return err
}

// annotate removes the annotations that are nil.
func (r *run) annotate(ctx context.Context, claim *corev1.PersistentVolumeClaim, annotations map[string]*string) error {
	var patch struct {
		Metadata struct {
			Annotations map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	patch.Metadata.Annotations = annotations
	text, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	_, err = r.Kube.CoreV1().PersistentVolumeClaims(claim.Namespace).Patch(ctx, claim.Name, types.MergePatchType, text, metav1.PatchOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("note the backup's outcome on claim %s/%s: %w", claim.Namespace, claim.Name, err)
	}
	return nil
}
