package iscsi

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/host/blockdev"
	"github.com/lunar-csi/lunar/internal/host/hostexec"
)

// The stand-in is this test's program under the name iscsiadm. It does to a directory what usr/idbm.c and
// usr/initiator.c of the version in that directory's file "version" do to a host, without the waits.
const standInDatabase = "/var/lib/iscsi"

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "iscsiadm" {
		// os.Exit would wait a second for the race detector.
		syscall.Exit(standIn{root: filepath.Dir(filepath.Dir(os.Args[0]))}.run(os.Args[1:]))
	}
	os.Exit(m.Run())
}

type standIn struct{ root string }

func (s standIn) read(path string) string {
	text, _ := os.ReadFile(s.root + path)
	return string(text)
}

func (s standIn) write(path, text string) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(s.root+path), 0o700), os.WriteFile(s.root+path, []byte(text), 0o600)); err != nil {
		panic(err)
	}
}

func (s standIn) run(args []string) (status int) {
	version := s.read("/version")
	portal := netip.MustParseAddrPort(args[slices.Index(args, "--portal")+1])
	path := fmt.Sprintf("%s/nodes/%s/%s,%d", standInDatabase, testTarget, portal.Addr(), portal.Port())
	withGroup := path + ",1/default"
	if _, err := os.Stat(s.root + DatabaseLock); err == nil && version != "2.1.8" {
		return exitDatabase
	}
	if s.read("/slow") != "" {
		s.write(DatabaseLock, "")
		for s.read("/slow") != "" {
			time.Sleep(time.Millisecond)
		}
		defer func() { _ = os.Remove(s.root + DatabaseLock) }()
	}
	switch args[len(args)-1] {
	case "new":
		if info, err := os.Stat(s.root + path); err == nil && info.Size() == 0 {
			return exitDatabase
		}
		s.write(path, recordOf(portal)+s.read("/etc/iscsi/iscsid.conf"))
	case "delete":
		if s.read("/logging-in") != "" {
			s.addSession(0, portal)
			return exitSessionExists
		}
		if strings.Contains(s.read(withGroup), "discovery_type = static") && version != "2.1.8" {
			return exitInvalid
		}
		if os.Remove(s.root+path) != nil && os.Remove(s.root+withGroup) != nil {
			return exitNothingFound
		}
	case "--login":
		count, _ := strconv.Atoi(record{text: s.read(path)}.get("node.session.nr_sessions"))
		for id := range count {
			s.addSession(id, portal)
		}
		if version == "2.1.10" && strings.Contains(s.read(path), "node.session.scan = manual") {
			time.Sleep(time.Hour)
		}
	}
	return 0
}

func (s standIn) addSession(id int, portal netip.AddrPort) {
	session := fmt.Sprintf("/devices/host%d/session%[1]d/iscsi_session", id)
	s.write("/sys"+session+"/targetname", testTarget)
	s.write("/sys"+session+"/state", "LOGGED_IN")
	connection := fmt.Sprintf("/sys/class/iscsi_connection/connection%d:0/persistent_", id)
	s.write(connection+"address", portal.Addr().String())
	s.write(connection+"port", fmt.Sprint(portal.Port()))
	_ = os.MkdirAll(s.root+"/sys/class/iscsi_session", 0o700)
	_ = os.Symlink("../.."+session, fmt.Sprint(s.root, "/sys/class/iscsi_session/session", id))
}

func recordOf(portal netip.AddrPort) string {
	return fmt.Sprintf("node.name = %s\nnode.conn[0].address = %s\nnode.conn[0].port = %d\n", testTarget, portal.Addr(), portal.Port())
}

// Root and Running make it an iscsid that waits for its first call.
func (s standIn) Root() string { return s.root }
func (standIn) Running() bool  { return false }

func replace[T any](t *testing.T, variable *T, value T) {
	old := *variable
	*variable = value
	t.Cleanup(func() { *variable = old })
}

// newStandIn returns a host with that version of open-iscsi, and a portal that accepts connections.
func newStandIn(t *testing.T, version string) (standIn, netip.AddrPort) {
	s := standIn{root: t.TempDir()}
	s.write("/version", version)
	// Only what Lunar reads of the program is here.
	s.write("/usr/sbin/iscsiadm", "\x7fELF\x00/etc/iscsi/iscsid.conf\x00"+standInDatabase+"/nodes\x00")
	self, err := os.Executable()
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(s.root+"/bin", 0o700))
	require.NoError(t, os.Symlink(self, s.root+"/bin/iscsiadm"))
	t.Setenv("PATH", s.root+"/bin")
	replace(t, &iscsid, daemon(s))
	replace(t, &programRoot, func() string { return "" })
	replace(t, &DaemonSocket, s.root+"/socket")
	replace(t, &blockdev.Root, s.root)
	replace(t, &hostexec.RunDir, func() string { return s.root + "/run" })

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return s, netip.MustParseAddrPort(listener.Addr().String())
}
