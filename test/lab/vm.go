package lab

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/lunar-csi/lunar/test/lab/internal/host"
)

const (
	qemu         = "qemu-system-x86_64"
	bootTimeout  = 10 * time.Minute
	dataDiskSize = "64G"

	// The second line turns off hardening that triples the cost of starting a process under emulation.
	kernelArguments = "console=ttyS0 loglevel=4 net.ifnames=0 tsc=reliable no_timer_check nowatchdog cryptomgr.notests " +
		"mitigations=off norandmaps nokaslr init_on_alloc=0 randomize_kstack_offset=off audit=0 apparmor=0"
	// The image's caches are up to date, and the console is a file.
	systemdArguments = " systemd.condition_needs_update=0 systemd.show_status=1 systemd.status_unit_format=name TERM=dumb"
)

// VM is one machine of the lab.
type VM struct {
	// Name is its host name: array, node1, node2, or that of one of the Pair.
	Name string

	lab       *Lab
	guest     Guest
	image     string // a link to the image's directory
	networks  []Network
	number    byte // the last part of its addresses
	memoryMiB int
	dataDisks int
	key       ssh.Signer

	mu        sync.Mutex
	client    *ssh.Client
	clientPID int // the QEMU that client is connected to
}

// Guest returns the system that the machine runs.
func (vm *VM) Guest() Guest { return vm.guest }

func (vm *VM) process() Process { return Process(vm.Name) }

func (vm *VM) file(suffix string) string { return filepath.Join(Dir, vm.Name+"."+suffix) }

// PowerOn boots the machine if it is off, and waits until its boot hooks have run.
func (vm *VM) PowerOn(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	if err := vm.process().Start(vm.qemuArguments()...); err != nil {
		return err
	}
	err := host.Retry(ctx, func() error {
		_, err := vm.connect(ctx)
		if err != nil && !vm.process().Running() {
			return host.Permanent(err)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("boot %s: %w; its console:\n%s", vm.Name, err, vm.process().Tail(40))
	}
	return nil
}

// PowerOff pulls the plug: the guest keeps only what it had written to its disks.
func (vm *VM) PowerOff(ctx context.Context) error {
	defer vm.disconnect()
	return vm.process().Kill(ctx)
}

// Reboot is PowerOff, then PowerOn.
func (vm *VM) Reboot(ctx context.Context) error {
	if err := vm.PowerOff(ctx); err != nil {
		return err
	}
	return vm.PowerOn(ctx)
}

// Shutdown runs `systemctl reboot`, and waits for the moment at which the machine would reset. It stays off until
// PowerOn. The result is what its console showed meanwhile.
func (vm *VM) Shutdown(ctx context.Context) (console string, err error) {
	if !vm.Guest().HasSystemd() {
		return "", fmt.Errorf("only a guest with systemd can shut down: set %s=%s", GuestVariable, Debian13)
	}
	before, err := os.ReadFile(vm.process().LogFile())
	if err != nil {
		return "", err
	}
	defer vm.disconnect()
	// The command's own connection may not last until it returns.
	if _, err := vm.Run(ctx, "systemd-run", "--no-block", "systemctl", "reboot"); err != nil {
		return "", err
	}
	err = host.Retry(ctx, func() error {
		if vm.process().Running() {
			return fmt.Errorf("%s has not shut down", vm.Name)
		}
		return nil
	})
	after, readErr := os.ReadFile(vm.process().LogFile())
	return strings.TrimPrefix(string(after), string(before)), errors.Join(err, readErr)
}

// Running tells whether the machine has power. One that has reset itself stays off until PowerOn.
func (vm *VM) Running() bool { return vm.process().Running() }

// Freeze stops the machine's processor, with its memory and connections intact.
func (vm *VM) Freeze() error { return vm.process().signal(syscall.SIGSTOP) }

// Thaw undoes Freeze. The guest's clock jumps to the present.
func (vm *VM) Thaw() error { return vm.process().signal(syscall.SIGCONT) }

// Pause is Freeze as a hypervisor does it: the guest's clock stops too, so its watchdog misses the pause.
func (vm *VM) Pause() error { return vm.tellQEMU("stop") }

// Resume undoes Pause.
func (vm *VM) Resume() error { return vm.tellQEMU("cont") }

func (vm *VM) tellQEMU(command string) error {
	conn, err := net.Dial("unix", vm.file("monitor"))
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := fmt.Fprintln(conn, command); err != nil {
		return err
	}
	// The monitor prompts when it is called, and again when it has obeyed.
	words := bufio.NewScanner(conn)
	words.Split(bufio.ScanWords)
	for prompts := 0; prompts < 2 && words.Scan(); {
		if words.Text() == "(qemu)" {
			prompts++
		}
	}
	return words.Err()
}

func (vm *VM) createDisks(ctx context.Context) error {
	_, err := host.Run(ctx, "qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", vm.image+"/disk.raw", vm.file("qcow2"))
	if err != nil {
		return err
	}
	for disk := range vm.dataDisks {
		if _, err := host.Run(ctx, "qemu-img", "create", "-f", "raw", vm.dataFile(disk), dataDiskSize); err != nil {
			return err
		}
	}
	return nil
}

func (vm *VM) dataFile(disk int) string { return vm.file("data" + strconv.Itoa(disk)) }

func (vm *VM) qemuArguments() []string {
	// With cache=unsafe a guest's flush still reaches the host's page cache, which outlives QEMU.
	const drive = "if=virtio,cache=unsafe,discard=unmap,"
	arguments := kernelArguments
	if vm.Guest().HasSystemd() {
		arguments += systemdArguments
	}
	argv := []string{
		qemu, "-name", vm.Name, "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-monitor", "unix:" + vm.file("monitor") + ",server,nowait",
		"-smp", "1", "-m", strconv.Itoa(vm.memoryMiB), "-device", "virtio-rng-pci",
		"-kernel", vm.image + "/vmlinuz", "-initrd", vm.file("initramfs"), "-append", arguments,
		"-drive", drive + "format=qcow2,file=" + vm.file("qcow2"),
	}
	for disk := range vm.dataDisks {
		argv = append(argv, "-drive", drive+"format=raw,file="+vm.dataFile(disk))
	}
	for _, n := range vm.networks {
		argv = append(argv,
			"-netdev", fmt.Sprintf("tap,id=%s,ifname=%s,script=no,downscript=no", n, vm.tap(n)),
			"-device", fmt.Sprintf("virtio-net-pci,netdev=%s,mac=%s,romfile=", n, n.mac(vm.number)))
	}
	// Some virtual hosts have a /dev/kvm on which guests hang, so its presence is not enough.
	if os.Getenv("LUNAR_LAB_KVM") == "1" {
		return append(argv, "-accel", "kvm", "-cpu", "host")
	}
	return append(argv, "-accel", "tcg,thread=single", "-cpu", "qemu64")
}
