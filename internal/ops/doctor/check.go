// Package doctor tells whether a host and its arrays are fit for Lunar, and how to mend them. It changes nothing.
package doctor

import "fmt"

// Status is a check's outcome.
type Status string

// The outcomes. After a Warning Lunar works, with a limit or a risk; after Failed it does not.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Failed  Status = "failed"
)

// Check is one thing that was looked at.
type Check struct {
	// Name is one stable word, fit for a metric's label. No two checks of a host share it.
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	// Fix is set unless the status is OK.
	Fix Fix `json:"fix,omitzero"`
}

// Fix says what to do. Where a command on the host does it, it is given for both families of distributions.
type Fix struct {
	Text   string `json:"text"`
	Debian string `json:"debian,omitempty"`
	RedHat string `json:"redHat,omitempty"`
	// Command is the one of those two that suits this host, if it is of either family.
	Command string `json:"command,omitempty"`
}

// OnlyCommand returns the command to run, unless there is none or it depends on an unknown distribution.
func (f Fix) OnlyCommand() string {
	if f.Debian == f.RedHat {
		return f.Debian
	}
	return f.Command
}

func command(text, line string) Fix { return Fix{Text: text, Debian: line, RedHat: line} }

func pass(format string, args ...any) Check {
	return Check{Status: OK, Detail: fmt.Sprintf(format, args...)}
}

func warn(fix Fix, format string, args ...any) Check {
	return Check{Status: Warning, Detail: fmt.Sprintf(format, args...), Fix: fix}
}

func fail(fix Fix, format string, args ...any) Check {
	return Check{Status: Failed, Detail: fmt.Sprintf(format, args...), Fix: fix}
}

func (c Check) named(name string) Check {
	c.Name = name
	return c
}

// The names of the checks that other commands tell apart.
const (
	CheckMultipathd  = "multipathd"
	CheckMultipath   = "multipath"
	CheckBlacklist   = "blacklist"
	CheckPropagation = "propagation"
	CheckPortal      = "portal"
)
