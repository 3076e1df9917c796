package conformance

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/onsi/ginkgo/v2/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

func record(t *testing.T, dir string, results ...Result) *Results {
	t.Helper()
	r, err := OpenResults(dir)
	require.NoError(t, err)
	for _, result := range results {
		require.NoError(t, r.Add(result))
	}
	return r
}

func skip(c Case, reason string) Result {
	return Result{Case: c, Outcome: Skipped, Reason: reason, Definition: checksum(c.definition(""))}
}

func TestARunResumesWithWhatIsLeft(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	record(t, dir,
		Result{Case: "passed", Outcome: Passed},
		Result{Case: "failed", Outcome: Failed, Reason: "no pod\nat all", Log: "failed.log"},
		Result{Case: "mended", Outcome: Failed},
		Result{Case: "mended", Outcome: Passed},
		skip("skipped", "no ntfs"),
		Result{Case: "skipped under another file", Outcome: Skipped, Definition: "old"},
	)
	cases := []Case{"passed", "failed", "mended", "skipped", "skipped under another file", "new"}
	resumed := record(t, dir)

	pending := resumed.Pending(cases)
	require.ElementsMatch(t, []Case{"new", "skipped under another file", "failed"}, pending)
	assert.Equal(t, Case("failed"), pending[2])

	summary := resumed.Summary(cases)
	assert.Contains(t, summary, "Of 6 cases, 2 passed, 1 failed, 1 were skipped by upstream and 2 have not run.")
	assert.Contains(t, summary, "| 1 | no ntfs |\n")
	assert.Contains(t, summary, "- Failed: failed\n  no pod\n  failed.log\n")
	assert.Contains(t, summary, "- Failed in an earlier run: mended\n")
}

func TestACutAtAnyByteLosesOnlyThatLine(t *testing.T) {
	dir := t.TempDir()
	path := record(t, dir, Result{Case: "first", Outcome: Passed}).path
	first, err := os.ReadFile(path)
	require.NoError(t, err)
	record(t, dir, Result{Case: "second", Outcome: Passed})
	both, err := os.ReadFile(path)
	require.NoError(t, err)

	for length := len(first); length < len(both); length++ {
		require.NoError(t, os.WriteFile(path, both[:length], 0o600))
		assert.Equal(t, []Case{"second"}, record(t, dir).Pending([]Case{"first", "second"}))
		kept, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, first, kept)
	}

	require.NoError(t, os.WriteFile(path, append(first, "<<<\n"...), 0o600))
	_, err = OpenResults(dir)
	assert.ErrorContains(t, err, "results.jsonl:2")
}

func TestOnlyACleanPassOrSkipCounts(t *testing.T) {
	for state, want := range map[types.SpecState]Outcome{
		types.SpecStatePassed:      Passed,
		types.SpecStateSkipped:     Skipped,
		types.SpecStateInterrupted: NotRun,
		types.SpecStateFailed:      Failed,
		types.SpecStatePanicked:    Failed,
		types.SpecStateTimedout:    Failed,
		types.SpecStatePending:     Failed,
	} {
		assert.Equal(t, want, Suite{}.resultOf(types.SpecReport{State: state}).Outcome, state)
	}
	failedCleanUp := types.SpecReport{State: types.SpecStateSkipped, AdditionalFailures: make([]types.AdditionalFailure, 1)}
	assert.Equal(t, Failed, Suite{}.resultOf(failedCleanUp).Outcome)
}

func TestFocusPicksOneCase(t *testing.T) {
	focus := regexp.MustCompile(Case("[Testpattern: Dynamic PV (xfs)] provisioning should clone").focus())
	assert.Regexp(t, focus, "External Storage [Driver: d] [Testpattern: Dynamic PV (xfs)] provisioning  should clone")
	assert.NotRegexp(t, focus, "External Storage [Driver: d] [Testpattern: Dynamic PV (xfs)] provisioning should clone (ROX mode)")
}

func TestEachCaseGetsWhatItNeeds(t *testing.T) {
	type needs struct {
		stage       Stage
		class, node string
		keys        int
		rwx         bool
	}
	for c, want := range map[Case]needs{
		"[Testpattern: Dynamic PV (ext4)] multiVolume [Slow] should":                           {Shared, "lunar", "", 0, false},
		"[Testpattern: Dynamic PV (block volmode)] multiVolume [Slow] should":                  {Shared, "lunar", "", 0, true},
		"[Testpattern: Dynamic PV (default fs)] volume-modify-stress [Slow] multiple":          {Shared, "immediate", "", 0, false},
		"[Testpattern: Dynamic PV (default fs)] capacity provides":                             {Zoned, "lunar", "", 0, false},
		"[Testpattern: Dynamic PV (block volmode)] disruptive [Disruptive] [LinuxOnly] Should": {Lone, "lunar", "node1", 0, true},
		"[Testpattern: Dynamic PV (block volmode)] pvc-deletion-performance should [Serial]":   {Shared, "immediate", "", 0, true},
		"[Testpattern: Dynamic PV (ext4)] volumeLimits should support volume limits [Serial]":  {Zoned, "lunar", "node2", 0, false},
		"[Testpattern: Dynamic PV (delayed binding)] topology should":                          {Zoned, "any-array", "", 1, false},
	} {
		var d struct {
			StorageClass   struct{ FromExistingClassName string }
			ClientNodeName string
			DriverInfo     struct {
				TopologyKeys []string
				Capabilities map[string]bool
			}
		}
		require.NoError(t, yaml.Unmarshal([]byte(c.definition("")), &d))
		got := needs{c.Stage(), d.StorageClass.FromExistingClassName, d.ClientNodeName, len(d.DriverInfo.TopologyKeys), d.DriverInfo.Capabilities["RWX"]}
		assert.Equal(t, want, got, c)
	}
}

func TestACaseThatNeedsBothNodesIsNotKeptToOne(t *testing.T) {
	const multiVolume = "[Testpattern: Dynamic PV (xfs)] [Slow] multiVolume [Slow] should retain data across pod recreation on "
	assert.True(t, Case(multiVolume+"the same node").FitsOneNode())
	assert.False(t, Case(multiVolume+"different node").FitsOneNode())
	assert.False(t, Case("[Testpattern: Dynamic PV (default fs)] volume-modify-stress should modify").FitsOneNode())
}
