package pair

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/agent/pair/cluster"
	"github.com/lunar-csi/lunar/internal/agent/pair/drbd"
	"github.com/lunar-csi/lunar/internal/base/report"
)

func golden(t *testing.T) ([]byte, Member) {
	text, err := os.ReadFile("testdata/config-v1.json")
	require.NoError(t, err)
	config, err := parseConfig(text)
	require.NoError(t, err)
	member, err := config.As("one")
	require.NoError(t, err)
	return text, member
}

func TestConfigVersion1(t *testing.T) {
	text, m := golden(t)
	again, err := json.Marshal(m.Config)
	require.NoError(t, err)
	assert.JSONEq(t, string(text), string(again))
	assert.Equal(t, "two", m.Peer.Name)
	assert.Equal(t, "/run/array-agent/"+m.Pool+"/config", m.Agent().ConfigDir())

	_, err = m.As("renamed")
	assert.ErrorContains(t, err, "give it its name back")
	_, err = parseConfig([]byte(strings.Replace(string(text), `"version": 1`, `"version": 2`, 1)))
	assert.ErrorContains(t, err, "reads version 1")
	_, err = parseConfig([]byte(strings.Replace(string(text), `"198.18.0.1"`, `"`+m.Secret+`"`, 1)))
	require.ErrorContains(t, err, "damaged")
	assert.NotContains(t, err.Error(), m.Secret)
}

const unknown = drbd.Unknown

func state(connection string, primary bool, own, peer drbd.Disk) drbd.State {
	return drbd.State{Connection: connection, Own: drbd.Side{Primary: primary, Disk: own}, Peer: drbd.Side{Disk: peer}}
}

func TestWhoGoesAloneAndWhoYields(t *testing.T) {
	for name, c := range map[string]struct {
		state         drbd.State
		alone, yields bool
	}{
		"in sync":                  {state("Connected", false, drbd.UpToDate, drbd.UpToDate), false, false},
		"the active host, cut off": {state("WFConnection", true, drbd.UpToDate, unknown), true, false},
		"the standby, cut off":     {state("WFConnection", false, drbd.UpToDate, unknown), true, true},
		"rebooted":                 {state("WFConnection", false, drbd.Consistent, unknown), false, true},
		"rebooted, and the newer":  {state("WFConnection", false, drbd.UpToDate, drbd.Outdated), true, false},
		"a resync's source":        {state("WFConnection", false, drbd.UpToDate, drbd.Inconsistent), true, false},
		"a resync's target":        {state("WFConnection", false, drbd.Inconsistent, unknown), false, true},
		"outdated":                 {state("StandAlone", false, drbd.Outdated, unknown), false, true},
		"without a disk":           {state("WFConnection", true, drbd.Diskless, unknown), false, false},
		"down":                     {drbd.State{}, false, true},
	} {
		assert.Equal(t, c.alone, mayGoAlone(c.state), name)
		assert.Equal(t, c.yields, mayYield(c.state), name)
	}
}

func TestLinkCommand(t *testing.T) {
	for want, states := range map[string][]drbd.State{
		"connect":    {state("StandAlone", true, drbd.UpToDate, drbd.Outdated), state("StandAlone", false, drbd.Consistent, unknown)},
		"disconnect": {state("Connected", false, drbd.Diskless, drbd.UpToDate), state("WFConnection", false, drbd.Diskless, unknown)},
		"": {
			{}, state("Connected", true, drbd.Diskless, drbd.UpToDate), state("StandAlone", false, drbd.Diskless, unknown),
			state("StandAlone", true, drbd.Diskless, unknown), state("WFConnection", false, drbd.UpToDate, unknown),
			state("StandAlone", false, "Attaching", unknown), state("StandAlone", false, "Failed", unknown),
		},
	} {
		for _, s := range states {
			assert.Equal(t, want, linkCommand(s), "%+v", s)
		}
	}
}

func TestAPauseIsForgottenOnlyBesideThePeer(t *testing.T) {
	const start, woken = 1000 * time.Second, 1100 * time.Second
	note := clockNote{}.next(start, time.Minute, false).next(start+time.Second, 2*time.Minute, true)
	require.False(t, note.missed(start+2*time.Second), "the clocks drift")
	require.False(t, note.missed(start-time.Hour), "no pause puts a clock back")

	note = note.next(woken, 3*time.Minute, true)
	assert.True(t, note.missed(woken), "DRBD takes a while to notice that its connection is dead")
	assert.True(t, note.next(woken, time.Hour, false).missed(woken))
	assert.False(t, note.next(woken, 4*time.Minute, true).missed(woken))
}

func TestFindings(t *testing.T) {
	_, m := golden(t)
	both, alone := cluster.Votes{"one": true, "two": true}, cluster.Votes{"one": true}
	inSync := state("Connected", true, drbd.UpToDate, drbd.UpToDate)
	assert.Empty(t, m.findings(inSync, both))
	for _, c := range []struct {
		state        drbd.State
		votes        cluster.Votes
		reason, part string
	}{
		{inSync, cluster.Votes{"one": true, "two": false}, "WitnessMissing", "gives two no vote"},
		{state("WFConnection", true, drbd.UpToDate, drbd.Outdated), alone, "PeerMissing", "pair replace"},
		{state("WFConnection", true, drbd.UpToDate, drbd.Outdated), both, "PeerMissing", "check the link to 198.18.0.2"},
		{state("SyncSource", true, drbd.UpToDate, drbd.Inconsistent), both, "Resyncing", "two is catching up"},
		{state("WFBitMapT", false, drbd.Outdated, drbd.UpToDate), both, "Resyncing", "one is catching up"},
		{state("Connected", true, drbd.UpToDate, drbd.Diskless), both, "DiskFailed", "disk of two"},
		{state("Connected", true, drbd.Diskless, drbd.UpToDate), both, "DiskFailed", "disk of one"},
		{state("WFConnection", false, drbd.Consistent, unknown), alone, "WaitingForPeer", "may be behind"},
		{state("WFConnection", false, drbd.Outdated, unknown), both, "WaitingForPeer", "is behind"},
		{state("", false, drbd.Diskless, ""), both, "DiskFailed", "disk of one"},
		{drbd.State{}, nil, "NotReplicating", m.Disk},
	} {
		findings := m.findings(c.state, c.votes)
		require.Len(t, findings, 1, c.reason)
		assert.Equal(t, c.reason, findings[0].Reason)
		assert.Contains(t, findings[0].Message, c.part)
	}
}

func TestStatusShowsAResyncsProgress(t *testing.T) {
	_, m := golden(t)
	syncing := state("SyncSource", true, drbd.UpToDate, drbd.Inconsistent)
	syncing.ResyncPercent, syncing.BehindBytes = 42.7, 3<<29
	var out strings.Builder
	m.printRoles(report.NewPrinter(&out), syncing, cluster.Votes{"one": true, "two": false})
	assert.Equal(t, `HOST            ROLE     DISK          WITNESS
one (this one)  active   UpToDate      votes
two             waiting  Inconsistent  missing
Replication: resyncing two, 43% done, 1.5Gi to go
`, out.String())
}

func TestAHandoverNeedsAPeerThatCanServe(t *testing.T) {
	_, m := golden(t)
	status := func(peer cluster.Host) cluster.Status {
		return cluster.Status{Hosts: []cluster.Host{peer}, Resources: []cluster.Resource{
			{ID: cluster.ArrayResource, Role: "Started", Managed: true, Hosts: []cluster.Host{{Name: "one"}}},
		}}
	}
	ready, inSync := status(cluster.Host{Name: "two", Online: true}), state("Connected", true, drbd.UpToDate, drbd.UpToDate)
	require.NoError(t, m.checkHandover(inSync, ready))
	assert.NoError(t, m.checkHandover(state("Connected", true, drbd.Diskless, drbd.UpToDate), ready))
	for _, disk := range []drbd.Disk{drbd.Inconsistent, drbd.Outdated, drbd.Consistent, drbd.Diskless} {
		assert.ErrorContains(t, m.checkHandover(state("Connected", true, drbd.UpToDate, disk), ready), "two is behind")
	}
	assert.ErrorContains(t, m.checkHandover(inSync, status(cluster.Host{Name: "two", Online: true, Standby: true})), "would not move")
}
