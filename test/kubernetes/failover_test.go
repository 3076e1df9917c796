//go:build kubernetes

package kubernetes

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

const (
	// grace is the chart's default.
	grace          = 30 * time.Second
	connectedGrace = 50 * time.Second

	failoverValues = `
failover: true
failoverTimes: {connectedGrace: 50s}
controller:
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app.kubernetes.io/component: controller}}}
`
)

// TestFailover moves one database, and a pod that writes to a ReadWriteMany device, from node to node. Nobody helps
// them. Each case leaves both nodes in order, and can run alone.
func TestFailover(t *testing.T) {
	e := setUp(t)
	passed := t.Run("Cases", func(t *testing.T) {
		s := e.newScene(t)
		s.install(s.poolValues(), failoverValues)
		d := s.newDrill()
		for _, c := range []struct {
			name string
			run  func(*drill)
		}{
			{"PowerOffWithTheLeader", (*drill).powerOffWithTheLeader},
			{"PowerOff", (*drill).powerOffWithoutTheLeader},
			{"CutOff", (*drill).cutOff},
			{"NodeDeleted", (*drill).deleteNode},
			{"Held", (*drill).hold},
			{"DeadVolumes", (*drill).killVolumes},
		} {
			if !t.Run(c.name, func(t *testing.T) { c.run(d.in(t)) }) {
				return
			}
		}
	})
	if passed {
		t.Run("Clean", e.testClean)
	}
}

func (d *drill) powerOffWithTheLeader() {
	from, to := d.nodes()
	d.moveLeaderTo(from)
	d.powerOff(from, to)
}

func (d *drill) powerOffWithoutTheLeader() {
	from, to := d.nodes()
	d.moveLeaderTo(to)
	d.powerOff(from, to)
}

func (d *drill) powerOff(from, to *lab.VM) {
	before := d.startWriting()
	committed := d.lastCommit(from, before)
	require.NoError(d, from.PowerOff(d.Context()))
	clock := d.startClock("the power-off")

	due := d.awaitNotReady(from).Add(grace)
	clock.noteAt("Kubernetes marks the node as not ready", due.Add(-grace))
	clock.noteAt("the grace time ends", due)
	d.awaitMove(clock, before, from, to, due)
	d.assertCommitted(database, committed)
	assert.Equal(d, "lab.ledger\tcheck\tstatus\tOK", d.sql(database, "CHECK TABLE ledger EXTENDED"))
	d.awaitDescription("pvc/"+databaseClaim, "Normal +FailedOver")

	require.NoError(d, from.PowerOn(d.Context()))
	require.NoError(d, d.cluster.AwaitReady(d.Context(), from))
	d.awaitClean(from)
}

func (d *drill) cutOff() {
	from, to := d.nodes()
	before := d.startWriting()
	d.awaitSettled(to)
	d.loseKubernetes(from)
	clock := d.startClock("the loss of Kubernetes")
	due := d.awaitNotReady(from).Add(connectedGrace)
	clock.noteAt("the longer time ends", due)

	mark := d.markOf(from)
	d.awaitWarning(databaseClaim, "still connected to the array")
	assert.NotEqual(d, mark, d.markOf(from), "the node goes on writing")
	d.awaitMove(clock, before, from, to, due)
	d.assertFenced(from, before)
}

func (d *drill) deleteNode() {
	from, to := d.nodes()
	d.moveLeaderTo(to)
	before := d.startWriting()
	require.NoError(d, d.cluster.StopKubelet(d.Context(), from))
	d.kubectl("delete", "node", from.Name, "--wait=false")
	clock := d.startClock("the Node's deletion")
	d.awaitMove(clock, before, from, to, clock.start)
	d.assertFenced(from, before)
}

// assertFenced brings back a node whose pods were never told to stop. All that they committed must have moved, and
// nothing of theirs may land any more.
func (d *drill) assertFenced(node *lab.VM, before podUIDs) {
	d.Helper()
	d.assertCommitted(database, d.lastCommit(node, before))
	require.NoError(d, d.cluster.StartKubelet(d.Context(), node))
	d.awaitClean(node)
	assert.Equal(d, d.markAtFence, d.markOf(node), "what the old node wrote last to the shared device")
	assert.Equal(d, "lab.ledger\tcheck\tstatus\tOK", d.sql(database, "CHECK TABLE ledger EXTENDED"))
}

// hold has both nodes lose Kubernetes. Then one returns, but the array's API is down.
func (d *drill) hold() {
	home, other := d.nodes()
	before := d.startWriting()
	d.loseKubernetes(other)
	d.loseKubernetes(home)
	overdue := d.awaitNotReady(home).Add(connectedGrace + 10*time.Second)
	d.awaitWarning(databaseClaim, "not failed over: most nodes are not ready")
	time.Sleep(time.Until(overdue))
	d.assertUnmoved(home, before)

	require.NoError(d, d.lab.Array.StopDaemon(d.Context(), d.large.Daemon()))
	require.NoError(d, d.cluster.StartKubelet(d.Context(), other))
	d.awaitWarning(databaseClaim, "not failed over: a fence could not be confirmed")
	assert.Equal(d, before, d.podUIDs())

	require.NoError(d, d.cluster.StartKubelet(d.Context(), home))
	require.NoError(d, d.lab.Array.ResumeDaemon(d.Context(), d.large.Daemon()))
	require.NoError(d, d.large.AwaitReady(d.Context()))
	d.awaitDriver()
	d.assertUnmoved(home, before)
	d.assertCommitted(database, d.lastCommit(home, before))
}

func (d *drill) assertUnmoved(node *lab.VM, before podUIDs) {
	d.Helper()
	assert.Equal(d, before, d.podUIDs())
	for _, claim := range drillClaims {
		assert.Equal(d, []string{node.Name}, d.holders(claim), claim)
	}
}

// killVolumes keeps the pods on their node, where the kubelet may give a new pod the old mount.
func (d *drill) killVolumes() {
	const encrypted, encryptedClaim = "encrypted-0", "data-encrypted-0"
	home, other := d.nodes()
	d.cordon(other)
	const shortQueueing = "/etc/multipath/conf.d/zz-test.conf"
	rig.Sh(d, home, `mkdir -p "${1%/*}"; printf 'overrides {\n\tno_path_retry 2\n}\n' >"$1"; multipathd reconfigure`, shortQueueing)
	d.Cleanup(func() { rig.Sh(d, home, `rm "$1"; multipathd reconfigure`, shortQueueing) })
	d.startEncryptedDatabase()
	before := d.startWriting()
	encryptedBefore := d.uidOf(encrypted)

	restore := func() {
		assert.NoError(d, home.Restore(context.Background(), lab.PathA))
		assert.NoError(d, home.Restore(context.Background(), lab.PathB))
	}
	d.Cleanup(restore)
	require.NoError(d, home.Cut(d.Context(), lab.PathA))
	require.NoError(d, home.Cut(d.Context(), lab.PathB))
	committed := d.lastCommit(home, before)
	// This returns once the queueing has ended, and has cost each filesystem its journal.
	rig.Sh(d, home, `for dir in $(awk '/globalmount/ { print $2 }' /proc/mounts | sort -u); do
		(for try in 1 2; do touch "$dir/probe$try" && sync "$dir/probe$try" || true; done) &
	done 2>/dev/null; wait`)
	d.awaitWarning(databaseClaim, "stopped taking writes")
	d.awaitWarning(encryptedClaim, "stopped taking writes")
	assert.Equal(d, before, d.podUIDs(), "no pod is restarted while the paths are down")

	restore()
	clock := d.startClock("the paths' return")
	d.awaitRestart(clock, database, before.database, committed)
	d.awaitRestart(clock, encrypted, encryptedBefore, 500)

	encryptedBefore = d.uidOf(encrypted)
	require.NoError(d, d.array.Revoke(d.Context(), d.handleOf(encryptedClaim), d.volume(encryptedClaim).Grants[0].Host))
	d.awaitRestart(d.startClock("the revocation on the array"), encrypted, encryptedBefore, 500)
	d.awaitDescription("pvc/"+encryptedClaim, `PodRestarted .* VolumeRevoked`)
	assert.NotContains(d, d.kubectl("get", "node", home.Name, "--output=jsonpath={.spec.taints}"), "lunar")
}
