package monitoring

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/yaml"
)

const chartFiles = "../../deploy/kubernetes/chart/files/"

// Prometheus and the chart's PodMonitor add these to every series.
var targetLabels = []string{"instance", "node"}

var (
	sample      = regexp.MustCompile(`(?m)^(\w+)(\{.*\})? `)
	labelName   = regexp.MustCompile(`(\w+)(?:=~|!~|!=|=)"[^"]*"`)
	grouping    = regexp.MustCompile(`\b(?:by|on) \(([^)]*)\)`)
	notSelector = regexp.MustCompile(grouping.String() + `|\[[^]]*\]|\b(?:and|or|unless|sum|min|max|count)\b|\w+\(|\b[0-9.]+\b`)
	selector    = regexp.MustCompile(`(\w+)(\{[^}]*\})?`)
	placeholder = regexp.MustCompile(`\{\{ ?(?:\$labels\.)?(\w+) ?\}\}`)
)

// query is an expression, and the text that shows its labels.
type query struct{ expr, caption string }

func read(t *testing.T, path string) []byte {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}

func alertQueries(t *testing.T) (queries []query) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations struct{ Summary, Description string }
			}
		}
	}
	require.NoError(t, yaml.Unmarshal(read(t, chartFiles+"alerts.yaml"), &file))
	manual := string(read(t, "../../docs/using/monitoring.md"))
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			assert.NotEmpty(t, rule.Annotations.Description, "%s must say what to do", rule.Alert)
			assert.True(t, strings.Contains(manual, "`"+rule.Alert+"`"), "the manual lacks %s", rule.Alert)
			queries = append(queries, query{rule.Expr, rule.Annotations.Summary + rule.Annotations.Description})
		}
	}
	require.NotEmpty(t, queries)
	return queries
}

func dashboardQueries(t *testing.T) (queries []query) {
	var file struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	require.NoError(t, json.Unmarshal(read(t, chartFiles+"dashboard.json"), &file))
	for _, panel := range file.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, query{target.Expr, target.LegendFormat})
		}
	}
	require.NotEmpty(t, queries)
	return queries
}

func firstGroups(pattern *regexp.Regexp, text string) (found []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// unserved returns the metrics and labels of a query that are not among those served.
func unserved(q query, served map[string][]string) (missing []string) {
	available := slices.Clone(targetLabels)
	need := func(wanted, present []string) {
		missing = append(missing, slices.DeleteFunc(wanted, func(name string) bool { return slices.Contains(present, name) })...)
	}
	for _, match := range selector.FindAllStringSubmatch(notSelector.ReplaceAllString(q.expr, " "), -1) {
		need([]string{match[1]}, slices.Collect(maps.Keys(served)))
		need(firstGroups(labelName, match[2]), served[match[1]])
		available = append(available, served[match[1]]...)
	}
	var kept []string
	for _, list := range firstGroups(grouping, q.expr) {
		kept = append(kept, strings.Split(list, ", ")...)
	}
	need(firstGroups(placeholder, q.caption), kept)
	need(kept, available)
	return missing
}

func TestAMistakeInAQueryIsFound(t *testing.T) {
	q := query{`sum by (a, b) (rate(m{c="x", a!="y"}[5m])) > 0.5 or on (node) typo`, "{{a}} {{ $labels.d }}"}
	assert.ElementsMatch(t, []string{"b", "c", "d", "typo"}, unserved(q, map[string][]string{"m": {"a"}}))
}

func (r *rig) scrape(t require.TestingT) string {
	response, err := http.Get("http://" + r.address + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(body)
}

func (r *rig) events() (sent []string) {
	for _, action := range r.api.Actions() {
		if creation, ok := action.(clienttesting.CreateAction); ok {
			event := creation.GetObject().(*corev1.Event)
			sent = append(sent, event.InvolvedObject.Name+" "+event.Reason)
		}
	}
	return sent
}

func TestARunningDriver(t *testing.T) {
	r := newRig(t)
	r.breakThings()
	var page string
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Subset(t, r.events(), []string{"data FilesystemReadOnly", "data PoolNearlyFull", "lost PoolNearlyFull", "lost BackingStoreMissing"})
		page = r.scrape(t)
		assert.Contains(t, page, `lunar_lost_node_volumes{lost_node="n2",state="NodeLost"} 1`)
		assert.Contains(t, page, `lunar_backup_finding{claim="db",claim_namespace="shop",reason="BackupFailed"} 1`)
		assert.Contains(t, page, `lunar_node_host_check{check="iscsid",status="failed"} 1`)
	}, time.Minute, 50*time.Millisecond)
	for _, series := range []string{
		`lunar_array_call_duration_seconds_count{array="mock",call="Create",result="ok"}`,
		`lunar_array_call_duration_seconds_count{array="mock",call="Find",result="refused"}`,
		`lunar_array_call_duration_seconds_count{array="mock",call="Capacity",result="ok"}`,
		`lunar_node_step_duration_seconds_count{result="ok",step="format"}`,
	} {
		assert.True(t, strings.Contains(page, series), "%s is not served", series)
	}

	page += agentPage(t)
	served := map[string][]string{}
	for _, match := range sample.FindAllStringSubmatch(page, -1) {
		served[match[1]] = firstGroups(labelName, match[2])
	}
	for _, q := range append(alertQueries(t), dashboardQueries(t)...) {
		assert.Empty(t, unserved(q, served), q.expr)
	}
	documented := firstGroups(regexp.MustCompile("(?m)^\\| `(lunar_\\w+)`"), string(read(t, "../../docs/using/monitoring.md")))
	assert.ElementsMatch(t, documented, firstGroups(regexp.MustCompile(`# TYPE (lunar_\w+)`), page))
}
