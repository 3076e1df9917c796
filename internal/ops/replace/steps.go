package replace

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/ops/journal"
	"github.com/lunar-csi/lunar/internal/ops/swap"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

// The steps that a run which resumes must know by name. All steps' names are stored in journals.
const (
	stepHold    = "hold"
	stepFinish  = "finish"
	stepClean   = "clean"
	stepRelease = "release"
)

// gidAnnotation gives a volume's pods a group, which its files may need.
const gidAnnotation = "pv.beta.kubernetes.io/gid"

func (o *operation) steps() []journal.Step {
	s := o.swapTo(o.Old, o.New)
	steps := []journal.Step{
		{Name: stepHold, Does: "keep pods away from the claim", Take: o.hold().Take},
		{Name: "check", Does: "check that nothing uses it", Take: o.check},
	}
	add := func(wanted bool, step journal.Step) {
		if wanted {
			steps = append(steps, step)
		}
	}
	isNew, isFilled := o.Volume != nil, o.Volume != nil && o.Fill != nil
	add(o.Old != nil, journal.Step{Name: "retain", Does: "set the old volume to Retain", Take: o.retainOld})
	add(isNew, journal.Step{Name: "provision", Does: "make the new volume", Take: o.provision, Long: true})
	add(isFilled, journal.Step{Name: "fill", Does: "fill it, and verify it", Take: o.fill, Long: true})
	add(isFilled, journal.Step{Name: "detach", Does: "detach it", Take: o.scratch.RemoveViews, Long: true})
	if o.mayNotOpen() {
		steps = append(steps, journal.Step{Name: "open", Does: "check that a node can open the volume", Take: o.tryToOpen, Long: true},
			journal.Step{Name: "close", Does: "detach it again", Take: o.scratch.RemoveViews, Long: true})
	}
	steps = append(steps, journal.Step{Name: "adopt", Does: "set it aside for the claim", Take: func(ctx context.Context) error { return o.adopt(ctx, s) }})
	for _, step := range s.Steps() {
		add(o.Old != nil || step.Name != "unclaim", step)
	}
	return append(steps,
		journal.Step{Name: stepFinish, Does: "set the reclaim policy", Take: o.finish},
		journal.Step{Name: stepRelease, Does: "admit pods again", Take: o.hold().Release},
		journal.Step{Name: stepClean, Does: "remove the temporary objects", Take: o.scratch.Clean, Long: true})
}

// swapTo takes either volume as nil, if it does not exist yet.
func (o *operation) swapTo(from, to *corev1.PersistentVolume) *swap.Swap {
	s := &swap.Swap{Cluster: o.scratch.Kube, From: from, To: o.asBound(to), Claim: o.record.Claim}
	s.Adapt = func(claim *corev1.PersistentVolumeClaim) { o.fit(claim, s.To) }
	s.Save = func(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
		if !o.journal.Aborting {
			o.record.Claim = claim
		}
		return o.journal.Save(ctx)
	}
	return s
}

// asBound returns a volume with the class that it has under the claim.
func (o *operation) asBound(pv *corev1.PersistentVolume) *corev1.PersistentVolume {
	if pv == nil || pv != o.New || o.Volume == nil {
		return pv
	}
	pv = pv.DeepCopy()
	pv.Spec.StorageClassName = o.Volume.Class.Name
	return pv
}

func (o *operation) update(ctx context.Context, pv *corev1.PersistentVolume, edit func(*swap.Swap, *corev1.PersistentVolume) error) (found bool, _ error) {
	s := o.swapTo(nil, nil)
	return s.UpdateVolume(ctx, pv.Name, func(live *corev1.PersistentVolume) error { return edit(s, live) })
}

var errChanged = errors.New("it has changed since the plan was made: run the command again")

// check repeats under the hold what the plan has seen.
func (o *operation) check(ctx context.Context) error {
	claim, old, err := swap.ReadBound(ctx, o.scratch.Kube, o.Request.Claim)
	switch {
	case err != nil:
		return err
	case claim == nil && o.Old == nil:
		return nil
	case claim == nil || o.Old == nil || claim.UID != o.record.Claim.UID || old.UID != o.Old.UID:
		return errChanged
	case !equality.Semantic.DeepEqual(claim.Spec, o.record.Claim.Spec) || !equality.Semantic.DeepEqual(old.Spec, o.Old.Spec):
		return errChanged
	}
	if err := swap.AwaitUnused(ctx, o.scratch.Kube, old, claim); err != nil {
		return err
	}
	o.Checked = true
	return nil
}

func (o *operation) retainOld(ctx context.Context) error {
	_, err := o.swapTo(nil, nil).UpdateVolume(ctx, o.Old.Name, swap.Retain)
	return err
}

func (o *operation) provision(ctx context.Context) error {
	pv, err := o.scratch.Provision(ctx, "new", *o.Volume)
	if err == nil {
		o.New = pv
	}
	return err
}

func (o *operation) fill(ctx context.Context) error {
	if o.Old != nil {
		// A second API server may have learnt of the hold a moment after the first.
		if err := (&swap.Users{Cluster: o.scratch.Kube}).CheckPods(ctx, o.record.Claim); err != nil {
			return err
		}
	}
	target, err := o.scratch.View(ctx, "target", o.New, workspace.Write)
	if err != nil {
		return err
	}
	return o.Fill(ctx, o.scratch, target, o.Old)
}

// mayNotOpen reports whether the volume might fail the claim's pods. A kept one's array may be gone. An encrypted one
// has the passphrase of its time, unless it is a copy of the claim's own with the same Secret.
func (o *operation) mayNotOpen() bool {
	v := o.Volume
	if v == nil {
		return true
	}
	return v.Encryption == workspace.LUKS && (v.Beside == nil || !equality.Semantic.DeepEqual(v.LUKSSecret, v.Beside.Spec.CSI.NodeStageSecretRef))
}

func (o *operation) tryToOpen(ctx context.Context) error {
	device, err := o.scratch.View(ctx, "opened", o.New, workspace.ReadUnlocked)
	if err != nil {
		return err
	}
	_, err = o.scratch.RunJob(ctx, workspace.Job{Name: "open", Args: []string{"job", "open", device.Path}, Devices: []workspace.Device{device}})
	return err
}

// adopt takes the new volume from its temporary claim. It is the last step that fails without a trace.
func (o *operation) adopt(ctx context.Context, s *swap.Swap) error {
	s.To = o.asBound(o.New)
	found, err := s.UpdateVolume(ctx, o.New.Name, func(pv *corev1.PersistentVolume) error {
		claim, err := s.BoundClaim(ctx, pv)
		retained := pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain
		switch {
		case err != nil:
			return err
		case pv.UID != o.New.UID || pv.DeletionTimestamp != nil || !retained && (claim == nil || claim.DeletionTimestamp != nil):
			return fmt.Errorf("something else is deleting volume %s", pv.Name)
		case o.Volume == nil && claim != nil:
			return fmt.Errorf("claim %s has taken volume %s", swap.NameOf(claim), pv.Name)
		case o.Volume != nil:
			o.label(pv)
		}
		return swap.Retain(pv)
	})
	if err == nil && !found {
		err = fmt.Errorf("something else has deleted volume %s", o.New.Name)
	}
	if err == nil {
		err = o.scratch.Unclaim(ctx)
	}
	if err != nil {
		return err
	}
	_, err = s.UpdateVolume(ctx, o.New.Name, func(pv *corev1.PersistentVolume) error {
		if o.hasTemporaryClaim(pv) {
			s.SetAside(pv)
		}
		return nil
	})
	o.Swapping = err == nil
	return err
}

func (o *operation) hasTemporaryClaim(pv *corev1.PersistentVolume) bool {
	return o.Volume != nil && pv.Spec.ClaimRef != nil && pv.Spec.ClaimRef.UID == o.New.Spec.ClaimRef.UID
}

// label gives a new volume its real class, and what people had put on the old one.
func (o *operation) label(pv *corev1.PersistentVolume) {
	pv.Spec.StorageClassName = o.Volume.Class.Name
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, GoalAnnotation, o.title())
	if o.Volume.Snapshot != nil {
		metav1.SetMetaDataAnnotation(&pv.ObjectMeta, snapshotAnnotation, string(o.Volume.Snapshot.UID))
	}
	if o.Old == nil {
		return
	}
	if gid := o.Old.Annotations[gidAnnotation]; gid != "" {
		metav1.SetMetaDataAnnotation(&pv.ObjectMeta, gidAnnotation, gid)
	}
	for key, value := range o.Old.Labels {
		// The scheduler takes these for the volume's zone.
		if !strings.HasPrefix(key, "topology.kubernetes.io/") && !strings.HasPrefix(key, "failure-domain.") {
			metav1.SetMetaDataLabel(&pv.ObjectMeta, key, value)
		}
	}
}

// finish lets the new volume go with its claim only if both the old volume and the class would have.
func (o *operation) finish(ctx context.Context) error {
	policy := corev1.PersistentVolumeReclaimDelete
	if o.Volume != nil && o.Volume.Class.ReclaimPolicy != nil {
		policy = *o.Volume.Class.ReclaimPolicy
	}
	if o.Old != nil {
		if o.Old.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
			policy = corev1.PersistentVolumeReclaimRetain
		}
		_, err := o.update(ctx, o.Old, func(_ *swap.Swap, pv *corev1.PersistentVolume) error {
			metav1.SetMetaDataAnnotation(&pv.ObjectMeta, keptAnnotation, o.title())
			return nil
		})
		if err != nil {
			return err
		}
	}
	return o.setPolicy(ctx, o.New, policy)
}

// setPolicy does nothing to a volume whose claim is gone or going, which Delete would destroy.
func (o *operation) setPolicy(ctx context.Context, pv *corev1.PersistentVolume, policy corev1.PersistentVolumeReclaimPolicy) error {
	_, err := o.update(ctx, pv, func(s *swap.Swap, pv *corev1.PersistentVolume) error {
		claim, err := s.BoundClaim(ctx, pv)
		if claim != nil && claim.DeletionTimestamp == nil {
			pv.Spec.PersistentVolumeReclaimPolicy = policy
			delete(pv.Annotations, keptAnnotation)
		}
		return err
	})
	return err
}
