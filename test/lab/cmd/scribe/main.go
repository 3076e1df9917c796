// Scribe is the lab's verifying writer. It writes numbered records to files or devices in turn, each one durable
// before the next begins, so that a lost or reordered write shows as a gap.
//
//	scribe write PATH...   prints each record's number once it is acknowledged, until SIGTERM
//	scribe check PATH...   prints the highest number, and fails on a gap or a damaged record
package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const (
	recordSize = 4096
	// Each path is a ring of this many records.
	slots = 256
	// Writing flat out would leave an emulated machine no time for anything else.
	pause = 50 * time.Millisecond
)

func main() {
	var err error
	switch {
	case len(os.Args) > 2 && os.Args[1] == "write":
		err = write(os.Args[2:])
	case len(os.Args) > 2 && os.Args[1] == "check":
		err = check(os.Args[2:])
	default:
		err = errors.New("usage: scribe write|check PATH...") //nolint:revive,staticcheck // The dots are syntax.
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "scribe:", err)
		os.Exit(1)
	}
}

// place returns where record n goes. Numbers start at 1, so that zeros are no record.
func place(n uint64, paths int) (path int, offset int64) {
	return int((n - 1) % uint64(paths)), int64((n-1)/uint64(paths)%slots) * recordSize
}

func fill(record []byte, n uint64) {
	clear(record)
	if n > 0 {
		binary.BigEndian.PutUint64(record, n)
		_, _ = rand.NewChaCha8([32]byte(record)).Read(record[8:])
	}
}

// pages returns memory that is aligned for direct I/O.
func pages(length int) ([]byte, error) {
	return syscall.Mmap(-1, 0, length, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
}

func write(paths []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	record, err := pages(recordSize)
	if err != nil {
		return err
	}
	files := make([]*os.File, len(paths))
	for i, path := range paths {
		if files[i], err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|syscall.O_DIRECT|syscall.O_DSYNC, 0o600); err != nil {
			return err
		}
	}
	for n := uint64(1); ; n++ {
		fill(record, n)
		path, offset := place(n, len(files))
		if _, err := files[path].WriteAt(record, offset); err != nil {
			return err
		}
		fmt.Println(n)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
	}
}

func check(paths []string) error {
	rings := make([][]byte, len(paths))
	var highest uint64
	for i, path := range paths {
		var err error
		if rings[i], err = readRing(path); err != nil {
			return err
		}
		for offset := 0; offset < len(rings[i]); offset += recordSize {
			highest = max(highest, binary.BigEndian.Uint64(rings[i][offset:]))
		}
	}
	want := make([]byte, recordSize)
	for n := highest; n > 0 && highest-n < uint64(slots*len(paths)); n-- {
		fill(want, n)
		path, offset := place(n, len(paths))
		if got := rings[path][offset : offset+recordSize]; !bytes.Equal(got, want) {
			return fmt.Errorf("record %d is missing or damaged in %s, which has %d there, though %d was written",
				n, paths[path], binary.BigEndian.Uint64(got), highest)
		}
	}
	fmt.Println(highest)
	return nil
}

func readRing(path string) ([]byte, error) {
	ring, err := pages(slots * recordSize)
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECT, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if _, err := file.ReadAt(ring, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return ring, nil
}
