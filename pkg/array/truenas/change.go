package truenas

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

// change is the back end while it holds a volume's lock, which every call that alters the box needs.
type change struct{ *backend }

// A loader reads what a change starts from, given the handle of a volume or a snapshot.
type loader[S any] func(ctx context.Context, handle string) (S, error)

// changeFor runs a [kit.Change] under the volume's lock, on what it loads once it has that. If the caller gives up, the
// lock stays taken until the box has answered the call in flight, so that a retry sees its outcome.
func changeFor[S, T any](ctx context.Context, b *backend, handle string, load loader[S], apply func(context.Context, *change, S) (T, error)) (T, error) {
	zvol, _, _ := strings.Cut(handle, "@")
	result, err := wait.Value(ctx, func() (result T, _ error) {
		// The lock must outlast a change of address and a failover, so it goes by the zvol's name alone.
		unlock, err := kit.Lock(ctx, "truenas", b.fullName(zvol))
		if err != nil {
			return result, err
		}
		defer unlock()
		subject, err := load(ctx, handle)
		if err != nil {
			return result, err
		}
		err = kit.Change(ctx, func(ctx context.Context) error {
			result, err = apply(ctx, &change{b}, subject)
			return err
		})
		return result, err
	})
	if err != nil && errors.Is(err, ctx.Err()) {
		err = array.Errorf(array.ErrUnavailable, "change zvol %s: %w", b.fullName(zvol), err)
	}
	return result, err
}

// runChange is changeFor without a result.
func runChange[S any](ctx context.Context, b *backend, handle string, load loader[S], apply func(context.Context, *change, S) error) error {
	_, err := changeFor(ctx, b, handle, load, func(ctx context.Context, c *change, subject S) (any, error) { return nil, apply(ctx, c, subject) })
	return err
}

// changeAndGet reads the volume back as a part of the change.
func changeAndGet[S any](ctx context.Context, b *backend, handle string, load loader[S], apply func(context.Context, *change, S) error) (array.Volume, error) {
	return changeFor(ctx, b, handle, load, func(ctx context.Context, c *change, subject S) (array.Volume, error) {
		if err := apply(ctx, c, subject); err != nil {
			return array.Volume{}, err
		}
		return b.Get(ctx, handle)
	})
}

// write makes one call that alters the box. Those of iSCSI go one at a time: TrueNAS rebuilds its whole
// configuration for each, without a lock.
func (c *change) write(ctx context.Context, result any, method string, params ...any) error {
	if strings.HasPrefix(method, "iscsi.") {
		conn, err := c.connect(ctx)
		if err != nil {
			return err
		}
		unlock, err := kit.Lock(ctx, conn.bootID, "iscsi")
		if err != nil {
			return err
		}
		defer unlock()
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	err := c.call(context.WithoutCancel(ctx), result, method, params...)
	if !errors.Is(err, array.ErrDenied) && !errors.Is(err, array.ErrInvalid) {
		kit.NoteChange(ctx)
	}
	return err
}

// writeRow is write for a call that answers with a row, which must be the one that was meant.
func (c *change) writeRow(ctx context.Context, result any, meant filter, method string, params ...any) error {
	var reply json.RawMessage
	if err := c.write(ctx, &reply, method, params...); err != nil {
		return err
	}
	return decodeRow(method, reply, result, meant)
}

// remove deletes an iSCSI object.
func (c *change) remove(ctx context.Context, kind string, params ...any) error {
	var done bool
	method := "iscsi." + kind + ".delete"
	if err := c.write(ctx, &done, method, params...); err != nil || done {
		return err
	}
	return strangeReply(method)
}

func (c *change) update(ctx context.Context, dataset string, update datasetUpdate) error {
	return c.writeRow(ctx, nil, filter{"id", "=", dataset}, "pool.dataset.update", dataset, update)
}

func (c *change) setProperties(ctx context.Context, dataset string, properties ...userProperty) error {
	return c.update(ctx, dataset, datasetUpdate{Properties: properties})
}
