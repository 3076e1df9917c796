package cluster

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// recorded returns what Pacemaker 3.0 has printed in the lab.
func recorded(t *testing.T, name string) Status {
	text, err := os.ReadFile("testdata/" + name + ".xml")
	require.NoError(t, err)
	status, err := Parse(text)
	require.NoError(t, err)
	return status
}

func TestActive(t *testing.T) {
	status := recorded(t, "healthy")
	assert.Equal(t, "pair1", status.Active())
	status.Resources[len(status.Resources)-1].Pending = "Stopping"
	assert.Empty(t, status.Active())
	assert.Empty(t, Status{}.Active())
}

func TestADiskIsDownOnlyOnPacemakersWord(t *testing.T) {
	assert.False(t, recorded(t, "healthy").DiskIsDown("pair1"))
	assert.False(t, recorded(t, "lost").DiskIsDown("pair1"), "it is not yet known to have been reset")

	reset := func() Status {
		status := recorded(t, "lost")
		status.Hosts[0].Unclean = false
		for i := range status.Instances {
			status.Instances[i].Hosts = slices.DeleteFunc(status.Instances[i].Hosts, named("pair1"))
		}
		return status
	}
	require.True(t, reset().DiskIsDown("pair1"))
	left := reset()
	left.Hosts[0].Online, left.Hosts[0].Pending = true, true
	assert.True(t, left.DiskIsDown("pair1"), "only its Pacemaker was stopped")
	for doubt, spoil := range map[string]func(*Status){
		"no quorum":   func(s *Status) { s.Leader.Quorate = false },
		"unclean":     func(s *Status) { s.Hosts[0].Unclean = true },
		"refreshed":   func(s *Status) { s.Hosts[0].Online = true },
		"maintenance": func(s *Status) { s.Hosts[0].Maintenance = true },
		"unmanaged":   func(s *Status) { s.Instances[1].Managed = false },
		"unknown":     func(s *Status) { s.Hosts = s.Hosts[1:] },
		"no config":   func(s *Status) { s.Instances = nil },
	} {
		status := reset()
		spoil(&status)
		assert.False(t, status.DiskIsDown("pair1"), doubt)
	}
}

func TestParseVotes(t *testing.T) {
	const header = "\nMembership information\n----------------------\n    Nodeid      Votes    Qdevice Name\n"
	const device = "         0          1            Qdevice\n"
	assert.Equal(t, Votes{"pair1": true, "pair2": false}, ParseVotes(header+
		"         1          1    A,V,NMW pair1 (local)\n         2          1   A,NV,NMW pair2\n"+device))
	assert.Equal(t, Votes{"a.example": false, "b": false}, ParseVotes(header+
		"         1          1         NR a.example\n         2          1   NA,V,NMW b (local)\n"+device))
	assert.Equal(t, Votes{"pair1": false, "pair2": false}, ParseVotes("    Nodeid      Votes Name\n"+
		"         1          1 pair1 (local)\n         2          1 pair2\n"), "Corosync leaves the column out until the device has registered")
	assert.Empty(t, ParseVotes(""))
}
