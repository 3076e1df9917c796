//go:build lab && long

package e2e

import (
	"context"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

func TestAProbeIsNoFailedLogin(t *testing.T) {
	suite.Begin(t)
	failedLogins := func() int {
		count, err := strconv.Atoi(rig.Sh(t, suite.Lab.Array, `dmesg | grep -c 'Login negotiation failed' || true`))
		require.NoError(t, err)
		return count
	}
	rig.Sh(t, suite.Lab.Array, "dmesg --clear")
	const rounds, portals = 2, 2
	v := suite.Create(t, rig.Claim{Parameters: rig.OnFiles(), Block: true})
	for range rounds {
		v.Mount(t, suite.Node1)
		v.Unmount(t, suite.Node1)
	}
	probed := failedLogins()
	t.Logf("%d of %d probes were logged", probed, rounds*portals)
	// An emulated node can stall for the 200 ms after which the kernel completes a handshake.
	assert.Less(t, probed, rounds*portals)

	rig.Sh(t, suite.Node1.VM, `: <>"/dev/tcp/$1/3260"; sleep 2`, suite.Lab.Array.IP(lab.PathA))
	assert.Greater(t, failedLogins(), probed, "a plain connection is logged")
}

func TestAHostThatBootsFromISCSIUnderSystemd(t *testing.T) {
	suite.Begin(t)
	node := suite.Node1
	undo(t, `mv /etc/iscsi/iscsid.conf.stock /etc/iscsi/iscsid.conf`)
	rig.Sh(t, node.VM, `sed -i.stock -E 's/(noop_out_\w+) = .*/\1 = 0/' /etc/iscsi/iscsid.conf`)
	v := suite.Create(t, rig.Claim{Parameters: rig.OnFiles()})
	v.Mount(t, node)
	assert.Equal(t, "5", rig.Sh(t, node.VM, `sort -u /sys/class/iscsi_connection/*/{ping_tmo,recv_tmo}`))

	// Only this directory says that the host has systemd. findmnt reads the table as systemd would.
	const awaitMarks = `for _ in {1..60}; do
		marked=$(grep -sc x-lunar /run/mount/utab || true); [[ $marked != "$1" ]] || break; sleep 0.5; done; echo "$marked"`
	if !node.Guest().HasSystemd() {
		undo(t, `rm -df /run/systemd/system`)
		rig.Sh(t, node.VM, `mkdir -p /run/systemd/system /run/mount`)
	}
	require.Equal(t, "2", rig.Sh(t, node.VM, awaitMarks, "2"))
	assert.Equal(t, v.StagingPath()+"\n"+v.Path(), rig.Sh(t, node.VM, `findmnt --mtab --options _netdev --noheadings --raw --output TARGET`))
	v.Unmount(t, node)
	assert.Equal(t, "0", rig.Sh(t, node.VM, awaitMarks, "0"))
}

func TestAnUnpreparedNodeIsReadyAndRegistersOnceMended(t *testing.T) {
	const (
		dir     = "/run/unprepared"
		hide    = `for file in /usr/*bin/iscsiadm /etc/iscsi/initiatorname.iscsi; do mv "$file" "$file.hidden"; done`
		restore = `shopt -s nullglob; for file in /usr/*bin/iscsiadm.hidden /etc/iscsi/*.hidden; do mv "$file" "${file%.hidden}"; done;`
		state   = `for _ in {1..60}; do busybox wget -qO- http://127.0.0.1:9809/readyz 2>/dev/null && break; sleep 0.5; done`
	)
	node := suite.Node1
	undo(t, restore+"rm -r "+dir)
	rig.Sh(t, node.VM, `mkdir -p "$1"/{plugins_registry,pods};`+hide, dir)
	require.NoError(t, node.StartDaemon(t.Context(), lab.Daemon{Name: "unprepared", Argv: []string{
		"csi-driver", "serve", "--role=node", "--endpoint=unix://" + dir + "/csi.sock", "--kubelet-dir=" + dir,
		"--state-dir=" + dir + "/state", "--http-address=127.0.0.1:9809", "--heal-interval=0",
	}}))
	t.Cleanup(func() { assert.NoError(t, node.RemoveDaemon(context.Background(), "unprepared")) })

	assert.Regexp(t, `^waiting: .*install open-iscsi`, rig.Sh(t, node.VM, state))
	assert.Regexp(t, `(?s)failed +iscsiadm .*Fix: [^\n]*\n +apt-get install open-iscsi`, rig.Sh(t, node.VM, "csi-driver doctor || true"))
	assert.Empty(t, rig.Sh(t, node.VM, `ls "$1/plugins_registry"`, dir))
	assert.Equal(t, "iscsi.lunar.csi-reg.sock", rig.Sh(t, node.VM, restore+`
		for _ in {1..60}; do [[ $(ls "$1/plugins_registry") ]] && break; sleep 0.5; done; ls "$1/plugins_registry"`, dir))
}
