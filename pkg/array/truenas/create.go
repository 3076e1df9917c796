package truenas

import (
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
	pending := newRecord(req.Name, req.Labels)
	pending.Incomplete = true
	if err := errors.Join(err, checkNewName(req.Name), pending.checkSize()); err != nil {
		return array.Volume{}, err
	}
	return b.changeAndGet(ctx, req.Name, func(c *change) error {
		site, err := b.site(ctx)
		if err != nil {
			return err
		}
		v, err := b.load(ctx, req.Name)
		if errors.Is(err, array.ErrNotFound) {
			if err = c.createZvol(ctx, req, p, pending); err == nil {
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
		if err := c.export(ctx, v, site.way()); err != nil {
			return err
		}
		return c.setProperties(ctx, v.zvol.ID, set(volumeKey, newRecord(req.Name, req.Labels)))
	})
}

func checkNewName(name string) error {
	if !newName.MatchString(name) {
		return array.Errorf(array.ErrInvalid, "name %.80q must be at most %d lower-case letters, digits, dots and dashes", name, maxNameLength)
	}
	return nil
}

// changeAndGet reads the volume back as a part of the change.
func (b *backend) changeAndGet(ctx context.Context, handle string, apply func(*change) error) (array.Volume, error) {
	var volume array.Volume
	err := b.change(ctx, handle, func(c *change) (err error) {
		if err = apply(c); err == nil {
			volume, err = b.Get(ctx, handle)
		}
		return err
	})
	if err != nil {
		return array.Volume{}, err
	}
	return volume, nil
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

func (c *change) clone(ctx context.Context, req array.CreateRequest, pending record) error {
	origin, err := c.origin(ctx, req)
	if err != nil {
		return err
	}
	if err := c.setProperties(ctx, c.dataset, set(pendingKey(req.Name), pending)); err != nil {
		return err
	}
	err = c.write(ctx, nil, "pool.snapshot.clone", struct {
		Snapshot string `json:"snapshot"`
		Name     string `json:"dataset_dst"`
	}{origin, c.fullName(req.Name)})
	// A refusal that will last must not look like an outage, nor leave anything behind.
	if errors.Is(err, array.ErrDenied) && c.dropScaffolding(ctx, req) == nil {
		c.begun = false
	}
	return err
}

// origin returns the snapshot to clone. A volume gets a private one, unless an earlier try took it.
func (c *change) origin(ctx context.Context, req array.CreateRequest) (string, error) {
	if req.Source.Snapshot != "" {
		_, err := c.GetSnapshot(ctx, req.Source.Snapshot)
		return c.fullName(req.Source.Snapshot), err
	}
	source, err := c.loadZvol(ctx, req.Source.Volume)
	if err != nil {
		return "", err
	}
	id := c.privateSnapshot(req)
	if rows, err := c.snapshots(ctx, filter{"id", "=", id}); err != nil || len(rows) > 0 {
		return id, err
	}
	return id, c.write(ctx, nil, "pool.snapshot.create", snapshotSettings{Dataset: source.zvol.ID, Name: privatePrefix + req.Name})
}

func (b *backend) privateSnapshot(req array.CreateRequest) string {
	return b.fullName(req.Source.Volume + "@" + privatePrefix + req.Name)
}

// finishCopy gives a clone its own record, its size and its settings.
func (c *change) finishCopy(ctx context.Context, v *volume, req array.CreateRequest, p parameters) error {
	if req.Source == (array.Source{}) {
		return nil
	}
	update := datasetUpdate{tunables: p.tunables, Properties: []userProperty{set(volumeKey, v.record)}}
	if v.zvol.Size.number() < req.SizeBytes {
		update.Size = req.SizeBytes
	}
	if err := c.update(ctx, v.zvol.ID, update); err != nil {
		return err
	}
	return c.dropScaffolding(ctx, req)
}

func (c *change) dropScaffolding(ctx context.Context, req array.CreateRequest) error {
	if req.Source.Volume != "" {
		if err := c.deleteWithLastClone(ctx, c.privateSnapshot(req)); err != nil {
			return err
		}
	}
	return c.dropPending(ctx, req.Name)
}

func (c *change) dropPending(ctx context.Context, handle string) error {
	parent, err := c.parent(ctx)
	if _, pending := parent.User[pendingKey(handle)]; !pending {
		return err
	}
	return c.setProperties(ctx, c.dataset, unset(pendingKey(handle)))
}

func (b *backend) Expand(ctx context.Context, handle string, sizeBytes int64) (array.Volume, error) {
	return b.changeAndGet(ctx, handle, func(c *change) error {
		v, err := b.loadZvol(ctx, handle)
		if err != nil || v.zvol.Size.number() >= sizeBytes {
			return err
		}
		parent, err := b.parent(ctx)
		if err != nil {
			return err
		}
		if err := b.checkRoom(sizeBytes, parent.Available.number()+v.zvol.Used.number()); err != nil {
			return err
		}
		return c.update(ctx, v.zvol.ID, datasetUpdate{Size: sizeBytes})
	})
}

func (b *backend) Modify(ctx context.Context, handle string, values map[string]string) error {
	p, err := parseParameters(values, b.Traits().MutableParameters)
	if err != nil {
		return err
	}
	return b.change(ctx, handle, func(c *change) error {
		v, err := b.loadZvol(ctx, handle)
		if err != nil {
			return err
		}
		return c.update(ctx, v.zvol.ID, datasetUpdate{tunables: p.tunables})
	})
}
