package multipath

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/base/atomicfile"
	"github.com/lunar-csi/lunar/internal/base/wait"
)

const (
	// DropInPath is where the host has Lunar's settings.
	DropInPath     = "/etc/multipath/conf.d/lunar.conf"
	mainConfigPath = "/etc/multipath.conf"
	reviewInterval = time.Minute
)

//go:embed lunar.conf
var fullDropIn string

// DropIn is Lunar's file of settings on one host.
type DropIn struct {
	// Installed is empty if the host has no such file.
	Installed string
	// Wanted is what suits the host's own settings as they are now.
	Wanted string
}

// ReadDropIn looks at the files of the host's multipathd.
func ReadDropIn() (DropIn, error) { return readDropIn(multipathd.Root()) }

func readDropIn(root string) (DropIn, error) {
	paths, _ := filepath.Glob(root + filepath.Dir(DropInPath) + "/*.conf")
	if _, err := os.Lstat(root + mainConfigPath); !errors.Is(err, fs.ErrNotExist) {
		paths = append(paths, root+mainConfigPath)
	}
	var dropIn DropIn
	var hosts Settings
	for _, path := range paths {
		text, err := readInRoot(root, strings.TrimPrefix(path, root))
		switch {
		case err != nil:
			return DropIn{}, fmt.Errorf("read the host's multipath settings, so as to override none: %w", err)
		case strings.HasSuffix(path, DropInPath):
			dropIn.Installed = string(text)
		default:
			hosts = append(hosts, ParseSettings(string(text))...)
		}
	}
	dropIn.Wanted = dropInBeside(hosts)
	return dropIn, nil
}

// readInRoot follows absolute links as the host does. From a container they would lead to the container's files.
func readInRoot(root, path string) ([]byte, error) {
	dir, err := os.Open(root + "/")
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	fd, err := unix.Openat2(int(dir.Fd()), path, &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	return io.ReadAll(file)
}

// dropInBeside leaves out what the host has settled itself, since a drop-in outranks multipath.conf.
func dropInBeside(hosts Settings) string {
	full := ParseSettings(fullDropIn)
	var devices Settings
	for _, kind := range Kinds {
		if entries := yieldTo(hosts, kind, full.forDisks(kind)); entries != nil {
			devices = append(devices, Entry{Key: "device", Entries: entries})
		}
	}
	if devices.format("") == full.Section("devices").format("") {
		return fullDropIn
	}
	header, _, _ := strings.Cut(fullDropIn, "devices {")
	if devices == nil {
		return header
	}
	return header + Settings{{Key: "devices", Entries: devices}}.format("")
}

// yieldTo returns what is left of Lunar's section for a kind of disk, if anything.
func yieldTo(hosts Settings, kind Kind, section Settings) Settings {
	theirs := hosts.forDisks(kind)
	switch {
	case theirs != nil && kind != agentDisks:
		// The host's section may serve other disks than Lunar's, so nothing is added to it either.
		return nil
	case kind == trueNASDisks:
		// These have no built-in section, so the host's defaults are what applies to them.
		theirs = hosts.Section("defaults")
	}
	return slices.DeleteFunc(section, func(e Entry) bool {
		_, set := theirs.Value(e.Key)
		return set && e.Key != "vendor" && e.Key != "product"
	})
}

// Outdated reports whether Lunar wrote the file, and would write another now.
func (d DropIn) Outdated() bool {
	return strings.HasPrefix(d.Installed, "# Installed by Lunar") && d.Installed != d.Wanted
}

// ReadBy reports whether a daemon with these settings has all the installed sections.
func (d DropIn) ReadBy(daemon Settings) bool {
	for _, ours := range ParseSettings(d.Installed).Section("devices") {
		vendor, product := ours.Entries.Device()
		if !slices.ContainsFunc(daemon.Section("devices"), func(loaded Entry) bool {
			loadedVendor, loadedProduct := loaded.Entries.Device()
			return loadedVendor == vendor && loadedProduct == product
		}) {
			return false
		}
	}
	return true
}

// InstallDropIn gives the host Lunar's multipath settings, and has multipathd read them if they are new.
func InstallDropIn(ctx context.Context) error {
	if err := CheckDaemon(); err != nil {
		return err
	}
	return installDropIn(multipathd.Root(), func() error { return tell(ctx, "reconfigure") })
}

func installDropIn(root string, reconfigure func() error) error {
	dropIn, err := readDropIn(root)
	if err != nil || dropIn.Installed == dropIn.Wanted {
		return err
	}
	path := root + DropInPath
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := atomicfile.Write(path, []byte(dropIn.Wanted), 0o644); err != nil {
		return err
	}
	if err := reconfigure(); err != nil {
		// Otherwise the next try would find nothing to do.
		return errors.Join(err, atomicfile.Write(path, []byte(dropIn.Installed), 0o644))
	}
	klog.InfoS("Installed Lunar's multipath settings", "path", DropInPath)
	return nil
}

// KeepDropIn repeats InstallDropIn until the context ends, for a multipathd that starts late or a host that gets
// sections of its own.
func KeepDropIn(ctx context.Context) { keepDropIn(ctx, InstallDropIn) }

func keepDropIn(ctx context.Context, install func(context.Context) error) {
	wait.Every(ctx, reviewInterval, func(ctx context.Context) {
		if err := install(ctx); err != nil && !errors.Is(err, ErrNoDaemon) {
			klog.V(1).InfoS("Could not install the multipath settings yet", "err", err)
		}
	})
}
