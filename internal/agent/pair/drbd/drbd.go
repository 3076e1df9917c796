// Package drbd reads and steers the one device that a pair replicates, through the DRBD 8.4 of Linux itself.
package drbd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/lunar-csi/lunar/internal/host/hostexec"
)

const (
	// Resource is the device's name in DRBD's config.
	Resource = "lunar"
	// Device is its path.
	Device = "/dev/drbd0"
)

// Disk is what DRBD knows of one copy.
type Disk string

// The states that a copy rests in.
const (
	UpToDate Disk = "UpToDate"
	// Consistent is whole, but may be behind: it is what a reboot leaves, unless the copy is provably the newer.
	Consistent Disk = "Consistent"
	Outdated   Disk = "Outdated"
	// Inconsistent is new, or has had only part of a resync.
	Inconsistent Disk = "Inconsistent"
	Diskless     Disk = "Diskless"
	// Unknown is that of a peer that is out of touch, and has not been fenced.
	Unknown Disk = "DUnknown"
)

// Attached reports whether the disk is in use, and not on its way in or out.
func (d Disk) Attached() bool {
	return d == UpToDate || d == Consistent || d == Outdated || d == Inconsistent
}

// Side is one host's half of the device.
type Side struct {
	Primary bool
	Disk    Disk
}

// State is the device as this host sees it. The zero value is a device that is down.
type State struct {
	Connection string
	Own, Peer  Side
	// Held tells that I/O waits, for the peer to be fenced or for a disk.
	Held bool
	// BehindBytes is what the two copies are known to differ by.
	BehindBytes int64
	// ResyncPercent is how far a resync has got.
	ResyncPercent float64
}

// Up reports whether the device is configured in the kernel.
func (s State) Up() bool { return s.Connection != "" }

// StandsAlone reports whether it has given up connecting, as it does when it cannot agree with the peer.
func (s State) StandsAlone() bool { return s.Connection == "StandAlone" }

// Connected reports whether writes reach the peer, also during a resync.
func (s State) Connected() bool { return connected.MatchString(s.Connection) }

// InSync reports whether either host could serve.
func (s State) InSync() bool {
	return s.Connected() && s.Own.Disk == UpToDate && s.Peer.Disk == UpToDate
}

// Resyncing reports whether one copy is catching up.
func (s State) Resyncing() bool {
	return s.Connected() && !s.InSync() && s.Own.Disk != Diskless && s.Peer.Disk != Diskless
}

var (
	connected = regexp.MustCompile(`^(Connected|(Starting|Paused)?Sync\w+|WFBitMap[ST]|WFSyncUUID|Verify[ST])$`)
	// The protocol's letter is a space while the device has no network settings.
	stateLine = regexp.MustCompile(`(?m)^ *0: cs:(\w+) ro:(\w+)/(\w+) ds:(\w+)/(\w+) . ([rs]).*\n.* oos:(\d+)(?:\n.*sync'ed: *([\d.]+)%)?`)
	secret    = regexp.MustCompile(`shared-secret=\S+`)
)

// Read asks /proc, since a handler that DRBD waits for must not call back into it.
func Read() (State, error) {
	text, err := os.ReadFile("/proc/drbd")
	if errors.Is(err, fs.ErrNotExist) {
		return State{}, nil
	}
	if err != nil {
		return State{}, err
	}
	return Parse(string(text))
}

// Parse takes the content of /proc/drbd.
func Parse(text string) (State, error) {
	match := stateLine.FindStringSubmatch(text)
	if match == nil {
		if !strings.HasPrefix(text, "version: 8.4.") || strings.Contains(text, " 0: cs:") && !strings.Contains(text, " 0: cs:Unconfigured") {
			return State{}, fmt.Errorf("/proc/drbd holds %.200q, and a pair needs the DRBD 8.4 that comes with Linux", text)
		}
		return State{}, nil
	}
	behindKiB, _ := strconv.ParseInt(match[7], 10, 64)
	percent, _ := strconv.ParseFloat(match[8], 64)
	return State{
		Connection: match[1], Own: Side{match[2] == "Primary", Disk(match[4])}, Peer: Side{match[3] == "Primary", Disk(match[5])},
		Held: match[6] == "s", BehindBytes: behindKiB << 10, ResyncPercent: percent,
	}, nil
}

// WithMetadata returns the size of disk that a device of this size needs: a bit for each 4 KiB, and 36 KiB more.
func WithMetadata(deviceBytes int64) int64 { return deviceBytes + deviceBytes>>15 + 36<<10 }

// HasMetadata reports whether the disk of a device that is down has been prepared for DRBD.
func HasMetadata(ctx context.Context) bool { return Admin(ctx, "get-gi") == nil }

// Admin runs one of drbdadm's commands on the device.
func Admin(ctx context.Context, command string, flags ...string) error {
	_, err := hostexec.Run(ctx, "drbdadm", append(append([]string{command}, flags...), Resource)...)
	if exit, ok := errors.AsType[*hostexec.ExitError](err); ok {
		// It quotes the command line of the tool that failed.
		exit.Output = secret.ReplaceAllString(exit.Output, "shared-secret=...")
	}
	if err != nil {
		return fmt.Errorf("DRBD's %s: %w", command, err)
	}
	return nil
}
