package node

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
	"github.com/lunar-csi/lunar/internal/host/iscsi"
	"github.com/lunar-csi/lunar/internal/host/mounts"
	"github.com/lunar-csi/lunar/internal/host/multipath"
	"github.com/lunar-csi/lunar/internal/host/systemd"
	"github.com/lunar-csi/lunar/pkg/array"
)

const (
	// The mock array wants an initiator name too, on hosts that have none.
	loopInitiator = "iqn.2026-01.csi.lunar:loop"
	// hostInterval spaces the looks at an unprepared host, and at the mounts that systemd must know of.
	hostInterval = 5 * time.Second
)

// These are variables so that tests can stand in for open-iscsi.
var (
	hostInitiator = iscsi.EnsureHostName
	findISCSIAdm  = iscsi.Describe
)

// preparation tells whether the host has what it takes to attach a volume.
type preparation struct {
	// done is closed once id is set, and lack is the reason until then.
	done chan struct{}
	id   string
	lack atomic.Pointer[error]
}

// Prepared is closed once the node takes volumes. Only with [Config.AwaitHost] can that be after [New].
func (s *Service) Prepared() <-chan struct{} { return s.host.done }

// Unprepared returns what the host lacks, or nil once the node takes volumes.
func (s *Service) Unprepared() error {
	select {
	case <-s.host.done:
		return nil
	default:
		return refuse("the host is not prepared for iSCSI: %w", *s.host.lack.Load())
	}
}

// HasVolumes reports whether any volume is staged here, or was before a reboot.
func (s *Service) HasVolumes() bool { return len(s.records.All()) > 0 }

// examineHost makes the node take volumes, or notes why it cannot.
func (s *Service) examineHost(ctx context.Context) error {
	name, err := s.findInitiator(ctx)
	if err == nil {
		s.host.id, err = s.config.nodeID(name)
	}
	if err != nil {
		s.host.lack.Store(&err)
		return err
	}
	s.iscsi.SetInitiator(name)
	close(s.host.done)
	return nil
}

func (s *Service) findInitiator(ctx context.Context) (string, error) {
	if s.config.Initiator != "" {
		return s.config.Initiator, nil
	}
	if s.config.AllowLoop {
		if name, err := iscsi.HostName(); err == nil {
			return name, nil
		}
		return loopInitiator, nil
	}
	path, err := findISCSIAdm()
	// Volumes that are here already can be unmounted without it.
	if err != nil && !s.HasVolumes() {
		return "", err
	}
	name, err := hostInitiator(ctx)
	if err == nil {
		klog.InfoS("Found the host's iSCSI initiator", "initiator", name, "iscsiadm", path)
	}
	return name, err
}

func (c Config) nodeID(initiator string) (string, error) {
	id := ids.NodeID(array.Host{Name: c.Name, IQN: initiator, InstanceID: c.InstanceID})
	host, err := ids.ParseNodeID(id)
	if err != nil {
		return "", fmt.Errorf("%w: check --node-name and --initiator", err)
	}
	if host.Name != c.Name || host.IQN != initiator {
		return "", fmt.Errorf("node ID %q is ambiguous: --node-name and --initiator cannot hold a semicolon", id)
	}
	return id, nil
}

// awaitHost returns once the node takes volumes, or with the context's error.
func (s *Service) awaitHost(ctx context.Context) error {
	for s.Unprepared() != nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(hostInterval):
		}
		// multipath-tools may have come with open-iscsi.
		if s.examineHost(ctx) == nil {
			s.PrepareHost(ctx)
		}
	}
	return nil
}

// PrepareHost installs Lunar's multipath settings, if the config asks for that.
func (s *Service) PrepareHost(ctx context.Context) {
	if s.config.MultipathDropIn {
		if err := multipath.InstallDropIn(ctx); err != nil {
			klog.ErrorS(err, "Could not install the multipath settings: the host's own decide how long an outage is survived")
		}
	}
}

// prepareForShutdown has the host's systemd write the volumes back and unmount them while their array can still be reached.
func (s *Service) prepareForShutdown(ctx context.Context) {
	root := hostexec.HostRoot()
	if !systemd.Running(root) {
		return
	}
	table, err := mounts.Read()
	if err == nil {
		err = table.MarkAsNetwork(root, s.stagedFilesystems(table))
	}
	if s.HasVolumes() {
		err = errors.Join(err, systemd.FlushAtShutdown(ctx, root))
	}
	if err != nil {
		klog.V(1).InfoS("For now, a shutdown without a drain may hang, or lose what is not synced", "err", err)
	}
}

func (s *Service) stagedFilesystems(table mounts.Table) (filesystems []mounts.Mount) {
	for _, record := range s.records.All() {
		if m, mounted := table.At(record.StagingPath); mounted && !record.Block && !m.Virtual() {
			filesystems = append(filesystems, m)
		}
	}
	return filesystems
}
