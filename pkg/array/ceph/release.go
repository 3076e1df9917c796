package ceph

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

const formerVersion = 1

// former is how an image was before its import.
type former struct {
	Version int  `json:"version"`
	Image   spec `json:"image"`
	// Unlocked tells that the image lacked exclusive-lock.
	Unlocked bool `json:"unlocked,omitempty"`
	// Serial is empty if the image was not one of the gateway's disks.
	Serial  serial   `json:"serial,omitempty"`
	Target  string   `json:"target,omitempty"`
	LUN     int      `json:"lun,omitempty"`
	Clients []string `json:"clients,omitempty"`
}

func (b *backend) Release(ctx context.Context, handle, note string) error {
	var was former
	if json.Unmarshal([]byte(note), &was) != nil || was.Version != formerVersion || was.Image != spec(handle) || !was.Image.valid() {
		return array.Errorf(array.ErrInvalid, "the note is not one that this version of Lunar made for an import of %q", handle)
	}
	if was.Unlocked && b.dashboard == nil {
		return array.Errorf(array.ErrInvalid, "%s was imported through the Dashboard: set dashboard in the array's config again", handle)
	}
	return b.gateway.changeQueued(ctx, func(ctx context.Context, c config) error {
		disk := was.Image
		switch {
		case c.owner(disk) == b.cluster:
			if err := checkUnheld(c, disk); err != nil || c.Disks[disk].Serial == was.Serial {
				return err
			}
			if err := b.detach(ctx, disk); err != nil {
				return kit.OutcomeUnknown(err)
			}
		case c.has(disk) && c.Disks[disk].Serial != was.Serial:
			return array.Errorf(array.ErrInUse, "someone else has added %s to the gateway since", disk)
		}
		return kit.OutcomeUnknown(b.restore(ctx, was))
	})
}

func (b *backend) restore(ctx context.Context, was former) error {
	if was.Unlocked {
		return b.dashboard.setLocking(ctx, was.Image, false)
	}
	if was.Serial == "" {
		return nil
	}
	c, err := b.gateway.config(ctx)
	if err == nil && !c.has(was.Image) {
		err = b.gateway.adopt(ctx, was.Image, was.Serial)
	}
	if t, exists := c.Targets[was.Target]; err == nil && exists {
		return b.restoreAccess(ctx, t, was)
	}
	return err
}

// restoreAccess passes over the clients that have been deleted since.
func (b *backend) restoreAccess(ctx context.Context, t target, was former) error {
	disk := was.Image
	if !t.Disks.has(disk) {
		form := url.Values{}
		if !slices.Contains(slices.Collect(maps.Values(t.Disks)), lun{was.LUN}) {
			form.Set("lun_id", strconv.Itoa(was.LUN))
		}
		if err := b.gateway.joinTarget(ctx, was.Target, disk, form); err != nil {
			return err
		}
	}
	for _, iqn := range was.Clients {
		if cl, exists := t.Clients[iqn]; exists && !cl.LUNs.has(disk) {
			if err := b.gateway.send(ctx, http.MethodPut, url.Values{"disk": {string(disk)}}, "clientlun", was.Target, iqn); err != nil {
				return err
			}
		}
	}
	_, err := b.gateway.confirm(ctx, "map "+string(disk)+" as it was", func(c config) bool {
		now := c.Targets[was.Target]
		return now.Disks.has(disk) && !slices.ContainsFunc(was.Clients, func(iqn string) bool {
			cl, exists := now.Clients[iqn]
			return exists && !cl.LUNs.has(disk)
		})
	})
	return err
}
