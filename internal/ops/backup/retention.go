package backup

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/ops/backup/restic"
)

// expireTimeout keeps a restic that hangs from holding up all later runs.
const expireTimeout = 12 * time.Hour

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
	ctx, cancel := context.WithTimeout(ctx, expireTimeout)
	defer cancel()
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

// expired narrows what the policy would remove. It spares a backup that this release cannot read, and the last one that
// a claim has in common with all of its group.
func (t expireTask) expired(c Catalog, surplus []restic.Snapshot) (ids []string) {
	members := map[string]int{}
	for _, b := range c.Backups {
		if b.Group != nil {
			members[b.Group.ID]++
		}
	}
	lastWhole := map[types.UID]string{}
	for _, b := range c.Backups {
		if b.Group == nil || members[b.Group.ID] >= len(b.Group.Claims) {
			lastWhole[b.UID] = b.ID
		}
	}
	for _, b := range c.Backups {
		isSurplus := slices.ContainsFunc(surplus, func(s restic.Snapshot) bool { return s.ID == b.ID })
		if isSurplus && slices.Contains(t.Claims, b.UID) && b.Time.Before(t.Before) && lastWhole[b.UID] != b.ID {
			ids = append(ids, b.ID)
		}
	}
	return ids
}
