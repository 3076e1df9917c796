package mounts

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/csi/csiargs"
	"github.com/lunar-csi/lunar/internal/host/holders"
	"github.com/lunar-csi/lunar/pkg/array"
)

// How long an unmount waits for a last user, such as a call that is about to fail on a dead device.
const busyTimeout = 30 * time.Second

var mounter = sync.OnceValue(func() mount.Interface { return mount.NewWithoutSystemd("") })

// Filesystem mounts a device. The user's flags are kept out of logs, and passed on with their commas intact.
// An error names them, without their values.
func Filesystem(device, path, fsType string, ownFlags, userFlags []string) error {
	err := mounter().MountSensitiveWithoutSystemd(device, path, fsType, ownFlags, userFlags)
	if err == nil {
		return nil
	}
	message := condense(err.Error(), path)
	for _, flag := range userFlags {
		// mount-utils has put this word in the place of each flag.
		message = strings.Replace(message, "<masked>", csiargs.MaskMountFlag(flag), 1)
	}
	return errors.New(message)
}

// condense makes one line of mount-utils' error. The path is some 150 characters long, and would be there twice.
func condense(message, path string) string {
	return report.Escape(strings.NewReplacer(
		"\nMounting command: mount", "", "Mounting arguments:", "mount", "Output: ", "", "mount: "+path+": ", "", " "+path+"\n", "\n",
		"dmesg(1) may have more information after failed mount system call.", "The node's kernel log may say more.",
	).Replace(message))
}

// Bind makes source visible at target, which exists.
func Bind(source, target string, readOnly bool) error {
	var err error
	if readOnly {
		err = bindReadOnly(source, target)
	} else {
		err = unix.Mount(source, target, "", unix.MS_BIND, "")
	}
	if err != nil {
		return fmt.Errorf("bind %s to %s: %w", source, target, err)
	}
	return nil
}

// bindReadOnly sets the flag before attaching the mount, because a later change would not reach the host.
func bindReadOnly(source, target string) error {
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err == nil {
		defer unix.Close(tree)
		err = unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
	}
	if errors.Is(err, unix.ENOSYS) {
		// Before Linux 5.12 there are only two steps. The container runtime then sets the flag again.
		return mounter().MountSensitiveWithoutSystemd(source, target, "", []string{"bind", "ro"}, nil)
	}
	if err != nil {
		return err
	}
	return unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// Unmount removes every mount at a path, never lazily. It blocks while the filesystem writes back.
func Unmount(ctx context.Context, path string) error {
	ctx, cancel := context.WithTimeout(ctx, busyTimeout)
	defer cancel()
	for {
		err := wait.Until(ctx, func() (bool, error) {
			err := unix.Unmount(path, unix.UMOUNT_NOFOLLOW)
			if errors.Is(err, unix.EBUSY) {
				return false, nil
			}
			return true, err
		})
		switch {
		case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR):
			return nil
		case errors.Is(err, context.DeadlineExceeded):
			return array.Errorf(array.ErrInUse, "%s is busy: %s", path, holders.OfMount(resolve(path)))
		case err != nil:
			return fmt.Errorf("unmount %s: %w", path, err)
		}
	}
}
