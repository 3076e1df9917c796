package replace

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/ops/swap"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

// Revert gives the claim a copy of a snapshot beside it. Unless again is set, it does so only once, so that
// repeating the command never discards what was written since.
func Revert(ctx context.Context, w *workspace.Workspace, req Request, snapshotName string, again bool) error {
	req.Command, req.Goal = "revert", "--to "+snapshotName
	req.Plan = func(ctx context.Context, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (Plan, error) {
		if claim == nil {
			return Plan{}, errNoClaim
		}
		snapshot, err := w.ReadSnapshot(ctx, claim.Namespace, snapshotName)
		switch {
		case err != nil:
			return Plan{}, err
		case snapshot.Claim != "" && snapshot.Claim != claim.Name:
			return Plan{}, fmt.Errorf("snapshot %s is of claim %s: name one of this claim's", snapshotName, snapshot.Claim)
		case !snapshot.Ready:
			return Plan{}, fmt.Errorf("snapshot %s is not ready: kubectl describe volumesnapshot --namespace %s %[1]s tells why", snapshotName, claim.Namespace)
		case snapshot.VolumeMode != nil && !equality.Semantic.DeepEqual(snapshot.VolumeMode, pv.Spec.VolumeMode):
			return Plan{}, fmt.Errorf("snapshot %s is of an earlier claim with another volumeMode: restore it to a new claim", snapshotName)
		case workspace.ArrayIn(snapshot.Handle) != workspace.ArrayOf(pv):
			return Plan{}, fmt.Errorf("snapshot %s is on array %s, which the claim has left for %s: first take the claim back there, "+
				"with --to-volume or csi-driver move", snapshotName, workspace.ArrayIn(snapshot.Handle), workspace.ArrayOf(pv))
		case !again && pv.Annotations[snapshotAnnotation] == string(snapshot.UID):
			return Plan{Done: fmt.Sprintf("claim %s was reverted to snapshot %s already. To discard what was written since, add --again", req.Claim, snapshotName)}, nil
		}
		plan := Plan{Volume: workspace.Volume{Snapshot: &snapshot, SizeBytes: max(snapshot.SizeBytes, pv.Spec.Capacity.Storage().Value())}}
		plan.Notes = []string{"what was written after snapshot " + snapshotName + " stays only in the old volume"}
		plan.Volume.Settings, err = workspace.SettingsOf(pv)
		if err != nil {
			return Plan{}, err
		}
		plan.Volume.Class, err = w.ClassFor(ctx, pv)
		return plan, err
	}
	return Run(ctx, w, req)
}

// RevertToKept gives the claim back a volume that it once had. It undoes any command of this package.
func RevertToKept(ctx context.Context, w *workspace.Workspace, req Request, volumeName string) error {
	req.Command, req.Goal = "revert", "--to-volume "+volumeName
	req.Plan = func(ctx context.Context, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (Plan, error) {
		if claim == nil {
			return Plan{}, errNoClaim
		}
		if pv.Name == volumeName {
			return Plan{Done: fmt.Sprintf("claim %s has volume %s", req.Claim, volumeName)}, nil
		}
		kept, err := w.Kube.CoreV1().PersistentVolumes().Get(ctx, volumeName, metav1.GetOptions{})
		if err != nil {
			return Plan{}, err
		}
		if _, err := workspace.SettingsOf(kept); err != nil {
			return Plan{}, err
		}
		switch ref := kept.Spec.ClaimRef; {
		case ref == nil || ref.Namespace != claim.Namespace || ref.Name != claim.Name:
			return Plan{}, fmt.Errorf("volume %s was not this claim's: name one that kubectl get pv shows as Released from it", volumeName)
		case kept.DeletionTimestamp != nil || kept.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain:
			return Plan{}, fmt.Errorf("volume %s is being deleted", volumeName)
		case !equality.Semantic.DeepEqual(kept.Spec.VolumeMode, pv.Spec.VolumeMode):
			return Plan{}, fmt.Errorf("volume %s has another volumeMode than the claim: give it a claim of its own", volumeName)
		}
		plan := Plan{Kept: kept, Notes: []string{"what was written since the claim left " + volumeName + " stays only in " + pv.Name}}
		return plan, (&swap.Users{Cluster: w.Kube}).CheckDetached(ctx, kept)
	}
	return Run(ctx, w, req)
}
