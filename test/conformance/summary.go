package conformance

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Summary returns the counts, the reasons for skips and the failures, as Markdown.
func (r *Results) Summary(cases []Case) string {
	outcomes := map[Outcome]int{}
	reasons, drivers := map[string]int{}, map[string]int{}
	var troubles strings.Builder
	for _, c := range cases {
		result := r.Latest(c)
		outcomes[result.Outcome]++
		switch result.Outcome {
		case Skipped:
			reasons[result.Reason]++
		case Passed:
			drivers[result.Driver]++
		case Failed:
			reason, _, _ := strings.Cut(result.Reason, "\n")
			fmt.Fprintf(&troubles, "- Failed: %s\n  %.300s\n  %s\n", c, reason, result.Log)
		}
		if result.Outcome != Failed && r.everFailed(c) {
			fmt.Fprintf(&troubles, "- Failed in an earlier run: %s\n", c)
		}
	}
	counts := fmt.Sprintf("Of %d cases, %d passed, %d failed, %d were skipped by upstream and %d have not run.\n",
		len(cases), outcomes[Passed], outcomes[Failed], outcomes[Skipped], outcomes[NotRun])
	parts := []string{counts, table("Passed", "Driver's version", drivers), table("Skipped", "Upstream's reason", reasons), troubles.String()}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "\n")
}

// table lists the most frequent first.
func table(countHeading, heading string, counts map[string]int) string {
	if len(counts) == 0 {
		return ""
	}
	keys := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	text := fmt.Sprintf("| %s | %s |\n|---|---|\n", countHeading, heading)
	for _, key := range keys {
		text += fmt.Sprintf("| %d | %s |\n", counts[key], key)
	}
	return text
}
