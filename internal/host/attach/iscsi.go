package attach

import (
	"slices"
	"sync"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/host/blockdev"
	"github.com/lunar-csi/lunar/internal/host/hostlock"
	"github.com/lunar-csi/lunar/internal/host/iscsi"
	"github.com/lunar-csi/lunar/internal/host/multipath"
	"github.com/lunar-csi/lunar/internal/host/scsi"
)

// ISCSI attaches volumes through the host's open-iscsi and multipathd.
type ISCSI struct {
	initiator *iscsi.Initiator
	// diskLocks is keyed by SCSI address for one disk, and by WWID for a whole device.
	diskLocks hostlock.Set
	// marks show the claims to the host's other Lunar processes, and theirs to this one.
	marks hostlock.Marks

	mu sync.Mutex
	// claims are the volumes that are attached or on their way, by ID. Their targets stay logged in.
	claims map[string]Volume
	// severed holds the WWIDs whose devices must get no path again.
	severed map[string]bool
	// refusals watches, by volume ID, those that the array answers for while no path carries I/O.
	refusals map[string]pathWatch
}

// NewISCSI returns a transport that logs in under this name, and knows of the volumes that are attached.
func NewISCSI(initiatorName string, attached []Volume) *ISCSI {
	t := &ISCSI{
		initiator: &iscsi.Initiator{Name: initiatorName},
		claims:    map[string]Volume{}, severed: map[string]bool{}, refusals: map[string]pathWatch{},
	}
	for _, v := range attached {
		if err := t.claim(v); err != nil {
			klog.ErrorS(err, "Other Lunar processes on this host will not know of a volume", "volume", v.ID)
		}
	}
	return t
}

// SetInitiator changes the name to log in under. It must come before the first login.
func (t *ISCSI) SetInitiator(name string) { t.initiator.Name = name }

// Device implements Transport.
func (t *ISCSI) Device(v Volume) (blockdev.Device, error) {
	if m, found, err := multipath.Find(v.WWID); found || err != nil || v.Multipath {
		return m.Device, err
	}
	var device blockdev.Device
	for _, disk := range disksAtLUN(v) {
		if believedWWID(disk) == v.WWID && (device == "" || disk.Device().Claimed()) {
			device = disk.Device()
		}
	}
	return device, nil
}

// Paths implements Transport.
func (t *ISCSI) Paths(v Volume) (up, want int) {
	return countPaths(v, runningDisks(v)), max(len(v.Portals), 1)
}

// activeDisks returns the disks that the host would send the volume's I/O to.
func activeDisks(v Volume) []scsi.Disk {
	m, found, _ := multipath.Find(v.WWID)
	if !found {
		return disksOf(v)
	}
	var disks []scsi.Disk
	active, _ := multipath.ActivePaths(m)
	for _, path := range active {
		if disk, ok := scsi.DiskOf(path); ok {
			disks = append(disks, disk)
		}
	}
	return disks
}

// disksAtLUN returns what the kernel has at the volume's LUN, whichever volume that is.
func disksAtLUN(v Volume) []scsi.Disk {
	var disks []scsi.Disk
	for _, session := range iscsi.Sessions(v.Target) {
		if disk := session.Disk(v.LUN); disk.Exists() {
			disks = append(disks, disk)
		}
	}
	return disks
}

// disksOf returns the disks that the host takes for this volume.
func disksOf(v Volume) []scsi.Disk {
	disks := disksAtLUN(v)
	m, _, _ := multipath.Find(v.WWID)
	for _, member := range m.Device.Members() {
		if disk, ok := scsi.DiskOf(member); ok && !slices.Contains(disks, disk) {
			disks = append(disks, disk)
		}
	}
	return slices.DeleteFunc(disks, func(disk scsi.Disk) bool { return believedWWID(disk) != v.WWID })
}

// believedWWID returns the volume whose writes the host would send to a disk.
func believedWWID(disk scsi.Disk) string {
	for _, holder := range disk.Device().Holders() {
		if wwid, ok := multipath.WWIDOf(holder); ok {
			return wwid
		}
	}
	if wwid, noted := notedWWID(disk); noted {
		return wwid
	}
	if cached := disk.CachedIdentity(); len(cached) > 0 {
		return cached[0]
	}
	return ""
}

func (t *ISCSI) setSevered(wwid string, severed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if severed {
		t.severed[wwid] = true
	} else {
		delete(t.severed, wwid)
	}
}

func (t *ISCSI) isSevered(wwid string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.severed[wwid] || cutOffAs(wwid) != ""
}
