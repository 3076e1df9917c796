// Package lio exports volumes through the kernel's iSCSI target, by way of configfs.
//
// The array has several targets on the same portals, and an initiator has an ACL in those that it has used.
// An export is a chain of three links:
//
//	the ACL's mapped LUN -> a LUN of the portal group -> the volume's backstore
//
// Each export has a portal group LUN of its own, because only the removal of that waits for commands in flight.
package lio

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/lunar-csi/lunar/internal/agent"
	"github.com/lunar-csi/lunar/internal/agent/direct"
	"github.com/lunar-csi/lunar/internal/agent/wire"
	"github.com/lunar-csi/lunar/internal/base/keylock"
)

const (
	linkName = "lunar"
	// fileIOSessions is how many commands a FileIO volume can run at once.
	fileIOSessions = 8
)

// Target owns an array's iSCSI targets and backstores, and touches nothing else in LIO.
type Target struct {
	// SharedFilesystem tells that the volumes' files are on a filesystem that is not the agent's alone.
	SharedFilesystem bool
	// NoReservations has the volumes refuse SCSI reservations, which would not move to another host.
	NoReservations bool

	name              string
	portals           []string
	local             []netip.Addr
	fileHBA, blockHBA configPath
	devices           devices
	// aclLocks keep an ACL from being replaced while a LUN is mapped into it.
	aclLocks keylock.Set

	// targets counts the iSCSI targets. adding is held while more are made.
	targets atomic.Int32
	adding  sync.Mutex

	mu sync.Mutex
	// luns holds each export's portal group LUN, by volume and then by initiator. No two targets share a number.
	luns    map[string]map[string]int
	spare   []int
	nextLUN int
	// reasons tell, by volume, why its backstore is fileio.
	reasons map[string]string
}

var _ agent.Target = (*Target)(nil)

// New takes the first target's iSCSI name, the portals as initiators are to be told them, and the host's
// addresses. It touches nothing.
func New(name string, portals []string, local []netip.Addr) *Target {
	// The number lies above those that targetcli gives to its own backstores.
	hba := 1<<20 + crc32.ChecksumIEEE([]byte(name))>>2
	return &Target{
		name: name, portals: portals, local: local, devices: direct.New(name),
		fileHBA: root.at("core", fmt.Sprintf("fileio_%d", hba)), blockHBA: root.at("core", fmt.Sprintf("iblock_%d", hba)),
		luns: map[string]map[string]int{}, reasons: map[string]string{},
	}
}

// Guard must run for as long as the agent serves. See direct.Devices.Guard.
func (t *Target) Guard(ctx context.Context) (stop func()) { return t.devices.Guard(ctx) }

// Split is for while no agent runs. See direct.Devices.Split.
func (t *Target) Split() { t.devices.Split() }

func lunName(number int) string { return "lun_" + strconv.Itoa(number) }

func (t *Target) acl(target int, iqn string) configPath { return t.tpg(target).at("acls", iqn) }

func (t *Target) mappedLUN(e agent.Export) configPath {
	return t.acl(e.Target, e.IQN).at(lunName(e.LUN))
}

func (t *Target) groupLUN(target, number int) configPath {
	return t.tpg(target).at("lun", lunName(number))
}

func (t *Target) withACL(iqn string, change func() error) error {
	unlock, err := t.aclLocks.Lock(context.Background(), iqn)
	if err != nil {
		return err
	}
	defer unlock()
	return change()
}

func (t *Target) Locate(e agent.Export) wire.Attachment {
	attachment := wire.Attachment{Target: t.targetName(e.Target), Portals: t.portals}
	if e.Backstore == agent.FileIO {
		attachment.Sessions = fileIOSessions
	}
	return attachment
}

// backstoreAt returns the backstore that an export's mapped LUN leads to, or nothing.
func (t *Target) backstoreAt(e agent.Export) configPath {
	return t.mappedLUN(e).at(linkName, linkName).follow()
}

func (t *Target) Exported(e agent.Export) bool {
	store := t.backstoreAt(e)
	return store == t.fileStore(e.Volume) || store == t.blockStore(e.Volume)
}

func (t *Target) Export(e agent.Export) error {
	// Making a LUN would make its target too, without its settings.
	if !t.tpg(e.Target).exists() {
		return fmt.Errorf("iSCSI target %s is missing: restart the agent", t.targetName(e.Target))
	}
	lun := t.groupLUN(e.Target, t.claimLUN(e))
	store, err := t.makeBackstore(e)
	if err != nil {
		return err
	}
	if err := lun.make(); err != nil {
		return err
	}
	if err := lun.at(linkName).link(store); err != nil {
		return err
	}
	return t.withACL(e.IQN, func() error {
		// Making the mapped LUN would make its ACL too, without credentials.
		if !t.acl(e.Target, e.IQN).exists() {
			return fmt.Errorf("initiator %s has no ACL", e.IQN)
		}
		mapped := t.mappedLUN(e)
		if err := mapped.make(); err != nil {
			return err
		}
		if err := mapped.at(linkName).link(lun); err != nil {
			return err
		}
		return mapped.set(setting{"write_protect", flag(e.ReadOnly)})
	})
}

// Unexport leaves the ACL, so that the initiator stays logged in and learns that the LUN is gone.
func (t *Target) Unexport(e agent.Export) error {
	if err := t.withACL(e.IQN, t.mappedLUN(e).remove); err != nil {
		return err
	}
	t.mu.Lock()
	number, claimed := t.luns[e.Volume][e.IQN]
	t.mu.Unlock()
	if claimed {
		t.awaitResume(e.Volume)
		if err := t.groupLUN(e.Target, number).remove(); err != nil {
			return err
		}
	}
	if last := t.freeLUN(e); last {
		return t.removeBackstore(e.Volume)
	}
	return nil
}

func (t *Target) claimLUN(e agent.Export) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	number, claimed := t.luns[e.Volume][e.IQN]
	switch {
	case claimed:
	case len(t.spare) > 0:
		number, t.spare = t.spare[0], t.spare[1:]
	default:
		number = t.nextLUN
	}
	t.noteLUN(e, number)
	return number
}

func (t *Target) noteLUN(e agent.Export, number int) {
	if t.luns[e.Volume] == nil {
		t.luns[e.Volume] = map[string]int{}
	}
	t.luns[e.Volume][e.IQN] = number
	t.nextLUN = max(t.nextLUN, number+1)
}

func (t *Target) freeLUN(e agent.Export) (last bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if number, claimed := t.luns[e.Volume][e.IQN]; claimed {
		t.spare = append(t.spare, number)
		delete(t.luns[e.Volume], e.IQN)
	}
	if len(t.luns[e.Volume]) > 0 {
		return false
	}
	delete(t.luns, e.Volume)
	return true
}

func removeAll(paths []configPath, keep map[configPath]bool) (err error) {
	for _, p := range paths {
		if !keep[p] {
			err = errors.Join(err, p.remove())
		}
	}
	return err
}
