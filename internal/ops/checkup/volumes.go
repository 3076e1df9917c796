package checkup

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/ops/doctor"
	"github.com/lunar-csi/lunar/internal/ops/inventory"
)

const mostNames = 5

// Volumes checks that each PersistentVolume has its volume, by the context's deadline.
func Volumes(ctx context.Context, arrays *fleet.Fleet, api *rest.Config) []doctor.Check {
	deadline, _ := ctx.Deadline()
	return judgeVolumes(inventory.Take(ctx, arrays, api, time.Until(deadline)))
}

func judgeVolumes(found inventory.Report) (checks []doctor.Check) {
	if found.Kubernetes == "" {
		// The cluster's problem comes first.
		return []doctor.Check{{Name: "volumes", Status: doctor.Warning, Detail: found.Problems[0],
			Fix: doctor.Fix{Text: "Until then, nothing shows a PersistentVolume that has lost its volume."}}}
	}
	names := map[inventory.Reason][]string{}
	for _, m := range found.Missing {
		name := m.PersistentVolume
		if m.Claim != "" {
			name += " (" + m.Claim + ")"
		}
		names[m.Reason] = append(names[m.Reason], name)
	}
	for _, reason := range slices.Sorted(maps.Keys(names)) {
		shown := names[reason]
		if more := len(shown) - mostNames; more > 0 {
			shown = append(shown[:mostNames], fmt.Sprintf("and %d more, which csi-driver volumes lists", more))
		}
		checks = append(checks, doctor.Check{Name: "volumes", Status: doctor.Failed, Fix: doctor.Fix{Text: reason.Fix()},
			Detail: fmt.Sprintf("PersistentVolume %s: %s", strings.Join(shown, ", "), reason.Meaning())})
	}
	if len(checks) == 0 {
		return []doctor.Check{{Name: "volumes", Status: doctor.OK, Detail: "each PersistentVolume has its volume"}}
	}
	return checks
}
