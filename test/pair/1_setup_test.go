//go:build pair

package pair

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

// footprint changes with whatever set-up would write.
const footprint = `find /etc/array-agent* /etc/corosync /etc/drbd.d /etc/default/sbd /etc/systemd/system/*.d /usr/lib/ocf/resource.d/lunar \
	-printf '%p %s\n' 2>/dev/null | sort || true; blkid --probe ` + rig.PairDisk + ` || true`

func TestSetUpNamesWhatIsWrongBeforeItChangesAnything(t *testing.T) {
	if formed || *standing {
		t.Skip("it needs new machines, and -standing keeps the old")
	}
	pair.Boot(t)
	first, second, initCommand := pair.Hosts[0], pair.Hosts[1], pair.InitCommand()
	before := rig.Sh(t, first, footprint)
	// spoilt runs a command between two scripts, and expects these words of it.
	spoilt := func(vm *lab.VM, spoil, mend string, argv []string, parts ...string) {
		t.Helper()
		rig.Sh(t, vm, spoil)
		refused(t, vm, argv, append(parts, "nothing was changed")...)
		rig.Sh(t, vm, mend)
		require.Equal(t, before, rig.Sh(t, vm, footprint))
	}
	const (
		hideModule  = `module=$(modinfo --filename drbd); echo "$module" >/run/module; mv "$module" /run/hidden`
		showModule  = `mv /run/hidden "$(</run/module)"`
		joinCluster = `cp /etc/corosync/corosync.conf /run/; sed -i s/127.0.0.1/192.0.2.99/ /etc/corosync/corosync.conf`
		leave       = `cp /run/corosync.conf /etc/corosync/`
		scribble    = `printf data | dd of=` + rig.PairDisk + ` bs=1M seek=3 conv=fsync status=none`
		wipe        = `dd if=/dev/zero of=` + rig.PairDisk + ` bs=1M seek=3 count=1 conv=fsync status=none`
	)

	rig.Sh(t, pair.Witness, `systemctl disable --now corosync-qnetd`)
	spoilt(first, hideModule+"; rmmod softdog; "+joinCluster, showModule+"; modprobe softdog; "+leave, initCommand,
		"the witness does not answer", "no module drbd", "no watchdog", "already in a cluster")
	rig.Sh(t, pair.Witness, `array-agent pair witness`)
	taken := theLab.Node2.IP(lab.PathB)
	spoilt(first, ":", ":", append(slices.Clone(initCommand), "--portal", taken), "address "+taken+" is in use")
	spoilt(first, scribble, wipe, initCommand, "is not blank")

	invitation := rig.Invite(t, first, initCommand...)
	join := invitation.Join
	wrongCode := slices.Clone(join)
	wrongCode[4] = "WRONG"
	spoilt(second, ":", ":", wrongCode, "another code")
	spoilt(second, `dmsetup create larger --table "0 4194304 linear `+rig.PairDiskAt(1)+`"`, `dmsetup remove --retry larger`,
		append(slices.Clone(join), "--device", "/dev/mapper/larger"), "unequal size")
	spoilt(second, scribble, wipe, join, "is not blank")
	spoilt(second, `nft 'add table ip lab; add chain ip lab in { type filter hook input priority 0; };
		add rule ip lab in udp dport 5405 iifname != lo drop; add rule ip lab in tcp dport { 7789, 3260 } drop'`, `nft delete table ip lab`,
		join, "udp port 5405", "tcp port 7789", "tcp port 3260", "is blocked")
	require.Equal(t, before, rig.Sh(t, first, footprint))

	printed := invitation.Accept(t, second)
	formed = true
	assert.Contains(t, printed, "set-up writes:")
	assert.Contains(t, printed, `endpoint: "`+pair.Endpoint+`"`)
	pair.FetchCredentials(t)

	// Repeating it changes nothing, and other settings are refused.
	const identity = `cat /etc/array-agent/{token,tls.crt,values.yaml} /etc/array-agent-pair.json; systemctl show -p MainPID array-agent corosync pacemaker`
	was := rig.Sh(t, first, identity)
	assert.Contains(t, printed, rig.Sh(t, first, `"$@"`, initCommand...))
	rig.Sh(t, second, `"$@"`, join...)
	refused(t, first, append(slices.Clone(initCommand), "--name", "other"), "other settings")
	refused(t, second, []string{"array-agent", "init"}, "one of a pair")
	refused(t, first, pairCommand("replace"), "nothing to replace")
	assert.Equal(t, was, rig.Sh(t, first, identity))
	awaitStatus(t, second, "active", "standby", "in sync", "No findings")
}
