//go:build kubernetes

package kubernetes

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/lunar-csi/lunar/test/lab/kube"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

const (
	imageRepository = "localhost/lunar"
	imageTag        = "dev"

	// The node's setting is there to make this upgrade replace its pods too.
	capacityValues = `{capacityTracking: {enabled: true, pollInterval: 15s}, node: {trimInterval: 12h}}`
)

// baseValues suit node1 alone. The annotations restart an earlier run's pods, for the new image and arrays.
func (s *scene) baseValues() string {
	return fmt.Sprintf(`
image: {repository: %s, tag: %s, pullPolicy: Never}
sidecars: {registry: %s}
config: {cluster: lab, arrays: [%s]}
credentials: {san1: {existingSecret: lunar-san1}}
controller:
  chapSecrets: [{namespace: lunar, name: chap}]
  podAnnotations: &run {run: "%d"}
node: {podAnnotations: *run}
# With this the controller watches backups, and a scenario can change the schedule without restarting it.
backup: {schedule: "0 0 29 2 *"}
snapshots: {enabled: true}
storageClasses:
  - {name: lunar, parameters: {array: san1, minPaths: 2}}
  - {name: any-array}
  - {name: immediate, volumeBindingMode: Immediate, parameters: {array: san1}}
  - {name: small-array, volumeBindingMode: Immediate, parameters: {array: san2}}
  - {name: mistyped, volumeBindingMode: Immediate, parameters: {minPath: 2}}
`, imageRepository, imageTag, kube.SidecarRegistry, arrayEntry(s.large, ""), s.started.Unix())
}

// smallValues is the file that the small array's init wrote, as it is. The large array is entered by hand.
func (s *scene) smallValues() string {
	s.Helper()
	return s.small.Sh(s.T, `cat "$dir/config/values.yaml"`)
}

func arrayEntry(agent *rig.Agent, zone string) string {
	entry := fmt.Sprintf("name: %[1]s, type: linux, endpoint: %[2]q, caFile: /etc/lunar/%[1]s/ca.crt, tokenFile: /etc/lunar/%[1]s/token",
		agent.Name, agent.Endpoint)
	if zone != "" {
		entry += fmt.Sprintf(", topology: {%s: %s}", corev1.LabelTopologyZone, zone)
	}
	return "{" + entry + "}"
}

// poolValues tell the chart where node2's kubelet is.
func (s *scene) poolValues() string {
	return fmt.Sprintf("node: {pools: [{name: moved, label: %s, values: [%s], kubeletDir: %s}]}",
		corev1.LabelHostname, s.lab.Node2.Name, kube.KubeletDir(s.lab.Node2))
}

// installZones puts node1 and the small array in zone a, and node2 and the large one in zone b.
func (s *scene) installZones(values ...string) {
	s.Helper()
	s.kubectl("label", "node", s.lab.Node1.Name, "--overwrite", corev1.LabelTopologyZone+"=a")
	s.kubectl("label", "node", s.lab.Node2.Name, "--overwrite", corev1.LabelTopologyZone+"=b")
	zones := fmt.Sprintf("{config: {arrays: [%s]}, arrays: {san2: {topology: {%s: a}}}}", arrayEntry(s.large, "b"), corev1.LabelTopologyZone)
	s.install(append([]string{s.poolValues(), zones}, values...)...)
}
