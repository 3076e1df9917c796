package scsi

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	sgIO           = 0x2285
	sgFromDevice   = -3
	inquiryCommand = 0x12
	pageCapacity   = 1024
	// The kernel's own limit for a disk's commands. A shorter one would reset a session that is merely busy.
	commandTimeoutMillis = 30_000
	illegalRequest       = 0x05
	lunNotSupported      = 0x25
)

// sgHeader is the kernel's sg_io_hdr.
type sgHeader struct {
	interfaceID    int32
	direction      int32
	commandLength  uint8
	senseCapacity  uint8
	_              uint16
	dataLength     uint32
	data           *byte
	command        *byte
	sense          *byte
	timeoutMillis  uint32
	_              [2]uint32
	_              uintptr
	status         uint8
	_              [3]uint8
	hostStatus     uint16
	driverStatus   uint16
	residualLength int32
	_              [2]uint32
}

// inquire asks the device at path for its identification page.
func inquire(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()

	page, sense := make([]byte, pageCapacity), make([]byte, 32)
	command := []byte{inquiryCommand, 1, identificationPage, pageCapacity >> 8, pageCapacity & 0xff, 0}
	header := &sgHeader{
		interfaceID: 'S', direction: sgFromDevice, timeoutMillis: commandTimeoutMillis,
		command: &command[0], commandLength: uint8(len(command)),
		data: &page[0], dataLength: pageCapacity,
		sense: &sense[0], senseCapacity: uint8(len(sense)),
	}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), sgIO, uintptr(unsafe.Pointer(header)))
	switch key, code := parseSense(sense); {
	case errno != 0:
		return nil, fmt.Errorf("INQUIRY on %s: %w", path, errno)
	case key == illegalRequest && code == lunNotSupported:
		return nil, ErrNoLUN
	case header.status != 0 || header.hostStatus != 0 || header.driverStatus != 0:
		return nil, fmt.Errorf("INQUIRY on %s failed with status %#x, host status %#x, sense %#x/%#x",
			path, header.status, header.hostStatus, key, code)
	}
	return page[:pageCapacity-min(max(header.residualLength, 0), pageCapacity)], nil
}

func parseSense(sense []byte) (key, code byte) {
	if format := sense[0] & 0x7f; format == 0x72 || format == 0x73 {
		return sense[1] & 0x0f, sense[2]
	}
	return sense[2] & 0x0f, sense[12]
}
