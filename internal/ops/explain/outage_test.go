package explain

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/csi/reason"
	"github.com/lunar-csi/lunar/internal/ops/inspect"
)

const goesOn = "its I/O goes on"

func (f *facts) silenceAPI() { f.san1().Error = "connection refused" }

func (f *facts) losePaths() {
	f.seen().Findings = []inspect.Finding{{Reason: reason.AllPathsDown, Message: "no path to the array works: check the array", Fatal: true}}
}

func (f *facts) losePortals() {
	f.seen().Portals = []inspect.Portal{{Unreachable: "one"}, {Unreachable: "two"}}
}

func TestStalledIOComesFirst(t *testing.T) {
	f := healthy()
	f.silenceAPI()
	f.losePaths()
	f.losePortals()
	r := judge(f)
	assert.Equal(t, "shop/data: I/O is stalled on node1: no path to the array works.", r.Summary)
	assert.Regexp(t, `(?s)^I/O is stalled on node1.*\nLINK .*What stops the I/O: login on node1`, printed(r))
	assert.Contains(t, r.Problem.Cause, "check first that the array is running")

	checkBroken(t, []verdictCase{
		{"a hung array", func(f *facts) { f.silenceAPI(); f.losePaths() }, "paths on node1", "no path"},
		{"before the sessions notice", func(f *facts) { f.silenceAPI(); f.losePortals() }, "login on node1", "0 of 2"},
		{"beside a wrong token", func(f *facts) { f.silenceAPI(); f.san1().Denied = true; f.losePaths() }, "paths on node1", "no path"},
		{"beside a deleted claim", func(f *facts) { f.claim.value.DeletionTimestamp = &metav1.Time{}; f.losePaths() }, "paths on node1", "no path"},
		{"a dead filesystem", func(f *facts) {
			f.silenceAPI()
			f.seen().Findings = []inspect.Finding{{Reason: reason.FilesystemReadOnly, Message: "it stopped", Fatal: true}}
		}, "mount on node1", "it stopped"},
		{"caused by a deleted volume", func(f *facts) { f.san1().Volume = nil; f.losePaths() }, "volume", "no longer has"},
		{"caused by a removed grant", func(f *facts) { f.san1().Volume.Grants = nil; f.losePaths() }, "grant on node1", "does not admit"},
		{"nothing is mounted", func(f *facts) { f.unstage(); f.silenceAPI(); f.losePortals() }, "volume", "cannot use array"},
	})
}

func TestOnlyAWorkingPathReassures(t *testing.T) {
	volumeCause := func(change func(*facts)) string {
		f := healthy()
		f.silenceAPI()
		change(f)
		return find(judge(f).Links, func(l *Link) bool { return l.Name == "volume" }).Cause
	}
	assert.Contains(t, volumeCause(func(*facts) {}), goesOn)
	for name, change := range map[string]func(*facts){
		"no path": (*facts).losePaths, "no portal": (*facts).losePortals, "not staged": (*facts).unstage, "no volume": (*facts).unbind,
		"a silent node":   func(f *facts) { f.nodes["node1"].report = fact[*inspect.NodeReport]{err: errors.New("no answer")} },
		"a silent driver": func(f *facts) { f.seen().HealthError = "no answer" },
	} {
		assert.NotContains(t, volumeCause(change), goesOn, name)
	}
}

func TestARegistrationIsOKOnlyWithADriverThatServes(t *testing.T) {
	unready := func(age time.Duration, restarts int32) func(*facts) {
		return func(f *facts) {
			status := &f.driverPod("node", "node1").Status
			status.Conditions, status.ContainerStatuses[0].RestartCount = nil, restarts
			status.ContainerStatuses[0].State.Running.StartedAt = metav1.NewTime(now.Add(-age))
		}
	}
	for name, c := range map[string]struct {
		change func(*facts)
		want   Status
	}{
		"its socket is dead":  {func(f *facts) { f.seen().DriverError = "connection refused" }, Broken},
		"between two crashes": {unready(time.Second, 3), Broken},
		"never ready":         {unready(time.Hour, 0), Broken},
		"just started":        {unready(time.Second, 0), Waiting},
		"being deleted":       {func(f *facts) { f.driverPod("node", "node1").DeletionTimestamp = &metav1.Time{} }, Waiting},
		"its status is behind": {func(f *facts) {
			f.nodes["node1"].report = fact[*inspect.NodeReport]{err: errors.New("container not found")}
		}, Unknown},
		"it has ended": {func(f *facts) {
			f.driverPod("node", "node1").Status.ContainerStatuses[0].State = corev1.ContainerState{}
		}, Broken},
	} {
		f := healthy()
		c.change(f)
		r := judge(f)
		assert.Equal(t, c.want, find(r.Links, func(l *Link) bool { return l.Name == "registration" }).Status, name)
		assert.False(t, r.Healthy, name)
	}
}

func TestAMessageOfSeveralLinesReadsAsProse(t *testing.T) {
	f := healthy()
	f.unstage()
	f.failStage(0, "mount failed: exit status 32\nOutput:\n\tbad superblock\n")
	r := judge(f)
	assert.True(t, strings.HasSuffix(r.Problem.Cause, "mount failed: exit status 32; Output: bad superblock"), r.Problem.Cause)
	assert.NotContains(t, printed(r), `\n`)
}
