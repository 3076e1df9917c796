package nimble

import (
	"cmp"
	"context"
	"fmt"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

// group is the array, or the several arrays that are managed as one.
type group struct {
	object
	Version      string `json:"version_current"`
	ISCSIEnabled *bool  `json:"iscsi_enabled"`
	DefaultScope string `json:"default_iscsi_target_scope"`
}

func (b *backend) group(ctx context.Context) (group, error) {
	all, err := list[group](ctx, b.api, groups, nil)
	if err != nil {
		return group{}, err
	}
	if len(all) == 0 {
		return group{}, partial(groups, nil)
	}
	return all[0], nil
}

func (b *backend) Serial(ctx context.Context) (string, error) {
	g, err := b.group(urgently(ctx))
	if err == nil {
		b.serial.Store(&g.ID)
	}
	return g.ID, err
}

func (b *backend) Describe(ctx context.Context) (array.Description, error) {
	g, err := b.group(ctx)
	switch {
	case kit.Refused(err):
		return array.Description{}, err
	case err != nil:
		return array.Description{}, fmt.Errorf("%w (endpoint is the management address, with port 5392)", err)
	case g.ISCSIEnabled != nil && !*g.ISCSIEnabled:
		return array.Description{}, array.Errorf(array.ErrUnsupported, "group %s has iSCSI turned off: turn it on, or correct endpoint", g.Name)
	}
	portals, err := b.portals(ctx, volume{Scope: g.DefaultScope})
	return array.Description{Product: "HPE Nimble", Version: g.Version, Portals: portals}, err
}

func (p pool) findings() (f kit.Findings) {
	if p.UsageValid && p.CapacityBytes > 0 {
		f.AddIf(float64(p.UsedBytes) >= kit.NearlyFull*float64(p.CapacityBytes), array.Degraded, "PoolNearlyFull",
			"pool %s is %d%% full, and its volumes stop when it fills: add space, or delete volumes or snapshots", p.Name, 100*p.UsedBytes/p.CapacityBytes)
	}
	return f
}

func (v volume) findings() (f kit.Findings) {
	f.AddIf(!v.Online, array.Inaccessible, "VolumeOffline",
		"volume %s is offline, for the reason %s: mend that, and set it online on the array", v.Name, cmp.Or(v.OfflineReason, "unknown"))
	f.AddIf(v.Online && v.State != "online" && v.State != "", array.Inaccessible, "VolumeNotWritable",
		"volume %s is in the state %s, and takes no writes: check its space and its settings on the array", v.Name, v.State)
	f.AddIf(v.SpaceLevel == "warning" || v.SpaceLevel == "critical", array.Degraded, "VolumeNearItsLimit",
		"the array rates the space usage of volume %s as %s: expand it, or free space in it", v.Name, v.SpaceLevel)
	f.AddIf(v.hasRecordFor(""), array.Degraded, "VolumeOpenToAll",
		"volume %s has an access record without an initiator group, which admits every host: remove it on the array", v.Name)
	return f
}

func (b *backend) VolumeHealth(ctx context.Context, handle string) ([]array.Finding, error) {
	v, err := b.volume(ctx, handle)
	if err != nil {
		return nil, err
	}
	p, err := getLinked[pool](ctx, b.api, pools, v.PoolID)
	return append(v.findings(), p.findings()...), err
}

func (b *backend) Health(ctx context.Context) (findings []array.Finding, _ error) {
	all, err := list[pool](ctx, b.api, pools, nil)
	for _, p := range all {
		findings = append(findings, p.findings()...)
	}
	return findings, err
}
