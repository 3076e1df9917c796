package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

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
	if !o.Apply || o.Abort {
		for _, request := range requests {
			err = errors.Join(err, replace.Run(ctx, w, request))
		}
		return err
	}
	// No claim of a group is to be restored if another would be refused.
	for _, trial := range requests[1:] {
		trial.Apply, trial.Out = false, io.Discard
		if err := replace.Run(ctx, w, trial); err != nil {
			return err
		}
	}
	for i, request := range requests {
		err := replace.Run(ctx, w, request)
		if err != nil && i > 0 {
			return fmt.Errorf("%w\nThe claims named before it are restored: start no pod until the same command has restored them all", err)
		}
		if err != nil {
			return err
		}
	}
	return nil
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
	if err != nil {
		return nil, err
	}
	for i, b := range backups {
		r := restoration{Workspace: w, RestoreOptions: o, backup: b, notes: catalog.notesOn(b, wanted)}
		requests[i].Goal, requests[i].Plan, requests[i].Fill = r.goal(), r.plan, r.fill
	}
	return requests, nil
}

// restoration is that of one claim.
type restoration struct {
	*workspace.Workspace
	RestoreOptions
	backup Backup
	notes  []string
}

// goal holds all that decides the new volume, so that a run which resumes cannot mix two backups.
func (r restoration) goal() string {
	goal := "--backup " + r.backup.ShortID()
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
			swap.NameOf(claim), r.backup.ShortID())}, nil
	}
	class, err := r.class(ctx, pv)
	if err != nil {
		return replace.Plan{}, err
	}
	plan := replace.Plan{Volume: workspace.Volume{Class: class, Settings: r.backup.Settings, SizeBytes: r.backup.SizeBytes}, Notes: r.notes}
	if r.LUKSSecret != nil {
		if plan.Volume.Encryption != workspace.LUKS {
			return replace.Plan{}, fmt.Errorf("backup %s is not of an encrypted volume: leave --luks-secret out", r.backup.ShortID())
		}
		plan.Volume.LUKSSecret = r.LUKSSecret
	}
	if claim != nil {
		return plan, nil
	}
	plan.NewClaim = r.backup.newClaim(r.target(r.backup.Claim()), class.Name)
	name := r.backup.AttributesClass
	if name == "" {
		return plan, nil
	}
	// An attributes class may have keys that only the source's array knows.
	attributes, err := swap.Find(ctx, r.Kube.StorageV1().VolumeAttributesClasses().Get, name)
	if attributes != nil && class.Name == r.backup.Class {
		plan.NewClaim.Spec.VolumeAttributesClassName = &name
	} else {
		plan.Notes = append(plan.Notes, "the source had VolumeAttributesClass "+name+", which the new claim does not get")
	}
	return plan, err
}

func (r restoration) class(ctx context.Context, pv *corev1.PersistentVolume) (*storagev1.StorageClass, error) {
	name := cmp.Or(r.ToClass, r.backup.Class)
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

func (r restoration) fill(ctx context.Context, s *workspace.Scratch, target workspace.Device, _ *corev1.PersistentVolume) error {
	message, err := runTask(ctx, s, r.Secret, task{Load: &r.backup}, target)
	if err == nil {
		s.Progress(message)
	}
	return err
}
