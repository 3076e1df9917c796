// Package swap puts another volume under a claim, and keeps pods away from a claim meanwhile.
package swap

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientset "k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/ops/journal"
)

// BoundByController is Kubernetes' note that it chose a volume's claim itself.
const BoundByController = "pv.kubernetes.io/bound-by-controller"

// Swap moves a claim from one PersistentVolume to another. A bound claim cannot be edited, so it is deleted and
// made again. Each method goes by what the cluster holds now, and can be repeated.
type Swap struct {
	Cluster clientset.Interface
	// From is nil if the claim is new.
	From, To *corev1.PersistentVolume
	// Claim is as it was last seen. It is nil for a volume that has none.
	Claim *corev1.PersistentVolumeClaim
	// Save writes the claim to the journal, just before it is deleted.
	Save func(context.Context, *corev1.PersistentVolumeClaim) error
	// Adapt, if set, edits the claim that is made again.
	Adapt func(*corev1.PersistentVolumeClaim)
	// Back marks a swap that undoes another.
	Back bool
}

// Steps returns the swap of a claim. The reserved volume comes first, so that a claim which something else makes in
// the gap binds to it.
func (s *Swap) Steps() []journal.Step {
	return []journal.Step{
		{Name: "reserve", Does: "reserve a PersistentVolume for the claim", Take: s.Reserve},
		{Name: "unclaim", Does: "delete the claim", Take: s.DeleteClaim},
		{Name: "claim", Does: "create the claim again", Take: s.RecreateClaim},
		{Name: "bind", Does: "wait for the claim to bind", Take: s.AwaitBound},
	}
}

func (s *Swap) volumes() coreclient.PersistentVolumeInterface {
	return s.Cluster.CoreV1().PersistentVolumes()
}

func (s *Swap) claims() coreclient.PersistentVolumeClaimInterface {
	return s.Cluster.CoreV1().PersistentVolumeClaims(s.Claim.Namespace)
}

// Retain is an edit for [Swap.UpdateVolume].
func Retain(pv *corev1.PersistentVolume) error {
	pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	return nil
}

// UpdateVolume edits a PersistentVolume, if it exists.
func (s *Swap) UpdateVolume(ctx context.Context, name string, edit func(*corev1.PersistentVolume) error) (found bool, err error) {
	err = RetryOnConflict(func() error {
		live, err := Find(ctx, s.volumes().Get, name)
		found = live != nil
		if !found {
			return err
		}
		edited := live.DeepCopy()
		if err := edit(edited); err != nil || equality.Semantic.DeepEqual(live, edited) {
			return err
		}
		_, err = s.volumes().Update(ctx, edited, metav1.UpdateOptions{})
		return err
	})
	return found, err
}

// BoundClaim returns nil for a volume that is available, only reserved, or released.
func (s *Swap) BoundClaim(ctx context.Context, pv *corev1.PersistentVolume) (*corev1.PersistentVolumeClaim, error) {
	ref := pv.Spec.ClaimRef
	if ref == nil {
		return nil, nil
	}
	claim, err := Find(ctx, s.Cluster.CoreV1().PersistentVolumeClaims(ref.Namespace).Get, ref.Name)
	if claim == nil || claim.UID != ref.UID {
		return nil, err
	}
	return claim, nil
}

// CheckUnused looks at the volume that is to be replaced.
func (s *Swap) CheckUnused(ctx context.Context) error {
	if s.Cluster == nil {
		return nil
	}
	pv, err := Find(ctx, s.volumes().Get, s.From.Name)
	if pv == nil {
		return err
	}
	claim, err := s.BoundClaim(ctx, pv)
	if err != nil {
		return err
	}
	return (&Users{Cluster: s.Cluster}).Check(ctx, s.From, claim)
}

// Reserve makes sure that the replacement exists, and that the claim can bind it and no other can.
func (s *Swap) Reserve(ctx context.Context) error {
	live, err := Find(ctx, s.volumes().Get, s.To.Name)
	if live != nil && live.DeletionTimestamp != nil {
		live, err = nil, s.RemoveVolume(ctx, live.Name)
	}
	if err != nil {
		return err
	}
	if live == nil {
		pv := &corev1.PersistentVolume{ObjectMeta: Reusable(s.To.ObjectMeta), Spec: *s.To.Spec.DeepCopy()}
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		if s.Claim != nil {
			s.SetAside(pv)
		}
		_, err = s.volumes().Create(ctx, pv, metav1.CreateOptions{})
		return err
	}
	_, err = s.UpdateVolume(ctx, s.To.Name, func(pv *corev1.PersistentVolume) error {
		switch ref := pv.Spec.ClaimRef; {
		case !equality.Semantic.DeepEqual(pv.Spec.PersistentVolumeSource, s.To.Spec.PersistentVolumeSource):
			return fmt.Errorf("another PersistentVolume is named %s: set it to Retain, and delete it", pv.Name)
		case s.Claim == nil:
			return nil
		case ref != nil && (ref.Namespace != s.Claim.Namespace || ref.Name != s.Claim.Name):
			return fmt.Errorf("claim %s/%s has taken %s: delete that claim", ref.Namespace, ref.Name, pv.Name)
		}
		claim, err := s.BoundClaim(ctx, pv)
		if claim == nil {
			s.SetAside(pv)
		}
		return err
	})
	return err
}

// SetAside reserves a volume for the claim's name. Kubernetes undoes a reservation that it takes for its own.
func (s *Swap) SetAside(pv *corev1.PersistentVolume) {
	pv.Spec.ClaimRef = &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: s.Claim.Namespace, Name: s.Claim.Name}
	delete(pv.Annotations, BoundByController)
}

// DeleteClaim deletes the claim if it is bound to the volume that is replaced, and waits until it is gone.
func (s *Swap) DeleteClaim(ctx context.Context) error {
	if s.From == nil {
		return nil
	}
	var doomed *corev1.PersistentVolumeClaim
	err := RetryOnConflict(func() (err error) {
		doomed, err = Find(ctx, s.claims().Get, s.Claim.Name)
		if doomed == nil || doomed.DeletionTimestamp != nil {
			return err
		}
		if doomed.Spec.VolumeName != s.From.Name {
			doomed = nil
			return nil
		}
		// A tool that syncs manifests may have put Delete back since the first step.
		if _, err := s.UpdateVolume(ctx, s.From.Name, Retain); err != nil {
			return err
		}
		if doomed.ResourceVersion != s.Claim.ResourceVersion {
			s.Claim = doomed
		}
		if err := s.Save(ctx, s.Claim); err != nil {
			return err
		}
		if err := (&Users{Cluster: s.Cluster}).Check(ctx, s.From, doomed); err != nil {
			return err
		}
		return s.claims().Delete(ctx, doomed.Name, AsSeen(doomed))
	})
	if err != nil || doomed == nil {
		return err
	}
	err = wait.UntilRemote(ctx, func() (bool, error) {
		live, err := Find(ctx, s.claims().Get, doomed.Name)
		return err == nil && (live == nil || live.UID != doomed.UID), err
	})
	if err != nil {
		return fmt.Errorf("%w: the claim stays until no pod names it and its finalizers (%s) are gone", err, strings.Join(doomed.Finalizers, ", "))
	}
	return nil
}

// RecreateClaim creates the claim, or adopts the one that something else made in the gap.
func (s *Swap) RecreateClaim(ctx context.Context) error {
	return RetryOnConflict(func() error {
		if err := s.DeleteClaim(ctx); err != nil {
			return err
		}
		if err := s.Reserve(ctx); err != nil {
			return err
		}
		want := Rebound(s.Claim, s.To)
		if s.Adapt != nil {
			s.Adapt(want)
		}
		live, err := Find(ctx, s.claims().Get, want.Name)
		switch {
		case err != nil:
			return err
		case live == nil:
			return s.createClaim(ctx, want)
		case live.Spec.VolumeName != "" && live.Spec.VolumeName != s.To.Name:
			return fmt.Errorf("something else has made the claim again, for volume %s: stop that, and delete the claim; "+
				"the data is safe in %s", live.Spec.VolumeName, s.To.Name)
		}
		live.Spec.VolumeName = s.To.Name
		Inherit(live, want)
		_, err = s.claims().Update(ctx, live, metav1.UpdateOptions{})
		return err
	})
}

// createClaim waits for a ResourceQuota, which counts the deleted claim until its controller has caught up.
func (s *Swap) createClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	var overQuota error
	err := wait.UntilRemote(ctx, func() (bool, error) {
		_, err := s.claims().Create(ctx, claim, metav1.CreateOptions{})
		if apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota") {
			overQuota = err
			return false, nil
		}
		return err == nil, err
	})
	if err == nil || apierrors.IsAlreadyExists(err) {
		return err
	}
	return fmt.Errorf("%w; the data is safe in %s, which waits for the claim", cmp.Or(overQuota, err), s.To.Name)
}

// AwaitBound waits until the claim is bound to the replacement.
func (s *Swap) AwaitBound(ctx context.Context) error {
	err := wait.UntilRemote(ctx, func() (bool, error) {
		claim, err := Find(ctx, s.claims().Get, s.Claim.Name)
		switch {
		case err != nil:
			return false, err
		case claim == nil || claim.Spec.VolumeName != s.To.Name:
			return false, s.RecreateClaim(ctx)
		case claim.Status.Phase == corev1.ClaimBound:
			return true, nil
		}
		// A controller that still had the deleted claim in its cache may have bound that one again.
		return false, s.Reserve(ctx)
	})
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w: kubectl describe pvc --namespace %s %s tells why", err, s.Claim.Namespace, s.Claim.Name)
	}
	return err
}

// RemoveVolume deletes a PersistentVolume that no claim is bound to, without any help from its driver.
func (s *Swap) RemoveVolume(ctx context.Context, name string) error {
	var finalizers []string
	err := wait.UntilRemote(ctx, func() (gone bool, err error) {
		var ready *corev1.PersistentVolume
		found, err := s.UpdateVolume(ctx, name, func(pv *corev1.PersistentVolume) error {
			claim, err := s.BoundClaim(ctx, pv)
			switch {
			case claim != nil && s.Back:
				return fmt.Errorf("claim %s has bound it meanwhile: see that it has the Retain policy, and delete that claim", NameOf(claim))
			case claim != nil:
				return fmt.Errorf("claim %s has bound it meanwhile: roll back, and begin again", NameOf(claim))
			}
			pv.Finalizers = slices.DeleteFunc(pv.Finalizers, driverFinalizer.MatchString)
			pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
			ready, finalizers = pv, pv.Finalizers
			return err
		})
		if err == nil && found && ready.DeletionTimestamp == nil {
			// After an update this is a conflict, so what is deleted is always what was just checked.
			err = s.volumes().Delete(ctx, name, AsSeen(ready))
		}
		if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
			return false, nil
		}
		return !found, err
	})
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w: it stays until its finalizers (%s) are gone", err, strings.Join(finalizers, ", "))
	}
	return err
}
