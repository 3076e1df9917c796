package restic

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"
)

// Stream is a file to be stored as a snapshot of its own.
type Stream struct {
	Host, Name string
	Tags       []string
	Time       time.Time
	Size       int64
	// Open starts the content from its beginning.
	Open func() io.Reader
}

// Written is restic's summary of a backup.
type Written struct {
	// ID is the start of the snapshot's.
	ID   string `json:"snapshot_id"`
	Size int64  `json:"total_bytes_processed"`
	// NewBytes is what the repository did not have yet, before compression.
	NewBytes int64 `json:"data_added"`
}

// Write stores a stream. Unless all of it was read, no snapshot is made.
func (r *Repository) Write(ctx context.Context, s Stream) (written Written, err error) {
	err = r.whenUnlocked(ctx, func() error {
		written, err = r.write(ctx, s)
		return err
	})
	return written, err
}

// write feeds restic through a socket, of which restic holds both ends. restic takes the end of its input for success,
// and a pipe would end when this process is killed. The socket ends only when it is shut down on purpose.
func (r *Repository) write(ctx context.Context, s Stream) (Written, error) {
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return Written{}, fmt.Errorf("make a socket for restic: %w", err)
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "to restic"), os.NewFile(uintptr(ends[1]), "restic's input")
	defer ours.Close()

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	args := []string{"backup", "--json", "--quiet", "--stdin", "--stdin-filename=" + s.Name, "--host=" + s.Host, "--time=" + s.Time.UTC().Format(time.DateTime)}
	for _, tag := range s.Tags {
		args = append(args, "--tag="+tag)
	}
	p := r.command(ctx, args...)
	p.Stdin, p.ExtraFiles = theirs, []*os.File{ours}
	err = p.Start()
	theirs.Close()
	if err != nil {
		return Written{}, p.outcome(ctx, err)
	}
	fed := make(chan struct{})
	go func() {
		defer close(fed)
		if err := feed(ours, s); err != nil {
			stop(err)
		}
	}()
	err = p.outcome(ctx, p.Wait())
	select {
	case <-fed:
	case <-ctx.Done():
		// A read from a dead volume may never return.
	}

	written := summaryIn(p.stdout.Bytes())
	if err == nil && (written.ID == "" || written.Size != s.Size) {
		err = fmt.Errorf("restic backup stored %d of %d bytes", written.Size, s.Size)
	}
	// restic saves a snapshot even when it could not read its input.
	if err != nil && written.ID != "" && ctx.Err() == nil {
		err = errors.Join(err, r.Forget(ctx, written.ID))
	}
	return written, err
}

// feed ends restic's input only after the last byte. If restic has gone, its own error is the one to tell.
func feed(socket *os.File, s Stream) error {
	sent, err := io.Copy(socket, s.Open())
	switch {
	case errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET):
		return nil
	case err != nil:
		return fmt.Errorf("read the volume at byte %d: %w", sent, err)
	case sent != s.Size:
		return fmt.Errorf("read the volume: it gave %d bytes, and should have %d", sent, s.Size)
	}
	return syscall.Shutdown(int(socket.Fd()), syscall.SHUT_WR)
}

func summaryIn(output []byte) Written {
	for line := range bytes.Lines(output) {
		var written Written
		if json.Unmarshal(line, &written) == nil && written.ID != "" {
			return written
		}
	}
	return Written{}
}
