package truenas

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/pkg/array"
)

func (b *backend) Grant(ctx context.Context, handle string, req array.GrantRequest) (array.Attachment, error) {
	// An initiator group takes patterns, so nothing but a plain name may get into one.
	if err := ids.CheckISCSIName(req.Host.IQN); err != nil {
		return array.Attachment{}, array.Errorf(array.ErrInvalid, "%w", err)
	}
	if err := checkCHAP(req.CHAP); err != nil {
		return array.Attachment{}, err
	}
	return changeFor(ctx, b, handle, b.load, func(ctx context.Context, c *change, v *volume) (array.Attachment, error) { return c.grant(ctx, v, req) })
}

func (c *change) grant(ctx context.Context, v *volume, req array.GrantRequest) (none array.Attachment, _ error) {
	iqn := strings.ToLower(req.Host.IQN)
	if err := c.checkGrant(ctx, v, req); err != nil {
		return none, err
	}
	setup, err := c.runningPortalSetup(ctx)
	if err != nil {
		return none, err
	}
	if err := c.finishFence(ctx, v); err != nil {
		return none, err
	}
	grantID, err := c.noteGrant(ctx, v, req.Grant)
	if err != nil {
		return none, err
	}
	if err := c.exportWithCHAP(ctx, v, setup.ruleWithoutCHAP(), req.CHAP); err != nil {
		return none, err
	}
	// A repeated grant writes too, since TrueNAS may have saved the first without applying it.
	if err := c.admit(ctx, v, append(without(v.admitted, iqn), iqn)); err != nil {
		return none, err
	}
	v, err = c.load(ctx, v.handle)
	if err != nil {
		return none, err
	}
	if !slices.Contains(v.admitted, iqn) || v.mapping == nil {
		return none, notApplied("give %s zvol %s", iqn, v.zvol.ID)
	}
	return array.Attachment{
		Target: setup.basename + ":" + v.targetName(), Portals: setup.portals, LUN: v.mapping.LUN,
		WWID: "3" + strings.ToLower(strings.TrimPrefix(v.extent.NAA, "0x")), GrantID: grantID,
	}, nil
}

// noteGrant stores whose the initiator is, and that it has had the target.
func (c *change) noteGrant(ctx context.Context, v *volume, grant array.Grant) (grantID string, _ error) {
	iqn := strings.ToLower(grant.Host.IQN)
	user, err := c.reserveTarget(ctx, v, iqn)
	if err != nil {
		return "", err
	}
	old, _ := v.note(iqn)
	note := grantNote{formatVersion, old.ID, grant.Host.Name, grant.Host.IQN, grant.Host.InstanceID, grant.ReadOnly, grant.Shared}
	if note.ID == "" || !slices.Contains(v.admitted, iqn) {
		note.ID = strings.ToLower(rand.Text())
	}
	if note == old {
		return note.ID, nil
	}
	changes := []userProperty{set(grantKey(iqn), note)}
	if user != v.user {
		v.user = user
		changes = append(changes, set(targetUserKey, user))
	}
	return note.ID, c.setProperties(ctx, v.zvol.ID, changes...)
}

func (c *change) checkGrant(ctx context.Context, v *volume, req array.GrantRequest) error {
	others := without(v.admitted, req.Host.IQN)
	for _, iqn := range others {
		if note, _ := v.note(iqn); !note.Shared || !req.Shared {
			return array.Errorf(array.ErrInUse, "zvol %s is granted to initiator %s", v.zvol.ID, iqn)
		}
	}
	if len(others) > 0 {
		users, err := c.chapUsers(ctx, v)
		if err != nil {
			return err
		}
		if users.User != req.CHAP.User || users.MutualUser != req.CHAP.MutualUser {
			return array.Errorf(array.ErrInUse, "other nodes have zvol %s under other CHAP users or none, and its target has one set: use the same Secret", v.zvol.ID)
		}
	}
	if faults := v.faults(); len(faults) > 0 {
		return array.Errorf(array.ErrUnavailable, "%s", faults[0].Message)
	}
	return c.checkSoleDisk(ctx, v)
}

func (c *change) exportWithCHAP(ctx context.Context, v *volume, rule accessRule, chap array.CHAP) error {
	if chap.User == "" {
		if err := c.export(ctx, v, rule); err != nil {
			return err
		}
		return c.dropAuth(ctx, v)
	}
	if err := c.ensureExtent(ctx, v); err != nil {
		return err
	}
	if err := c.saveAuth(ctx, v, chap, &rule); err != nil {
		return err
	}
	return c.export(ctx, v, rule)
}

// without returns a copy of the initiators that lacks some.
func without(iqns []string, removed ...string) []string {
	return slices.DeleteFunc(slices.Clone(iqns), func(iqn string) bool {
		return slices.ContainsFunc(removed, func(other string) bool { return strings.EqualFold(iqn, other) })
	})
}

// InspectHost counts the grants in the dataset, and takes the node and its CHAP users from the first.
func (b *backend) InspectHost(ctx context.Context, iqn string) (state array.HostState, _ error) {
	prefix := "lunar:" + b.fullName("")
	const method = "iscsi.initiator.query"
	filters := []filter{{"comment", "^", prefix}, {"initiators", "rin", strings.ToLower(iqn)}}
	var count *int
	if err := b.call(ctx, &count, method, filters, queryOptions{Count: true}); err != nil {
		return state, err
	} else if count == nil {
		return state, strangeReply(method)
	}
	for i := range *count {
		groups, err := query[groupRow](ctx, b, method, queryOptions{OrderBy: []string{"id"}, Offset: i, Limit: 1}, filters...)
		if len(groups) == 0 {
			return state, err
		}
		v, err := b.load(ctx, strings.TrimPrefix(groups[0].Comment, prefix))
		if errors.Is(err, array.ErrNotFound) {
			continue
		} else if err != nil {
			return state, err
		}
		note, _ := v.note(iqn)
		users, err := b.chapUsers(ctx, v)
		return array.HostState{Grants: *count - i, Name: note.Node, CHAPUser: users.User, MutualCHAPUser: users.MutualUser}, err
	}
	return state, nil
}
