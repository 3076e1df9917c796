package lio

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/agent"
	"github.com/lunar-csi/lunar/internal/agent/direct"
	"github.com/lunar-csi/lunar/internal/agent/wire"
	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/host/blockdev"
)

const (
	// product is what SCSI INQUIRY shows beside the vendor LIO-ORG, for multipath.conf to match.
	product         = "LUNAR"
	backstorePrefix = "lunar_"
	// maxUnmapSectors is 128 MiB, since one discard holds up the commands behind it.
	maxUnmapSectors = "262144"
	longestPause    = 30 * time.Second
)

// devices is direct.Devices, or a test's stand-in.
type devices interface {
	Open(volume, path string, size int64) (blockdev.Device, error)
	Device(volume string) blockdev.Device
	Close(volume string) error
	Opened() []string
	Guard(ctx context.Context) (stop func())
	Split()
}

var _ agent.Prover = (*Target)(nil)

func (t *Target) fileStore(volume string) configPath  { return t.fileHBA.at(backstorePrefix + volume) }
func (t *Target) blockStore(volume string) configPath { return t.blockHBA.at(backstorePrefix + volume) }

func (p configPath) enabled() bool { return p.at("enable").read() == "1" }

// Prove also tries the kernel's iblock module, which LIO loads at its first use.
func (t *Target) Prove(path string) error {
	if err := t.proveFile(path); err != nil {
		return err
	}
	if err := t.blockHBA.make(); err != nil {
		return fmt.Errorf("the kernel has no target_core_iblock: %w", err)
	}
	return nil
}

func (t *Target) proveFile(path string) error {
	if t.SharedFilesystem {
		return direct.ProveShared(path)
	}
	return direct.Prove(path)
}

func (t *Target) Recheck(volume string) error {
	if !t.blockStore(volume).exists() {
		return nil
	}
	return direct.Recheck(volume)
}

// makeBackstore keeps the backstore that a volume has: with two, one's page cache would hide the other's writes.
// A volume without one gets fileio, unless its grant asks for a direct one and that is proven now.
func (t *Target) makeBackstore(e agent.Export) (configPath, error) {
	block := t.blockStore(e.Volume)
	if block.enabled() || e.Backstore == agent.Direct && !t.fileStore(e.Volume).enabled() {
		device, err := t.devices.Open(e.Volume, e.Path, e.SizeBytes)
		if err == nil {
			return block, errors.Join(t.fileStore(e.Volume).remove(), t.makeBlockStore(block, e.Volume, device))
		}
		if block.enabled() {
			return block, err
		}
		klog.ErrorS(err, "Durability is not proven for direct I/O, so the volume takes one command at a time in each session", "volume", e.Volume)
		t.noteReason(e.Volume, err)
	}
	if !t.fileStore(e.Volume).enabled() {
		if err := t.removeBlockStore(e.Volume); err != nil {
			return "", err
		}
	}
	return t.fileStore(e.Volume), t.makeFileStore(e)
}

// makeBlockStore is only for a device that completes no write before it is durable, since iblock never flushes.
func (t *Target) makeBlockStore(store configPath, volume string, device blockdev.Device) error {
	if err := prepare(store, "udev_path="+device.Path()); err != nil {
		return err
	}
	return t.enable(store, volume,
		// iblock would zero a range with fallocate, which leaves part of a block in the page cache. Refused,
		// an initiator writes the zeros itself.
		setting{"attrib/max_write_same_len", "0"},
		// No write needs FUA, and fileio would refuse it if it had to take over after a reboot.
		setting{"attrib/emulate_fua_write", "0"},
	)
}

// makeFileStore serves devices too, because fileio writes with O_DSYNC. With iblock, a power cut would lose
// acknowledged writes to a thin volume, and an initiator that outlived the cut would never know.
func (t *Target) makeFileStore(e agent.Export) error {
	store := t.fileStore(e.Volume)
	if err := prepare(store, "fd_dev_name="+e.Path); err != nil {
		return err
	}
	if err := resizeFileStore(store, e.SizeBytes); err != nil {
		return err
	}
	if e.Backstore != agent.Direct {
		t.noteReason(e.Volume, t.proveFile(e.Path))
	}
	return t.enable(store, e.Volume)
}

func prepare(store configPath, source string) error {
	if err := store.make(); err != nil {
		return err
	}
	if err := store.set(unrestorable); err != nil || store.enabled() {
		return err
	}
	return store.at("control").write(source)
}

func (t *Target) enable(store configPath, volume string, more ...setting) error {
	if t.NoReservations {
		more = append(more, setting{"attrib/emulate_pr", "0"})
	}
	// Attributes come after enable: some crash the kernel before it.
	err := store.set(append([]setting{
		{"enable", "1"},
		{"wwn/product_id", product},
		{"attrib/emulate_tpu", "1"},
		{"attrib/max_unmap_lba_count", maxUnmapSectors},
		// The host's page cache may still hold a device's discarded blocks.
		{"attrib/unmap_zeroes_data", "0"},
		// A third-party copy would go around an initiator's own LUNs.
		{"attrib/emulate_3pc", "0"},
	}, more...)...)
	if serial := store.at("wwn/vpd_unit_serial"); err == nil && serial.read() != "T10 VPD Unit Serial Number: "+wire.UnitSerial(volume) {
		err = serial.write(wire.UnitSerial(volume))
	}
	return err
}

// resizeFileStore matters for a file: a device's size is read anew for each command.
func resizeFileStore(store configPath, size int64) error {
	return store.at("control").write("fd_dev_size=" + strconv.FormatInt(size, 10))
}

func (t *Target) Resize(e agent.Export) error {
	if t.blockStore(e.Volume).exists() {
		_, err := t.devices.Open(e.Volume, e.Path, e.SizeBytes)
		return err
	}
	if store := t.fileStore(e.Volume); store.exists() {
		return resizeFileStore(store, e.SizeBytes)
	}
	return nil
}

// awaitResume comes before a LUN is drained. The kernel does that in a wait that no signal ends, so an agent
// that was killed in it, over a paused volume, would never exit, and no other could start.
func (t *Target) awaitResume(volume string) {
	device := blockdev.Device(t.Describe(volume).Device)
	ctx, cancel := context.WithTimeout(context.Background(), longestPause)
	defer cancel()
	// A device that stays paused is not the agent's doing, and the drain is then no worse a place to wait.
	_ = wait.Until(ctx, func() (bool, error) {
		return device == "" || blockdev.ReadAttribute(device.SysPath("dm/suspended")) != "1", nil
	})
}

func (t *Target) removeBlockStore(volume string) error {
	if err := t.blockStore(volume).remove(); err != nil {
		return err
	}
	return t.devices.Close(volume)
}

func (t *Target) removeBackstore(volume string) error {
	t.noteReason(volume, nil)
	return errors.Join(t.fileStore(volume).remove(), t.removeBlockStore(volume))
}

func (t *Target) noteReason(volume string, reason error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if reason == nil {
		delete(t.reasons, volume)
	} else {
		t.reasons[volume] = reason.Error()
	}
}

// fileStoreDevice finds a device's name in what a fileio backstore tells of itself.
var fileStoreDevice = regexp.MustCompile(`File: (/dev/\S+)  Size:`)

func (t *Target) Describe(volume string) agent.DataPath {
	path, store := agent.DataPath{Volume: volume}, t.blockStore(volume)
	switch {
	case store.enabled():
		path.Backstore, path.Device = agent.Direct, string(t.devices.Device(volume))
	case t.fileStore(volume).enabled():
		path.Backstore, store = agent.FileIO, t.fileStore(volume)
		path.Reason = "it keeps the backstore of its first grant until its last revoke"
		t.mu.Lock()
		if reason, noted := t.reasons[volume]; noted {
			path.Reason = reason
		}
		t.mu.Unlock()
		if match := fileStoreDevice.FindStringSubmatch(store.at("info").read()); match != nil {
			path.Device = filepath.Base(match[1])
		}
	default:
		return path
	}
	count := func(name string) uint64 {
		number, _ := strconv.ParseUint(strings.TrimSpace(store.at("statistics", "scsi_lu", name).read()), 10, 64)
		return number
	}
	path.Commands, path.ReadBytes, path.WrittenBytes = count("num_cmds"), count("read_mbytes")<<20, count("write_mbytes")<<20
	return path
}
