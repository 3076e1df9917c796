// Package sanity runs csi-sanity against Lunar, for mount and for block, and pins what the driver
// advertises and what the suite skips. Its own test uses the mock; the lab uses it over real iSCSI.
package sanity

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"
	"github.com/stretchr/testify/assert"
)

// ArrayLUNs is how many volumes the agent and the mock grant to one node. Kubernetes, not the controller,
// enforces a lower --max-volumes, so TestNodeVolumeAttachLimit needs a node that advertises this number.
const ArrayLUNs = 1023

// volumeSize is above the 300 MiB that XFS needs.
const volumeSize = 320 << 20

// Config returns settings that turn on all but the attach limit, whose spec makes a thousand volumes.
// The caller sets the paths, and ControllerAddress if the controller is another process.
func Config(address string) sanity.TestConfig {
	config := sanity.NewTestConfig()
	config.Address = address
	config.TestVolumeSize, config.TestVolumeExpandSize = volumeSize, 2*volumeSize
	config.TestVolumeMutableParameters = map[string]string{"description": "changed by csi-sanity"}
	return config
}

// Run checks the capabilities, then runs the suite for both access types. Ginkgo allows one call per process.
func Run(t *testing.T, config sanity.TestConfig) {
	checkCapabilities(t, config)

	mount, block := config, config
	mount.TestVolumeAccessType, block.TestVolumeAccessType = "mount", "block"
	// The attach limit's spec is slow and never reaches the node, so once is enough.
	block.TestNodeVolumeAttachLimit = false
	configs := []*sanity.TestConfig{&mount, &block}
	for _, config := range configs {
		ginkgo.Describe(config.TestVolumeAccessType, func() { t.Cleanup(sanity.GinkgoTest(config).Finalize) })
	}
	var report ginkgo.Report
	ginkgo.ReportAfterSuite("keep the report", func(r ginkgo.Report) { report = r })
	gomega.RegisterFailHandler(ginkgo.Fail)
	suite, reporter := ginkgo.GinkgoConfiguration()
	reporter.NoColor, reporter.SilenceSkips = true, true
	ginkgo.RunSpecs(t, "csi-sanity", suite, reporter)

	for _, config := range configs {
		wantPassed, wantSkipped := passingSpecs, skippedSpecs
		if !config.TestNodeVolumeAttachLimit {
			wantPassed, wantSkipped = passingSpecs-1, append([]string{attachLimitSpec}, skippedSpecs...)
		}
		passed, skipped := outcome(report, config.TestVolumeAccessType)
		assert.ElementsMatch(t, wantSkipped, skipped, "the specs skipped for %s", config.TestVolumeAccessType)
		assert.Equal(t, wantPassed, passed, "the specs passed for %s", config.TestVolumeAccessType)
	}
}

func outcome(report ginkgo.Report, accessType string) (passed int, skipped []string) {
	for _, spec := range report.SpecReports.WithLeafNodeType(types.NodeTypeIt) {
		name, ok := strings.CutPrefix(spec.FullText(), accessType+" ")
		switch {
		case ok && spec.State == types.SpecStatePassed:
			passed++
		case ok && !spec.Failed():
			skipped = append(skipped, fmt.Sprintf("%s: %s", spec.State, name))
		}
	}
	slices.Sort(skipped)
	return passed, skipped
}
