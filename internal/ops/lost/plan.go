package lost

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/internal/driver/kube"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/ops/driverpods"
)

// plan is all that is known of an array without contacting it.
type plan struct {
	// names are the one that was given, and then any others that stand for the same array.
	names           []string
	cluster, serial string
	// loss is zero until the array has been declared lost.
	loss       fleet.Loss
	revocation fleet.Revocation
	configured bool
	ways       ReachRequest
	nodes      []node
	holdings
}

func (p *plan) declared() bool { return !p.loss.Declared.IsZero() }

func (c Cluster) notes(cluster string) kube.Serials {
	return kube.Serials{Client: c.Pods.Client.CoreV1(), Namespace: c.Pods.Namespace, Cluster: cluster}
}

func (c Cluster) makePlan(ctx context.Context, name string) (*plan, error) {
	ctx, cancel := context.WithTimeout(ctx, planTimeout)
	defer cancel()
	notes, err := c.notes("").Read(ctx)
	if err != nil {
		return nil, err
	}
	entries, err := driverpods.AskController[Entries](ctx, c.Pods, EntriesQuestion, struct{}{})
	if err != nil {
		return nil, err
	}
	p, err := identify(name, entries, notes)
	if err != nil {
		return nil, err
	}
	if p.loss.GrantsRemain() {
		p.revocation, err = notes.Revocation(name)
		if err != nil {
			return nil, err
		}
	}
	p.holdings, err = c.readHoldings(ctx, p.names)
	if err != nil {
		return nil, err
	}
	p.nodes, err = c.readNodes(ctx, p.holdings)
	if err != nil || p.declared() {
		return p, err
	}
	return p, p.findWays(entries, notes)
}

func (e Entries) lookUp(name string) (Entry, bool) {
	i := slices.IndexFunc(e.Arrays, func(entry Entry) bool { return entry.Name == name })
	if i < 0 {
		return Entry{}, false
	}
	return e.Arrays[i], true
}

func (e Entries) names() (names []string) {
	for _, entry := range e.Arrays {
		names = append(names, entry.Name)
	}
	return names
}

// identify takes an array's other names along. Left in service, they would lose their grants when it returned.
func identify(name string, entries Entries, notes kube.Notes) (*plan, error) {
	note, err := notes.Of(name)
	if err != nil {
		return nil, err
	}
	entry, configured := entries.lookUp(name)
	p := &plan{names: []string{name}, cluster: entries.Cluster, serial: cmp.Or(note.Serial, entry.Serial), configured: configured}
	p.loss, _ = note.Loss(name)
	if !configured && !p.declared() {
		return nil, fmt.Errorf("the config has only %s: check the name, or put the array's entry back, so that its API can be tried",
			strings.Join(entries.names(), ", "))
	}
	all := notes.All()
	for _, other := range sortedSet(slices.AppendSeq(entries.names(), maps.Keys(all))) {
		otherEntry, _ := entries.lookUp(other)
		// The names that go together are those still in service, or those that were retired at one time.
		if other != name && p.serial != "" && cmp.Or(all[other].Serial, otherEntry.Serial) == p.serial && all[other].Lost.Equal(note.Lost) {
			p.names = append(p.names, other)
		}
	}
	return p, nil
}

func (p *plan) findWays(entries Entries, notes kube.Notes) error {
	var ways ReachRequest
	for _, name := range p.names {
		entry, configured := entries.lookUp(name)
		if configured && entry.API == "" {
			return fmt.Errorf("the config gives %s no endpoint, so nothing can show that its API is gone", name)
		}
		portals, err := notes.Portals(name)
		if err != nil {
			return err
		}
		ways.APIs, ways.Portals = append(ways.APIs, entry.API), append(ways.Portals, portals...)
	}
	for _, a := range p.attachments() {
		ways.Portals, ways.Targets = append(ways.Portals, a.device.Portals...), append(ways.Targets, a.device.Target)
	}
	p.ways = ReachRequest{APIs: sortedSet(ways.APIs), Portals: sortedSet(ways.Portals), Targets: sortedSet(ways.Targets)}
	return nil
}

// checkPortalsKnown refuses where only the API was tried, which may be stopped while the array serves I/O.
func (p *plan) checkPortalsKnown() error {
	if len(p.ways.Portals) > 0 {
		return nil
	}
	return fmt.Errorf(`none of its portals is known, so nothing shows that it has stopped serving: list them all in the ConfigMap %s, `+
		`under the key %s.portals, as {"version":1,"portals":["HOST:3260"]}`, kube.SerialsConfigMap, p.names[0])
}

func (p *plan) checkRevocation() error {
	if p.revocation.Failure == "" {
		return nil
	}
	return fmt.Errorf("the controller's last try to revoke the old grants of array %s failed: %s: mend that, and it tries again by itself",
		p.names[0], p.revocation.Failure)
}
