package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/ops/importer"
	"github.com/lunar-csi/lunar/internal/ops/migrate/source"
	"github.com/lunar-csi/lunar/internal/ops/swap"
)

// plan lists the volumes and then the classes, both those in the journal and those yet to begin.
func (r *run) plan(ctx context.Context) ([]*task, error) {
	tasks := r.journalled(kindVolume)
	for _, t := range tasks {
		// In a cluster, a finished migration has no more use for the old name.
		if err := checkSameVolume(r.inventory.volume(t.Name), t.entry.Volume.Old); err != nil && (t.Status != Migrated || r.Cluster == nil) {
			t.refuse(err)
		}
	}
	// fresh are the volumes yet to begin, and strangers those of them that turn out to be on no configured array.
	fresh, strangers := map[*task]*source.Volume{}, map[*task]bool{}
	for i := range r.inventory.volumes {
		pv := &r.inventory.volumes[i]
		claim := r.inventory.claimOf(pv)
		old := source.ReadVolume(pv, claim)
		if old == nil {
			continue
		}
		if known := named(tasks, pv.Name); known != nil {
			if known.Status == Migrated && r.Cluster != nil {
				known.refuse(cmp.Or(checkSameVolume(pv, known.entry.Volume.Old), fmt.Errorf("it was migrated, and PersistentVolume %s is back: "+
					"remove that from your manifests, and delete it with the Retain policy", pv.Name)))
			}
			continue
		}
		t := &task{Item: Item{Kind: kindVolume, Name: pv.Name, Source: old.Source.Name, Class: swap.ClassOf(pv)}}
		if claim != nil {
			t.Claim = swap.NameOf(claim)
		}
		tasks, fresh[t] = append(tasks, t), old
	}
	tasks, err := r.selectTasks(tasks, "of a driver that migrate knows")
	if err != nil {
		return nil, err
	}
	sortTasks(tasks)

	for _, t := range tasks {
		old := fresh[t]
		if old == nil {
			continue
		}
		switch e, err := r.planVolume(ctx, r.inventory.volume(t.Name), old); {
		case errors.Is(err, errOnNoArray) && len(r.Only) == 0:
			strangers[t] = true
		case err != nil:
			t.refuse(err)
		default:
			*t = *e.task()
		}
	}
	tasks = slices.DeleteFunc(tasks, func(t *task) bool { return strangers[t] })
	if r.Cluster == nil {
		refuseRivals(tasks)
	}
	return append(tasks, r.planClasses(tasks)...), ctx.Err()
}

// journalled returns the items of one kind that earlier runs began and did not roll back.
func (r *run) journalled(kind string) (tasks []*task) {
	for _, e := range r.journal.entries {
		t := e.task()
		if t.Kind != kind || t.Status == RolledBack {
			continue
		}
		if e.Rollback {
			t.refuse(errors.New("its rollback is unfinished: finish that with --rollback --apply"))
		}
		tasks = append(tasks, t)
	}
	return tasks
}

func named(tasks []*task, name string) *task {
	if i := slices.IndexFunc(tasks, func(t *task) bool { return t.Name == name }); i >= 0 {
		return tasks[i]
	}
	return nil
}

func sortTasks(tasks []*task) {
	slices.SortFunc(tasks, func(a, b *task) int { return cmp.Compare(a.title(), b.title()) })
}

// refuseRivals catches saved YAML that no longer tells which volume a claim had. Kubernetes would bind either.
func refuseRivals(tasks []*task) {
	rivals := map[corev1.ObjectReference][]string{}
	for _, t := range tasks {
		if pv := t.NewVolume; pv != nil && pv.Spec.ClaimRef != nil && !isReleased(pv) {
			rivals[*pv.Spec.ClaimRef] = append(rivals[*pv.Spec.ClaimRef], t.Name)
		}
	}
	for ref, names := range rivals {
		for _, name := range names {
			if t := named(tasks, name); len(names) > 1 && t.Status == Ready {
				t.refuse(fmt.Errorf("PersistentVolumes %s are all for claim %s/%s: keep only the right one in the saved YAML",
					strings.Join(names, " and "), ref.Namespace, ref.Name))
			}
		}
	}
}

func (r *run) planVolume(ctx context.Context, pv *corev1.PersistentVolume, old *source.Volume) (*entry, error) {
	if old.Err != nil {
		return nil, old.Err
	}
	// Nothing else is wrong with a volume that is none of Lunar's business.
	v, locateErr := r.locate(ctx, old)
	if errors.Is(locateErr, errOnNoArray) {
		return nil, locateErr
	}
	claim := r.inventory.claimOf(pv)
	spec, err := r.specFor(pv, claim, old)
	if err := cmp.Or(err, r.checkState(pv, claim)); err != nil {
		return nil, err
	}
	if err := cmp.Or(r.checkUsers(ctx, pv, claim), locateErr); err != nil {
		return nil, err
	}
	spec.Name = v.NewName()
	if err := cmp.Or(checkFits(v, pv, old), r.checkNoTwin(ctx, v, pv.Name), r.checkFree(v, spec.Name)); err != nil {
		return nil, err
	}
	replacement, notes := r.replacement(pv, claim, v, spec)
	replacement.Spec.CSI.ReadOnly, notes = old.ReadOnly, append(notes, v.Warnings...)
	if old.CHAP && r.CHAPSecret == nil {
		notes = append(notes, noCHAP)
	}
	if len(v.Grants) > 0 {
		notes = append(notes, "the import ends the access of "+v.Hosts())
	}
	return &entry{
		Version: journalVersion, ClusterUID: r.inventory.clusterUID, Source: old.Source.Name, Notes: append(old.Notes, notes...),
		Volume: &volumeRecord{
			Mark: r.journal.newMark(), Array: v.Array.Name, Handle: v.Handle, NameOnArray: v.Name, Former: v.Former,
			Usage: spec.Encode(), RevokeIdle: r.RevokeIdle, Old: pv, New: replacement, Claim: claim,
		},
	}, nil
}

func (r *run) checkUsers(ctx context.Context, pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) error {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	return r.users.Check(ctx, pv, claim)
}

// checkState refuses objects that could not be replaced safely.
func (r *run) checkState(pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) error {
	destroys := pv.Spec.PersistentVolumeReclaimPolicy != "" && pv.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain
	switch {
	case pv.Annotations[markAnnotation] != "":
		return markedByAnother(pv)
	case pv.DeletionTimestamp != nil || claim != nil && claim.DeletionTimestamp != nil:
		return errors.New("it is being deleted: to keep its data, set its policy to Retain and use csi-driver import")
	case r.Cluster == nil && r.Apply && destroys:
		return errors.New(savedPolicy)
	case r.Cluster == nil:
		return nil
	case len(swap.ForeignFinalizers(pv)) > 0:
		return fmt.Errorf("finalizer %s holds the PersistentVolume: have its owner remove it", swap.ForeignFinalizers(pv)[0])
	case claim == nil && isReleased(pv) && destroys:
		return errors.New("its claim is gone, so its driver may be deleting it: to keep it, set its policy to Retain")
	case claim == nil:
		return nil
	case len(swap.ForeignFinalizers(claim)) > 0:
		return fmt.Errorf("finalizer %s holds the claim: have its owner remove it", swap.ForeignFinalizers(claim)[0])
	case claim.Status.Phase != corev1.ClaimBound:
		return fmt.Errorf("claim %s is not bound to it yet: wait for that, or delete the claim", swap.NameOf(claim))
	}
	return nil
}

func markedByAnother(pv *corev1.PersistentVolume) error {
	return fmt.Errorf("a migration with the journal at %s has begun on it: finish or roll back that one or, "+
		"if its journal is lost, remove the annotation %s from PersistentVolume %s", pv.Annotations[markAnnotation], markAnnotation, pv.Name)
}

// checkFree refuses a volume that is Lunar's already, or that others can reach.
func (r *run) checkFree(v importer.Volume, newName string) error {
	for _, pv := range r.inventory.volumes {
		if csi := pv.Spec.CSI; pv.Name == newName || csi != nil && csi.Driver == ids.DriverName && csi.VolumeHandle == v.ID() {
			return fmt.Errorf("%s already has PersistentVolume %s: set both to Retain, and delete one", v, pv.Name)
		}
	}
	return v.Check(r.Config.Fleet().Cluster(), importer.Consent{RevokeIdle: r.RevokeIdle})
}
