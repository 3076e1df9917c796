package observe

import (
	"cmp"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lunar-csi/lunar/internal/agent"
	"github.com/lunar-csi/lunar/internal/agent/wire"
	"github.com/lunar-csi/lunar/internal/base/report"
)

// PrintStatus takes the pool's description from the caller, since the agent does not know where its pool is.
func PrintStatus(out io.Writer, pool string, overview agent.Overview) {
	p, space := report.NewPrinter(out), overview.Capacity
	p.Line(report.Plain, "Array %s, served by array-agent %s", overview.Serial, overview.Version)
	p.Line(report.Plain, "Pool: %s", pool)
	if space.TotalBytes > 0 {
		p.Line(report.Plain, "Space: %s of %s used (%d%%), and %s left to give to new volumes", report.Bytes(space.UsedBytes),
			report.Bytes(space.TotalBytes), 100*space.UsedBytes/space.TotalBytes, report.Bytes(space.AvailableBytes))
	}
	p.Line(report.Plain, "Volumes: %d, snapshots: %d", len(overview.Volumes), overview.Snapshots)

	for _, rows := range [][][]report.Cell{volumeRows(overview.Volumes), sessionRows(overview.Volumes)} {
		if len(rows) > 1 {
			p.Line(report.Plain, "")
			p.Table(rows)
		}
	}
	PrintFindings(p, allFindings(overview))
}

// PrintFindings ends a status.
func PrintFindings(p *report.Printer, findings []wire.Finding) {
	p.Line(report.Plain, "")
	if len(findings) == 0 {
		p.Line(report.Good, "No findings.")
		return
	}
	p.Table(findingRows(findings))
}

func orDash(text string) string { return cmp.Or(text, "-") }

func volumeRows(volumes []agent.VolumeOverview) [][]report.Cell {
	rows := [][]report.Cell{report.Row(report.Strong, "VOLUME", "CLAIM", "SIZE", "USED", "NODES", "DATA PATH")}
	for _, v := range volumes {
		var nodes []string
		for _, g := range v.Grants {
			nodes = append(nodes, cmp.Or(g.Node, g.IQN))
		}
		claim := v.Name
		if v.Labels.ClaimName != "" {
			claim = v.Labels.ClaimNamespace + "/" + v.Labels.ClaimName
		}
		rows = append(rows, report.Row(report.Plain, v.Handle, claim, report.Bytes(v.SizeBytes), report.Bytes(v.UsedBytes),
			orDash(strings.Join(nodes, ",")), describePath(v.Path)))
	}
	return rows
}

func describePath(path agent.DataPath) string {
	text := orDash(string(path.Backstore))
	if path.Device != "" {
		text += " on " + path.Device
	}
	if path.Reason != "" {
		text += ": " + path.Reason
	}
	return text
}

// sessionRows has one row for each initiator and target that a grant joins.
func sessionRows(volumes []agent.VolumeOverview) [][]report.Cell {
	counts := map[agent.Link]int{}
	for _, v := range volumes {
		for _, link := range v.Path.Links {
			counts[link]++
		}
	}
	links := slices.SortedFunc(maps.Keys(counts), func(a, b agent.Link) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.IQN, b.IQN), cmp.Compare(a.Target, b.Target))
	})
	rows := [][]report.Cell{report.Row(report.Strong, "NODE", "INITIATOR", "TARGET", "VOLUMES", "SESSION")}
	for _, link := range links {
		tone, session := report.Warning, "not logged in"
		if link.LoggedIn {
			tone, session = report.Plain, "logged in"
		}
		rows = append(rows, report.Row(tone, orDash(link.Node), link.IQN, link.Target, strconv.Itoa(counts[link]), session))
	}
	return rows
}

func allFindings(overview agent.Overview) []wire.Finding {
	all := slices.Clone(overview.Findings)
	for _, v := range overview.Volumes {
		all = append(all, v.Findings...)
	}
	return all
}

func findingRows(findings []wire.Finding) [][]report.Cell {
	rows := [][]report.Cell{report.Row(report.Strong, "FINDING", "SEVERITY", "MESSAGE")}
	for _, finding := range findings {
		tone := report.Bad
		if finding.Severity == wire.Degraded {
			tone = report.Warning
		}
		rows = append(rows, report.Row(tone, finding.Reason, string(finding.Severity), finding.Message))
	}
	return rows
}
