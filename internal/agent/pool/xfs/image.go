package xfs

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/agent/direct"
	"github.com/lunar-csi/lunar/internal/base/atomicfile"
	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/host/blockdev"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
	"github.com/lunar-csi/lunar/internal/host/loop"
)

const (
	// hostRoom is what an image always leaves free on the host's filesystem.
	hostRoom = gib
	// maxDefaultSize bounds an image whose size nobody chose: a pool can grow, but never shrink.
	maxDefaultSize = 100 * gib
	// partialSuffix marks an image until all of it is allocated.
	partialSuffix = ".partial"
	// noCopyOnWrite is the kernel's FS_NOCOW_FL.
	noCopyOnWrite = 0x00800000
)

// PrepareImage makes a pool in a new file, or recognises one that is a pool already. A size of 0 is half of the free space.
func PrepareImage(ctx context.Context, path string, size int64) (Filesystem, error) {
	if err := checkTools(ctx); err != nil {
		return Filesystem{}, err
	}
	uuid, err := prepareImage(ctx, path, size)
	if err != nil {
		return Filesystem{}, fmt.Errorf("make a pool in %s: %w", path, err)
	}
	return Filesystem{UUID: uuid, Image: path}, nil
}

func prepareImage(ctx context.Context, path string, size int64) (uuid string, err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	unlock, err := lockImages()
	if err != nil {
		return "", err
	}
	defer unlock()
	attached := loop.Find(path)
	for _, device := range attached {
		if !isBehind(path, device) {
			return "", fmt.Errorf("%s still holds a removed file of that name, which may have volumes: reboot to let go of it", device.Path())
		}
	}
	_, err = os.Lstat(path)
	fresh := errors.Is(err, fs.ErrNotExist)
	if fresh {
		if err := createImage(path, size); err != nil {
			return "", err
		}
	}
	if err := CheckImage(path, size); err != nil {
		return "", err
	}
	device, err := attachImage(ctx, path)
	if err != nil {
		return "", err
	}
	uuid, err = prepare(ctx, device, fresh)
	if err == nil && fresh {
		err = rewriteLog(device)
	}
	if err != nil && len(attached) == 0 {
		err = errors.Join(err, loop.Detach(context.WithoutCancel(ctx), device))
	}
	return uuid, err
}

// rewriteLog writes a new filesystem's log over itself. mkfs leaves it unwritten in the image, where each write of
// the log would then wait for the host's journal too.
func rewriteLog(device blockdev.Device) error {
	super, err := readBlock(device, 0)
	if err != nil {
		return err
	}
	// These are sb_logstart, which is a group's number and a block within it, sb_agblocks, sb_logblocks and sb_agblklog.
	first, groupBlocks := int64(binary.BigEndian.Uint64(super[48:])), int64(binary.BigEndian.Uint32(super[84:]))
	length, shift := int64(binary.BigEndian.Uint32(super[96:]))*blockSize, super[124]
	start := (first>>shift*groupBlocks + first&(1<<shift-1)) * blockSize

	file, err := os.OpenFile(device.Path(), os.O_RDWR|os.O_EXCL|unix.O_DIRECT, 0)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(io.NewOffsetWriter(file, start), io.NewSectionReader(file, start, length), blockdev.Buffer(int(mib)))
	return errors.Join(err, file.Sync(), file.Close())
}

// CheckImage fails unless the image is a file of at least this size.
func CheckImage(path string, size int64) error {
	switch info, err := os.Lstat(path); {
	case err != nil:
		return fmt.Errorf("the pool's image is missing: mount its filesystem, or bring it back: %w", err)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a plain file: name the image itself, or use --device for a disk", path)
	case info.Size() < size:
		return fmt.Errorf("%s exists with %s, and nothing was changed: array-agent grow enlarges a pool", path, report.Bytes(info.Size()))
	}
	return nil
}

// lockImages keeps two processes from making or attaching one image.
func lockImages() (unlock func(), err error) {
	if err := os.MkdirAll(mountRoot, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(mountRoot)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", mountRoot, err), dir.Close())
	}
	return func() { dir.Close() }, nil
}

func createImage(path string, size int64) error {
	partial := path + partialSuffix
	if err := atomicfile.Remove(partial); err != nil {
		return err
	}
	free, err := freeSpace(filepath.Dir(path))
	if err != nil {
		return err
	}
	if size == 0 {
		size = defaultSize(free)
	}
	if err := checkRoom(size, free); err != nil {
		return err
	}
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// Btrfs would need new space for each write. Filesystems that do not know the flag refuse it.
	if flags, err := unix.IoctlGetUint32(int(file.Fd()), unix.FS_IOC_GETFLAGS); err == nil {
		_ = unix.IoctlSetPointerInt(int(file.Fd()), unix.FS_IOC_SETFLAGS, int(flags|noCopyOnWrite))
	}
	if err := errors.Join(allocate(file, size), file.Close()); err != nil {
		return errors.Join(err, os.Remove(partial))
	}
	if err := os.Rename(partial, path); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(path))
}

func defaultSize(free int64) int64 { return min(max(free/2/gib*gib, MinSize), maxDefaultSize) }

func checkRoom(needed, free int64) error {
	if needed > 0 && needed > free-hostRoom {
		return fmt.Errorf("it needs %s, and the host has %s free, of which %s must stay: make room, ask for less with --size, or use --device",
			report.Bytes(needed), report.Bytes(free), report.Bytes(hostRoom))
	}
	return nil
}

// freeSpace fails where allocating a file's blocks sets nothing aside, or where a flush is not durable.
func freeSpace(dir string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, fmt.Errorf("read the free space of %s: %w", dir, err)
	}
	switch uint32(stat.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC:
		return int64(stat.Bavail) * stat.Frsize, nil
	}
	return 0, fmt.Errorf("%s is not on ext4, XFS or Btrfs, which can set an image's space aside: use --image elsewhere, --device or --directory", dir)
}

func allocate(file *os.File, size int64) error {
	if err := unix.Fallocate(int(file.Fd()), 0, 0, size); err != nil {
		return fmt.Errorf("set %s aside for %s: %w", report.Bytes(size), file.Name(), err)
	}
	return file.Sync()
}

// attachImage returns the image's one loop device.
func attachImage(ctx context.Context, path string) (blockdev.Device, error) {
	if attached := loop.Find(path); len(attached) > 0 {
		return attached[0], checkBehind(path, attached[0])
	}
	// It may be built in, and Attach tells if it is missing.
	_, _ = hostexec.Run(ctx, "modprobe", "loop")
	return loop.Attach(ctx, path, false)
}

// isBehind compares the files themselves, since a loop device goes on showing the name of one that was removed.
func isBehind(path string, device blockdev.Device) bool {
	file, err := os.Open(device.Path())
	if err != nil {
		return false
	}
	defer file.Close()
	var stat unix.Stat_t
	status, err := unix.IoctlLoopGetStatus64(int(file.Fd()))
	return err == nil && unix.Stat(path, &stat) == nil && status.Device == stat.Dev && status.Inode == stat.Ino
}

func checkBehind(path string, device blockdev.Device) error {
	if isBehind(path, device) {
		return nil
	}
	return fmt.Errorf("%s is gone or is no longer the file behind %s, so the volumes may last only until a reboot: "+
		"undo a rename, or else copy them from the nodes", path, device.Path())
}

// Verify fails if writes to a mounted image would not last. It sets the image's sync flag again, if that was cleared.
func (f Filesystem) Verify() error {
	device := f.Device()
	if f.Image == "" || device == "" {
		return nil
	}
	under := device.Members()
	if len(under) == 0 {
		return checkBehind(f.Image, device)
	}
	if err := checkBehind(f.Image, under[0]); err != nil || takesFlushes(device) {
		return err
	}
	return direct.MakeDurable(f.Image, under[0])
}

func (f Filesystem) findInImage(ctx context.Context) (blockdev.Device, error) {
	if err := CheckImage(f.Image, 0); err != nil {
		return "", err
	}
	unlock, err := lockImages()
	if err != nil {
		return "", err
	}
	defer unlock()
	device, err := attachImage(ctx, f.Image)
	if err != nil {
		return "", err
	}
	super, err := readSuperblock(device)
	if err == nil && super.uuid != f.UUID {
		err = fmt.Errorf("%s does not hold the pool's filesystem %s: bring the right image back", f.Image, f.UUID)
	}
	if err != nil {
		return "", errors.Join(err, loop.Detach(ctx, device))
	}
	// An image that was put back from a backup may have holes. Its volumes are wanted even if those stay.
	if err := allocateImage(f.Image, 0); err != nil {
		klog.ErrorS(err, "Could not set all of the pool's space aside")
	}
	return f.deviceOver(device)
}

// allocateImage gives the image all of its blocks, and makes it at least this large.
func allocateImage(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return err
	}
	size = max(size, stat.Size)
	missing := size - stat.Blocks*512
	if missing <= 0 && size == stat.Size {
		return nil
	}
	free, err := freeSpace(filepath.Dir(path))
	if err != nil {
		return err
	}
	if err := checkRoom(missing, free); err != nil {
		return err
	}
	return allocate(file, size)
}

func (f Filesystem) growImage(size int64) error {
	unlock, err := lockImages()
	if err != nil {
		return err
	}
	defer unlock()
	attached := loop.Find(f.Image)
	if len(attached) != 1 {
		return fmt.Errorf("%s is behind %d loop devices, not one: see losetup --list", f.Image, len(attached))
	}
	device := attached[0]
	if err := checkBehind(f.Image, device); err != nil {
		return err
	}
	switch current := device.Size(); {
	case size == 0:
		return fmt.Errorf("the pool's image has %s: name its new size with --size", report.Bytes(current))
	case size < current:
		return fmt.Errorf("the pool's image has %s, and a pool cannot shrink", report.Bytes(current))
	}
	if err := allocateImage(f.Image, size); err != nil {
		return fmt.Errorf("grow %s: %w", f.Image, err)
	}
	if err := loop.Resize(device); err != nil || !f.hasFrontOn(device) {
		return err
	}
	return f.raiseFront(device)
}
