package array

import (
	"errors"
	"fmt"
)

// The kinds of failure that a back end reports, to be matched with errors.Is. Each but ErrUnavailable
// promises that the call changed nothing. An error of no kind is treated as ErrUnavailable.
var (
	// ErrNotFound comes only from the array saying so: never from a time-out or a refusal.
	ErrNotFound = errors.New("not found")
	ErrExists   = errors.New("already exists")
	ErrNoSpace  = errors.New("no space")
	ErrInUse    = errors.New("in use")
	// ErrHasDependents is a delete that snapshots or clones stand in the way of.
	ErrHasDependents = errors.New("has dependents")
	// ErrLimit is a count that is used up, such as of volumes or LUNs.
	ErrLimit       = errors.New("limit reached")
	ErrDenied      = errors.New("access denied")
	ErrInvalid     = errors.New("invalid request")
	ErrUnsupported = errors.New("not supported")
	// ErrUnavailable is an outage, or a change whose outcome is unknown.
	ErrUnavailable = errors.New("unavailable")
)

// Errorf formats an error that matches kind, without adding the kind's own words to the message.
func Errorf(kind error, format string, args ...any) error {
	return &kindError{kind: kind, cause: fmt.Errorf(format, args...)}
}

type kindError struct{ kind, cause error }

func (e *kindError) Error() string   { return e.cause.Error() }
func (e *kindError) Unwrap() []error { return []error{e.kind, e.cause} }
