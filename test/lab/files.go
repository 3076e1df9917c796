package lab

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path"
	"strconv"
	"time"

	"github.com/lunar-csi/lunar/test/lab/internal/host"
)

const copyTimeout = 10 * time.Minute

// Files are renamed into place, which works on a running binary, and synced, to survive PowerOff.
const writeScript = `
mkdir -p -- "${1%/*}/"
cat >"$1.$$"
chmod "$2" "$1.$$"
mv -T -- "$1.$$" "$1"
sync -f -- "$1"`

// Hashing is slow under emulation, so a stamp ties the host's hash to the file as it was written.
const copyScript = `
target=$1 mode=$2 hash=$3 size=$4 source=$5
stamp=/var/lib/lab/copies/${target//\//%}
describe() { stat --format="$hash %a %i %s %y" -- "$target"; }
if [[ -f $target && -f $stamp && $(<"$stamp") == "$(describe)" ]]; then exit; fi
mkdir -p -- "${target%/*}/" "${stamp%/*}"
cat <"$source" >"$target.$$"
[[ $(stat --format=%s -- "$target.$$") == "$size" ]] || { echo "the transfer was cut short" >&2; exit 1; }
chmod "$mode" "$target.$$"
mv -T -- "$target.$$" "$target"
describe >"$stamp"
sync -f -- "$target"`

// WriteFile puts a small file at an absolute path in the guest, making its directory.
func (vm *VM) WriteFile(ctx context.Context, guestPath string, content []byte, mode os.FileMode) error {
	if !path.IsAbs(guestPath) {
		return fmt.Errorf("write %q on %s: the path must be absolute", guestPath, vm.Name)
	}
	_, err := vm.Exec(ctx, Command{Argv: Shell(writeScript, guestPath, octal(mode)), Stdin: bytes.NewReader(content)})
	return err
}

// Copy is WriteFile for a host file of any size. It does nothing if the guest has that content already.
func (vm *VM) Copy(ctx context.Context, hostPath, guestPath string) error {
	if !path.IsAbs(guestPath) {
		return fmt.Errorf("copy to %q on %s: the path must be absolute", guestPath, vm.Name)
	}
	hash, err := host.HashFile(hostPath)
	if err != nil {
		return err
	}
	file, err := os.Open(hostPath)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	source, err := serveOnce(file)
	if err != nil {
		return err
	}
	defer source.Close()
	device := fmt.Sprintf("/dev/tcp/%s/%d", Management.HostIP(), source.Addr().(*net.TCPAddr).Port)
	_, err = vm.Exec(ctx, Command{
		Argv:    Shell(copyScript, guestPath, octal(info.Mode()), hash, strconv.FormatInt(info.Size(), 10), device),
		Timeout: copyTimeout,
	})
	if err != nil {
		return fmt.Errorf("copy %s to %s: %w", hostPath, guestPath, err)
	}
	return nil
}

// Install builds a command of this repository, such as "./cmd/csi-driver", into the guest's /usr/local/bin.
func (vm *VM) Install(ctx context.Context, pkg string) error {
	binary, err := Build(ctx, pkg)
	if err != nil {
		return err
	}
	return vm.Copy(ctx, binary, "/usr/local/bin/"+path.Base(pkg))
}

// serveOnce sends content to the first caller over plain TCP, sparing the guest ssh's cipher.
func serveOnce(content io.Reader) (net.Listener, error) {
	listener, err := inNamespace(func() (net.Listener, error) { return net.Listen("tcp", Management.HostIP()+":0") })
	if err != nil {
		return nil, err
	}
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.Copy(conn, content) // The guest checks the size.
		}
	}()
	return listener, nil
}

func octal(mode os.FileMode) string { return fmt.Sprintf("%o", mode.Perm()) }
