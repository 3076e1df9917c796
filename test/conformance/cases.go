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
)

// Case is upstream's name for a case, from its test pattern on.
type Case string

// Stage is what a case needs of the cluster.
type Stage int

const (
	// Shared cases run beside each other, under the chart's default values.
	Shared Stage = iota
	// Lone cases run one at a time on LoneNode, which no other case may use meanwhile.
	Lone
	// Zoned cases have the cluster to themselves, with zones, capacity tracking, and a low limit on a node's volumes.
	Zoned
)

const (
	// LoneNode has the kubelet's directory in its usual place, where disruptive cases look for it.
	LoneNode = "node1"
	// OtherNode shares a zone with the large array.
	OtherNode = "node2"
)

var (
	zoned = regexp.MustCompile(`\] (topology|capacity) |should support volume limits`)
	// Those that restart containers have a probe that must answer within a second, and the populator's cannot overlap.
	lone = regexp.MustCompile(`\[Disruptive\]|restarting containers|any volume data source`)
	// These suites start all their pods on the node that the test-driver file names.
	confinable = regexp.MustCompile(`\] (subPath|ephemeral|fsgroupchangepolicy|volumes|volumeIO|snapshottable|volume-expand|volume-modify|multiVolume) `)

	//go:embed testdriver.yaml
	testDriverText string
	testDriver     = template.Must(template.New("testdriver.yaml").Parse(testDriverText))
)

// Stage tells what the case needs.
func (c Case) Stage() Stage {
	switch {
	case zoned.MatchString(string(c)):
		return Zoned
	case lone.MatchString(string(c)):
		return Lone
	}
	return Shared
}

// FitsOneNode reports whether the case can be kept to one node, and so can run beside a Lone one.
func (c Case) FitsOneNode() bool {
	return confinable.MatchString(string(c)) && !c.has("different node")
}

func (c Case) has(text string) bool { return strings.Contains(string(c), text) }

// definition returns the case's test-driver file, for the given node or any. No one file would let every case run that applies.
func (c Case) definition(node string) string {
	settings := struct {
		Class, Node, TopologyKey string
		RawBlock                 bool
	}{Class: "lunar", Node: node, RawBlock: c.has("(block volmode)")}
	switch {
	case c.has("should support volume limits"):
		settings.Node = OtherNode
	case c.has("] topology "):
		// Only these get the topology key, since with one upstream skips the ephemeral volumes that bind at once.
		settings.Class, settings.TopologyKey = "any-array", corev1.LabelTopologyZone
	case c.Stage() == Lone:
		settings.Node = LoneNode
	case c.has("-performance "), c.has("] volume-modify-stress "):
		// These wait for no pod, or start none, so a class that does would give them no volume.
		settings.Class = "immediate"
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
