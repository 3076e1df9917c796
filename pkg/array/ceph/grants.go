package ceph

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/pkg/array"
)

// Grant leaves read-only access to the node, since the gateway has none.
func (b *backend) Grant(ctx context.Context, handle string, req array.GrantRequest) (array.Attachment, error) {
	disk, iqn := spec(handle), strings.ToLower(req.Host.IQN)
	var granted config
	err := b.gateway.inUrgentTurn(ctx, func(ctx context.Context) error {
		c, err := b.gateway.configWith(ctx, disk)
		if err != nil {
			return err
		}
		if err := b.checkGrant(c, disk, iqn, req); err != nil {
			return err
		}
		granted, err = b.grant(ctx, c.Targets[b.target], disk, iqn, req.CHAP)
		return err
	})
	if err != nil {
		return array.Attachment{}, err
	}
	t := granted.Targets[b.target]
	return array.Attachment{
		Target: b.target, Portals: t.portals(), LUN: t.Clients[iqn].LUNs[disk].Number, WWID: granted.Disks[disk].Serial.wwid(),
	}, nil
}

// checkGrant refuses what the gateway would allow.
func (b *backend) checkGrant(c config, disk spec, iqn string, req array.GrantRequest) error {
	t, err := c.usableTarget(b.target)
	if err != nil {
		return err
	}
	if !validIQN.MatchString(iqn) {
		return array.Errorf(array.ErrInvalid, "the gateway takes only initiator names like iqn.2001-04.com.example:node, with no underscore, "+
			"and not %q: change it in the node's /etc/iscsi/initiatorname.iscsi", iqn)
	}
	if name, _ := c.targetOf(disk); name != "" && name != b.target {
		return array.Errorf(array.ErrInUse, "disk %s is in target %s, and can be in only one: remove it there with gwcli", disk, name)
	}
	if others := slices.DeleteFunc(c.holders(disk), func(holder string) bool { return holder == iqn }); len(others) > 0 && !req.Shared {
		return array.Errorf(array.ErrInUse, "disk %s is mapped to %q", disk, others)
	}
	return checkCHAP(t, iqn, req.CHAP)
}

func (b *backend) grant(ctx context.Context, t target, disk spec, iqn string, chap array.CHAP) (config, error) {
	cl, known := t.Clients[iqn]
	if !known {
		if err := b.gateway.send(ctx, http.MethodPut, nil, "client", b.target, iqn); err != nil {
			return config{}, err
		}
	}
	// A repeat goes through setAuth too, in case the first try reached only some of the gateways.
	if cl.LUNs.has(disk) || chap.User != "" || cl.Auth.User != "" {
		if err := b.gateway.setAuth(ctx, b.target, iqn, chap); err != nil {
			return config{}, err
		}
	}
	if !t.Disks.has(disk) {
		if err := b.gateway.joinTarget(ctx, b.target, disk, url.Values{}); err != nil {
			return config{}, err
		}
	}
	if !cl.LUNs.has(disk) {
		if err := b.gateway.send(ctx, http.MethodPut, url.Values{"disk": {string(disk)}}, "clientlun", b.target, iqn); err != nil {
			return config{}, err
		}
	}
	return b.gateway.confirm(ctx, "map "+string(disk)+" to "+iqn, func(c config) bool {
		now := c.Targets[b.target].Clients[iqn]
		return now.LUNs.has(disk) && now.Auth.User == chap.User && sameBut(disk, now.LUNs, cl.LUNs)
	})
}

// sameBut compares a client's other disks, since each change rewrites them all.
func sameBut(disk spec, a, b luns) bool {
	a, b = maps.Clone(a), maps.Clone(b)
	delete(a, disk)
	delete(b, disk)
	return maps.Equal(a, b)
}

func (b *backend) Revoke(ctx context.Context, handle string, host array.Host) error {
	disk, iqn := spec(handle), strings.ToLower(host.IQN)
	return b.gateway.inUrgentTurn(ctx, func(ctx context.Context) error {
		c, err := b.gateway.configWith(ctx, disk)
		if err != nil {
			return err
		}
		return b.revoke(ctx, c, disk, iqn)
	})
}

// revoke leaves the disk in its target, where it keeps its LUN number, and the client in place.
func (b *backend) revoke(ctx context.Context, c config, disk spec, iqn string) (err error) {
	name, t := c.targetOf(disk)
	cl, known := t.Clients[iqn]
	switch {
	case iqn == array.AnyInitiator && slices.Contains(c.holders(disk), iqn):
		err = b.gateway.leaveTarget(ctx, name, disk)
	case !known:
		return nil
	case cl.LUNs.has(disk):
		err = b.gateway.send(ctx, http.MethodDelete, url.Values{"disk": {string(disk)}}, "clientlun", name, iqn)
	default:
		// An earlier try may have changed the config and then failed on a gateway, which still lets the host write.
		err = b.gateway.resendClient(ctx, name, iqn)
	}
	if err != nil {
		return err
	}
	c, err = b.gateway.confirm(ctx, "unmap "+string(disk)+" from "+iqn, func(c config) bool {
		return !slices.Contains(c.holders(disk), iqn) && sameBut(disk, c.Targets[name].Clients[iqn].LUNs, cl.LUNs)
	})
	if now := c.Targets[name].Clients[iqn]; err == nil && len(now.LUNs) == 0 && now.Auth.User != "" && c.owner(disk) == b.cluster {
		// An idle client's CHAP would go on shutting out every client that has none.
		return unfinished(b.gateway.setAuth(ctx, name, iqn, array.CHAP{}))
	}
	return err
}

func (b *backend) InspectHost(ctx context.Context, iqn string) (array.HostState, error) {
	c, err := b.gateway.config(ctx)
	cl := c.Targets[b.target].Clients[strings.ToLower(iqn)]
	if len(cl.LUNs) == 0 {
		return array.HostState{}, err
	}
	return array.HostState{Grants: len(cl.LUNs), CHAPUser: cl.Auth.User, MutualCHAPUser: cl.Auth.MutualUser}, nil
}
