package inspect

import "github.com/lunar-csi/lunar/internal/ops/doctor"

// HostChecksRequest asks a node for doctor's checks.
type HostChecksRequest struct {
	Routes []doctor.Route `json:"routes,omitempty"`
}

// HostChecks is the answer to a [HostChecksRequest]. A controller answers with a [doctor.Report].
type HostChecks struct {
	Checks []doctor.Check `json:"checks"`
}
