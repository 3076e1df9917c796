// Package blockcopy reads, fills and verifies whole volumes. It runs inside a Job.
package blockcopy

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/lunar-csi/lunar/internal/host/blockdev"
)

const (
	// chunkSize is the most that one read or write moves.
	chunkSize = 4 << 20
	// blockSize is the grain at which zeros are left out. It is part of a [Summary]'s digest.
	blockSize = 64 << 10
)

// Device is a volume, opened so that no cache stands between this process and the array.
type Device struct {
	file *os.File
	size int64
	// sectorSize is 0 for a plain file.
	sectorSize int
}

// Open opens a block device. A plain file does too.
func Open(path string, writable bool) (*Device, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	flags := os.O_RDONLY
	if writable {
		flags = os.O_RDWR
	}
	if !info.Mode().IsRegular() {
		flags |= unix.O_DIRECT
	}
	file, err := os.OpenFile(path, flags, 0)
	if err != nil {
		return nil, err
	}
	d := &Device{file: file}
	d.size, err = file.Seek(0, io.SeekEnd)
	if err == nil && !info.Mode().IsRegular() {
		d.sectorSize, err = unix.IoctlGetInt(int(file.Fd()), unix.BLKSSZGET)
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return d, nil
}

// SectorSize returns the smallest unit that the device reads or writes, in bytes.
func (d *Device) SectorSize() int { return d.sectorSize }

// CheckSectors refuses a device that is to get content which was laid out for smaller sectors.
func (d *Device) CheckSectors(source int) error {
	if d.sectorSize > source {
		return fmt.Errorf("the new volume has sectors of %d bytes, and the data was written for sectors of %d, so it might not mount: "+
			"use an array with such sectors, or copy the files", d.sectorSize, source)
	}
	return nil
}

// Size returns the device's size in bytes.
func (d *Device) Size() int64 { return d.size }

// Close closes the device.
func (d *Device) Close() error { return d.file.Close() }

// ReadAt reads whole sectors into a [blockdev.Buffer].
func (d *Device) ReadAt(buffer []byte, offset int64) (int, error) {
	return d.file.ReadAt(buffer, offset)
}

// Reader returns the whole device, for reads of any length.
func (d *Device) Reader() io.Reader { return d.first(d.size) }

func (d *Device) first(size int64) io.Reader {
	return &alignedReader{device: d, end: size, buffer: blockdev.Buffer(chunkSize)}
}

// alignedReader reads in the units that direct I/O needs, whatever its caller asks for.
type alignedReader struct {
	device         *Device
	offset, end    int64
	buffer, unread []byte
}

func (r *alignedReader) Read(into []byte) (int, error) {
	if len(r.unread) == 0 {
		if r.offset == r.end {
			return 0, io.EOF
		}
		chunk := r.buffer[:min(chunkSize, r.device.size-r.offset)]
		if n, err := r.device.ReadAt(chunk, r.offset); n < len(chunk) || n == 0 {
			// The cause is not wrapped, since a caller would take an io.EOF for the proper end.
			return 0, fmt.Errorf("read %s at byte %d: %s", r.device.file.Name(), r.offset+int64(n), fmt.Sprint(err))
		}
		r.unread = chunk[:min(int64(len(chunk)), r.end-r.offset)]
		r.offset += int64(len(r.unread))
	}
	n := copy(into, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
