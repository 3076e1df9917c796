package blockcopy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/host/blockdev"
)

const (
	chunksInFlight   = 4
	progressInterval = 2 * time.Second
)

// Fill writes size bytes to the start of a device, durably, and leaves out the zeros so that a thin volume stays thin.
// The device must be new, or hold part of this same content from an earlier try. [Verify] finds out if it was neither.
func Fill(ctx context.Context, dst *Device, src io.Reader, size int64, progress func(done int64)) (Summary, error) {
	if size > dst.size {
		return Summary{}, fmt.Errorf("the new volume has %d bytes, and must take %d", dst.size, size)
	}
	free := make(chan []byte, chunksInFlight)
	for range chunksInFlight {
		free <- blockdev.Buffer(int(min(chunkSize, size)))
	}
	summer := NewSummer()
	writes, writing := errgroup.WithContext(ctx)
	var readErr error
	for offset := int64(0); offset < size && writing.Err() == nil; offset += chunkSize {
		chunk := (<-free)[:min(chunkSize, size-offset)]
		if n, err := io.ReadFull(src, chunk); err != nil {
			readErr = fmt.Errorf("the source ended after %d of %d bytes: %w", offset+int64(n), size, err)
			break
		}
		writes.Go(func() error { return dst.writeData(chunk, offset, free) })
		// Only this loop refills a chunk, so it can be summed while it is written.
		_, _ = summer.Write(chunk)
		progress(offset + int64(len(chunk)))
	}
	if err := errors.Join(writes.Wait(), readErr, ctx.Err()); err != nil {
		return Summary{}, err
	}
	switch n, err := io.ReadFull(src, make([]byte, 1)); {
	case n > 0:
		return Summary{}, fmt.Errorf("the source has more than the %d bytes that were expected", size)
	case !errors.Is(err, io.EOF):
		return Summary{}, fmt.Errorf("read the source: %w", err)
	}
	if err := dst.file.Sync(); err != nil {
		return Summary{}, writeFailed(err)
	}
	return summer.Summary(), nil
}

// writeData writes each run of blocks that are not zeros, and then hands the chunk back.
func (d *Device) writeData(chunk []byte, offset int64, free chan<- []byte) error {
	defer func() { free <- chunk }()
	start, end := 0, 0
	flush := func() error {
		_, err := d.file.WriteAt(chunk[start:end], offset+int64(start))
		return writeFailed(err)
	}
	for block := range slices.Chunk(chunk, blockSize) {
		if isZero(block) {
			if err := flush(); err != nil {
				return err
			}
			start = end + len(block)
		}
		end += len(block)
	}
	return flush()
}

func writeFailed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("write the new volume: %w: check that its array is up, and that its pool is not full", err)
}

// Verify reads back the start of a device, and compares it with what it should hold.
func Verify(ctx context.Context, d *Device, want Summary, progress func(done int64)) error {
	if want.Size > d.size {
		return fmt.Errorf("the volume has %d bytes, and should hold %d", d.size, want.Size)
	}
	summer, content := NewSummer(), d.first(want.Size)
	buffer := make([]byte, min(chunkSize, want.Size))
	for done := int64(0); done < want.Size; {
		n, err := content.Read(buffer)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		_, _ = summer.Write(buffer[:n])
		done += int64(n)
		progress(done)
	}
	if got := summer.Summary(); got != want {
		return fmt.Errorf("the volume reads back other data than it should hold (%d bytes of data with digest %.19s, not %d with %.19s): "+
			"check its array", got.DataBytes, got.Digest, want.DataBytes, want.Digest)
	}
	return nil
}

// Progress returns a function that prints a line every few seconds, and at the end.
func Progress(out io.Writer, verb string, size int64) func(done int64) {
	start := time.Now()
	printed := start
	return func(done int64) {
		if done < size && time.Since(printed) < progressInterval {
			return
		}
		printed = time.Now()
		elapsed := max(printed.Sub(start), time.Millisecond)
		fmt.Fprintf(out, "%s %s of %s (%d%%) in %s, at %s/s\n", verb, report.Bytes(done), report.Bytes(size), done*100/max(size, 1),
			elapsed.Round(time.Second), report.Bytes(int64(float64(done)/elapsed.Seconds())))
	}
}
