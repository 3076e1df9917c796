package backup

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/lunar-csi/lunar/internal/ops/backup/restic"
)

type expireTask struct {
	Policy restic.Policy `json:"policy"`
	// Claims are the only ones whose backups may go. A claim of the same name in another cluster has another UID, and so
	// has the empty one that a StatefulSet makes after a disaster.
	Claims []types.UID `json:"claims"`
	// Before is the start of this run. What came since stays, even if a wrong clock has dated others later.
	Before time.Time `json:"before"`
}

// expire checks the repository first. A new backup shares its data with the old ones, and may be missing what they miss.
func (w worker) expire(ctx context.Context, t expireTask) (string, error) {
	w.note("checking the repository")
	if err := w.repository.Check(ctx); err != nil {
		return "", err
	}
	c, err := w.catalog(ctx)
	if err != nil {
		return "", err
	}
	var tags []string
	for _, uid := range t.Claims {
		tags = append(tags, uidTag+string(uid))
	}
	surplus, err := w.repository.Surplus(ctx, t.Policy, tags)
	if err != nil {
		return "", err
	}
	return w.remove(ctx, t.expired(c, surplus))
}

// expired narrows what the policy would remove. It spares a backup that this release cannot read. Of the sets that hold
// all claims of a group it spares the last, and any of which the policy keeps a part.
func (t expireTask) expired(c Catalog, surplus []restic.Snapshot) (ids []string) {
	unwanted := sets.New[string]()
	for _, snapshot := range surplus {
		unwanted.Insert(snapshot.ID)
	}
	members, partlyKept := map[string]int{}, sets.New[string]()
	for _, b := range c.Backups {
		members[b.set()]++
		if !unwanted.Has(b.ID) {
			partlyKept.Insert(b.set())
		}
	}
	isWhole := func(b Backup) bool { return b.Group == nil || members[b.set()] >= len(b.Group.Claims) }
	lastWhole := map[types.UID]string{}
	for _, b := range c.Backups {
		if isWhole(b) {
			lastWhole[b.UID] = b.ID
		}
	}
	for _, b := range c.Backups {
		isSpared := lastWhole[b.UID] == b.ID || isWhole(b) && partlyKept.Has(b.set())
		if unwanted.Has(b.ID) && slices.Contains(t.Claims, b.UID) && b.Time.Before(t.Before) && !isSpared {
			ids = append(ids, b.ID)
		}
	}
	return ids
}
