package migrate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/csi/class"
	"github.com/lunar-csi/lunar/internal/csi/csiargs"
	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/ops/migrate/source"
	"github.com/lunar-csi/lunar/internal/ops/swap"
)

const keyArray = "array"

// errWaiting keeps a class for as long as its old driver may read it, as Rook does at each mount.
var errWaiting = errors.New("it is replaced after its last volume")

func (r *run) planClasses(volumes []*task) []*task {
	tasks := r.journalled(kindClass)
	everSeen := slices.Clone(r.inventory.volumes)
	for _, e := range r.journal.entries {
		if e.Volume != nil {
			everSeen = append(everSeen, *e.Volume.Old)
		}
	}
	for i := range r.inventory.classes {
		old := &r.inventory.classes[i]
		from := source.OfClass(old, everSeen)
		if from == nil {
			continue
		}
		if known := named(tasks, old.Name); known != nil {
			if known.Status == Migrated && r.Cluster != nil {
				known.refuse(errors.New("it was migrated, and the old class is back: change it in your manifests"))
			}
			continue
		}
		tasks = append(tasks, r.planClass(old, from, volumes))
	}
	sortTasks(tasks)
	return slices.DeleteFunc(tasks, func(t *task) bool { return !r.selectsClass(t.Name, volumes) })
}

func (r *run) planClass(old *storagev1.StorageClass, from *source.Source, volumes []*task) *task {
	replacement, notes, err := r.translateClass(old, from, volumes)
	if err != nil {
		return &task{Item: Item{Kind: kindClass, Name: old.Name, Source: from.Name, Status: Refused, Reason: err.Error()}}
	}
	t := (&entry{
		Version: journalVersion, ClusterUID: r.inventory.clusterUID, Source: from.Name, Notes: notes,
		Class: &classRecord{Old: old, New: replacement},
	}).task()
	staying := slices.DeleteFunc(slices.Clone(r.inventory.volumes), func(pv corev1.PersistentVolume) bool {
		planned := named(volumes, pv.Name)
		return r.Cluster == nil || planned != nil && planned.Status.pending()
	})
	if err := checkNoneLeft(old.Name, staying); err != nil {
		t.Status, t.Reason = Waiting, err.Error()
	}
	return t
}

func checkNoneLeft(className string, volumes []corev1.PersistentVolume) error {
	for i := range volumes {
		// The kubelet's own plugin reads no class.
		if pv := &volumes[i]; swap.ClassOf(pv) == className && pv.Spec.ISCSI == nil && source.ReadVolume(pv, nil) != nil {
			return fmt.Errorf("%w, and %s is still the old driver's", errWaiting, pv.Name)
		}
	}
	return nil
}

// translateClass keeps the class's name, which StatefulSets and claims hold and cannot change.
func (r *run) translateClass(old *storagev1.StorageClass, from *source.Source, volumes []*task) (*storagev1.StorageClass, []string, error) {
	read := from.ReadClass(old.Parameters)
	if read.Err != nil {
		return nil, nil, read.Err
	}
	if err := r.checkNoneElsewhere(old); err != nil {
		return nil, nil, err
	}
	if len(old.Finalizers) > 0 && r.Cluster != nil {
		return nil, nil, fmt.Errorf("finalizer %s holds it: have its owner remove it", old.Finalizers[0])
	}
	a, err := r.arrayForClass(old.Name, from, volumes)
	if err != nil {
		return nil, nil, err
	}
	c := old.DeepCopy()
	c.TypeMeta, c.ObjectMeta = metav1.TypeMeta{APIVersion: "storage.k8s.io/v1", Kind: kindClass}, swap.Reusable(old.ObjectMeta)
	delete(c.Annotations, corev1.LastAppliedConfigAnnotation)
	c.Provisioner, c.Parameters = ids.DriverName, map[string]string{keyArray: a.Name}

	terms, topologyNotes, err := translateTopologies(old.AllowedTopologies, from, a)
	if err != nil {
		return nil, nil, err
	}
	c.AllowedTopologies = terms

	notes := slices.Concat(read.Notes, topologyNotes)
	for _, key := range slices.Sorted(maps.Keys(read.Parameters)) {
		parsed, err := class.Parse(r.Config.Fleet(), map[string]string{keyArray: a.Name, key: read.Parameters[key]}, nil)
		if err != nil {
			err = fmt.Errorf("array %s has no such parameter", a.Name)
		} else {
			err = checkUsable(parsed.VolumeContext(false), csiargs.Access{FSType: read.Parameters[source.KeyFSType]})
		}
		if err != nil {
			notes = append(notes, fmt.Sprintf("cannot translate %s: %v", key, err))
			continue
		}
		c.Parameters[key] = read.Parameters[key]
	}
	if secret := r.CHAPSecret; secret != nil {
		for _, prefix := range []string{"csi.storage.k8s.io/controller-publish-secret-", "csi.storage.k8s.io/node-stage-secret-"} {
			c.Parameters[prefix+"name"], c.Parameters[prefix+"namespace"] = secret.Name, secret.Namespace
		}
	} else if read.CHAP {
		notes = append(notes, noCHAP)
	}
	if read.Retain && (c.ReclaimPolicy == nil || *c.ReclaimPolicy == corev1.PersistentVolumeReclaimDelete) {
		c.ReclaimPolicy = new(corev1.PersistentVolumeReclaimRetain)
		notes = append(notes, "its reclaim policy becomes Retain: it did not tell the old driver to destroy volumes, and Lunar's Delete does")
	}
	return c, notes, nil
}

// checkUsable refuses settings with which every claim would be refused.
func checkUsable(settings csiargs.VolumeContext, access csiargs.Access) error {
	if err := settings.Check(access); err != nil {
		return err
	}
	_, err := settings.FormatSizes(access)
	return err
}

// checkNoneElsewhere refuses a class whose volumes show that it is for another type of array.
func (r *run) checkNoneElsewhere(old *storagev1.StorageClass) error {
	for i := range r.inventory.volumes {
		pv := &r.inventory.volumes[i]
		if swap.ClassOf(pv) != old.Name {
			continue
		}
		if v := source.ReadVolume(pv, nil); v != nil && v.Elsewhere {
			return fmt.Errorf("it has PersistentVolume %s, and %w", pv.Name, v.Err)
		}
	}
	return nil
}

// arrayForClass chooses, among several, the one array that holds the class's volumes.
func (r *run) arrayForClass(name string, from *source.Source, volumes []*task) (*fleet.Array, error) {
	arrays, err := r.arraysFor(from)
	if err != nil {
		return nil, err
	}
	holding := slices.DeleteFunc(slices.Clone(arrays), func(a *fleet.Array) bool {
		return len(arrays) > 1 && !slices.ContainsFunc(volumes, func(t *task) bool { return t.Class == name && t.Array == a.Name })
	})
	if len(holding) != 1 {
		return nil, fmt.Errorf("it could be for any of the arrays %s: choose with --array", fleet.Names(arrays))
	}
	return holding[0], nil
}

// classSteps delete and create, since a class cannot be edited.
func (r *run) classSteps(e *entry) []step {
	if r.Cluster == nil {
		return nil
	}
	from, to := e.Class.Old, e.Class.New
	if e.Rollback {
		from, to = to, from
	}
	classes := r.Cluster.StorageV1().StorageClasses()
	remove := func(ctx context.Context) error {
		live, err := swap.Find(ctx, classes.Get, from.Name)
		if err != nil || live == nil || live.Provisioner != from.Provisioner {
			return err
		}
		if !e.Rollback {
			volumes, err := r.Cluster.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
			if err != nil {
				return err
			}
			if err := checkNoneLeft(from.Name, volumes.Items); err != nil {
				return notBegun{err}
			}
			if live.UID != from.UID {
				return notBegun{errChanged}
			}
		}
		return classes.Delete(ctx, live.Name, swap.AsSeen(live))
	}
	create := func(ctx context.Context) error {
		live, err := swap.Find(ctx, classes.Get, to.Name)
		if err == nil && live == nil {
			fresh := to.DeepCopy()
			fresh.ObjectMeta = swap.Reusable(to.ObjectMeta)
			live, err = classes.Create(ctx, fresh, metav1.CreateOptions{})
		}
		if err == nil && live.Provisioner != to.Provisioner {
			return fmt.Errorf("something else has made it, for %s: stop that, and delete the class", live.Provisioner)
		}
		return err
	}
	return []step{{Name: "remove", Does: "delete the class", Take: remove}, {Name: "create", Does: "create the class for " + to.Provisioner, Take: create}}
}

// translateTopologies keeps the requirements on the array's own topology. Lunar's nodes report no other key,
// and with one the class would provision nothing.
func translateTopologies(old []corev1.TopologySelectorTerm, from *source.Source, a *fleet.Array) (terms []corev1.TopologySelectorTerm, notes []string, _ error) {
	var dropped []string
	unlimited, admitted := len(old) == 0, len(old) == 0
	for _, term := range old {
		var kept []corev1.TopologySelectorLabelRequirement
		for _, requirement := range term.MatchLabelExpressions {
			translated := from.Requirement(requirement, a.Topology)
			if _, known := a.Topology[translated.Key]; known {
				kept = append(kept, translated)
			} else {
				dropped = append(dropped, requirement.Key+"="+strings.Join(requirement.Values, ","))
			}
		}
		excludes := slices.ContainsFunc(kept, func(r corev1.TopologySelectorLabelRequirement) bool {
			return !slices.Contains(r.Values, a.Topology[r.Key])
		})
		unlimited, admitted = unlimited || len(kept) == 0, admitted || !excludes
		if !excludes {
			terms = append(terms, corev1.TopologySelectorTerm{MatchLabelExpressions: kept})
		}
	}
	if !admitted {
		return nil, nil, fmt.Errorf("its allowedTopologies leave out array %s: choose the array in that place with --array", a.Name)
	}
	if len(dropped) > 0 {
		notes = []string{fmt.Sprintf("cannot translate allowedTopologies on %s: to keep such a limit, give array %s that topology in the config first",
			strings.Join(dropped, " and "), a.Name)}
	}
	if unlimited {
		return nil, notes, nil
	}
	return terms, notes, nil
}
