package backup

import (
	"context"
	"errors"
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/ops/journal"
	"github.com/lunar-csi/lunar/internal/ops/replace"
	"github.com/lunar-csi/lunar/internal/ops/swap"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

// restoreTogether restores the claims in turn. Several are all held from before the first until after the last, so that
// no pod can start on a mixture of old and restored data.
func restoreTogether(ctx context.Context, w *workspace.Workspace, requests []replace.Request) error {
	if len(requests) > 1 {
		if err := holdAll(ctx, w, requests); err != nil {
			return err
		}
	}
	for i, request := range requests {
		switch err := replace.Run(ctx, w, request); {
		case err == nil:
		case i > 0:
			return fmt.Errorf("%w\nThe claims named before it are restored, and all stay held: run the same command again, or with --abort", err)
		case len(requests) == 1 || journal.Interrupted(ctx, err):
			return err
		default:
			return errors.Join(err, releaseAll(ctx, w, requests))
		}
	}
	return releaseAll(ctx, w, requests)
}

// holdAll holds none if one would be refused.
func holdAll(ctx context.Context, w *workspace.Workspace, requests []replace.Request) error {
	for _, trial := range requests {
		trial.Apply, trial.Out = false, io.Discard
		if err := replace.Run(ctx, w, trial); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	for _, request := range requests {
		if err := sharedHold(w, request.Claim).Take(ctx); err != nil {
			return fmt.Errorf("keep pods away from claim %s: %w\nRun the same command again, or with --abort", request.Claim, err)
		}
	}
	return nil
}

func releaseAll(ctx context.Context, w *workspace.Workspace, requests []replace.Request) error {
	ctx, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	for _, request := range requests {
		if err := sharedHold(w, request.Claim).Release(ctx); err != nil {
			return fmt.Errorf("admit pods to claim %s again: %w: run the same command again", request.Claim, err)
		}
	}
	return nil
}

// sharedHold is named after its claim, so that a later run finds it without a journal. The claim need not exist yet.
func sharedHold(w *workspace.Workspace, name types.NamespacedName) swap.Hold {
	standIn := Record{AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, Request: resource.MustParse("1Gi")}
	return swap.Hold{Cluster: w.Kube, ID: scratchID(restoreCommand+"-set-", name.String()), Command: restoreCommand, Claim: standIn.newClaim(name, "")}
}
