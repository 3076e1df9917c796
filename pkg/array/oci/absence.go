package oci

import (
	"errors"
	"fmt"

	"github.com/lunar-csi/lunar/pkg/array"
)

// errNoTrace is a volume or a backup that is either long gone, or in a compartment that may not be read.
var errNoTrace = errors.New("was deleted, or moved to a compartment that Lunar cannot read")

// absent explains what shows nowhere, by the outcome of a listing in the tenancy. Every compartment inherits
// the right to that, so nothing is hidden from whoever has it.
func absent(subject, resourceType string, listErr error) error {
	switch {
	case listErr == nil:
		return array.Errorf(array.ErrNotFound, "%s does not exist", subject)
	case hidden(listErr):
		return array.Errorf(array.ErrDenied, `%s %w: to tell which, a policy must allow "inspect %s in tenancy"`, subject, errNoTrace, resourceType)
	}
	return fmt.Errorf("look for %s in the tenancy: %w", subject, listErr)
}
