package attach

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/host/blockdev"
	"github.com/lunar-csi/lunar/internal/host/iscsi"
	"github.com/lunar-csi/lunar/internal/host/scsi"
	"github.com/lunar-csi/lunar/pkg/array"
)

// Once enough paths are up, the others get this long before healing is left to add them.
const stragglerTimeout = 30 * time.Second

// path is the outcome of opening one portal.
type path struct {
	device blockdev.Device
	err    error
	// spares are the disks on the portal's further sessions.
	spares []blockdev.Device
}

// openPaths opens all portals at once.
func (t *ISCSI) openPaths(ctx context.Context, v Volume, opts Options) []path {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		paths = make([]path, len(v.Portals))
		group sync.WaitGroup
		mu    sync.Mutex
	)
	for i, portal := range v.Portals {
		group.Go(func() {
			opened := t.openPath(ctx, v, portal, opts.CHAP)
			mu.Lock()
			defer mu.Unlock()
			paths[i] = opened
			if opened.err == nil && len(workingDevices(paths)) == opts.MinPaths {
				time.AfterFunc(stragglerTimeout, cancel)
			}
		})
	}
	group.Wait()
	return paths
}

func (t *ISCSI) openPath(ctx context.Context, v Volume, portal string, chap array.CHAP) (p path) {
	session, err := t.initiator.Login(ctx, v.Target, portal, chap)
	if err != nil {
		return path{err: err}
	}
	p.device, p.err = t.openDisk(ctx, v, session)
	if p.err == nil {
		p.spares = t.openSpares(ctx, v, session)
	}
	return p
}

// openDisk scans the volume's LUN alone, and proves what it finds.
func (t *ISCSI) openDisk(ctx context.Context, v Volume, session iscsi.Session) (blockdev.Device, error) {
	// The login may have begun before the cut-off, and multipathd would take up a new disk at once.
	if cutOffAs(v.WWID) != "" {
		return "", ErrRevoked
	}
	disk := session.Disk(v.LUN)
	if disk.Offline() {
		if err := t.remove(ctx, disk, believedWWID(disk)); err != nil {
			return "", err
		}
	}
	if disk.Exists() {
		err := t.proveWhenReady(ctx, disk, v.WWID)
		// If the proof removed another volume's stale disk, a scan may find this volume in its place.
		if disk.Exists() || t.isSevered(v.WWID) {
			return disk.Device(), err
		}
	}

	// One scan can come up empty because its connection was just being replaced.
	for range 2 {
		if err := session.Scan(ctx, v.LUN); err != nil {
			return "", fmt.Errorf("scan LUN %d: %w", v.LUN, err)
		}
		if disk.Exists() {
			err := t.proveWhenReady(ctx, disk, v.WWID)
			if errors.Is(err, errElsewhere) && !t.claimed(v.Target, v.LUN, v.ID) && checkUnused(disk.Device()) == nil {
				err = errors.Join(err, t.remove(ctx, disk, believedWWID(disk)))
			}
			return disk.Device(), err
		}
		if !session.Up() {
			return "", array.Errorf(array.ErrUnavailable, "the session was lost during the scan")
		}
	}
	return "", fmt.Errorf("%w %d", errNotShown, v.LUN)
}

func (t *ISCSI) proveWhenReady(ctx context.Context, disk scsi.Disk, wwid string) error {
	if err := awaitDevice(ctx, disk); err != nil {
		return err
	}
	return t.prove(ctx, disk, wwid)
}

func awaitDevice(ctx context.Context, disk scsi.Disk) error {
	ctx, cancel := context.WithTimeout(ctx, proofTimeout)
	defer cancel()
	err := wait.Until(ctx, func() (bool, error) { return !disk.Exists() || disk.Ready(), nil })
	if err != nil {
		return fmt.Errorf("disk %s has not become ready: %w", disk, err)
	}
	return nil
}

// workingDevices returns the devices of the paths that are up. Two portals can be names for one path.
func workingDevices(paths []path) []blockdev.Device {
	var devices []blockdev.Device
	for _, p := range paths {
		if p.err == nil && p.device != "" && !slices.Contains(devices, p.device) {
			devices = append(devices, p.device)
		}
	}
	return devices
}

func describeFailures(v Volume, paths []path) string {
	var causes []string
	for i, p := range paths {
		if p.err != nil {
			causes = append(causes, fmt.Sprintf("portal %s: %v", v.Portals[i], p.err))
		}
	}
	return strings.Join(causes, "; ")
}

// tooFewPaths picks the kind of its error from the paths: a refusal or a missing LUN outranks an unreachable portal.
func tooFewPaths(v Volume, paths []path, minPaths int) error {
	failedWith := func(kind error) bool {
		return slices.ContainsFunc(paths, func(p path) bool { return errors.Is(p.err, kind) })
	}
	kind, advice := array.ErrUnavailable, ""
	switch {
	case failedWith(array.ErrDenied):
		kind = array.ErrDenied
	case failedWith(errElsewhere), failedWith(errNotShown):
		kind, advice = array.ErrNotFound, ": check the volume's grant on the array, and delete the pod to attach it anew"
	case failedWith(array.ErrUnavailable):
		advice = ": check the network between the node and the array"
	}
	return array.Errorf(kind, "%d of %d paths to %s are up, and %d must be: %s%s",
		len(workingDevices(paths)), len(paths), v.Target, minPaths, describeFailures(v, paths), advice)
}
