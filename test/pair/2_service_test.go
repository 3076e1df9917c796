//go:build pair

package pair

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/conform"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

// sessions changes if the first node has had to log in again.
const sessions = `cat /proc/net/tcp | awk '$3 ~ /:0CBC$/ && $4 == "01" { print $2 }' | sort`

func TestArraytestAndSanity(t *testing.T) {
	begin(t)
	t.Run("arraytest", func(t *testing.T) { conform.Agent(t, pair.Agent) })
	t.Run("sanity", func(t *testing.T) { conform.Driver(t, driver, nil) })
}

func TestRestartingTheAgentDisturbsNoIO(t *testing.T) {
	active, _ := begin(t)
	w := startWriter(t)
	before := w.sh(sessions)
	require.NotEmpty(t, before)
	// An upgrade, a crash, and a stop that outlasts two of Pacemaker's looks.
	rig.Sh(t, active, `cd /usr/local/bin; cp array-agent new; mv new array-agent; systemctl try-restart array-agent; sleep 3
		systemctl kill --signal=KILL --kill-whom=main array-agent; sleep 6
		systemctl stop array-agent; sleep 22; systemctl start array-agent`)
	w.requireNoPause("restarts of the agent")
	still, _ := pair.Settle(t)
	assert.Equal(t, active.Name, still.Name)
	assert.Equal(t, before, w.sh(sessions))

	_, err := driver.Node1.Script(t.Context(), `sg_persist --in --read-keys "$1"`, w.volume.Path())
	assert.ErrorContains(t, err, "not supported", "a reservation would not move")
	w.finish()
}

func TestHandoverThereAndBack(t *testing.T) {
	active, standby := begin(t)
	w := startWriter(t)
	// A shell that sits in the pool must not cost the host a reset.
	rig.Sh(t, active, `systemd-run --working-directory=/etc/array-agent sleep infinity`)
	rig.Sh(t, active, `cp /etc/array-agent/config.yaml /run/; echo 'typo: 1' >>/etc/array-agent/config.yaml`)
	refused(t, active, pairCommand("handover"), "config.yaml", "typo")
	rig.Sh(t, active, `cp /run/config.yaml /etc/array-agent/`)
	for _, event := range []string{"a handover beside a shell in the pool", "a handover", "a handover", "a handover"} {
		rig.Sh(t, active, `array-agent pair handover`)
		w.notePause(event)
		require.True(t, rig.Replication(t.Context(), standby).Own.Primary)
		active, standby = standby, active
	}
	rig.Sh(t, standby, `array-agent pair handover`)
	assert.True(t, rig.Replication(t.Context(), active).Own.Primary, "on the standby, a handover has nothing to do")

	// An upgrade of Pacemaker does this, and leaves Corosync running.
	rig.Sh(t, active, `systemctl stop pacemaker`)
	w.notePause("a stop of Pacemaker")
	rig.Sh(t, active, `systemctl start pacemaker`)
	w.finish()
}

func TestRollingReboot(t *testing.T) {
	active, standby := begin(t)
	w := startWriter(t)
	for _, step := range []struct {
		vm    *lab.VM
		event string
	}{{standby, "a reboot of the standby"}, {active, "a reboot of the active host"}} {
		console, err := step.vm.Shutdown(t.Context())
		require.NoError(t, err)
		assert.Contains(t, console, "Stopped pacemaker.service", "it must leave the cluster, and not be reset")
		w.notePause(step.event)
		pair.Settle(t)
	}
	w.finish()
}

func TestLosingTheWitnessPausesNothing(t *testing.T) {
	active, standby := begin(t)
	w := startWriter(t)
	before := w.sh(sessions)
	require.NoError(t, pair.Witness.PowerOff(t.Context()))
	awaitFindings(t, "WitnessMissing")
	awaitStatus(t, active, "WitnessMissing", "pair1 and pair2")
	refused(t, standby, pairCommand("handover"), "keep this host up")
	// An upgrade of Debian's package does this.
	rig.Sh(t, active, `systemctl stop corosync-qdevice || true`)
	require.NoError(t, pair.Witness.PowerOn(t.Context()))
	awaitFindings(t)
	w.requireNoPause("the loss of the witness")
	for _, vm := range pair.Hosts {
		require.True(t, vm.Running())
	}
	assert.True(t, rig.Replication(t.Context(), active).Own.Primary)
	assert.Equal(t, before, w.sh(sessions))
	w.finish()
}
