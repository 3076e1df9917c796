package lost

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/lunar-csi/lunar/internal/base/report"
)

func (p *plan) print(out *report.Printer) {
	out.Line(report.Strong, "Array %s, serial %s", p.names[0], cmp.Or(p.serial, "unknown"))
	if len(p.names) > 1 {
		out.Line(report.Warning, "It is also known as %s, and all of this holds for each of its names.", strings.Join(p.names[1:], ", "))
	}
	if p.declared() {
		out.Line(report.Warning, "It was declared lost at %s.", p.loss.Declared.UTC().Format(time.RFC3339))
	}
	if p.loss.GrantsRemain() {
		out.Line(report.Plain, "Its old grants are not revoked yet.")
	}
	if !p.loss.Revoked.IsZero() {
		out.Line(report.Plain, "It has returned since, and its old grants were revoked at %s.", p.loss.Revoked.UTC().Format(time.RFC3339))
	}
	out.Line(report.Plain, "")
	p.printHoldings(out)
	out.Line(report.Plain, "")
	p.printConsequences(out)
	out.Line(report.Plain, "")
}

func (p *plan) printHoldings(out *report.Printer) {
	out.Line(report.Strong, "Given up: volumes %d, snapshots %d", len(p.volumes), len(p.snapshots))
	rows := [][]report.Cell{report.Row(report.Faint, "  VOLUME", "SIZE", "CLAIM", "ATTACHED TO", "PODS")}
	for _, v := range p.volumes {
		claim := "-"
		if v.claim != nil {
			claim = v.claim.Namespace + "/" + v.claim.Name
		}
		var nodes []string
		for _, a := range v.attachments {
			nodes = append(nodes, a.node)
		}
		rows = append(rows, report.Row(report.Plain, "  "+v.name, v.size, claim, listOr(nodes, "-"), listOr(v.pods, "-")))
	}
	if len(p.volumes) > 0 {
		out.Table(rows)
	}
	for _, snapshot := range p.snapshots {
		out.Line(report.Plain, "  %s", snapshot)
	}
}

func (p *plan) printConsequences(out *report.Printer) {
	out.Line(report.Strong, "Declaring it lost cannot be undone:")
	item := func(format string, args ...any) { out.Line(report.Plain, "  - "+format, args...) }
	item("The name is retired. No volume is made, attached, copied or grown under it again.")
	item("I/O that waits for the array fails, and writes that had not reached it are gone.")
	item("Its attachments, volumes and snapshots can be deleted without the array. This command deletes none.")
	item("That is no fence, so failover moves no pod that has one of its volumes.")
	item("New claims of a class without the parameter array go to the other arrays.")
	if len(p.classes) > 0 {
		item("New claims of a class that names it are refused: %s.", strings.Join(p.classes, ", "))
	}
	if p.serial == "" {
		item("Its serial is unknown, so Lunar could not recognize it if it returned: revoke its grants yourself then.")
	} else {
		item("If it returns at an address in the config, this cluster's grants on it are revoked. Its data is kept.")
	}
}

func (p *plan) printWays(out *report.Printer) {
	out.Line(report.Strong, "Trying its API (%s) and its portals (%s)...", strings.Join(p.ways.APIs, ", "), listOr(p.ways.Portals, "none is known"))
}

func printTestimony(out *report.Printer, heard []testimony) {
	var rows [][]report.Cell
	for _, t := range heard {
		add := func(tone report.Tone, word string, details ...string) {
			for _, detail := range details {
				rows = append(rows, []report.Cell{{Text: "  " + t.witness}, {Text: word, Tone: tone}, {Text: detail}})
			}
		}
		add(report.Bad, "alive", t.life...)
		add(report.Warning, "unsure", t.doubts...)
		if t.off != "" {
			add(report.Warning, "not asked", t.off+", so it is taken to be off")
		} else if len(t.life)+len(t.doubts) == 0 {
			add(report.Good, "silent", "no answer, and no live path")
		}
	}
	out.Table(rows)
	out.Line(report.Plain, "")
}

func (p *plan) printNextSteps(out *report.Printer) {
	if slices.ContainsFunc(p.volumes, func(v *volume) bool { return v.claim != nil }) {
		out.Line(report.Plain, "Next, delete the pods and the claims above, and restore them from a backup.")
	}
	if p.configured {
		out.Line(report.Plain, "Keep its entry in the config for as long as it may return: only through that are its old grants revoked.")
	}
}

func listOr(items []string, none string) string { return cmp.Or(strings.Join(items, ", "), none) }
