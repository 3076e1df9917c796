package xfs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/lunar-csi/lunar/internal/host/blockdev"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
)

const (
	// label tells a pool from any other XFS.
	label = "lunar-pool"
	// markerRoom is the end of a device that a format stays out of.
	markerRoom   = mib
	markerFormat = "lunar pool format in progress\nversion 1\nuuid %s\n"

	blockSize = 4 * kib
	// extentHint is the piece in which a volume takes space, fresh or in place of shared. Pieces fill up into whole
	// extents, whose number is what a snapshot costs. Larger ones write no faster, and scattered writes waste more.
	extentHint = 128 * kib
)

// PrepareDisk formats a blank disk, or recognises one that is a pool already. Any other is refused unchanged.
func PrepareDisk(ctx context.Context, path string) (Filesystem, error) {
	device, err := lookUp(path)
	if err != nil {
		return Filesystem{}, err
	}
	if err := checkTools(ctx); err != nil {
		return Filesystem{}, err
	}
	id, err := prepare(ctx, device, false)
	if err != nil {
		return Filesystem{}, fmt.Errorf("make a pool on %s: %w", path, err)
	}
	return Filesystem{UUID: id}, nil
}

// CheckBlank fails unless a pool could be made on this disk, and all of it reads as zeros. It changes nothing.
func CheckBlank(ctx context.Context, path string) error {
	device, err := lookUp(path)
	if err != nil {
		return err
	}
	err = cmp.Or(checkShape(device), checkUnused(device))
	if err == nil {
		err = checkNoSignature(ctx, device)
	}
	if err == nil {
		err = checkBlank(ctx, device, false)
	}
	if err != nil {
		return fmt.Errorf("disk %s: %w", path, err)
	}
	return nil
}

// MakeOn makes the filesystem on a device whose disks have passed CheckBlank, unless it is there already.
func (f Filesystem) MakeOn(ctx context.Context, path string) error {
	device, err := lookUp(path)
	if err != nil {
		return err
	}
	if _, err := prepareAs(ctx, device, f.UUID, true); err != nil {
		return fmt.Errorf("make a pool on %s: %w", path, err)
	}
	return nil
}

// IsOn reports whether this disk holds the filesystem.
func (f Filesystem) IsOn(path string) (bool, error) {
	device, err := lookUp(path)
	if err != nil {
		return false, err
	}
	super, err := readSuperblock(device)
	return f.Image == "" && super.uuid != "" && super.uuid == f.UUID, err
}

// prepare goes by the device alone, so that it can be interrupted anywhere, and the device renamed meanwhile.
// knownBlank spares it from being read through.
func prepare(ctx context.Context, device blockdev.Device, knownBlank bool) (id string, err error) {
	return prepareAs(ctx, device, uuid.NewString(), knownBlank)
}

// prepareAs returns newID, or the UUID of the pool that it finds.
func prepareAs(ctx context.Context, device blockdev.Device, newID string, knownBlank bool) (id string, err error) {
	if err := checkShape(device); err != nil {
		return "", err
	}
	// The lock keeps out another init, and udev's probes.
	lock, err := os.Open(device.Path())
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", fmt.Errorf("lock it: %w", err)
	}

	super, superErr := readSuperblock(device)
	unfinished, markerErr := readMarker(device)
	if err := errors.Join(superErr, markerErr); err != nil {
		return "", err
	}
	found := Filesystem{UUID: super.uuid}
	if super.label == label && (found.Device() == device || found.hasFrontOn(device)) {
		return super.uuid, nil
	}
	if err := checkUnused(device); err != nil {
		return "", err
	}
	switch {
	case unfinished != "" && unfinished == super.uuid:
		return unfinished, format(ctx, device, unfinished)
	case super.label == label:
		return super.uuid, nil
	}
	// Somebody may have formatted it since the marker was written, and left the marker where it is.
	if err := checkNoSignature(ctx, device); err != nil {
		return "", err
	}
	if !knownBlank {
		// mkfs.xfs writes only zeros before its superblock.
		if err := checkBlank(ctx, device, unfinished != ""); err != nil {
			return "", err
		}
	}
	return newID, format(ctx, device, newID)
}

// format has the marker on the device for as long as the filesystem is incomplete, and so never mounted.
func format(ctx context.Context, device blockdev.Device, id string) error {
	if err := writeMarker(device, fmt.Appendf(nil, markerFormat, id)); err != nil {
		return err
	}
	if _, err := hostexec.Run(ctx, "mkfs.xfs", append(mkfsArgs(id, markerOffset(device)), device.Path())...); err != nil {
		return fmt.Errorf("format it, which the next init tries again: %w", err)
	}
	if err := device.Flush(); err != nil {
		return err
	}
	return writeMarker(device, nil)
}

func mkfsArgs(id string, size int64) []string {
	// Each first write and each shared extent goes through the log, so it gets four times its usual share.
	logSize := min(max(size/512, 64*mib), gib) / mib * mib
	return []string{
		// Without -K it would discard the whole device, and so free an image's blocks.
		"-q", "-f", "-K", "-L", label,
		"-b", "size=" + strconv.FormatInt(blockSize, 10),
		// A reverse map would be one more tree to change for each extent of a snapshot.
		"-m", "crc=1,reflink=1,rmapbt=0,uuid=" + id,
		"-d", fmt.Sprintf("size=%d,extszinherit=%d,cowextsize=%[2]d", size, extentHint/blockSize),
		"-l", "size=" + strconv.FormatInt(logSize, 10),
	}
}

func markerOffset(device blockdev.Device) int64 { return (device.Size() - markerRoom) / mib * mib }

func writeMarker(device blockdev.Device, text []byte) error {
	writer, err := device.OpenWriter()
	if err != nil {
		return err
	}
	return errors.Join(writer.WriteBlock(text, markerOffset(device)), writer.Close())
}

// readMarker returns the UUID of a format that was begun and not finished, if any.
func readMarker(device blockdev.Device) (string, error) {
	block, err := readBlock(device, markerOffset(device))
	return parseMarker(block), err
}

func parseMarker(block []byte) (id string) {
	if _, err := fmt.Fscanf(bytes.NewReader(block), markerFormat, &id); err != nil || !uuidShape.MatchString(id) {
		return ""
	}
	return id
}

// superblock is empty for anything but XFS.
type superblock struct{ uuid, label string }

func readSuperblock(device blockdev.Device) (superblock, error) {
	block, err := readBlock(device, 0)
	if err != nil || !bytes.HasPrefix(block, []byte("XFSB")) {
		return superblock{}, err
	}
	// These are sb_uuid and sb_fname of the kernel's struct xfs_dsb.
	return superblock{uuid: uuid.UUID(block[32:48]).String(), label: unix.ByteSliceToString(block[108:120])}, nil
}

func readBlock(device blockdev.Device, offset int64) ([]byte, error) {
	block := blockdev.Buffer(blockdev.BlockSize)
	return block, device.ReadDirect(func(reader io.ReaderAt) error {
		_, err := reader.ReadAt(block, offset)
		return err
	})
}
