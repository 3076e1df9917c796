package events

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/driver/kube"
	"github.com/lunar-csi/lunar/pkg/controller"
)

const arrayPause = time.Minute

// WatchArrays tells claims of what their arrays find, while active reports true and until the context ends.
func WatchArrays(ctx context.Context, client typedv1.CoreV1Interface, active func() bool, health func() map[string]controller.ArrayHealth) {
	w := &arrayWatcher{recorder: recorder{client: client}}
	repeat(ctx, arrayPause, func(ctx context.Context) error {
		if !active() {
			return nil
		}
		return w.tellClaims(ctx, health())
	})
}

type arrayWatcher struct {
	recorder
	histories map[types.UID]*history
}

func (w *arrayWatcher) tellClaims(ctx context.Context, arrays map[string]controller.ArrayHealth) (failure error) {
	if w.allWell(arrays) {
		return nil
	}
	volumes, err := w.listBound(ctx)
	if err != nil {
		return fmt.Errorf("list the PersistentVolumes: %w", err)
	}
	histories := map[types.UID]*history{}
	for id, claim := range volumes {
		health, known := arrays[id.Array]
		if !known {
			continue
		}
		findings := slices.Concat(health.Shared, health.Volumes[id.String()])
		h := cmp.Or(w.histories[claim.UID], newHistory())
		histories[claim.UID] = h
		if h.due(findings) {
			failure = cmp.Or(failure, w.tell(ctx, claim, h, "array "+id.Array, findings))
		}
	}
	w.histories = histories
	return failure
}

// allWell spares the API a listing while nothing is wrong, and no claim waits to hear so.
func (w *arrayWatcher) allWell(arrays map[string]controller.ArrayHealth) bool {
	for _, health := range arrays {
		if len(health.Shared) > 0 || len(health.Volumes) > 0 {
			return false
		}
	}
	for _, h := range w.histories {
		if len(h.reasons) > 0 {
			return false
		}
	}
	return true
}

func (r recorder) listBound(ctx context.Context) (map[ids.ID]*corev1.ObjectReference, error) {
	claims := map[ids.ID]*corev1.ObjectReference{}
	err := kube.Each(ctx, r.client.PersistentVolumes().List, func(pv *corev1.PersistentVolume) {
		if claim := claimOf(pv); claim != nil {
			if id, err := ids.Parse(pv.Spec.CSI.VolumeHandle); err == nil {
				claims[id] = claim
			}
		}
	})
	return claims, err
}
