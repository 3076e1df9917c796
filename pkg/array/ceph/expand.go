package ceph

import (
	"context"
	"net/url"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

func (b *backend) Expand(ctx context.Context, handle string, sizeBytes int64) (array.Volume, error) {
	return b.changeAndGet(ctx, spec(handle), func(ctx context.Context, c config) error { return b.grow(ctx, c, spec(handle), sizeBytes) })
}

// grow succeeds only when every gateway has the size. The image grows first, and from then on the gateway refuses
// to repeat the change, so one that may have missed a gateway is finished by growing once more.
func (b *backend) grow(ctx context.Context, c config, disk spec, sizeBytes int64) error {
	if !c.has(disk) {
		return noDisk(disk)
	}
	present, err := b.gateway.size(ctx, disk)
	if err != nil {
		return err
	}
	growing := growthNote(b.target, disk)
	// A disk that nobody holds joins its target anew at the next grant, and each gateway reads its size then.
	noted, held := c.hasNote(growing), len(c.holders(disk)) > 0
	if noted && held {
		sizeBytes = max(sizeBytes, present+1)
	}
	if sizeBytes > present && held && !noted {
		if err := b.gateway.writeNote(ctx, growing); err != nil {
			return err
		}
		noted = true
	}
	// An earlier try may have grown the image.
	kit.NoteChange(ctx)
	if sizeBytes > present {
		if err := b.gateway.putDisk(ctx, disk, url.Values{"mode": {"resize"}, "size": {inMiB(sizeBytes)}}); err != nil {
			return err
		}
	}
	if noted {
		return b.gateway.removeNotes(ctx, growing)
	}
	return nil
}
