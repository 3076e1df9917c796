package node

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/base/keylock"
	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/host/attach"
	"github.com/lunar-csi/lunar/internal/host/filesystem"
	"github.com/lunar-csi/lunar/internal/host/mounts"
	"github.com/lunar-csi/lunar/internal/host/multipath"
	"github.com/lunar-csi/lunar/pkg/node/internal/nodestate"
)

const (
	healTimeout = 2 * time.Minute
	// An unmounted volume is left alone for this many rounds, longer than the kubelet waits between retries.
	idleRounds = 30
	// Looking for strays reads all of open-iscsi's records, so it is done less often.
	sweepRounds = 6
)

// Run heals paths, sweeps up leftovers and trims filesystems until the context ends. On a host that is not
// prepared, it first waits for that.
func (s *Service) Run(ctx context.Context) {
	if s.awaitHost(ctx) != nil {
		return
	}
	var group sync.WaitGroup
	healer := &healer{service: s, group: &group}
	group.Go(func() { wait.Every(ctx, s.config.HealInterval, healer.round) })
	group.Go(func() { wait.Every(ctx, s.config.TrimInterval, s.trimAll) })
	if s.config.MultipathDropIn {
		group.Go(func() { multipath.KeepDropIn(ctx) })
	}
	// A process that serves the mock array would take back the marks of the host's real plugin.
	if !s.config.AllowLoop {
		group.Go(func() { wait.Every(ctx, hostInterval, s.prepareForShutdown) })
	}
	group.Wait()
}

// healer looks after each volume on its own, so that a stuck one holds up no other.
type healer struct {
	service *Service
	group   *sync.WaitGroup
	busy    keylock.Set
	rounds  int
	// idle counts the rounds for which a volume has had no mount, and no call at work on it.
	idle map[string]int
}

func (h *healer) round(ctx context.Context) {
	s := h.service
	table, err := mounts.Read()
	if err != nil {
		klog.ErrorS(err, "Could not heal")
		return
	}
	idle := map[string]int{}
	for _, record := range s.records.All() {
		id := record.Volume.ID
		work := s.heal
		if st := mountsOf(table, record); !st.mounted && len(st.targets) == 0 && !record.Recovering && !s.work.busy(id) {
			if raw, err := s.transport(record.Volume).Device(record.Volume); err == nil {
				// Without a device, as after a reboot, there is nothing for a retry to pick up.
				idle[id] = h.idle[id] + 1
				if idle[id] > idleRounds || raw == "" {
					work = s.sweep
				}
			}
		}
		h.start(ctx, id, func(ctx context.Context) error { return s.chore(ctx, id, work) })
	}
	h.idle = idle
	// A process that serves the mock array does not know every volume on the host, so it cannot tell a stray.
	h.rounds++
	if h.rounds%sweepRounds == 0 && !s.config.AllowLoop {
		h.start(ctx, "", s.iscsi.Sweep)
	}
}

func (h *healer) start(ctx context.Context, volumeID string, work func(context.Context) error) {
	unlock, free := h.busy.TryLock(volumeID)
	if !free {
		return
	}
	h.group.Go(func() {
		defer unlock()
		ctx, cancel := context.WithTimeout(ctx, healTimeout)
		defer cancel()
		if err := work(ctx); err != nil && !errors.Is(err, context.Canceled) {
			klog.V(1).InfoS("Could not heal yet", "volume", volumeID, "err", err)
		}
	})
}

// chore runs work on a volume's current record. It skips a volume that a call is working on, or that is gone.
func (s *Service) chore(ctx context.Context, id string, work func(context.Context, nodestate.Record) error) (err error) {
	s.work.background(ctx, id, func(ctx context.Context) {
		if record, ok := s.records.Get(id); ok {
			err = work(ctx, record)
		}
	})
	return err
}

func (s *Service) heal(ctx context.Context, record nodestate.Record) error {
	transport := s.transport(record.Volume)
	switch raw, err := transport.Device(record.Volume); {
	// After a reboot there is no device, and the volume may have moved: only a stage may log in.
	case err != nil || raw == "":
		return err
	case record.Revoked:
		if up, _ := transport.Paths(record.Volume); up == 0 {
			return nil
		}
		return transport.Sever(ctx, record.Volume)
	}
	err := transport.Heal(ctx, record.Volume)
	if errors.Is(err, attach.ErrRevoked) {
		klog.InfoS("The array has taken a volume away: its device now fails all I/O", "volume", record.Volume.ID)
		s.markRevoked(&record)
		return nil
	}
	return err
}

// sweep undoes a stage that was abandoned, or that a reboot has emptied.
func (s *Service) sweep(ctx context.Context, record nodestate.Record) error {
	// The round's mount table may be older than a stage, so it is no ground for a teardown.
	st, err := s.observeNow(record)
	if err != nil || st.mounted || record.Recovering || st.top != "" && st.top.Claimed() {
		return err
	}
	klog.InfoS("Removing what is left of an unused volume", "volume", record.Volume.ID)
	return s.tearDown(ctx, record)
}

// trimAll takes one volume at a time, to keep the load on the array low.
func (s *Service) trimAll(ctx context.Context) {
	for _, record := range s.records.All() {
		if err := s.chore(ctx, record.Volume.ID, s.trim); err != nil && !errors.Is(err, context.Canceled) {
			klog.ErrorS(err, "Could not trim", "volume", record.Volume.ID)
		}
	}
}

func (s *Service) trim(ctx context.Context, record nodestate.Record) error {
	st, err := s.observeNow(record)
	if err != nil {
		return err
	}
	up, _ := s.transport(record.Volume).Paths(record.Volume)
	if up == 0 || record.Block || record.ReadOnly || record.Revoked || !st.staged() || st.failed(record) {
		return nil
	}
	return step(record.Volume.ID, "trim", func() error { return filesystem.Trim(ctx, st.mount.Path, st.mount.Number, st.top.Size()) })
}
