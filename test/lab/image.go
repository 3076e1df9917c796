package lab

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/lunar-csi/lunar/test/lab/internal/host"
)

// Image builds the chosen guest's Debian image unless it is cached, and returns its directory.
func Image(ctx context.Context) (string, error) {
	guest, err := chosenGuest(Debian12)
	if err != nil {
		return "", err
	}
	return guest.image(ctx)
}

func (g Guest) image(ctx context.Context, args ...string) (string, error) {
	imageScript := g.source("image.sh")
	return host.Cached(ctx, "image", imageScript+strings.Join(args, " "), func(dir string) error {
		err := host.Require(
			host.Program{Name: "mmdebstrap", Package: "mmdebstrap"},
			host.Program{Name: "mke2fs", Package: "e2fsprogs"},
		)
		if err != nil {
			return err
		}
		return host.Script(ctx, dir, imageScript, args...)
	})
}

// writeKey makes the one key that both ends of every connection in this lab use.
func writeKey() error {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return err
	}
	return os.WriteFile(SSHKeyFile, pem.EncodeToMemory(block), 0o600)
}

type bootFile struct {
	path    string
	mode    os.FileMode
	content string
}

// firstBootFiles are all that sets a guest apart from the image, so changing them needs no new image.
func (vm *VM) firstBootFiles(hosts, privateKey string) ([]bootFile, error) {
	network := "link set lo up\n"
	for _, n := range vm.networks {
		network += n.configure(fmt.Sprintf("eth%d", n), vm.number)
	}
	guest := vm.Guest()
	own, err := guest.ownFiles(vm.Name)
	return append([]bootFile{
		{"/usr/local/sbin/lab-init", 0o755, guest.source("init.sh")},
		{"/usr/local/sbin/lab-daemon", 0o755, guest.source("daemon.sh")},
		{"/etc/hostname", 0o644, vm.Name + "\n"},
		{"/etc/hosts", 0o644, hosts},
		{"/etc/resolv.conf", 0o644, ""},
		{"/etc/machine-id", 0o644, fmt.Sprintf("%032d\n", vm.number)},
		{"/etc/lab/network", 0o644, network},
		{"/etc/lab/sshd_config", 0o644, source("sshd_config")},
		{"/etc/lab/ssh_key", 0o600, privateKey},
		{"/etc/lab/authorized_keys", 0o600, string(ssh.MarshalAuthorizedKey(vm.key.PublicKey()))},
	}, own...), err
}

func (vm *VM) createInitramfs(ctx context.Context, hosts string) error {
	privateKey, err := os.ReadFile(SSHKeyFile)
	if err != nil {
		return err
	}
	files, err := vm.firstBootFiles(hosts, string(privateKey))
	if err != nil {
		return err
	}
	tree := vm.file("tree")
	defer os.RemoveAll(tree)
	for _, file := range files {
		path := filepath.Join(tree, "files", file.path)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(file.content), file.mode); err != nil {
			return err
		}
	}
	if err := os.WriteFile(filepath.Join(tree, "init"), []byte(source("initramfs.sh")), 0o755); err != nil {
		return err
	}
	const pack = `cp -R "$1/busybox" "$1/modules" . && find . | ./busybox cpio -o -H newc >"$2"`
	return host.Script(ctx, tree, pack, vm.image, vm.file("initramfs"))
}
