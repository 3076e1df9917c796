package migrate

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/lunar-csi/lunar/internal/ops/swap"
)

// planRollback lists the classes and then the volumes, since an old driver may need its class to mount.
func (r *run) planRollback(ctx context.Context) ([]*task, error) {
	if len(r.journal.entries) == 0 {
		return nil, fmt.Errorf("journal %s holds nothing to roll back: name the migration's own with --journal", r.journal.dir)
	}
	var volumes, classes []*task
	for _, e := range r.journal.entries {
		e.Notes = nil
		if e.Volume != nil {
			volumes = append(volumes, e.task())
		}
	}
	volumes, err := r.selectTasks(volumes, "in the journal")
	if err != nil {
		return nil, err
	}
	for _, t := range volumes {
		if t.entry.Rollback {
			continue
		}
		if err := r.turnBack(ctx, t.entry); err != nil {
			t.refuse(err)
			continue
		}
		*t = *t.entry.task()
		t.Status = Ready
		if r.Cluster == nil {
			t.Notes = []string{"only the array changes: delete Lunar's objects yourself, with the Retain policy"}
		}
	}
	for _, e := range r.journal.entries {
		if e.Class != nil && r.selectsClass(e.Class.Old.Name, volumes) {
			if !e.Rollback {
				e.Rollback, e.Step = true, ""
			}
			classes = append(classes, e.task())
		}
	}
	sortTasks(volumes)
	return append(classes, volumes...), nil
}

// turnBack prepares an entry's rollback, which keeps what has happened to the claim since.
func (r *run) turnBack(ctx context.Context, e *entry) error {
	v := e.Volume
	if e.Step == stepRetain {
		// The array is untouched, and another journal may have won the volume.
		e.Rollback, e.Step = true, stepRestore
		return nil
	}
	pv := r.inventory.volume(v.New.Name)
	// Found only after the array has the volume back, this would leave the claim with a volume that no driver serves.
	if err := cmp.Or(checkSameVolume(r.inventory.volume(v.Old.Name), v.Old), checkSameVolume(pv, v.New)); err != nil {
		return err
	}
	switch {
	case r.Cluster == nil:
	case pv == nil && e.Step == stepDone:
		return fmt.Errorf("PersistentVolume %s is gone, so there is nothing to turn back", v.New.Name)
	case pv != nil:
		claim := r.inventory.claimOf(pv)
		if err := r.users.Check(ctx, pv, claim); err != nil {
			return err
		}
		if err := v.catchUp(pv, claim, e.Step == stepDone); err != nil {
			return err
		}
	}
	e.Rollback, e.Step = true, ""
	return nil
}

// catchUp takes in the present state of Lunar's PersistentVolume, and of its claim if it has one.
func (v *volumeRecord) catchUp(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim, finished bool) error {
	switch {
	case claim != nil && len(swap.ForeignFinalizers(claim)) > 0:
		return fmt.Errorf("finalizer %s holds the claim: have its owner remove it", swap.ForeignFinalizers(claim)[0])
	case claim != nil && claim.DeletionTimestamp != nil && finished:
		return fmt.Errorf("claim %s is being deleted: wait until it is gone", swap.NameOf(claim))
	case claim != nil:
		if !finished && v.Claim != nil {
			swap.Inherit(claim, v.Claim)
		}
		v.Claim = claim
	case finished:
		v.Claim, v.Old.Spec.ClaimRef = nil, pv.Spec.ClaimRef
	}
	if pv.Spec.Capacity.Storage().Cmp(*v.New.Spec.Capacity.Storage()) > 0 {
		v.Old.Spec.Capacity = pv.Spec.Capacity
	}
	return nil
}
