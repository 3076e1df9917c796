package iscsi

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/pkg/array"
)

func logIn(t *testing.T, portal netip.AddrPort) error {
	_, err := (&Initiator{Name: testInitiator}).Login(t.Context(), testTarget, portal.String(), array.CHAP{})
	return err
}

func recordPath(database string, portal netip.AddrPort) string {
	return fmt.Sprintf("%s/nodes/%s/%s,%d", database, testTarget, portal.Addr(), portal.Port())
}

func TestLoginEndsThoughISCSIAdmNeverDoes(t *testing.T) {
	_, portal := newStandIn(t, "2.1.10")
	replace(t, &loginGrace, 10*time.Millisecond)
	require.NoError(t, logIn(t, portal))
	sessions := OwnSessions(testTarget)
	require.Len(t, sessions, 1)
	others, err := (&Initiator{Name: testInitiator}).Widen(t.Context(), sessions[0], 3)
	require.NoError(t, err)
	assert.Len(t, others, 2)
}

func TestALoginThatOutlivesItsProcessIsJoined(t *testing.T) {
	host, portal := newStandIn(t, "2.1.8")
	host.write(recordPath(standInDatabase, portal), recordOf(portal))
	host.write("/logging-in", "yes")
	require.NoError(t, logIn(t, portal))
	assert.Len(t, Sessions(testTarget), 1)
}

func TestACancelledCallerLeavesNoLock(t *testing.T) {
	host, portal := newStandIn(t, "2.1.11")
	host.write("/slow", "yes")
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- onRecord(ctx, testTarget, portal, "--op", "new") }()
	require.NoError(t, wait.Until(t.Context(), func() (bool, error) {
		_, err := os.Stat(host.root + DatabaseLock)
		return err == nil, nil
	}))
	cancel()
	// This is the time in which a kill would land.
	time.Sleep(20 * time.Millisecond)
	host.write("/slow", "")

	require.NoError(t, <-ended)
	assert.NoFileExists(t, host.root+DatabaseLock)
	assert.FileExists(t, host.root+recordPath(standInDatabase, portal))
}

func TestOnlyAStaleLockIsRemoved(t *testing.T) {
	host, portal := newStandIn(t, "2.1.11")
	host.write(DatabaseLock, "")
	require.NoError(t, RemoveStaleLock())
	require.FileExists(t, host.root+DatabaseLock, "a lock that was just taken")

	replace(t, &lockPatience, 200*time.Millisecond)
	require.NoError(t, logIn(t, portal))
	assert.NoFileExists(t, host.root+DatabaseLock)
}

func TestAStaleLockThatStaysIsNamed(t *testing.T) {
	host, portal := newStandIn(t, "2.1.11")
	// Not even root can remove a directory that holds a file.
	host.write(DatabaseLock+"/file", "")
	replace(t, &lockPatience, 0)
	require.ErrorContains(t, logIn(t, portal), "remove /run/lock/iscsi/lock.write on the node")
}

func TestAnEmptyRecordStopsNoLoginAndIsNotLeftBehind(t *testing.T) {
	host, portal := newStandIn(t, "2.1.11")
	other := recordPath(standInDatabase, netip.MustParseAddrPort("[2001:db8::1]:3260"))
	host.write(recordPath(standInDatabase, portal), "")
	host.write(other, "")
	require.NoError(t, logIn(t, portal))
	require.FileExists(t, host.root+other, "another login may be writing it")

	require.NoError(t, os.RemoveAll(host.root+"/sys"))
	require.NoError(t, new(Initiator).Leave(t.Context(), testTarget, func() bool { return false }))
	assert.NoDirExists(t, host.root+standInDatabase+"/nodes/"+testTarget)
}

func TestAnOlderVersionsStaticRecordIsReplaced(t *testing.T) {
	for _, version := range []string{"2.1.8", "2.1.11"} {
		host, portal := newStandIn(t, version)
		old := recordPath(standInDatabase, portal) + ",1/default"
		host.write(old, recordOf(portal)+"node.discovery_type = static\n")
		require.NoError(t, logIn(t, portal), version)
		assert.NoFileExists(t, host.root+old)
	}
}

func TestRecordsInTheUnusedDatabaseDoNotCount(t *testing.T) {
	host, portal := newStandIn(t, "2.1.11")
	leftover := recordPath("/etc/iscsi", portal)
	host.write(leftover, recordOf(portal))
	require.NoError(t, logIn(t, portal))
	assert.Len(t, OwnSessions(testTarget), 1)
	assert.Equal(t, recordOf(portal), host.read(leftover))
}

func TestRecordsDoNotInheritTheSettingsForBootDisks(t *testing.T) {
	for inherited, want := range map[string]string{"86400": "600", "-1": "600", "0": "120", "15": "15"} {
		host, portal := newStandIn(t, "2.1.11")
		host.write("/etc/iscsi/iscsid.conf", "node.conn[0].timeo.noop_out_interval = 0\nnode.conn[0].timeo.noop_out_timeout = 0\n"+
			"node.session.nr_sessions = 4\nnode.session.queue_depth = 128\nnode.session.timeo.replacement_timeout = "+inherited+"\n")
		require.NoError(t, logIn(t, portal))
		made := record{text: host.read(recordPath(standInDatabase, portal))}
		assert.Equal(t, []string{"5", "5", "1", "128", want}, []string{
			made.get("node.conn[0].timeo.noop_out_interval"), made.get("node.conn[0].timeo.noop_out_timeout"),
			made.get("node.session.nr_sessions"), made.get("node.session.queue_depth"), made.get(replacementKey),
		})
	}
}

func TestACallOnItsSocketHasISCSIDMakeTheName(t *testing.T) {
	host, _ := newStandIn(t, "2.1.11")
	host.write(nameFile, "GenerateName=yes\n")
	_, err := EnsureHostName(t.Context())
	require.ErrorIs(t, err, ErrNoName, "nothing listens")

	systemd, err := net.Listen("unix", DaemonSocket)
	require.NoError(t, err)
	defer systemd.Close()
	go func() {
		if conn, err := systemd.Accept(); err == nil {
			host.write(nameFile, "## DO NOT EDIT OR REMOVE THIS FILE!\nInitiatorName="+testInitiator+"\n")
			_ = conn.Close()
		}
	}()
	name, err := EnsureHostName(t.Context())
	require.NoError(t, err)
	assert.Equal(t, testInitiator, name)
}

func TestAProbeNeverReachesTheTarget(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	// A probe that is held up for 200 ms does complete its handshake, so one quiet probe in several is the proof.
	const probes = 5
	for range probes {
		address, err := Probe(t.Context(), listener.Addr().String())
		require.NoError(t, err)
		require.Equal(t, listener.Addr().String(), address.String())
	}
	last, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	defer last.Close()
	for range probes {
		conn, err := listener.Accept()
		require.NoError(t, err)
		require.NoError(t, conn.Close())
		if conn.RemoteAddr().String() == last.LocalAddr().String() {
			return
		}
	}
	t.Fatal("the listener accepted every probe")
}
