package truenas

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/lunar-csi/lunar/pkg/array"
)

func (b *backend) Create(ctx context.Context, req array.CreateRequest) (array.Volume, error) {
	traits := b.Traits()
	p, err := parseParameters(req.Parameters, slices.Concat(traits.Parameters, traits.MutableParameters))
	if err == nil && p.Comments == nil && req.Description != "" {
		err = p.describe(req.Description)
	}
	// A node resumes after the box has lost power, and never learns that writes in the box's cache were lost.
	p.Sync = cmp.Or(p.Sync, "ALWAYS")
	pending := newRecord(req.Name, req.Labels)
	pending.Incomplete = true
	if err := errors.Join(err, checkNewName(req.Name), pending.checkSize()); err != nil {
		return array.Volume{}, err
	}
	loadSetup := func(ctx context.Context, _ string) (portalSetup, error) { return b.portalSetup(ctx) }
	return changeAndGet(ctx, b, req.Name, loadSetup, func(ctx context.Context, c *change, setup portalSetup) error {
		v, err := b.load(ctx, req.Name)
		if errors.Is(err, array.ErrNotFound) {
			err = c.createZvol(ctx, req, p, pending)
			if err == nil {
				v, err = b.load(ctx, req.Name)
			}
		}
		switch {
		case err != nil:
			return err
		case v.record != pending || v.zvol.Size.number() > req.SizeBytes:
			return array.Errorf(array.ErrExists, "zvol %s exists", v.zvol.ID)
		}
		if err := c.finishCopy(ctx, v, req, p); err != nil {
			return err
		}
		if err := c.export(ctx, v, setup.ruleWithoutCHAP()); err != nil {
			return err
		}
		return c.setProperties(ctx, v.zvol.ID, set(volumeKey, newRecord(req.Name, req.Labels)), set(targetUserKey, v.usedBy("")))
	})
}

func checkNewName(name string) error {
	if !newName.MatchString(name) {
		return array.Errorf(array.ErrInvalid, "name %.80q must be at most %d lower-case letters, digits, dots and dashes", name, maxNameLength)
	}
	return nil
}

func (c *change) createZvol(ctx context.Context, req array.CreateRequest, p parameters, pending record) error {
	parent, err := c.parent(ctx)
	if err != nil {
		return err
	}
	if err := c.checkRoom(req.SizeBytes, parent.Available.number()); err != nil {
		return err
	}
	if req.Source != (array.Source{}) {
		return c.clone(ctx, req, pending)
	}
	return c.write(ctx, nil, "pool.dataset.create", struct {
		tunables
		Name       string         `json:"name"`
		Type       string         `json:"type"`
		Size       int64          `json:"volsize"`
		BlockSize  string         `json:"volblocksize,omitempty"`
		Sparse     bool           `json:"sparse"`
		Properties []userProperty `json:"user_properties"`
	}{p.tunables, c.fullName(req.Name), "VOLUME", req.SizeBytes, p.blockSize, !p.thick, []userProperty{set(volumeKey, pending)}})
}
