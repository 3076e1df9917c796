package backup

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// wish says which backups a restore is to use.
type wish struct {
	claims []types.NamespacedName
	// id and fromCluster may be empty.
	id, fromCluster, ownCluster string
}

// choose returns a backup for each claim. Those of a group are of one moment.
func (c Catalog) choose(w wish) ([]Backup, error) {
	if w.id != "" {
		named, err := c.find(w.id)
		if err != nil {
			return nil, err
		}
		return c.takenWith(named, w.claims)
	}
	if len(c.Unreadable) > 0 {
		return nil, fmt.Errorf("the last backup cannot be told, because of restic's snapshot %s: name one from backup --list with --backup", c.Unreadable[0])
	}
	chosen := map[types.NamespacedName]Backup{}
	for _, claim := range w.claims {
		if _, done := chosen[claim]; done {
			continue
		}
		set, err := c.lastWithGroup(claim, w)
		if err != nil {
			return nil, err
		}
		for _, b := range set {
			chosen[b.Claim()] = b
		}
	}
	var backups []Backup
	for _, claim := range w.claims {
		backups = append(backups, chosen[claim])
	}
	return backups, nil
}

// lastWithGroup returns the last backups that a claim has in common with the wished claims of its group.
func (c Catalog) lastWithGroup(claim types.NamespacedName, w wish) ([]Backup, error) {
	history, err := c.historyOf(claim, w)
	if err != nil {
		return nil, err
	}
	last := history[len(history)-1]
	together := slices.DeleteFunc(slices.Clone(w.claims), func(other types.NamespacedName) bool {
		return other != claim && (last.Group == nil || other.Namespace != claim.Namespace || !slices.Contains(last.Group.Claims, other.Name))
	})
	for _, b := range slices.Backward(history) {
		if set, err := c.takenWith(b, together); err == nil {
			return set, nil
		}
	}
	return nil, fmt.Errorf("no backup holds all of %s at one moment: restore them one by one", together)
}

// historyOf returns a claim's backups from one cluster, of which there is at least one.
func (c Catalog) historyOf(claim types.NamespacedName, w wish) ([]Backup, error) {
	byCluster := map[string][]Backup{}
	for _, b := range c.Backups {
		if b.Claim() == claim {
			byCluster[b.Cluster] = append(byCluster[b.Cluster], b)
		}
	}
	switch clusters := sets.List(sets.KeySet(byCluster)); {
	case len(clusters) == 0:
		return nil, fmt.Errorf("claim %s has no backup: see backup --list", claim)
	case byCluster[w.fromCluster] != nil:
		return byCluster[w.fromCluster], nil
	case w.fromCluster == "" && byCluster[w.ownCluster] != nil:
		return byCluster[w.ownCluster], nil
	case w.fromCluster == "" && len(clusters) == 1:
		return byCluster[clusters[0]], nil
	default:
		return nil, fmt.Errorf("the backups of claim %s are from %s: name one with --from-cluster", claim, strings.Join(clusters, " and "))
	}
}

// takenWith returns the claims' backups from the same snapshot as one.
func (c Catalog) takenWith(one Backup, claims []types.NamespacedName) (set []Backup, _ error) {
	for _, claim := range claims {
		i := slices.IndexFunc(c.Backups, func(b Backup) bool { return b.Claim() == claim && b.set() == one.set() })
		if i < 0 {
			return nil, fmt.Errorf("backup %s is of claim %s, and has none of %s beside it: see backup --list", one.ShortID(), one.Claim(), claim)
		}
		set = append(set, c.Backups[i])
	}
	return set, nil
}

// notesOn says what a backup is, and why another may be the one that is wanted.
func (c Catalog) notesOn(b Backup, w wish) []string {
	notes := []string{fmt.Sprintf("backup %s shows %s of cluster %s at %s, and holds %s",
		b.ShortID(), b.Claim(), b.Cluster, b.Time.UTC().Format(time.RFC3339), describe(b.Settings))}
	if b.Group != nil {
		unwished := func(name string) bool {
			return !slices.Contains(w.claims, types.NamespacedName{Namespace: b.Namespace, Name: name})
		}
		if slices.ContainsFunc(b.Group.Claims, unwished) {
			notes = append(notes, "it is one of the group "+strings.Join(b.Group.Claims, ", ")+": name them all, so that they agree")
		}
	}
	for _, earlier := range slices.Backward(c.Backups) {
		if w.id == "" && earlier.Cluster == b.Cluster && earlier.Claim() == b.Claim() && earlier.UID != b.UID && earlier.Time.Before(b.Time) {
			return append(notes, fmt.Sprintf("the claim was made anew after backup %s of %s: if it came back empty, restore that one with --backup",
				earlier.ShortID(), earlier.Time.UTC().Format(time.RFC3339)))
		}
	}
	return notes
}
