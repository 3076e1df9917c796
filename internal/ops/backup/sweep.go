package backup

import (
	"context"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

// scratchPrefix starts the ID of all that is made under the Lease.
const scratchPrefix = "backup-"

// sweep removes what earlier runs have left, whichever claims they were for. It returns, by ID, why some would not go.
func sweep(ctx context.Context, w *workspace.Workspace) (stuck map[string]error, _ error) {
	scratches, err := w.ScratchIDs(ctx, scratchPrefix)
	if err != nil {
		return nil, fmt.Errorf("look for what earlier backups have left: %w", err)
	}
	snapshots, err := listSnapshots(ctx, w, snapshotLabel)
	if err != nil {
		return nil, fmt.Errorf("look for what earlier backups have left: %w", err)
	}
	found := sets.New(scratches...)
	for _, snapshot := range snapshots {
		// A label that a tenant has set must not name another command's objects.
		id := snapshot.GetLabels()[snapshotLabel]
		if strings.HasPrefix(id, scratchPrefix) {
			found.Insert(id)
		}
	}
	left := sets.List(found)
	errs := wait.All(left, func(id string) error { return finishLeftover(ctx, w, id) })
	stuck = map[string]error{}
	for i, err := range errs {
		if err != nil {
			stuck[left[i]] = fmt.Errorf("remove what an earlier backup has left: %w", err)
		}
	}
	return stuck, nil
}

// finishLeftover lets the Job of a dead run end first. Its upload then counts, and it removes its lock.
func finishLeftover(ctx context.Context, w *workspace.Workspace, id string) error {
	jobs, err := w.Kube.BatchV1().Jobs(w.Namespace).List(ctx, metav1.ListOptions{LabelSelector: workspace.Label + "=" + id})
	if err != nil {
		return err
	}
	if len(jobs.Items) > 0 {
		w.Progress("letting the Job of an interrupted run finish")
		// Its outcome does not matter, since this run does the work again.
		_, _ = w.Scratch(id).RunJob(ctx, workspace.Job{Name: jobName, Quiet: strings.HasPrefix(id, repositoryPrefix)})
	}
	return removeTemporary(ctx, w, id)
}

// removeTemporary deletes the snapshot even if its copy will not go, since the two can go in any order.
func removeTemporary(ctx context.Context, w *workspace.Workspace, id string) error {
	return errors.Join(w.Scratch(id).Clean(ctx), removeSnapshots(ctx, w, id))
}
