package blockcopy

import (
	"context"
	"errors"
	"io"

	"github.com/lunar-csi/lunar/internal/host/filesystem"
)

// ErrUnformatted is the refusal of a volume that waits for its first format. A copy of it could never be mounted.
var ErrUnformatted = errors.New("the volume was never formatted, and holds no data: delete the claim, and make it again in the class that you want")

// CheckFormatted refuses a volume that a node would still format, by the node's own rule.
func CheckFormatted(d *Device, volumeID string) error {
	content, err := filesystem.Inspect(d)
	if err != nil {
		return err
	}
	unformatted, err := filesystem.Unfinished(d, content, volumeID, d.size)
	if err == nil && !unformatted && content.Type == "" {
		var offset int64
		offset, err = filesystem.FirstData(d, d.size)
		unformatted = offset < 0
	}
	if err == nil && unformatted {
		return ErrUnformatted
	}
	return err
}

// Copy fills a new device from another, and verifies it.
func Copy(ctx context.Context, dst, src *Device, log io.Writer) (Summary, error) {
	if err := dst.CheckSectors(src.sectorSize); err != nil {
		return Summary{}, err
	}
	summary, err := Fill(ctx, dst, src.Reader(), src.size, Progress(log, "copied", src.size))
	if err != nil {
		return Summary{}, err
	}
	return summary, Verify(ctx, dst, summary, Progress(log, "verified", src.size))
}
