package kit

import (
	"encoding/json"
	"fmt"

	"github.com/lunar-csi/lunar/pkg/array"
)

// Backend is what each of the vendors' back ends can do.
type Backend interface {
	array.Array
	array.CapacityReporter
	array.Cloner
	array.ConnectionReporter
	array.Describer
	array.Expander
	array.HealthReporter
	array.Importer
	array.Snapshotter
	array.TargetLocator
}

// JSON encodes a note that is to be stored. Structs of strings, numbers and flags always encode.
func JSON(note any) string {
	data, _ := json.Marshal(note)
	return string(data)
}

// NearlyFull is the share of a pool from which its use is a finding.
const NearlyFull = 0.9

// Findings collects what is wrong.
type Findings []array.Finding

// AddIf adds a finding if it applies.
func (f *Findings) AddIf(applies bool, severity array.Severity, reason, format string, args ...any) {
	if applies {
		*f = append(*f, array.Finding{Severity: severity, Reason: reason, Message: fmt.Sprintf(format, args...)})
	}
}
