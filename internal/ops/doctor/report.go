package doctor

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/lunar-csi/lunar/internal/base/report"
	"github.com/lunar-csi/lunar/internal/fleet"
)

const reportVersion = 1

// Report is what doctor prints.
type Report struct {
	Version int `json:"version"`
	// Passed tells that no check failed. There may be warnings.
	Passed bool    `json:"passed"`
	Host   []Check `json:"host,omitempty"`
	// Config is set if the config could not be used.
	Config *Check `json:"config,omitempty"`
	Arrays []Part `json:"arrays,omitempty"`
	// Cluster holds the checks of the controller and the PersistentVolumes.
	Cluster []Check `json:"cluster,omitempty"`
	Nodes   []Part  `json:"nodes,omitempty"`
}

// Part holds the checks of one array, or of one of a cluster's nodes.
type Part struct {
	Name   string  `json:"name"`
	Checks []Check `json:"checks"`
}

// Options say what to check.
type Options struct {
	// Host is nil on a machine that attaches no volumes, and so need not reach any portal.
	Host   *HostOptions
	Arrays []*fleet.Array
	// ConfigError is why there are no arrays to check.
	ConfigError error
}

// Run checks the host and all arrays side by side. What has not answered when the context ends has failed.
func Run(ctx context.Context, options Options) Report {
	r := Report{Arrays: make([]Part, len(options.Arrays))}
	var wg sync.WaitGroup
	host := sync.OnceValue(func() []Check {
		if options.Host == nil {
			return nil
		}
		return Host(ctx, *options.Host)
	})
	for i, a := range options.Arrays {
		wg.Go(func() { r.Arrays[i] = Part{Name: a.Name, Checks: examination{a, host}.run(ctx)} })
	}
	r.Host = host()
	wg.Wait()
	if options.ConfigError != nil {
		r.Config = new(fail(Fix{Text: "Correct the config. Until then, no array can be checked."}, "%v", options.ConfigError).named("config"))
	}
	return r.Judged()
}

// Judged returns the report with its version, and with Passed set from the checks that it has now.
func (r Report) Judged() Report {
	r.Version, r.Passed = reportVersion, r.Count(Failed) == 0
	return r
}

type section struct {
	title  string
	checks []Check
	// brief gives the checks that passed one line in all.
	brief bool
}

func (r Report) sections() []section {
	sections := []section{{title: "This host", checks: r.Host}}
	if r.Config != nil {
		sections = append(sections, section{title: "The config", checks: []Check{*r.Config}})
	}
	for _, a := range r.Arrays {
		sections = append(sections, section{title: "Array " + a.Name, checks: a.Checks})
	}
	sections = append(sections, section{title: "The cluster", checks: r.Cluster})
	for _, node := range r.Nodes {
		sections = append(sections, section{title: "Node " + node.Name, checks: node.Checks, brief: true})
	}
	return slices.DeleteFunc(sections, func(s section) bool { return len(s.checks) == 0 })
}

// Count returns how many checks had this outcome.
func (r Report) Count(status Status) (count int) {
	for _, s := range r.sections() {
		for _, check := range s.checks {
			if check.Status == status {
				count++
			}
		}
	}
	return count
}

// Print writes the report for people.
func (r Report) Print(out io.Writer) {
	printer := report.NewPrinter(out)
	for _, s := range r.sections() {
		printer.Line(report.Strong, "%s", s.title)
		var rows [][]report.Cell
		for _, check := range s.shown() {
			rows = append(rows, check.rows()...)
		}
		printer.Table(rows)
		printer.Line(report.Plain, "")
	}
	printer.Line(report.Plain, "Checks: %d ok, %d with a warning, %d failed.", r.Count(OK), r.Count(Warning), r.Count(Failed))
}

func (s section) shown() []Check {
	if !s.brief {
		return s.checks
	}
	var passed []string
	var findings []Check
	for _, check := range s.checks {
		if check.Status == OK {
			passed = append(passed, check.Name)
		} else {
			findings = append(findings, check)
		}
	}
	if len(passed) == 0 {
		return findings
	}
	return append(findings, pass("%s", strings.Join(slices.Compact(passed), ", ")).named("passed"))
}

func (c Check) rows() [][]report.Cell {
	tone := map[Status]report.Tone{OK: report.Good, Warning: report.Warning, Failed: report.Bad}[c.Status]
	rows := [][]report.Cell{{{Text: "  " + string(c.Status), Tone: tone}, {Text: c.Name}, {Text: c.Detail}}}
	add := func(label, text string) {
		if text != "" {
			rows = append(rows, report.Row(report.Plain, "", "", label+text))
		}
	}
	add("Fix: ", c.Fix.Text)
	if line := c.Fix.OnlyCommand(); line != "" {
		add("  ", line)
	} else {
		add("  Debian:  ", c.Fix.Debian)
		add("  Red Hat: ", c.Fix.RedHat)
	}
	return rows
}
