package attach

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lunar-csi/lunar/internal/host/blockdev"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
	"github.com/lunar-csi/lunar/internal/host/multipath"
	"github.com/lunar-csi/lunar/internal/host/scsi"
)

const (
	fakeTarget = "iqn.2001-04.com.example:fake"
	fakeLUN    = 7
	// In place of a WWID, a path can lead to no LUN, or give no answer.
	unmapped, silent = "unmapped", "silent"
)

// fakeHost is a tree of /sys, /dev and /run that changes as the kernel's would. Path N is a session on SCSI host N.
type fakeHost struct {
	t    *testing.T
	root string

	mu sync.Mutex
	// leadsTo holds what the array has behind each path's LUN now.
	leadsTo []string
	// mapped is the WWID of the multipath map, if there is one.
	mapped string
	// events are the writes to sysfs and the messages to the map, in order.
	events []string
}

func replace[T any](t *testing.T, variable *T, value T) {
	old := *variable
	*variable = value
	t.Cleanup(func() { *variable = old })
}

// newFakeHost logs in to one portal for each WWID, and finds a disk there.
func newFakeHost(t *testing.T, wwids ...string) *fakeHost {
	h := &fakeHost{t: t, root: t.TempDir(), leadsTo: wwids}
	replace(t, &blockdev.Root, h.root)
	replace(t, &blockdev.Ioctl, h.ioctl)
	replace(t, &blockdev.WriteAttribute, h.writeAttribute)
	replace(t, &scsi.Trigger, h.trigger)
	replace(t, &hostexec.RunDir, func() string { return h.root + "/run" })
	replace(t, &multipath.DaemonSocket, h.root+"/no-multipathd")
	h.write("/dev/mapper/control", "")
	for n := range wwids {
		session := fmt.Sprintf("/sys/devices/host%d/session%[1]d/iscsi_session", n)
		h.write(session+"/targetname", fakeTarget)
		h.write(session+"/state", "LOGGED_IN")
		h.link(fmt.Sprint("/sys/class/iscsi_session/session", n), session)
		connection := fmt.Sprintf("/sys/class/iscsi_connection/connection%d:0/persistent_", n)
		h.write(connection+"address", fmt.Sprint("127.0.0.", n+1))
		h.write(connection+"port", "3260")
		h.addDisk(n)
	}
	return h
}

func (h *fakeHost) volume(wwid string) Volume {
	v := Volume{ID: "volume " + wwid, Target: fakeTarget, LUN: fakeLUN, WWID: wwid, Multipath: h.mapped != ""}
	for n := range h.leadsTo {
		v.Portals = append(v.Portals, fmt.Sprintf("127.0.0.%d:3260", n+1))
	}
	return v
}

func (h *fakeHost) write(path, text string) {
	assert.NoError(h.t, errors.Join(os.MkdirAll(filepath.Dir(h.root+path), 0o700), os.WriteFile(h.root+path, []byte(text), 0o600)))
}

func (h *fakeHost) link(path, to string) {
	assert.NoError(h.t, errors.Join(os.MkdirAll(filepath.Dir(h.root+path), 0o700), os.Symlink(h.root+to, h.root+path)))
}

func diskOn(path int) scsi.Disk { return scsi.Disk{Host: path, LUN: fakeLUN} }
func diskName(path int) string  { return "sd" + string(rune('a'+path)) }
func diskDir(path int) string   { return "/sys/class/scsi_device/" + diskOn(path).String() }

func identificationPage(wwid string) []byte {
	naa, _ := hex.DecodeString(wwid[1:])
	return append([]byte{0, 0x83, 0, byte(4 + len(naa)), 1, 3, 0, byte(len(naa))}, naa...)
}

func (h *fakeHost) addDisk(path int) {
	name := diskName(path)
	h.write(diskDir(path)+"/device/state", "running")
	h.write(diskDir(path)+"/device/block/"+name, "")
	h.write("/sys/class/block/"+name+"/size", "2048")
	h.link("/sys/class/block/"+name+"/device", diskDir(path))
	h.write("/dev/"+name, name)
	h.rescan(path)
}

// rescan puts the WWID that the LUN has now into sysfs, as iscsid has the kernel do after each reconnect.
func (h *fakeHost) rescan(path int) {
	h.write(diskDir(path)+"/device/vpd_pg83", string(identificationPage(h.leadsTo[path])))
}

// addMap puts every disk into a multipath map.
func (h *fakeHost) addMap() {
	h.mapped = ours
	h.write("/sys/class/block/dm-0/dm/name", "mpatha")
	h.write("/sys/class/block/dm-0/dm/uuid", "mpath-"+ours)
	h.link("/sys/dev/block/253:0", "/sys/class/block/dm-0")
	for path := range h.leadsTo {
		h.write("/sys/class/block/dm-0/slaves/"+diskName(path), "")
		h.write("/sys/class/block/"+diskName(path)+"/holders/dm-0", "")
	}
}

func (h *fakeHost) trigger(disk scsi.Disk, action string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events, action+" "+diskName(disk.Host))
	if action == "rescan" {
		h.rescan(disk.Host)
		return nil
	}
	assert.False(h.t, disk.Running(), "deleting a running disk writes its cache back")
	// Like sysfs, the tree never uses an inode number twice.
	return errors.Join(
		os.Rename(h.root+diskDir(disk.Host), fmt.Sprint(h.root, "/deleted-", len(h.events))),
		os.RemoveAll(h.root+"/sys/class/block/"+diskName(disk.Host)),
		os.RemoveAll(h.root+"/sys/class/block/dm-0/slaves/"+diskName(disk.Host)),
	)
}

func (h *fakeHost) writeAttribute(file, value string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for path, wwid := range h.leadsTo {
		switch strings.TrimPrefix(file, h.root) {
		case diskDir(path) + "/device/state":
			h.events = append(h.events, value+" "+diskName(path))
			return os.WriteFile(file, []byte(value), 0o600)
		case fmt.Sprintf("/sys/class/scsi_host/host%d/scan", path):
			h.events = append(h.events, "scan "+value)
			if wwid != unmapped && wwid != silent && !diskOn(path).Exists() {
				h.addDisk(path)
			}
			return nil
		}
	}
	return fs.ErrNotExist
}

// scsiRequest is the part of the kernel's sg_io_hdr that an answer needs.
type scsiRequest struct {
	_             [12]byte
	dataLength    uint32
	data          *byte
	_             *byte
	sense         *[32]byte
	_             [24]byte
	status        uint8
	_             [3]uint8
	transportCode uint16
}

func (h *fakeHost) ioctl(fd, command uintptr, argument unsafe.Pointer) unix.Errno {
	h.mu.Lock()
	defer h.mu.Unlock()
	const sgIO = 0x2285
	if command != sgIO {
		return h.mapperCall(command, (*unix.DmIoctl)(argument))
	}
	var name [3]byte
	_, err := unix.Pread(int(fd), name[:], 0)
	assert.NoError(h.t, err)
	switch request, wwid := (*scsiRequest)(argument), h.leadsTo[name[2]-'a']; wwid {
	case silent:
		request.transportCode = 0x0f
	case unmapped:
		request.status, *request.sense = 2, [32]byte{0: 0x70, 2: 0x05, 12: 0x25}
	default:
		copy(unsafe.Slice(request.data, request.dataLength), identificationPage(wwid))
	}
	return 0
}

func (h *fakeHost) mapperCall(command uintptr, request *unix.DmIoctl) unix.Errno {
	if h.mapped == "" || unix.ByteSliceToString(request.Uuid[:]) != "mpath-"+h.mapped {
		return unix.ENXIO
	}
	if command == unix.DM_TARGET_MSG {
		h.events = append(h.events, unix.BytePtrToString((*byte)(unsafe.Add(unsafe.Pointer(request), request.Data_start+8))))
	}
	request.Dev = unix.Mkdev(253, 0)
	copy(request.Name[:], "mpatha")
	return 0
}

// requireCutOff checks that the map has lost every disk, and was then told to fail its queued I/O.
func (h *fakeHost) requireCutOff() {
	require.NotEmpty(h.t, h.events)
	assert.Equal(h.t, "fail_if_no_path", h.events[len(h.events)-1])
	for path := range h.leadsTo {
		assert.False(h.t, diskOn(path).Exists(), diskName(path))
	}
}
