package agent

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/lunar-csi/lunar/internal/agent/pool"
	"github.com/lunar-csi/lunar/internal/agent/wire"
	"github.com/lunar-csi/lunar/pkg/array"
)

// The used shares of a pool's data or metadata at which it warns, and at which it takes nothing new.
const (
	nearlyFull = 0.85
	full       = 0.95
)

// space is a pool's usage, with the bound on the sum of the volumes' sizes.
type space struct {
	pool.Usage
	limit int64
	// refusal is set while real space is too low for anything new.
	refusal error
}

func (s space) dataUsed() float64 { return float64(s.UsedBytes) / float64(max(s.TotalBytes, 1)) }

func (s space) fullness() float64 { return max(s.dataUsed(), s.MetadataUsed) }

func (s space) String() string {
	if s.MetadataUsed > s.dataUsed() {
		return fmt.Sprintf("the thin pool's metadata is %.0f%% full: grow it with lvextend --poolmetadatasize", 100*s.MetadataUsed)
	}
	return fmt.Sprintf("the pool is %.0f%% full: grow it, or delete volumes or snapshots", 100*s.dataUsed())
}

func (a *Agent) space(ctx context.Context) (space, error) {
	if capacity := a.options.FixedCapacity; capacity > 0 {
		return space{Usage: pool.Usage{TotalBytes: capacity, UsedBytes: a.state.committedBytes()}, limit: capacity}, nil
	}
	usage, err := a.pool.Usage(ctx)
	s := space{Usage: usage, limit: int64(float64(usage.TotalBytes) * a.options.Overcommit)}
	if s.fullness() >= full {
		s.refusal = array.Errorf(array.ErrNoSpace, "%s", s)
	} else if s.Fault != "" {
		s.refusal = array.Errorf(array.ErrUnavailable, "the pool takes no changes: %s", s.Fault)
	}
	return s, err
}

// reserve sets room aside for a change that is about to begin.
func (a *Agent) reserve(ctx context.Context, size int64) (unreserve func(), err error) {
	s, err := a.space(ctx)
	switch {
	case ctx.Err() != nil:
		return nil, callerGone(ctx.Err())
	case err != nil:
		return nil, err
	case s.refusal != nil:
		return nil, s.refusal
	}
	unreserve, ok := a.state.reserve(size, s.limit)
	if !ok {
		return nil, array.Errorf(array.ErrNoSpace, "it needs %d MiB, and the array has %d MiB of its %d MiB left to give: "+
			"grow the pool or delete volumes", size>>20, a.available(s)>>20, s.limit>>20)
	}
	return unreserve, nil
}

func (a *Agent) available(s space) int64 {
	if s.refusal != nil {
		return 0
	}
	return max(s.limit-a.state.committedBytes(), 0) / wire.SizeUnit * wire.SizeUnit
}

func (a *Agent) capacity(ctx context.Context, _ string) (wire.Capacity, error) {
	s, err := a.space(ctx)
	return wire.Capacity{AvailableBytes: a.available(s), TotalBytes: s.TotalBytes, UsedBytes: s.UsedBytes}, err
}

func finding(severity wire.Severity, reason, format string, args ...any) wire.Finding {
	return wire.Finding{Severity: severity, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// sharedFindings are those that touch every volume.
func (a *Agent) sharedFindings(ctx context.Context) []wire.Finding {
	findings := append([]wire.Finding{}, a.target.Health()...)
	if a.options.HostFindings != nil {
		findings = append(findings, a.options.HostFindings()...)
	}
	s, err := a.space(ctx)
	if err != nil {
		return append(findings, finding(wire.Inaccessible, "PoolFailed", "%v", err))
	}
	if s.Fault != "" {
		findings = append(findings, finding(wire.Inaccessible, "PoolFailed", "the pool takes no changes: %s", s.Fault))
	}
	if s.fullness() >= full {
		findings = append(findings, finding(wire.Degraded, "PoolFull", "%s", s))
	} else if s.fullness() >= nearlyFull {
		findings = append(findings, finding(wire.Degraded, "PoolNearlyFull", "%s", s))
	}
	return findings
}

func (a *Agent) health(ctx context.Context, _ string) (wire.Health, error) {
	findings := a.sharedFindings(ctx)
	if a.stale != nil {
		findings = append(findings, finding(wire.Inaccessible, "StateStale", "%v", a.stale))
	}
	for _, name := range slices.Sorted(maps.Keys(a.state.damaged)) {
		findings = append(findings, finding(wire.Degraded, "StateDamaged", "%v", a.state.damaged[name]))
	}
	if err := a.recorder.lagging.Load(); err != nil {
		findings = append(findings, finding(wire.Degraded, "StateNotWritten",
			"some records are only in the pool: make room in %s, and they are copied there: %v", a.options.StateDir, *err))
	}
	if a.noLedger != nil {
		findings = append(findings, finding(wire.Degraded, "LedgerMissing",
			"the records are only in %s: make room in the pool, and restart the agent: %v", a.options.StateDir, a.noLedger))
	}
	return wire.Health{Findings: findings}, ctx.Err()
}

func (a *Agent) volumeHealth(ctx context.Context, handle string) (wire.Health, error) {
	findings := a.sharedFindings(ctx)
	if a.stale != nil {
		// Its export may well be working.
		return wire.Health{Volume: handle, Findings: append(findings, finding(wire.Degraded, "StateStale", "%v", a.stale))}, ctx.Err()
	}
	own, err := a.ownFindings(handle)
	if err != nil {
		return wire.Health{}, err
	}
	return wire.Health{Volume: handle, Findings: append(findings, own...)}, ctx.Err()
}

// ownFindings are those that touch one volume alone.
func (a *Agent) ownFindings(handle string) (findings []wire.Finding, err error) {
	// A volume that is being changed may rightly lack an export for the moment.
	unlock, idle := a.locks.TryLock(handle)
	if idle {
		defer unlock()
	}
	volume, err := a.state.ready(wire.KindVolume, handle)
	if err != nil {
		return nil, err
	}
	if _, err := a.pool.Check(handle); err != nil {
		findings = append(findings, finding(wire.DataLoss, "BackingStoreMissing",
			"the content of volume %s is not in the pool: bring it back, then restart the agent: %v", volume.Name, err))
	}
	if prover, ok := a.target.(Prover); ok && volume.granted() {
		if err := prover.Recheck(handle); err != nil {
			findings = append(findings, finding(wire.Degraded, "WritesNotDurable",
				"a power cut could lose writes to volume %s: restart the agent: %v", volume.Name, err))
		}
	}
	for _, g := range volume.Grants {
		if idle && !g.Revoking && !a.target.Exported(volume.export(g)) {
			findings = append(findings, finding(wire.Inaccessible, "ExportMissing",
				"volume %s is granted to %s but not exported: restart the agent, and read its log", volume.Name, holder(g.Grant)))
		}
	}
	return findings, nil
}
