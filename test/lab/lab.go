// Package lab runs an iSCSI array and two nodes as virtual machines, for tests on the host to drive.
// See docs/developing/lab.md.
package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"github.com/lunar-csi/lunar/test/lab/internal/host"
)

const (
	// Namespace is the network namespace of the lab, for `ip netns exec`.
	Namespace = "lunar-lab"
	// Dir holds a running lab's disks and logs, and goes away with it.
	Dir = "/var/lib/lunar-lab"
	// DataDisk is the array's second disk, blank in a new lab.
	DataDisk = "/dev/vdb"
	// SSHKeyFile is made for each lab, and logs in to its machines as root.
	SSHKeyFile = Dir + "/ssh_key"

	lockFile  = "/run/lunar-lab.lock"
	keptFile  = Dir + "/kept"
	guestFile = Dir + "/guest"
	imageLink = Dir + "/image"
)

// SpareDisks are the array's further disks, blank in a new lab.
var SpareDisks = []string{"/dev/vdc", "/dev/vdd"}

// ErrNotUp means that no lab has been left up.
var ErrNotUp = errors.New("no lab is up: start one with `go run ./test/lab/cmd/lab up`")

// Lab is the three machines and their networks. Its methods and theirs are safe for concurrent use.
type Lab struct {
	Array, Node1, Node2 *VM
	// Guest is what they run.
	Guest Guest
	// Pair is off until StartPair.
	Pair Pair
	// Release, while set, is the git commit that Program and Install build from, in place of the checkout.
	Release string

	keeper *keeper // nil in a lab that was joined
}

// Open joins the lab that `lab up` left, or else boots one that lasts until Close or the end of
// this process. While another process has such a lab, Open waits.
func Open(ctx context.Context) (*Lab, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("the lab needs root, for its network namespace")
	}
	announce := sync.OnceFunc(func() { host.Logf("another process has the lab; waiting for the lock %s", lockFile) })
	var lock *os.File
	err := host.Retry(ctx, func() (err error) {
		lock, err = host.TryLock(lockFile)
		switch {
		case err == nil:
			return nil
		case !errors.Is(err, host.ErrLocked):
			return host.Permanent(err)
		case exists(keptFile):
			return nil
		}
		announce()
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("open the lab: %w", err)
	}
	if lock != nil {
		return start(ctx, lock)
	}
	l, err := Join()
	if err != nil {
		return nil, err
	}
	// An interrupted suite may have left a machine off.
	if err := l.powerOn(ctx); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// Join attaches to a running lab, whoever started it, and changes nothing in it.
func Join() (*Lab, error) {
	lock, err := host.TryLock(lockFile)
	if err == nil {
		lock.Close()
		return nil, ErrNotUp
	}
	if !errors.Is(err, host.ErrLocked) {
		return nil, err
	}
	pem, err := os.ReadFile(SSHKeyFile)
	if err != nil {
		return nil, fmt.Errorf("the lab is still starting or stopping: %w", err)
	}
	key, err := ssh.ParsePrivateKey(pem)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", SSHKeyFile, err)
	}
	guest, err := runningGuest()
	if err != nil {
		return nil, err
	}
	l := &Lab{Guest: guest}
	machine := func(name string, number byte, memoryMiB int) *VM {
		return &VM{Name: name, lab: l, guest: guest, image: imageLink, networks: networks, number: number, memoryMiB: memoryMiB, key: key}
	}
	l.Array, l.Node1, l.Node2 = machine("array", 10, 1024), machine("node1", 11, 3072), machine("node2", 12, 3072)
	l.Array.dataDisks = 1 + len(SpareDisks)
	l.Pair = newPair(machine("pair1", 21, 1024), machine("pair2", 22, 1024), machine("witness", 23, 512))
	return l, nil
}

func start(ctx context.Context, lock *os.File) (*Lab, error) {
	keeper, err := startKeeper(lock)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	l, err := create(ctx)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start the lab: %w", err), keeper.release())
	}
	host.Logf("up in %s", time.Since(began).Round(time.Second))
	l.keeper = keeper
	return l, nil
}

func create(ctx context.Context) (*Lab, error) {
	err := host.Require(
		host.Program{Name: qemu, Package: "qemu-system-x86"},
		host.Program{Name: "qemu-img", Package: "qemu-utils"},
	)
	if err != nil {
		return nil, err
	}
	guest, err := chosenGuest(Debian12)
	if err != nil {
		return nil, err
	}
	image, err := Image(ctx)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Symlink(image, imageLink), os.WriteFile(guestFile, []byte(guest), 0o600), writeKey()); err != nil {
		return nil, err
	}
	l, err := Join()
	if err != nil {
		return nil, err
	}
	if err := l.createNetworks(ctx); err != nil {
		return nil, err
	}
	for _, vm := range l.VMs() {
		if err := errors.Join(vm.createDisks(ctx), vm.createInitramfs(ctx, l.hostsFile())); err != nil {
			return nil, err
		}
	}
	return l, l.powerOn(ctx)
}

func (l *Lab) powerOn(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, vm := range l.VMs() {
		group.Go(func() error { return vm.PowerOn(ctx) })
	}
	return group.Wait()
}

// VMs returns the array and both nodes.
func (l *Lab) VMs() []*VM { return []*VM{l.Array, l.Node1, l.Node2} }

// Machines returns those of VMs, and the pair's.
func (l *Lab) Machines() []*VM { return append(l.VMs(), l.Pair.VMs()...) }

// Nodes returns both nodes.
func (l *Lab) Nodes() []*VM { return []*VM{l.Node1, l.Node2} }

// Joined tells whether the lab outlives Close, and so may hold what earlier runs left.
func (l *Lab) Joined() bool { return l.keeper == nil }

// LeaveUp makes the lab outlive this process, until Down.
func (l *Lab) LeaveUp() error {
	if l.Joined() {
		return nil
	}
	if err := l.keeper.stay(); err != nil {
		return err
	}
	l.keeper = nil
	return os.WriteFile(keptFile, nil, 0o600)
}

// Close removes a lab that Open booted, and leaves a joined one running.
func (l *Lab) Close() error {
	for _, vm := range l.Machines() {
		vm.disconnect()
	}
	if l.Joined() {
		return nil
	}
	return l.keeper.release()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
