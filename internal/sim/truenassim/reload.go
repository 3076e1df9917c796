package truenassim

import (
	"maps"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/internal/sim/san"
	"github.com/lunar-csi/lunar/pkg/array"
)

// reload applies the whole configuration to the plane, as TrueNAS does after nearly every change.
func (b *Box) reload() {
	if b.fault.Effect == SkipApply || b.fault.Effect == FailAfterSaving {
		return
	}
	live := map[string]bool{}
	for id, t := range b.targets.rows {
		if !b.stopped {
			live[Basename+":"+t.Name] = true
			b.mustWork(b.plane.SetTarget(b.describe(id, t)))
		}
	}
	for iqn := range b.liveTarget {
		if !live[iqn] {
			b.mustWork(b.plane.RemoveTarget(iqn))
		}
	}
	b.liveTarget = live
}

func (b *Box) sessions(iqn string) []string {
	if !b.liveTarget[iqn] {
		return nil
	}
	initiators, err := b.plane.Sessions(iqn)
	b.mustWork(err)
	return initiators
}

func (b *Box) describe(id int, t *target) san.Target {
	var luns []san.LUN
	for _, m := range b.mappings.where(func(m *mapping) bool { return m.Target == id }) {
		m := b.mappings.rows[m]
		e := b.extents.rows[m.Extent]
		if d := b.zvolOf(e); d != nil && e.Enabled && !d.locked {
			wwid := "3" + strings.TrimPrefix(b.naas[m.Extent], "0x")
			luns = append(luns, san.LUN{Number: *m.LUN, Disk: d.disk, WWID: wwid, Vendor: "TrueNAS", Product: "iSCSI Disk", ReadOnly: e.ReadOnly})
		}
	}
	described := san.Target{Name: Basename + ":" + t.Name}
	admitted := map[string][]san.LUN{}
	// An initiator that is no longer admitted keeps its session, without LUNs.
	for _, iqn := range b.sessions(described.Name) {
		admitted[iqn] = nil
	}
	var chap array.CHAP
	open := false
	for _, g := range t.Groups {
		if a := b.authOf(g); a != nil && g.AuthMethod != "NONE" {
			if chap.User, chap.Password = a.User, a.Secret; g.AuthMethod == "CHAP_MUTUAL" {
				chap.MutualUser, chap.MutualPassword = a.PeerUser, a.PeerSecret
			}
		}
		group := b.groups.rows[deref(g.Initiator)]
		open = open || group.open()
		for _, iqn := range group.entries() {
			if len(luns) > 0 {
				admitted[iqn] = luns
			}
		}
	}
	if open && len(luns) > 0 {
		admitted = map[string][]san.LUN{array.AnyInitiator: luns}
	}
	for _, iqn := range slices.Sorted(maps.Keys(admitted)) {
		described.Initiators = append(described.Initiators, san.Initiator{IQN: iqn, CHAP: chap, LUNs: admitted[iqn]})
	}
	return described
}
