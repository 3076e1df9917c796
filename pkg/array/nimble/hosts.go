package nimble

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

type initiator struct {
	Label string `json:"label"`
	IQN   string `json:"iqn"`
}

// groupMember is an initiator as an object of its own.
type groupMember struct {
	object
	GroupID string `json:"initiator_group_id"`
}

type initiatorGroup struct {
	object
	Initiators []initiator `json:"iscsi_initiators"`
}

// iqns counts a group that names no initiator, or one by its address alone, as open to all.
func (g initiatorGroup) iqns() []string {
	if len(g.Initiators) == 0 {
		return []string{array.AnyInitiator}
	}
	return kit.Distinct(kit.Map(g.Initiators, func(member initiator) string { return cmp.Or(member.IQN, array.AnyInitiator) }))
}

func hasIQN(iqns []string, iqn string) bool {
	return slices.ContainsFunc(iqns, func(held string) bool { return strings.EqualFold(held, iqn) })
}

func admits(iqns []string, iqn string) bool {
	return hasIQN(iqns, iqn) || hasIQN(iqns, array.AnyInitiator)
}

func isOnly(iqns []string, iqn string) bool { return len(iqns) == 1 && hasIQN(iqns, iqn) }

// groupsHolding lists all groups only on an array that cannot search its initiators.
func (b *backend) groupsHolding(ctx context.Context, iqn string) ([]initiatorGroup, error) {
	members, complete, err := search[groupMember](ctx, b.api, initiators, criterion{"iqn", "iEquals", iqn})
	if err != nil {
		return nil, err
	}
	groups := b.hostGroups()
	if !complete {
		err = groups.fill(ctx)
	}
	for _, member := range members {
		if err == nil {
			_, err = groups.get(ctx, member.GroupID)
		}
	}
	candidates := slices.SortedFunc(maps.Values(groups.items), func(a, b initiatorGroup) int { return strings.Compare(a.ID, b.ID) })
	return kit.Keep(candidates, func(g initiatorGroup) bool { return hasIQN(g.iqns(), iqn) }), err
}

// groupFor returns a group of just this initiator, whoever made it: an array may allow the initiator no second.
// The caller holds the initiator's lock.
func (b *backend) groupFor(ctx context.Context, host array.Host) (id string, _ error) {
	holding, err := b.groupsHolding(ctx, host.IQN)
	if err != nil {
		return "", err
	}
	if own := kit.Keep(holding, func(g initiatorGroup) bool { return isOnly(g.iqns(), host.IQN) }); len(own) > 0 {
		return own[0].ID, nil
	}
	name := ids.NameOnArray(b.cluster, host.Name+";"+host.IQN, maxNameLength)
	id, err = b.create(ctx, initiatorGroups, struct {
		Name        string      `json:"name"`
		Description string      `json:"description"`
		Protocol    string      `json:"access_protocol"`
		Initiators  []initiator `json:"iscsi_initiators"`
	}{name, b.makersMark(), "iscsi", []initiator{{Label: name, IQN: host.IQN}}})
	switch {
	case errors.Is(err, codeDuplicateInitiator) && len(holding) > 0:
		return "", array.Errorf(array.ErrInUse, "initiator %s is in group %s with other hosts, and the array allows it no second group: "+
			"give it a group of its own there", host.IQN, holding[0].Name)
	case errors.Is(err, array.ErrExists):
		return "", array.Errorf(array.ErrUnavailable, "initiator group %s must hold just %s: if this lasts, correct it on the array: %s", name, host.IQN, err.Error())
	}
	return id, err
}

// makersMark is the description of the initiator groups and CHAP users that this cluster makes.
func (b *backend) makersMark() string { return "Made by Lunar for cluster " + b.cluster }

// InspectHost goes by the first volume that Lunar granted, since the controller keeps all of them alike. It reads
// all of a host's records only if the first few are not Lunar's.
func (b *backend) InspectHost(ctx context.Context, iqn string) (array.HostState, error) {
	const few = 4
	ctx = urgently(ctx)
	holding, err := b.groupsHolding(ctx, iqn)
	if err != nil {
		return array.HostState{}, err
	}
	var held []record
	var grants int
	for _, g := range holding {
		some, total, err := listPage[record](ctx, b.api, records, where("initiator_group_id", g.ID), 0, few)
		if err != nil {
			return array.HostState{}, err
		}
		held, grants = append(held, some...), grants+total
	}
	if state, err := b.hostState(ctx, iqn, held, grants); err != nil || state.Name != "" || len(held) == grants {
		return state, err
	}
	held = nil
	for _, g := range holding {
		all, err := list[record](ctx, b.api, records, where("initiator_group_id", g.ID))
		if err != nil {
			return array.HostState{}, err
		}
		held = append(held, all...)
	}
	return b.hostState(ctx, iqn, held, len(held))
}

// hostState counts access that was given by hand only on the group's target, where it shares the node's one login.
func (b *backend) hostState(ctx context.Context, iqn string, held []record, grants int) (state array.HostState, _ error) {
	for _, r := range held {
		v, err := get[volume](ctx, b.api, volumes, r.VolumeID)
		if errors.Is(err, array.ErrNotFound) {
			continue
		} else if err != nil {
			return array.HostState{}, err
		}
		name := v.Metadata.grant(iqn).Host.Name
		if name == "" && (!v.groupScoped() || state.Grants > 0) {
			continue
		}
		user, err := b.chapUserOf(ctx, v, r, iqn)
		state = array.HostState{Grants: grants, Name: name, CHAPUser: user.Name}
		if err != nil || name != "" {
			return state, err
		}
	}
	return state, nil
}
