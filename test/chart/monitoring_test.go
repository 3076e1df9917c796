package chart

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const monitoringValues = "--values=" + examplesDir + "values-monitoring.yaml"

// custom is an object of the Prometheus Operator.
type custom[Spec any] struct {
	metav1.PartialObjectMetadata
	Spec Spec `json:"spec"`
}

func TestEventsAndTheNodesRights(t *testing.T) {
	on := render(t, "")
	assert.True(t, *nodePod(t, on, "lunar-node").AutomountServiceAccountToken)
	assert.Equal(t, []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"persistentvolumes"}, Verbs: []string{"get"}},
		{APIGroups: []string{""}, Resources: []string{"events"}, Verbs: []string{"create"}},
	}, object[rbacv1.ClusterRole](t, on, "ClusterRole/lunar-node").Rules)

	off := render(t, "events: {enabled: false}")
	assert.False(t, *nodePod(t, off, "lunar-node").AutomountServiceAccountToken)
	assert.NotContains(t, off, "ClusterRole/lunar-node")

	for flag, rendered := range map[string]manifests{"--events=true": on, "--events=false": off} {
		assert.Contains(t, nodePod(t, rendered, "lunar-node").Containers[0].Args, flag)
		assert.Contains(t, controllerPod(t, rendered).Containers[0].Args, flag)
	}
}

func TestMonitoringIsOffByDefault(t *testing.T) {
	off, on := render(t, ""), render(t, "", monitoringValues)
	for _, key := range []string{"PodMonitor/lunar", "PrometheusRule/lunar", "ConfigMap/lunar-dashboard"} {
		assert.NotContains(t, off, key)
		assert.Contains(t, on, key)
	}
}

func TestPodMonitorFindsEveryPod(t *testing.T) {
	type spec struct {
		Selector            metav1.LabelSelector
		PodMetricsEndpoints []struct {
			Port, Path, Interval string
			Relabelings          []json.RawMessage
		}
	}
	rendered := render(t, "", monitoringValues)
	monitor := object[custom[spec]](t, rendered, "PodMonitor/lunar")
	assert.Equal(t, "prometheus", monitor.Labels["release"])
	endpoint := monitor.Spec.PodMetricsEndpoints[0]
	assert.Contains(t, string(endpoint.Relabelings[0]), `"targetLabel":"node"`)
	for _, pod := range []corev1.PodTemplateSpec{
		object[appsv1.Deployment](t, rendered, "Deployment/lunar-controller").Spec.Template,
		object[appsv1.DaemonSet](t, rendered, "DaemonSet/lunar-node").Spec.Template,
	} {
		assert.Subset(t, pod.Labels, monitor.Spec.Selector.MatchLabels)
		assert.Equal(t, endpoint.Port, pod.Spec.Containers[0].Ports[0].Name)
	}
}

// promtool runs a verb of promtool on one of the given files.
func promtool(t *testing.T, verb, file string, files map[string][]byte) {
	t.Helper()
	var complaint strings.Builder
	find := exec.CommandContext(t.Context(), "../../hack/tool.sh", "promtool")
	find.Stderr = &complaint
	path, err := find.Output()
	require.NoError(t, err, complaint.String())
	run := exec.CommandContext(t.Context(), strings.TrimSpace(string(path)), verb, "rules", file)
	run.Dir = t.TempDir()
	for name, content := range files {
		require.NoError(t, os.WriteFile(filepath.Join(run.Dir, name), content, 0o600))
	}
	output, err := run.CombinedOutput()
	require.NoError(t, err, string(output))
}

func TestAlertRules(t *testing.T) {
	rules := object[custom[json.RawMessage]](t, render(t, "", monitoringValues), "PrometheusRule/lunar").Spec
	cases, err := os.ReadFile("testdata/alerts_test.yaml")
	require.NoError(t, err)
	promtool(t, "test", "cases.yaml", map[string][]byte{"rules.json": rules, "cases.yaml": cases})

	alerts := regexp.MustCompile(`"alert":"(\w+)"`).FindAllSubmatch(rules, -1)
	require.NotEmpty(t, alerts)
	for _, alert := range alerts {
		assert.Contains(t, string(cases), "- alertname: "+string(alert[1])+"\n", "no case makes this alert fire")
	}
}

func TestDashboardQueriesParse(t *testing.T) {
	configMap := object[corev1.ConfigMap](t, render(t, "", monitoringValues), "ConfigMap/lunar-dashboard")
	assert.Equal(t, "1", configMap.Labels["grafana_dashboard"])
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(configMap.Data["lunar.json"]), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules += "  - record: query\n    expr: " + strings.ReplaceAll(target.Expr, "$__rate_interval", "5m") + "\n"
		}
	}
	promtool(t, "check", "rules.yaml", map[string][]byte{"rules.yaml": []byte(rules)})
}
