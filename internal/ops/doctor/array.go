package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/fleet/listing"
	"github.com/lunar-csi/lunar/pkg/array"
)

const (
	nearlyFullPercent = 85
	mostNames         = 5
)

var (
	mendCredentials = Fix{Text: "Put working credentials into the file, or the Secret, that the array's entry names, and check their rights."}
	mendConnection  = Fix{Text: "Check the array's endpoint in the config, that the array is up, and the network to it. If it is only slow, raise --timeout."}
)

// examination checks one array.
type examination struct {
	*fleet.Array
	// host returns this host's checks, or nothing if it is no node.
	host func() []Check
}

func (e examination) run(ctx context.Context) []Check {
	var watch connectionWatch
	err := e.VerifyNow(watch.on(ctx))
	checks := watch.checks(err == nil)
	switch {
	case errors.Is(err, fleet.ErrLost):
		return []Check{warn(Fix{Text: "Once it can no longer return, remove its entry from the config."}, "%v", err).named("lost")}
	case errors.Is(err, fleet.ErrWrongArray):
		return append(checks, fail(Fix{Text: "Point the entry at the array that holds its volumes."}, "%v", err).named("serial"))
	case errors.Is(err, array.ErrDenied):
		return append(checks, fail(mendCredentials, "%v", err).named("credentials"))
	case err != nil && len(checks) > 0 && checks[0].Status == Failed:
		return checks
	case err != nil:
		return append(checks, fail(mendConnection, "%v", err).named("connection"))
	}
	checks = append(checks, pass("accepted").named("credentials"))
	// Side by side, so that one step that hangs does not use up the others' time.
	steps := []func(context.Context) []Check{e.describe, e.space, e.health, e.access}
	found := wait.All(steps, func(step func(context.Context) []Check) []Check { return step(ctx) })
	return append(checks, slices.Concat(found...)...)
}

func callFailed(name string, err error) []Check {
	fix := mendConnection
	if errors.Is(err, array.ErrDenied) {
		fix = mendCredentials
	} else if errors.Is(err, array.ErrInvalid) || errors.Is(err, array.ErrNotFound) {
		fix = Fix{Text: "Correct the array's entry in the config, or make on the array what it names."}
	}
	return []Check{fail(fix, "%v", err).named(name)}
}

func (e examination) describe(ctx context.Context) []Check {
	describer, ok := e.Backend.(array.Describer)
	if !ok {
		return nil
	}
	description, err := describer.Describe(ctx)
	if errors.Is(err, array.ErrUnsupported) {
		return []Check{fail(Fix{Text: "Run a version of the array's software that Lunar supports."}, "%v", err).named("version")}
	} else if err != nil {
		return callFailed("settings", err)
	}
	version := pass("%s", strings.TrimSpace(description.Product+" "+description.Version)).named("version")
	return append([]Check{version}, e.portals(ctx, description.Portals)...)
}

func (e examination) space(ctx context.Context) []Check {
	reporter, ok := e.Backend.(array.CapacityReporter)
	if !ok {
		return nil
	}
	c, err := reporter.Capacity(ctx, nil)
	if err != nil {
		return callFailed("space", err)
	}
	check := pass("room for %s of new volumes", report.Bytes(c.AvailableBytes)).named("space")
	if c.TotalBytes > 0 {
		check.Detail += fmt.Sprintf("; %s of %s used", report.Bytes(c.UsedBytes), report.Bytes(c.TotalBytes))
	}
	grow := Fix{Text: "Grow the pool, or delete volumes or snapshots. csi-driver volumes lists them."}
	if c.AvailableBytes < max(e.Backend.Traits().MinSize, 1) {
		check.Status, check.Fix = Failed, grow
	} else if c.TotalBytes > 0 && 100*float64(c.UsedBytes) >= nearlyFullPercent*float64(c.TotalBytes) {
		check.Status, check.Fix = Warning, grow
	}
	return []Check{check}
}

func (e examination) health(ctx context.Context) (checks []Check) {
	reporter, ok := e.Backend.(array.HealthReporter)
	if !ok {
		return nil
	}
	findings, err := reporter.Health(ctx)
	if err != nil {
		return callFailed("health", err)
	}
	if len(findings) == 0 {
		return []Check{pass("the array reports no fault").named("health")}
	}
	for _, finding := range findings {
		outcome := fail
		if finding.Severity == array.Degraded {
			outcome = warn
		}
		checks = append(checks, outcome(Fix{Text: "Mend this on the array."}, "%s: %s", finding.Reason, finding.Message).named("health"))
	}
	return checks
}

func (e examination) access(ctx context.Context) []Check {
	volumes, err := listing.All(ctx, e.Backend.List)
	var open []string
	for _, volume := range volumes {
		if slices.ContainsFunc(volume.Grants, func(g array.Grant) bool { return g.Host.IQN == array.AnyInitiator }) {
			open = append(open, volume.Name)
		}
	}
	switch {
	case len(open) > 0:
		if more := len(open) - mostNames; more > 0 {
			open = append(open[:mostNames], fmt.Sprintf("and %d more", more))
		}
		fix := Fix{Text: "Remove that access on the array. Lunar never gives it, and cannot fence a node from such a volume."}
		return []Check{fail(fix, "open to every initiator: %s", strings.Join(open, ", ")).named("access")}
	case err != nil:
		return callFailed("access", err)
	}
	return []Check{pass("no volume is open to every initiator (%d looked at)", len(volumes)).named("access")}
}
