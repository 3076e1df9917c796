package truenas

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

const sessionEndTimeout = 10 * time.Second

// Revoke also closes a target that is open to everyone, or the host could go on writing.
func (b *backend) Revoke(ctx context.Context, handle string, host array.Host) error {
	return runChange(ctx, b, handle, b.load, func(ctx context.Context, c *change, v *volume) error {
		kept := without(v.admitted, host.IQN, array.AnyInitiator)
		_, noted := v.note(host.IQN)
		nothingToUndo := len(kept) == len(v.admitted) && !noted && len(v.keys(savedTargetPrefix)) == 0
		switch strays, err := c.strays(ctx, v, host, kept); {
		case errors.Is(err, errALUA) && nothingToUndo:
			// No fence begins under ALUA, so this host had no access or was fenced before.
			return nil
		case err != nil, nothingToUndo && len(strays) == 0:
			return err
		}
		if err := c.restrict(ctx, v, kept); err != nil {
			return err
		}
		v, err := c.load(ctx, handle)
		if err != nil {
			return err
		}
		if len(without(v.admitted, kept...)) > 0 {
			return notApplied("take zvol %s from %s", v.zvol.ID, host.IQN)
		}
		if err := c.endSessions(ctx, v, host, kept); err != nil || !noted {
			return err
		}
		return c.setProperties(ctx, v.zvol.ID, unset(grantKey(host.IQN)))
	})
}

// finishFence keeps a new grant from joining the session of a host whose fence was given up. Such a host is
// no longer admitted, and still has its note.
func (c *change) finishFence(ctx context.Context, v *volume) error {
	if len(v.admitted) > 0 || len(v.keys(grantPrefix)) == 0 {
		return nil
	}
	if connected, err := c.connected(ctx, v); len(connected) == 0 {
		return err
	}
	if err := c.restrict(ctx, v, nil); err != nil {
		return err
	}
	return c.endSessions(ctx, v, array.Host{IQN: array.AnyInitiator}, nil)
}

// restrict has the target admit only these initiators, through the volume's own group. Other groups stay as they are.
func (c *change) restrict(ctx context.Context, v *volume, iqns []string) error {
	switch err := c.admit(ctx, v, iqns); {
	case err != nil:
		return err
	case v.saved != nil:
		return c.setAccessRules(ctx, v, v.saved.Target.Groups)
	case v.mapping != nil && v.target != nil:
		return c.setAccessRules(ctx, v, v.target.Groups)
	}
	return nil
}

// strays returns the initiators that are logged in, and that revoking the host must put out.
func (c *change) strays(ctx context.Context, v *volume, host array.Host, kept []string) ([]string, error) {
	connected, err := c.connected(ctx, v)
	if len(kept) == 0 || host.IQN == array.AnyInitiator {
		return without(connected, kept...), err
	}
	return slices.DeleteFunc(connected, func(iqn string) bool { return !strings.EqualFold(iqn, host.IQN) }), err
}

// endSessions proves the fence. A revoked initiator keeps its session, and TrueNAS reports success even if
// it failed to take the LUN away. Only a session that is gone is proof, and only deleting the target ends one.
func (c *change) endSessions(ctx context.Context, v *volume, host array.Host, kept []string) error {
	strays, err := c.strays(ctx, v, host, kept)
	if err != nil || len(strays) == 0 {
		return err
	}
	if len(kept) > 0 || v.onFibreChannel() {
		return array.Errorf(array.ErrUnavailable, "%s is no longer admitted to zvol %s but is still logged in, and TrueNAS cannot end one session "+
			"of a target that other nodes or Fibre Channel use: log that node out or shut it down", strays[0], v.zvol.ID)
	}
	if v.target != nil {
		if err := c.renewTarget(ctx, v); err != nil {
			return err
		}
	}
	patience, cancel := context.WithTimeout(ctx, sessionEndTimeout)
	defer cancel()
	err = wait.UntilRemote(patience, func() (bool, error) {
		left, err := c.connected(patience, v)
		return len(left) == 0, err
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return notApplied("end the session of %s with target %s", strays[0], v.targetName())
	}
	return err
}

// renewTarget keeps the extent, and so the disk's identity.
func (c *change) renewTarget(ctx context.Context, v *volume) error {
	rules := v.target.Groups
	if err := runSteps(ctx, v, c.saveTarget, c.dropTarget); err != nil {
		return err
	}
	return c.setAccessRules(ctx, v, rules)
}

// Connected includes an initiator that has lost its grant and kept its session.
func (b *backend) Connected(ctx context.Context, handle string) ([]string, error) {
	v, err := b.load(ctx, handle)
	if err != nil {
		return nil, err
	}
	return b.connected(ctx, v)
}

// connected returns the initiators that are logged in to the volume's target, as the box's kernel sees them.
func (b *backend) connected(ctx context.Context, v *volume) ([]string, error) {
	type sessionRow struct {
		Initiator string `json:"initiator"`
	}
	config, err := b.servableConfig(ctx)
	if err != nil {
		return nil, err
	}
	rows, err := query[sessionRow](ctx, b, "iscsi.global.sessions", queryOptions{}, filter{"target", "=", config.Basename + ":" + v.targetName()})
	return kit.Distinct(kit.Map(rows, func(row sessionRow) string { return strings.ToLower(row.Initiator) })), err
}
