// Package conformance runs Kubernetes' external storage suite a case at a time, and keeps the results between runs.
// TestConformance in test/kubernetes gives it a cluster. See docs/developing/lab.md.
package conformance

import (
	_ "embed"
	"fmt"
	"hash/crc32"
	"regexp"
	"strings"
	"text/template"

	corev1 "k8s.io/api/core/v1"

	"github.com/lunar-csi/lunar/internal/csi/ids"
)

// Case is upstream's name for a case, from its test pattern on.
type Case string

// Stage is what a case needs of the cluster.
type Stage int

const (
	// Shared cases run beside each other, under the chart's default values.
	Shared Stage = iota
	// Alone cases need the cluster to themselves, capacity tracking, and a low limit on a node's volumes.
	Alone
	// Zoned cases run alone too, with each node and array in a zone.
	Zoned
)

// DisruptedNode is where disruptive cases run, since they look for the kubelet's directory in its usual place.
const DisruptedNode = "node1"

var (
	// The cases that restart containers have a probe that must answer within a second.
	alone = regexp.MustCompile(`\[Serial\]|\[Disruptive\]|\] capacity |restarting containers`)

	//go:embed testdriver.yaml
	testDriverText string
	testDriver     = template.Must(template.New("testdriver.yaml").Parse(testDriverText))
)

// Stage tells what the case needs.
func (c Case) Stage() Stage {
	switch {
	case c.has("] topology "):
		return Zoned
	case alone.MatchString(string(c)):
		return Alone
	}
	return Shared
}

func (c Case) has(text string) bool { return strings.Contains(string(c), text) }

// definition returns the case's test-driver file. No one file would let every case run that applies.
func (c Case) definition() string {
	settings := struct {
		Class, Node, TopologyKey string
		RawBlock                 bool
	}{Class: "lunar", RawBlock: c.has("(block volmode)")}
	// Only these two get a topology key, since with one upstream skips the ephemeral volumes that bind at once.
	switch {
	case c.Stage() == Zoned:
		settings.Class, settings.TopologyKey = "any-array", corev1.LabelTopologyZone
	case c.has("] capacity "):
		settings.TopologyKey = ids.TopologyKey
	case c.has("-performance "):
		settings.Class = "immediate"
	case c.has("[Disruptive]"):
		settings.Node = DisruptedNode
	}
	var text strings.Builder
	if err := testDriver.Execute(&text, settings); err != nil {
		panic(err)
	}
	return text.String()
}

// focus is a pattern that matches this case alone. Ginkgo's spaces vary around an empty container's name.
func (c Case) focus() string {
	return strings.ReplaceAll(regexp.QuoteMeta(string(c)), " ", " +") + " *$"
}

func checksum(text string) string { return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(text))) }
