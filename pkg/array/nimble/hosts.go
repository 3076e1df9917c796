package nimble

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/internal/ids"
	"github.com/lunar-csi/lunar/pkg/array"
)

type initiator struct {
	Label string `json:"label"`
	IQN   string `json:"iqn"`
}

type initiatorGroup struct {
	object
	Initiators []initiator `json:"iscsi_initiators"`
}

// iqns counts a group that names no initiator, or one by its address alone, as open to all.
func (g initiatorGroup) iqns() (iqns []string) {
	for _, member := range g.Initiators {
		if member.IQN == "" {
			member.IQN = array.AnyInitiator
		}
		iqns = append(iqns, member.IQN)
	}
	if len(iqns) == 0 {
		return []string{array.AnyInitiator}
	}
	slices.Sort(iqns)
	return slices.Compact(iqns)
}

func hasIQN(iqns []string, iqn string) bool {
	return slices.ContainsFunc(iqns, func(held string) bool { return strings.EqualFold(held, iqn) })
}

func admits(iqns []string, iqn string) bool {
	return hasIQN(iqns, iqn) || hasIQN(iqns, array.AnyInitiator)
}

func isOnly(iqns []string, iqn string) bool { return len(iqns) == 1 && hasIQN(iqns, iqn) }

func (b *backend) groupsHolding(ctx context.Context, iqn string) ([]initiatorGroup, error) {
	all, err := list[initiatorGroup](ctx, b.api, initiatorGroups, nil)
	return keep(all, func(g initiatorGroup) bool { return hasIQN(g.iqns(), iqn) }), err
}

// groupFor returns a group of just this initiator, whoever made it: an array may allow the initiator no second.
func (b *backend) groupFor(ctx context.Context, host array.Host) (id string, _ error) {
	unlock, err := b.lock(ctx, "initiator "+strings.ToLower(host.IQN))
	if err != nil {
		return "", err
	}
	defer unlock()
	holding, err := b.groupsHolding(ctx, host.IQN)
	if err != nil {
		return "", err
	}
	if own := keep(holding, func(g initiatorGroup) bool { return isOnly(g.iqns(), host.IQN) }); len(own) > 0 {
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

func (b *backend) recordsOfHost(ctx context.Context, iqn string) (held []record, _ error) {
	holding, err := b.groupsHolding(ctx, iqn)
	if err != nil {
		return nil, err
	}
	for _, g := range holding {
		some, err := list[record](ctx, b.api, records, where("initiator_group_id", g.ID))
		if err != nil {
			return nil, err
		}
		held = append(held, some...)
	}
	return held, nil
}

// InspectHost goes by the first volume that Lunar granted, since the controller keeps all of them alike. Access
// that was given by hand counts only on the group's target, where it shares the node's one login.
func (b *backend) InspectHost(ctx context.Context, iqn string) (array.HostState, error) {
	ctx = urgently(ctx)
	held, err := b.recordsOfHost(ctx, iqn)
	if err != nil {
		return array.HostState{}, err
	}
	var state array.HostState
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
		if state = (array.HostState{Grants: len(held), Name: name, CHAPUser: user.Name}); err != nil || name != "" {
			return state, err
		}
	}
	return state, nil
}
