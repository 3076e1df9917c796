package setup

import (
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"encoding/xml"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/agent/pair"
)

var update = flag.Bool("update", false, "write the golden file")

func goldenConfig(t *testing.T) (c pair.Config) {
	text, err := os.ReadFile("../testdata/config-v1.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &c))
	return c
}

// A replacement host must get the same keys, names and ports from a later release, and these files call the commands of one.
func TestTheHostsFilesOfVersion1(t *testing.T) {
	s := settings{goldenConfig(t), "/usr/bin/array-agent"}
	var all strings.Builder
	for _, f := range append([]file{s.drbdFile()}, s.clusterFiles()...) {
		if strings.HasSuffix(f.path, "authkey") {
			f.content = fmt.Appendf(nil, "%d bytes with the SHA-256 %x\n", len(f.content), sha256.Sum256(f.content))
		}
		fmt.Fprintf(&all, "=== %s %s\n%s", f.path, f.mode, f.content)
	}
	require.NoError(t, xml.Unmarshal(s.render("pacemaker.xml"), new(struct{})))
	fmt.Fprintf(&all, "=== Pacemaker\n%s", s.render("pacemaker.xml"))
	if *update {
		require.NoError(t, os.WriteFile("testdata/files-v1.txt", []byte(all.String()), 0o644))
	}
	want, err := os.ReadFile("testdata/files-v1.txt")
	require.NoError(t, err)
	assert.Equal(t, string(want), all.String())
}

func TestOneNetworkMakesOneLinkAndOneAddress(t *testing.T) {
	s := settings{Config: goldenConfig(t)}
	s.Hosts[1].Second, s.Portals = s.Hosts[1].Replication, []netip.Addr{s.API}
	assert.NotContains(t, string(s.render("corosync.conf")), "ring1_addr")
	assert.Equal(t, 1, strings.Count(string(s.render("pacemaker.xml")), `type="IPaddr2"`))
}

func TestOnlyDebiansOwnClusterOfOneIsNoCluster(t *testing.T) {
	for text, want := range map[string]bool{
		"": false,
		"node {\n\tring0_addr: 127.0.0.1\n\t#ring1_addr: 192.168.0.1\n}\n":         false,
		"node {\r\n  ring0_addr:db1\r\n}\r\n":                                      true,
		"node {\n ring0_addr: 127.0.0.1\n}\nnode {\n ring0_addr: 2001:db8::1\n}\n": true,
		"interface {\n bindnetaddr: 192.0.2.0\n}\n":                                true,
	} {
		assert.Equal(t, want, hasMembers([]byte(text)), text)
	}
}

func TestAddressesThatCannotMove(t *testing.T) {
	own := networks{netip.MustParsePrefix("127.0.0.1/8"), netip.MustParsePrefix("192.0.2.1/25")}
	addr, err := own.beside(netip.MustParseAddr("192.0.2.10"))
	require.NoError(t, err)
	assert.Equal(t, "192.0.2.1", addr.String())
	for text, want := range map[string]string{
		"192.0.2.1": "in use", "192.0.2.200": "none of this host's networks", "192.0.2.0": "first or last", "192.0.2.127": "first or last",
	} {
		_, err := own.beside(netip.MustParseAddr(text))
		assert.ErrorContains(t, err, want, text)
	}
}

func TestWhoFits(t *testing.T) {
	c := goldenConfig(t)
	first, replace := invitation{Config: c, DiskBytes: 1000}, invitation{Config: c, DiskBytes: 1000, Replaced: c.Hosts[1]}
	assert.NoError(t, errors.Join(first.checkFit(c.Hosts[1], 1000), replace.checkFit(c.Hosts[1], 1000), replace.checkFit(c.Hosts[1], 2000)))
	assert.ErrorContains(t, first.checkFit(c.Hosts[1], 1001), "unequal size")
	assert.ErrorContains(t, first.checkFit(pair.Host{Name: "ONE"}, 1000), "both hosts are called")
	assert.ErrorContains(t, replace.checkFit(c.Hosts[1], 999), "larger")
	assert.ErrorContains(t, replace.checkFit(c.Hosts[0], 1000), "give it the same")
}

func TestProbesFindOnlyWhatListens(t *testing.T) {
	spare, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := spare.Addr().(*net.TCPAddr).AddrPort()
	both := []endpoint{{"udp", address, "the cluster"}, {"tcp", address, "iSCSI"}}
	_, err = listenOn(both)
	assert.ErrorContains(t, err, "for iSCSI, is taken")
	require.NoError(t, spare.Close())

	release, err := listenOn(both)
	require.NoError(t, err)
	assert.NoError(t, probe(t.Context(), both))
	release()
	err = probe(t.Context(), both)
	assert.ErrorContains(t, err, "for the cluster, is blocked")
	assert.ErrorContains(t, err, "for iSCSI, is blocked")
}

// meetOverLoopback runs admit against a joiner.
func meetOverLoopback(t *testing.T, client *tls.Config, join func(meeting, error)) (pair.Host, error) {
	server, err := meetingTLS("CODE")
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer conn.Close()
		join(meet(t.Context(), tls.Client(conn, client)))
	}()
	defer func() { <-done }()
	accepted, err := listener.Accept()
	require.NoError(t, err)
	return admit(t.Context(), tls.Server(accepted, server), invitation{Config: goldenConfig(t)})
}

func TestOnlyTheCodeOpensAnInvitation(t *testing.T) {
	right, err := meetingTLS(" code\r\n")
	require.NoError(t, err)
	joined, err := meetOverLoopback(t, right, func(m meeting, err error) {
		offer, offerErr := receive[invitation](m)
		sendErr := send(m, reply{Host: offer.Config.Hosts[1]}, nil)
		_, verdictErr := receive[struct{}](m)
		assert.NoError(t, errors.Join(err, offerErr, sendErr, verdictErr, send(m, struct{}{}, nil)))
	})
	require.NoError(t, err)
	assert.Equal(t, "two", joined.Name)

	_, err = meetOverLoopback(t, right, func(m meeting, _ error) {
		_, _ = receive[invitation](m)
		_ = send(m, reply{}, errors.New("no watchdog"))
	})
	assert.EqualError(t, err, "the other host says: no watchdog")

	wrong, err := meetingTLS("OTHER")
	require.NoError(t, err)
	_, err = meetOverLoopback(t, wrong, func(_ meeting, err error) { assert.ErrorIs(t, err, errWrongCode) })
	assert.Error(t, err)

	// The inviter's own check must hold too, since the invitation has the pair's secret.
	wrong.VerifyConnection = nil
	_, err = meetOverLoopback(t, wrong, func(m meeting, _ error) {
		_, err := receive[invitation](m)
		assert.Error(t, err)
	})
	assert.ErrorIs(t, err, errWrongCode)
}
