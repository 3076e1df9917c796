package backup

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/driver/kube"
	"github.com/lunar-csi/lunar/internal/ops/journal"
	"github.com/lunar-csi/lunar/internal/ops/replace"
	"github.com/lunar-csi/lunar/internal/ops/swap"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

const restoreCommand = "restore"

// RestoreOptions say what to restore, and where to.
type RestoreOptions struct {
	// Claims are named as they were at the backup.
	Claims []types.NamespacedName
	// Secret names the repository's, in Lunar's namespace.
	Secret string
	// The rest is optional. Backup is the start of an ID.
	Backup, FromCluster          string
	ToNamespace, ToName, ToClass string
	LUKSSecret                   *corev1.SecretReference
	// Again restores a backup that the claim's volume was filled from already.
	Again, Apply, Abort bool
	// Out gets the plan and the result.
	Out io.Writer
}

func (o RestoreOptions) target(source types.NamespacedName) types.NamespacedName {
	return types.NamespacedName{Namespace: cmp.Or(o.ToNamespace, source.Namespace), Name: cmp.Or(o.ToName, source.Name)}
}

// Restore gives each claim a new volume that holds a backup. A claim that exists keeps its old volume too.
func Restore(ctx context.Context, w *workspace.Workspace, o RestoreOptions) error {
	requests, err := o.requests(ctx, w)
	if err != nil {
		return err
	}
	if o.Apply && !o.Abort {
		return restoreTogether(ctx, w, requests)
	}
	for _, request := range requests {
		err = errors.Join(err, replace.Run(ctx, w, request))
	}
	if o.Abort && err == nil {
		return releaseAll(ctx, w, requests)
	}
	return err
}

func (o RestoreOptions) requests(ctx context.Context, w *workspace.Workspace) (requests []replace.Request, _ error) {
	seen := map[types.NamespacedName]bool{}
	for _, source := range o.Claims {
		target := o.target(source)
		if seen[target] {
			return nil, fmt.Errorf("two claims would be restored as %s: name each once, or restore them one by one", target)
		}
		seen[target] = true
		requests = append(requests, replace.Request{Command: restoreCommand, Claim: target, Apply: o.Apply, Abort: o.Abort, Out: o.Out})
	}
	// Undoing must work with a repository that does not.
	if o.Abort {
		return requests, nil
	}

	begun, err := o.begunWith(ctx, w)
	if err != nil {
		return nil, err
	}
	o.Backup = cmp.Or(o.Backup, begun)
	lookUp := sync.OnceValues(func() ([]choice, error) { return o.lookUp(ctx, w) })
	for i := range requests {
		r := restoration{Workspace: w, RestoreOptions: o, source: o.Claims[i], id: begun, chosen: func() (choice, error) {
			choices, err := lookUp()
			if err != nil {
				return choice{}, err
			}
			return choices[i], nil
		}}
		if begun == "" || !strings.HasPrefix(o.Backup, begun) {
			c, err := r.chosen()
			if err != nil {
				return nil, err
			}
			r.id = c.ShortID()
		}
		requests[i].Goal, requests[i].Plan, requests[i].Fill = r.goal(), r.plan, r.fill
	}
	return requests, nil
}

// begunWith returns the backup of a lone claim's unfinished restore. That goes on with it, whichever is the last by now,
// and once the volume is filled it needs no repository.
func (o RestoreOptions) begunWith(ctx context.Context, w *workspace.Workspace) (id string, _ error) {
	if len(o.Claims) != 1 {
		return "", nil
	}
	target := o.target(o.Claims[0])
	j, err := journal.Open[json.RawMessage](ctx, w.Kube.CoreV1().ConfigMaps(w.Namespace), target, restoreCommand, "")
	if err != nil {
		return "", fmt.Errorf("claim %s: %w", target, err)
	}
	return backupIn(j.Goal, o.Claims[0]), nil
}

// backupIn returns the ID in a goal, or nothing if that is not to restore this claim.
func backupIn(goal string, source types.NamespacedName) (id string) {
	rest, found := strings.CutPrefix(goal, source.String()+" --backup ")
	if found {
		id, _, _ = strings.Cut(rest, " ")
	}
	return id
}

// choice is a claim's backup, with what the plan says of it.
type choice struct {
	Backup
	notes []string
}

func (o RestoreOptions) lookUp(ctx context.Context, w *workspace.Workspace) (choices []choice, _ error) {
	cluster, err := clusterName(ctx, w)
	if err != nil {
		return nil, err
	}
	catalog, err := List(ctx, w, o.Secret, o.Claims)
	if err != nil {
		return nil, err
	}
	wanted := wish{claims: o.Claims, id: o.Backup, fromCluster: o.FromCluster, ownCluster: cluster}
	backups, err := catalog.choose(wanted)
	if err == nil && o.Backup == "" {
		err = o.checkNotHalfRestored(ctx, w, catalog, backups)
	}
	for _, b := range backups {
		choices = append(choices, choice{b, catalog.notesOn(b, wanted)})
	}
	return choices, err
}

// checkNotHalfRestored refuses a group's last backup if some of its claims were restored from another, and some were not.
// The last one may then be of that mixture.
func (o RestoreOptions) checkNotHalfRestored(ctx context.Context, w *workspace.Workspace, c Catalog, chosen []Backup) error {
	filledFrom := make([]Backup, len(chosen))
	for i, b := range chosen {
		if b.Group == nil {
			continue
		}
		// The plan tells of a claim that cannot be read.
		if _, pv, _ := swap.ReadBound(ctx, w.Kube, o.target(b.Claim())); pv != nil {
			filledFrom[i], _ = c.find(backupIn(strings.TrimPrefix(pv.Annotations[replace.GoalAnnotation], restoreCommand+" "), b.Claim()))
		}
	}
	for i, earlier := range filledFrom {
		if earlier.Group == nil || earlier.set() == chosen[i].set() {
			continue
		}
		for j, other := range chosen {
			if other.set() == chosen[i].set() && filledFrom[j].set() != earlier.set() {
				return fmt.Errorf("claim %s was restored from backup %s, and %s was not: finish that with --backup %[2]s, or take the last with --backup %[4]s",
					o.target(chosen[i].Claim()), earlier.ShortID(), o.target(other.Claim()), chosen[i].ShortID())
			}
		}
	}
	return nil
}

// restoration is that of one claim.
type restoration struct {
	*workspace.Workspace
	RestoreOptions
	source types.NamespacedName
	// id is the backup's short one. chosen asks the repository for the rest, once.
	id     string
	chosen func() (choice, error)
}

// goal holds all that decides the new volume, so that a run which resumes cannot mix two backups.
func (r restoration) goal() string {
	goal := r.source.String() + " --backup " + r.id
	if r.ToClass != "" {
		goal += " --to-class " + r.ToClass
	}
	if r.LUKSSecret != nil {
		goal += " --luks-secret " + r.LUKSSecret.Namespace + "/" + r.LUKSSecret.Name
	}
	return goal
}

func (r restoration) plan(ctx context.Context, claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (replace.Plan, error) {
	if pv != nil && !r.Again && pv.Annotations[replace.GoalAnnotation] == restoreCommand+" "+r.goal() {
		return replace.Plan{Done: fmt.Sprintf("claim %s was restored from backup %s already. To set aside what was written since, add --again",
			swap.NameOf(claim), r.id)}, nil
	}
	b, err := r.chosen()
	if err != nil {
		return replace.Plan{}, err
	}
	class, err := r.class(ctx, b.Class, pv)
	if err == nil && workspace.ArrayNamedBy(class) == "" {
		class, err = r.place(ctx, class, pv)
	}
	if err != nil {
		return replace.Plan{}, err
	}
	plan := replace.Plan{Volume: workspace.Volume{Class: class, Settings: b.Settings, SizeBytes: b.SizeBytes}, Notes: b.notes}
	if r.LUKSSecret != nil {
		if plan.Volume.Encryption != workspace.LUKS {
			return replace.Plan{}, fmt.Errorf("backup %s is not of an encrypted volume: leave --luks-secret out", b.ShortID())
		}
		plan.Volume.LUKSSecret = r.LUKSSecret
	}
	if claim != nil {
		return plan, nil
	}
	plan.NewClaim = b.newClaim(r.target(b.Claim()), class.Name)
	name := b.AttributesClass
	if name == "" {
		return plan, nil
	}
	// An attributes class may have keys that only the source's array knows.
	attributes, err := swap.Find(ctx, r.Kube.StorageV1().VolumeAttributesClasses().Get, name)
	if attributes != nil && class.Name == b.Class {
		plan.NewClaim.Spec.VolumeAttributesClassName = &name
	} else {
		plan.Notes = append(plan.Notes, "the source had VolumeAttributesClass "+name+", which the new claim does not get")
	}
	return plan, err
}

func (r restoration) class(ctx context.Context, sourceClass string, pv *corev1.PersistentVolume) (*storagev1.StorageClass, error) {
	name := cmp.Or(r.ToClass, sourceClass)
	switch {
	case r.ToClass == "" && pv != nil:
		return r.ClassFor(ctx, pv)
	case name == "":
		return nil, errors.New("its source had no StorageClass: name one with --to-class")
	}
	class, err := r.Kube.StorageV1().StorageClasses().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no StorageClass %s: name one from kubectl get storageclass with --to-class", name)
	}
	return class, err
}

// place chooses the array for a class that names none. A claim stays on its own, unless that is lost or another class
// is asked for. Else it joins the first claim, so that one pod can have both, and one snapshot can cover them.
func (r restoration) place(ctx context.Context, class *storagev1.StorageClass, old *corev1.PersistentVolume) (*storagev1.StorageClass, error) {
	if old != nil && r.ToClass == "" {
		notes, err := kube.Serials{Client: r.Kube.CoreV1(), Namespace: r.Namespace}.Read(ctx)
		if err != nil {
			return nil, err
		}
		if array := workspace.ArrayOf(old); notes.All()[array].Lost.IsZero() {
			return workspace.OnArray(class, array), nil
		}
	}
	if r.source == r.Claims[0] {
		return class, nil
	}
	// By the time that this plan is carried out, the first claim is restored.
	_, first, err := swap.ReadBound(ctx, r.Kube, r.target(r.Claims[0]))
	if first == nil || first.Spec.CSI == nil {
		return class, err
	}
	return workspace.OnArray(class, workspace.ArrayOf(first)), nil
}

func (r restoration) fill(ctx context.Context, s *workspace.Scratch, target workspace.Device, _ *corev1.PersistentVolume) error {
	b, err := r.chosen()
	if err != nil {
		return err
	}
	message, err := runTask(ctx, s, r.Secret, task{Load: &b.Backup}, target)
	if err == nil {
		s.Progress(message)
	}
	return err
}
