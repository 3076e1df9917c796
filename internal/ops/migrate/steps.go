package migrate

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/ops/importer"
	"github.com/lunar-csi/lunar/internal/ops/journal"
	"github.com/lunar-csi/lunar/internal/ops/migrate/source"
	"github.com/lunar-csi/lunar/internal/ops/swap"
	"github.com/lunar-csi/lunar/pkg/array"
)

// The steps that a rollback's plan must know by name. All steps' names are stored in journals.
const (
	stepRetain  = "retain"
	stepRestore = "restore"
)

type step = journal.Step

// migration is the swap of one volume, with the array's part in it.
type migration struct {
	swap.Swap
	*volumeRecord
	run *run
}

// notBegun is the refusal of a first step that has changed nothing, so that the item leaves the journal.
type notBegun struct{ error }

func (e notBegun) Unwrap() error { return e.error }

var errChanged = errors.New("it has changed since the plan was made: run migrate again")

// stepsOf returns an item's steps. A rollback is the same swap, the other way round.
func (r *run) stepsOf(e *entry) []step {
	if e.Class != nil {
		return r.classSteps(e)
	}
	s := &migration{run: r, volumeRecord: e.Volume}
	s.Swap = swap.Swap{Cluster: r.Cluster, From: s.Old, To: s.New, Claim: e.Volume.Claim, Back: e.Rollback}
	s.Save = func(_ context.Context, claim *corev1.PersistentVolumeClaim) error {
		e.Volume.Claim = claim
		return r.journal.save(e)
	}
	first, onArray := s.markAndRetain, step{Name: "import", Does: "take the volume over on the array", Take: s.importVolume}
	if e.Rollback {
		s.From, s.To = s.New, s.Old.DeepCopy()
		metav1.SetMetaDataAnnotation(&s.To.ObjectMeta, markAnnotation, s.Mark)
		first, onArray = s.checkAndRetain, step{Name: "release", Does: "give the volume back on the array", Take: s.giveVolumeBack}
	}
	if r.Cluster == nil {
		return []step{onArray}
	}

	steps := []step{{Name: stepRetain, Does: "set " + s.From.Name + " to Retain", Take: first}, onArray}
	remove := step{Name: "remove", Does: "delete PersistentVolume " + s.From.Name, Take: func(ctx context.Context) error {
		return s.RemoveVolume(ctx, s.From.Name)
	}}
	if e.Volume.Claim == nil {
		// Never both at once, or two claims could get one each.
		steps = append(steps, remove, step{Name: "reserve", Does: "create PersistentVolume " + s.To.Name, Take: s.Reserve})
	} else {
		steps = append(append(steps, s.Steps()...), remove)
	}
	if e.Rollback {
		steps = append(steps, step{Name: stepRestore, Does: "restore the reclaim policy", Take: s.restorePolicy})
	}
	return steps
}

// markAndRetain wins or loses the race between two migrations: the API server takes only one's update.
func (s *migration) markAndRetain(ctx context.Context) error {
	found, err := s.UpdateVolume(ctx, s.Old.Name, func(pv *corev1.PersistentVolume) error {
		switch mark := pv.Annotations[markAnnotation]; {
		case mark == s.Mark:
		case mark != "":
			return notBegun{markedByAnother(pv)}
		case pv.UID != s.Old.UID || pv.DeletionTimestamp != nil || !equality.Semantic.DeepEqual(pv.Spec, s.Old.Spec):
			return notBegun{errChanged}
		}
		metav1.SetMetaDataAnnotation(&pv.ObjectMeta, markAnnotation, s.Mark)
		return swap.Retain(pv)
	})
	if err == nil && !found {
		return notBegun{errChanged}
	}
	return err
}

func (s *migration) checkAndRetain(ctx context.Context) error {
	if err := s.CheckUnused(ctx); err != nil {
		return err
	}
	_, err := s.UpdateVolume(ctx, s.From.Name, swap.Retain)
	return err
}

// restorePolicy comes last: while the claim was away, Delete would have destroyed the volume.
func (s *migration) restorePolicy(ctx context.Context) error {
	_, err := s.UpdateVolume(ctx, s.Old.Name, func(pv *corev1.PersistentVolume) error {
		if pv.Annotations[markAnnotation] != s.Mark {
			return nil
		}
		delete(pv.Annotations, markAnnotation)
		claim, err := s.BoundClaim(ctx, pv)
		if !isReleased(pv) || claim != nil && claim.DeletionTimestamp == nil {
			pv.Spec.PersistentVolumeReclaimPolicy = s.Old.Spec.PersistentVolumeReclaimPolicy
		}
		return err
	})
	return err
}

func (s *migration) importVolume(ctx context.Context) error {
	if err := s.CheckUnused(ctx); err != nil {
		return err
	}
	backend, err := s.backend(ctx)
	if err != nil {
		return err
	}
	labels := array.Labels{Cluster: s.run.Config.Fleet().Cluster(), RequestName: s.New.Name, Usage: s.Usage}
	if ref := s.New.Spec.ClaimRef; ref != nil && !isReleased(s.New) {
		labels.ClaimNamespace, labels.ClaimName = ref.Namespace, ref.Name
	}
	_, err = backend.Import(ctx, array.ImportRequest{Handle: s.Handle, Labels: labels, RevokeIdle: s.RevokeIdle || s.run.RevokeIdle})
	return err
}

func (s *migration) giveVolumeBack(ctx context.Context) error {
	backend, err := s.backend(ctx)
	if err != nil {
		return err
	}
	if err := backend.Release(ctx, s.Handle, s.Former); err != nil {
		return err
	}
	return s.checkOldDisk(ctx, backend)
}

// checkOldDisk keeps a PersistentVolume that names a LUN from coming back once that number means another volume.
func (s *migration) checkOldDisk(ctx context.Context, backend array.Importer) error {
	old := source.ReadVolume(s.Old, nil)
	locator, ok := backend.(array.TargetLocator)
	if old == nil || old.Disk == nil || !ok {
		return nil
	}
	candidate, err := locator.LocateTarget(ctx, old.Disk.Target, old.Disk.LUN)
	if err == nil && candidate.Handle != s.Handle || errors.Is(err, array.ErrNotFound) {
		return fmt.Errorf("%s no longer leads to volume %q: give the volume that LUN on the array", old.Disk, s.NameOnArray)
	}
	return err
}

// backend looks at the volume's owner again, since the plan may be old.
func (s *migration) backend(ctx context.Context) (array.Importer, error) {
	a, ok := s.run.Config.Fleet().Lookup(s.Array)
	if !ok {
		return nil, fmt.Errorf("the config has no array %s: use the config that the migration began with", s.Array)
	}
	backend, err := importer.Backend(ctx, a)
	if err != nil {
		return nil, err
	}
	volume, err := a.Backend.Get(ctx, s.Handle)
	if errors.Is(err, array.ErrNotFound) {
		// Some arrays show a volume here only while it is imported.
		return backend, nil
	}
	if owner := volume.Labels.Cluster; owner != "" && owner != s.run.Config.Fleet().Cluster() {
		return nil, fmt.Errorf("volume %q now belongs to cluster %q: check the config's cluster", s.NameOnArray, owner)
	}
	return backend, err
}
