package holders

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lunar-csi/lunar/internal/host/blockdev"
)

// hold runs a script in a mount namespace of its own, and returns the process and the line that the script printed.
func hold(t *testing.T, dir, script string) (process, string) {
	command := exec.CommandContext(t.Context(), "sh", "-ec", script+"; read -r _", "sh", dir)
	command.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	_, err := command.StdinPipe()
	require.NoError(t, err)
	stdout, err := command.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, command.Start(), "this test needs root")
	t.Cleanup(func() { _ = command.Wait() })
	line, _, err := bufio.NewReader(stdout).ReadLine()
	require.NoError(t, err)
	return process(command.Process.Pid), string(line)
}

func TestAHolderInAnotherMountNamespaceIsNamed(t *testing.T) {
	const mount = `mount -t tmpfs held "$1"; number=$(mountpoint -d "$1"); `
	dir, self := t.TempDir(), process(os.Getpid())
	p, number := hold(t, dir, mount+`echo "$number"`)
	found := ofDevices([]process{self, p}, []string{number})
	require.Len(t, found, 1)
	assert.Regexp(t, fmt.Sprintf(`^process %d \("sh"\).* has it mounted at %q in namespace mnt:\[\d+\]$`, int(p), dir), found[0])

	// After a lazy unmount, only the open file shows it.
	p, number = hold(t, dir, mount+`exec 3>"$1/file"; umount -l "$1"; echo "$number"`)
	assert.Equal(t, []string{p.String() + " has it open"}, ofDevices([]process{self, p}, []string{number}))
}

func TestOnlyUsersOfThatVeryMountAreNamed(t *testing.T) {
	dir := t.TempDir()
	inside, _ := hold(t, dir, `mkdir "$1/mount"; cd "$1/mount"; echo`)
	writer, _ := hold(t, dir, `exec 3>"$1/mount/file"; echo`)
	beside, _ := hold(t, dir, `mkdir "$1/mount2"; cd "$1/mount2"; echo`)
	assert.Equal(t, []string{inside.String() + " uses it", writer.String() + " uses it"}, ofPath([]process{inside, writer, beside}, dir+"/mount"))
}

func TestWhatIsSaidOfADevice(t *testing.T) {
	blockdev.Root = t.TempDir()
	defer func() { blockdev.Root = "" }()
	write := func(path, text string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(blockdev.Root+path), 0o700))
		require.NoError(t, os.WriteFile(blockdev.Root+path, []byte(text), 0o600))
	}
	add := func(pid, namespace int) {
		dir := fmt.Sprint("/proc/", pid)
		write(dir+"/comm", "backup\n")
		write(dir+"/cgroup", "0::/kubepods.slice/kubepods-pod0f3c5a1e_7b2d_4c8e_9a6f_1d2e3f4a5b6c.slice/cri-containerd-ab.scope\n")
		write(dir+"/mountinfo", "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n21 20 4000:17 / /host/data rw - xfs /dev/sdb1 rw\n")
		require.NoError(t, os.Mkdir(blockdev.Root+dir+"/ns", 0o700))
		require.NoError(t, os.Symlink(fmt.Sprintf("mnt:[%d]", namespace), blockdev.Root+dir+"/ns/mnt"))
	}
	write("/sys/class/block/sdb/dev", "4000:16\n")
	write("/sys/class/block/sdb/sdb1/partition", "1\n")
	write("/sys/class/block/sdb1/dev", "4000:17\n")
	assert.Contains(t, OfDevice("sdb"), "no process was found")

	add(100, 7)
	add(99, 7)
	assert.Equal(t, `process 99 ("backup") of the pod with UID 0f3c5a1e-7b2d-4c8e-9a6f-1d2e3f4a5b6c has it mounted at "/host/data" `+
		"in namespace mnt:[7]: end that on the node", OfDevice("sdb"))
	for pid := range 4 {
		add(200+pid, pid)
	}
	assert.Contains(t, OfDevice("sdb"), "; and 2 more: ")
}
