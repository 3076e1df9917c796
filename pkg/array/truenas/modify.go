package truenas

import (
	"context"

	"github.com/lunar-csi/lunar/pkg/array"
)

func (b *backend) Expand(ctx context.Context, handle string, sizeBytes int64) (array.Volume, error) {
	return changeAndGet(ctx, b, handle, b.loadZvol, func(ctx context.Context, c *change, v *volume) error {
		if v.zvol.Size.number() >= sizeBytes {
			return nil
		}
		parent, err := b.parent(ctx)
		if err != nil {
			return err
		}
		if err := b.checkRoom(sizeBytes, parent.Available.number()+v.zvol.Used.number()); err != nil {
			return err
		}
		if err := c.reserveForGrowth(ctx, v, sizeBytes); err != nil {
			return err
		}
		return c.update(ctx, v.zvol.ID, datasetUpdate{Size: sizeBytes})
	})
}

// reserveForGrowth keeps a thick zvol thick. ZFS raises only a reservation that equals its own figure, which
// TrueNAS 26 does not use. It comes before the growth, after which the zvol would pass for a thin one.
func (c *change) reserveForGrowth(ctx context.Context, v *volume, sizeBytes int64) error {
	size, reserved := v.zvol.Size.number(), v.zvol.Reserved.number()
	if reserved < size || reserved >= sizeBytes {
		return nil
	}
	// The share that is set aside for metadata stays the same.
	forMetadata := int64(float64(reserved-size) / float64(size) * float64(sizeBytes))
	return c.update(ctx, v.zvol.ID, datasetUpdate{Reserved: sizeBytes + forMetadata})
}

func (b *backend) Modify(ctx context.Context, handle string, values map[string]string) error {
	p, err := parseParameters(values, b.Traits().MutableParameters)
	if err != nil {
		return err
	}
	return runChange(ctx, b, handle, b.loadZvol, func(ctx context.Context, c *change, v *volume) error {
		return c.update(ctx, v.zvol.ID, datasetUpdate{tunables: p.tunables})
	})
}
