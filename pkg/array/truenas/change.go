package truenas

import (
	"context"
	"errors"
	"strings"

	"github.com/lunar-csi/lunar/internal/wait"
	"github.com/lunar-csi/lunar/pkg/array"
)

// iscsiLock is no volume's handle.
const iscsiLock = "/iscsi"

// change is a run of calls that alter one volume.
type change struct {
	*backend
	// begun tells that something may be different on the box.
	begun bool
}

// change runs apply under the volume's lock. If the caller gives up, the lock stays taken until the box has
// answered the call in flight, so that a retry sees its outcome.
func (b *backend) change(ctx context.Context, handle string, apply func(*change) error) error {
	err := wait.Call(ctx, func() error {
		unlock, err := b.locks.Lock(ctx, "volume/"+handle)
		if err != nil {
			return err
		}
		defer unlock()
		c := &change{backend: b}
		if err = apply(c); err != nil && c.begun {
			// Any other kind would promise that nothing changed.
			return array.Errorf(array.ErrUnavailable, "%s", err.Error())
		}
		return err
	})
	if err != nil && errors.Is(err, ctx.Err()) {
		return array.Errorf(array.ErrUnavailable, "change zvol %s: %w", b.fullName(handle), err)
	}
	return err
}

// changeVolume is change for a volume that exists.
func (b *backend) changeVolume(ctx context.Context, handle string, apply func(*change, *volume) error) error {
	return b.change(ctx, handle, func(c *change) error {
		v, err := b.load(ctx, handle)
		if err != nil {
			return err
		}
		return apply(c, v)
	})
}

// write makes one call that alters the box. Those of iSCSI go one at a time: TrueNAS rebuilds its whole
// configuration for each, without a lock.
func (c *change) write(ctx context.Context, result any, method string, params ...any) error {
	if strings.HasPrefix(method, "iscsi.") {
		unlock, err := c.locks.Lock(ctx, iscsiLock)
		if err != nil {
			return err
		}
		defer unlock()
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	err := c.call(context.WithoutCancel(ctx), result, method, params...)
	c.begun = c.begun || !errors.Is(err, array.ErrDenied) && !errors.Is(err, array.ErrInvalid)
	return err
}

func (c *change) update(ctx context.Context, dataset string, update datasetUpdate) error {
	return c.write(ctx, nil, "pool.dataset.update", dataset, update)
}

func (c *change) setProperties(ctx context.Context, dataset string, properties ...userProperty) error {
	return c.update(ctx, dataset, datasetUpdate{Properties: properties})
}
