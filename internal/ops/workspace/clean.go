package workspace

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/lunar-csi/lunar/internal/ops/swap"
)

const (
	// sourceFinalizer is the provisioner's. After a claim that never bound, it stays until a sweep comes by.
	sourceFinalizer = "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection"
	// releasedAnnotation lets the snapshotter give up a content. It is missing if the snapshot went before it was bound.
	releasedAnnotation = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted"
)

// RemoveViews ends the Jobs, and returns once no view has its volume attached.
func (s *Scratch) RemoveViews(ctx context.Context) error {
	return s.inTurn(ctx, s.removeJobs, s.removeViews)
}

// LetGo is RemoveViews for the views of one volume. It does not wait for the others, whose array may be down.
func (s *Scratch) LetGo(ctx context.Context, pv *corev1.PersistentVolume) error {
	// A Job that hangs on another volume is no reason to keep this one.
	if views, err := s.viewsOf(ctx, pv.Spec.CSI.VolumeHandle); len(views) == 0 {
		return err
	}
	return s.inTurn(ctx, s.removeJobs, func(ctx context.Context) (string, error) { return s.removeViewsOf(ctx, pv.Spec.CSI.VolumeHandle) })
}

// Clean removes everything, and destroys the volumes that were provisioned and still have their temporary class.
func (s *Scratch) Clean(ctx context.Context) error {
	return s.inTurn(ctx, s.removeJobs, s.removeViews, s.removeClaims, s.awaitVolumesGone, s.returnSnapshots, s.removeContents, s.removeClasses)
}

// inTurn repeats each removal until it has nothing left to wait for.
func (s *Scratch) inTurn(ctx context.Context, removals ...func(context.Context) (waitingFor string, err error)) error {
	for _, remove := range removals {
		if err := s.Await(ctx, func() (string, error) { return remove(ctx) }); err != nil {
			return err
		}
	}
	return nil
}

// Unclaim deletes the temporary claim of a provisioned volume, which must have the Retain policy by now to outlive that.
func (s *Scratch) Unclaim(ctx context.Context) error { return s.inTurn(ctx, s.removeClaims) }

func (s *Scratch) removeJobs(ctx context.Context) (string, error) {
	api := s.Kube.BatchV1().Jobs(s.Namespace)
	jobs, err := api.List(ctx, s.own())
	if err != nil {
		return "", err
	}
	for _, job := range jobs.Items {
		if err := ignoreGone(api.Delete(ctx, job.Name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})); err != nil {
			return "", err
		}
	}
	pods, err := s.Kube.CoreV1().Pods(s.Namespace).List(ctx, s.own())
	if err != nil || len(pods.Items) == 0 {
		return "", err
	}
	return "pod " + s.Namespace + "/" + pods.Items[0].Name + " to end: if its array or its node is down, bring that back or give it up", nil
}

func (s *Scratch) removeViews(ctx context.Context) (string, error) { return s.removeViewsOf(ctx, "") }

// viewsOf takes an empty ID for any volume.
func (s *Scratch) viewsOf(ctx context.Context, volumeID string) ([]corev1.PersistentVolume, error) {
	views, err := s.Kube.CoreV1().PersistentVolumes().List(ctx, s.own())
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(views.Items, func(pv corev1.PersistentVolume) bool { return volumeID != "" && pv.Spec.CSI.VolumeHandle != volumeID }), nil
}

// removeViewsOf deletes a view only after its detach, for which the attacher needs it.
func (s *Scratch) removeViewsOf(ctx context.Context, volumeID string) (waitingFor string, _ error) {
	views, err := s.viewsOf(ctx, volumeID)
	if len(views) == 0 {
		return "", err
	}
	users := &swap.Users{Cluster: s.Kube}
	for _, view := range views {
		if err := ignoreGone(s.Kube.CoreV1().PersistentVolumeClaims(s.Namespace).Delete(ctx, view.Name, metav1.DeleteOptions{})); err != nil {
			return "", err
		}
		err := users.CheckDetached(ctx, &view)
		if errors.Is(err, swap.ErrAttached) {
			waitingFor = "the view " + view.Name + " to detach: kubectl get volumeattachments shows from where"
			continue
		}
		if err == nil {
			err = ignoreGone(s.Kube.CoreV1().PersistentVolumes().Delete(ctx, view.Name, metav1.DeleteOptions{}))
		}
		if err != nil {
			return "", err
		}
	}
	views, err = s.viewsOf(ctx, volumeID)
	if waitingFor == "" && len(views) > 0 {
		waitingFor = "the view " + views[0].Name + " to go"
	}
	return waitingFor, err
}

// removeClaims first lets the provisioner find out whether a volume was made. Without the claim's class it would
// stop asking, and the volume would leak.
func (s *Scratch) removeClaims(ctx context.Context) (string, error) {
	api := s.Kube.CoreV1().PersistentVolumeClaims(s.Namespace)
	claims, err := api.List(ctx, s.own())
	if err != nil {
		return "", err
	}
	for _, claim := range claims.Items {
		if claim.Spec.VolumeName == "" {
			said, err := s.lastComplaint(ctx, &claim)
			if err != nil || said == "" || said.inDoubt() {
				return said.explain("the driver's answer to claim " + s.Namespace + "/" + claim.Name), err
			}
		}
		if err := ignoreGone(api.Delete(ctx, claim.Name, metav1.DeleteOptions{})); err != nil {
			return "", err
		}
	}
	claims, err = api.List(ctx, s.own())
	if err != nil || len(claims.Items) == 0 {
		return "", err
	}
	return "claim " + s.Namespace + "/" + claims.Items[0].Name + " to go", nil
}

func (s *Scratch) awaitVolumesGone(ctx context.Context) (string, error) {
	classes, err := s.Kube.StorageV1().StorageClasses().List(ctx, s.own())
	if err != nil || len(classes.Items) == 0 {
		return "", err
	}
	volumes, err := s.Kube.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", err
	}
	for _, class := range classes.Items {
		if i := slices.IndexFunc(volumes.Items, func(pv corev1.PersistentVolume) bool { return pv.Spec.StorageClassName == class.Name }); i >= 0 {
			return "the driver to delete volume " + volumes.Items[i].Name + ": its events tell of any failure", nil
		}
	}
	return "", nil
}

// metadataPatch is a merge patch that fails if the object has changed.
type metadataPatch struct {
	ResourceVersion string            `json:"resourceVersion,omitempty"`
	Annotations     map[string]string `json:"annotations,omitempty"`
	Finalizers      *[]string         `json:"finalizers,omitempty"`
}

func (p metadataPatch) encode() []byte {
	// Strings always encode.
	text, _ := json.Marshal(map[string]metadataPatch{"metadata": p})
	return text
}

func (s *Scratch) returnSnapshots(ctx context.Context) (string, error) {
	api := s.snapshots(s.Namespace)
	aliases, err := listCustom(ctx, api, s.own())
	if err != nil {
		return "", err
	}
	for _, alias := range aliases {
		if finalizers := alias.GetFinalizers(); slices.Contains(finalizers, sourceFinalizer) {
			others := slices.DeleteFunc(finalizers, func(name string) bool { return name == sourceFinalizer })
			patch := metadataPatch{ResourceVersion: alias.GetResourceVersion(), Finalizers: &others}
			if _, err := api.Patch(ctx, alias.GetName(), types.MergePatchType, patch.encode(), metav1.PatchOptions{}); ignoreGone(err) != nil && !apierrors.IsConflict(err) {
				return "", err
			}
		}
		if err := ignoreGone(api.Delete(ctx, alias.GetName(), metav1.DeleteOptions{})); err != nil {
			return "", err
		}
	}
	aliases, err = listCustom(ctx, api, s.own())
	if len(aliases) == 0 {
		return "", err
	}
	return "snapshot " + s.Namespace + "/" + aliases[0].GetName() + " to go", nil
}

func (s *Scratch) removeContents(ctx context.Context) (string, error) {
	api := s.contents()
	contents, err := listCustom(ctx, api, s.own())
	if err != nil {
		return "", err
	}
	for _, content := range contents {
		if _, released := content.GetAnnotations()[releasedAnnotation]; !released && len(content.GetFinalizers()) > 0 {
			patch := metadataPatch{Annotations: map[string]string{releasedAnnotation: "yes"}}
			if _, err := api.Patch(ctx, content.GetName(), types.MergePatchType, patch.encode(), metav1.PatchOptions{}); ignoreGone(err) != nil {
				return "", err
			}
		}
		if err := ignoreGone(api.Delete(ctx, content.GetName(), metav1.DeleteOptions{})); err != nil {
			return "", err
		}
	}
	contents, err = listCustom(ctx, api, s.own())
	if len(contents) == 0 {
		return "", err
	}
	return "VolumeSnapshotContent " + contents[0].GetName() + " to go", nil
}

func (s *Scratch) removeClasses(ctx context.Context) (string, error) {
	api := s.Kube.StorageV1().StorageClasses()
	classes, err := api.List(ctx, s.own())
	if err != nil {
		return "", err
	}
	for _, class := range classes.Items {
		if err := ignoreGone(api.Delete(ctx, class.Name, metav1.DeleteOptions{})); err != nil {
			return "", err
		}
	}
	return "", nil
}

// ScratchIDs returns the IDs, with this prefix, that have objects in the cluster. A scratch's class or view is made
// before its other objects and removed after them, and a Job may have neither.
func (w *Workspace) ScratchIDs(ctx context.Context, prefix string) ([]string, error) {
	labelled := metav1.ListOptions{LabelSelector: Label}
	classes, classErr := w.Kube.StorageV1().StorageClasses().List(ctx, labelled)
	views, viewErr := w.Kube.CoreV1().PersistentVolumes().List(ctx, labelled)
	jobs, jobErr := w.Kube.BatchV1().Jobs(w.Namespace).List(ctx, labelled)
	if err := errors.Join(classErr, viewErr, jobErr); err != nil {
		return nil, err
	}
	found := sets.New[string]()
	for _, class := range classes.Items {
		found.Insert(class.Labels[Label])
	}
	for _, view := range views.Items {
		found.Insert(view.Labels[Label])
	}
	for _, job := range jobs.Items {
		found.Insert(job.Labels[Label])
	}
	return slices.DeleteFunc(sets.List(found), func(id string) bool { return !strings.HasPrefix(id, prefix) }), nil
}
