package explain

import (
	"cmp"
	"io"
	"strings"

	"github.com/lunar-csi/lunar/internal/base/report"
)

const formatVersion = 1

// Status is the state of a link.
type Status string

// The statuses. A claim with an Unknown or a Broken link is not healthy.
const (
	OK Status = "ok"
	// Warning is a link that holds, with a flaw.
	Warning Status = "warning"
	Broken  Status = "broken"
	// Waiting is a link that is not made yet, through no fault of its own.
	Waiting Status = "waiting"
	// Unknown is a link that could not be examined.
	Unknown Status = "unknown"
	// Skipped is a link that only another driver can see.
	Skipped Status = "skipped"
)

// Report is the chain of one claim.
type Report struct {
	Version int    `json:"version"`
	Claim   string `json:"claim"`
	Healthy bool   `json:"healthy"`
	Summary string `json:"summary"`
	// Outage says on which nodes the volume is in use, and its I/O stalls or fails.
	Outage string `json:"outage,omitempty"`
	// Problem repeats the link that stops I/O, or else the first broken one, or else the first unknown one.
	Problem *Link  `json:"problem,omitempty"`
	Links   []Link `json:"links"`
}

// Link is one step on the way from the class to the mount.
type Link struct {
	Name string `json:"name"`
	// Node is set on the links that each node has for itself.
	Node   string `json:"node,omitempty"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	// Cause is the long form of Detail, where there is one.
	Cause    string    `json:"cause,omitempty"`
	Fix      string    `json:"fix,omitempty"`
	Commands []Command `json:"commands,omitempty"`

	// hearsay marks a verdict that rests on an event, and so yields to what is seen now.
	hearsay bool
	// stopsIO marks a link that, if broken, keeps I/O from a volume that is in use.
	stopsIO bool
}

// Command is a line for a shell.
type Command struct {
	// Node is where to run it as root. It is empty for a command that needs only kubectl.
	Node string `json:"node,omitempty"`
	Run  string `json:"run"`
}

var tones = map[Status]report.Tone{
	OK: report.Good, Warning: report.Warning, Broken: report.Bad, Waiting: report.Faint, Unknown: report.Warning, Skipped: report.Faint,
}

// Print writes the chain, and then what to do about its problem and its warnings.
func (r Report) Print(out io.Writer) {
	p := report.NewPrinter(out)
	if r.Outage != "" {
		p.Line(report.Bad, "%s", r.Outage)
		p.Line(report.Plain, "")
	}
	rows := [][]report.Cell{report.Row(report.Strong, "LINK", "NODE", "STATUS", "DETAIL")}
	for _, link := range r.Links {
		rows = append(rows, []report.Cell{{Text: link.Name}, {Text: link.Node}, {Text: string(link.Status), Tone: tones[link.Status]}, {Text: link.Detail}})
	}
	p.Table(rows)
	for _, link := range r.Links {
		if link.Status == Warning && link.Fix != "" {
			printAdvice(p, "Warning", link)
		}
	}
	switch {
	case r.Problem == nil:
	case r.Outage != "":
		printAdvice(p, "What stops the I/O", *r.Problem)
	case r.Problem.Status == Broken:
		printAdvice(p, "First broken link", *r.Problem)
	default:
		printAdvice(p, "First unknown link", *r.Problem)
	}
	if r.Healthy {
		p.Line(report.Plain, "")
		p.Line(report.Good, "%s", r.Summary)
	}
}

func printAdvice(p *report.Printer, heading string, link Link) {
	p.Line(report.Plain, "")
	p.Line(tones[link.Status], "%s: %s", heading, link.title())
	printWrapped(p, "Cause: ", link.cause())
	printWrapped(p, "Fix:   ", link.Fix)
	for _, command := range link.Commands {
		if command.Node != "" {
			p.Line(report.Strong, "         %s  # on %s", command.Run, command.Node)
		} else {
			p.Line(report.Strong, "         %s", command.Run)
		}
	}
}

func printWrapped(p *report.Printer, label, text string) {
	const width = 100
	line := ""
	for word := range strings.FieldsSeq(text) {
		if line != "" && len(label)+len(line)+len(word) >= width {
			p.Line(report.Plain, "%s%s", label, line)
			label, line = strings.Repeat(" ", len(label)), ""
		}
		line = strings.TrimPrefix(line+" "+word, " ")
	}
	p.Line(report.Plain, "%s%s", label, line)
}

func (l Link) title() string {
	if l.Node == "" {
		return l.Name
	}
	return l.Name + " on " + l.Node
}

func (l Link) cause() string { return cmp.Or(l.Cause, l.Detail) }
