package inspect

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/host/iscsi"
	"github.com/lunar-csi/lunar/internal/host/mounts"
	"github.com/lunar-csi/lunar/internal/ops/doctor"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/mock"
)

var update = flag.Bool("update", false, "rewrite the golden files")

const iqn = "iqn.2004-10.com.example:node1"

func checkGolden[T any](t *testing.T, name string, message T) {
	t.Helper()
	path := "testdata/" + name + "-v1.json"
	var encoded bytes.Buffer
	require.NoError(t, Encode(&encoded, message))
	if *update {
		require.NoError(t, os.WriteFile(path, encoded.Bytes(), 0o644))
	}
	golden, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, string(golden), encoded.String())
	decoded, err := Decode[T](bytes.NewReader(golden))
	require.NoError(t, err)
	assert.Equal(t, message, decoded)
}

func TestMessagesMatchTheirGoldenFiles(t *testing.T) {
	findings := []Finding{{Reason: "Reason", Message: "message", Fatal: true}}
	checkGolden(t, "array-request", ArrayRequest{
		VolumeID: "v1:san1:v1", Initiators: []string{iqn}, Name: "pvc-1", SizeBytes: 1 << 30,
		Parameters: map[string]string{"array": "san1"}, MutableParameters: map[string]string{"description": "text"},
	})
	checkGolden(t, "array-report", ArrayReport{Cluster: "prod", Refusal: "refusal", Arrays: []ArrayState{{
		Name: "san1", Topology: map[string]string{"zone": "a"}, CredentialFiles: []string{"/etc/lunar/san1/token"},
		Error: "error", Denied: true, NoRoom: "no room", InitiatorHolders: map[string]string{iqn: "node1"},
		Volume: &Volume{Name: "prod.pvc-1", SizeBytes: 1 << 30, Cluster: "prod", Incomplete: true, Grants: []Grant{{"node1", iqn, "instance"}}, Findings: findings},
	}}})
	checkGolden(t, "node-request", NodeRequest{VolumeID: "v1:san1:v1", PersistentVolume: "pvc-1", Target: "iqn.2004-10.com.example:san1", Portals: []string{"192.0.2.1:3260"}})
	checkGolden(t, "host-checks-request", HostChecksRequest{Routes: []doctor.Route{{
		Array: "san1", Portals: []string{"192.0.2.1:3260"}, PortalNetworks: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}, Topology: map[string]string{"zone": "a"},
	}}})
	checkGolden(t, "host-checks", HostChecks{Checks: []doctor.Check{{Name: "iscsid", Status: doctor.Failed, Detail: "detail", Fix: doctor.Fix{Text: "fix"}}}})
	checkGolden(t, "node-report", NodeReport{
		Initiator: iqn, Faults: []Fault{{"iscsid", "detail", "fix", "apt-get", "dnf"}}, Portals: []Portal{{"192.0.2.1:3260", "no route", true}},
		Staged: true, Device: "/dev/dm-0", FSType: "ext4", PodUIDs: []string{"uid"}, Findings: findings, HealthError: "error",
	})
}

func TestDecodeRefusesWhatItCannotRead(t *testing.T) {
	for text, says := range map[string]string{
		`{"version": 2, "body": 7}`: "has version 2",
		`{}`:                        "has version 0",
		``:                          "not JSON",
		`{"version": 1, "body": 7}`: "not JSON",
		`{"version": 1, "body": {"name": "` + strings.Repeat("a", maxMessageBytes) + `"}}`: "at most",
	} {
		_, err := Decode[ArrayRequest](strings.NewReader(text))
		assert.ErrorContains(t, err, says)
	}
	_, err := Decode[ArrayRequest](strings.NewReader(`{"version": 1, "body": {"addedLater": true}}`))
	assert.NoError(t, err)
}

func openConfig(t *testing.T, extra string) *config.Live {
	path := filepath.Join(t.TempDir(), "config.yaml")
	text := fmt.Sprintf("{cluster: prod, arrays: [{name: san1, type: mock, dir: %q, capacity: 10Mi%s}]}", t.TempDir(), extra)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	live, err := config.Open(path, config.Types{"mock": mock.New})
	require.NoError(t, err)
	t.Cleanup(live.Close)
	return live
}

func TestArrays(t *testing.T) {
	live := openConfig(t, "")
	backend := live.Fleet().Arrays()[0].Backend
	name := ids.NameOnArray("prod", "pvc-1", backend.Traits().MaxNameLength)
	volume, err := backend.Create(t.Context(), array.CreateRequest{Name: name, SizeBytes: 8 << 20, Labels: array.Labels{Cluster: "prod"}})
	require.NoError(t, err)
	_, err = backend.Grant(t.Context(), volume.Handle, array.GrantRequest{Grant: array.Grant{Host: array.Host{Name: "node1", IQN: iqn}}})
	require.NoError(t, err)
	found := &Volume{Name: name, SizeBytes: 8 << 20, Cluster: "prod", Grants: []Grant{{Node: "node1", IQN: iqn}}}

	for _, c := range []struct {
		req  ArrayRequest
		want ArrayState
	}{
		{ArrayRequest{Name: "pvc-2", SizeBytes: 2 << 20}, ArrayState{}},
		{ArrayRequest{Name: "pvc-2", SizeBytes: 2<<20 + 1}, ArrayState{NoRoom: "it has 2Mi left to give"}},
		{ArrayRequest{Name: "pvc-1", SizeBytes: 8 << 20}, ArrayState{Volume: found}},
		{ArrayRequest{VolumeID: "v1:san1:gone"}, ArrayState{}},
		{ArrayRequest{VolumeID: "v1:san1:" + volume.Handle, Initiators: []string{iqn, iqn + "0"}},
			ArrayState{Volume: found, InitiatorHolders: map[string]string{iqn: "node1"}}},
	} {
		c.want.Name = "san1"
		assert.Equal(t, ArrayReport{Cluster: "prod", Arrays: []ArrayState{c.want}}, Arrays(t.Context(), live, c.req))
	}
	for says, req := range map[string]ArrayRequest{
		`unknown parameter "minPath" for array san1: the nearest valid one is "minPaths"`: {Parameters: map[string]string{"minPath": "2"}},
		"not in the config": {VolumeID: "v1:san2:v1"},
		"is not Lunar's":    {VolumeID: "vol-1"},
	} {
		assert.Contains(t, Arrays(t.Context(), live, req).Refusal, says)
	}
}

func TestAnotherArraysSilenceIsNoProofOfDeletion(t *testing.T) {
	found := Arrays(t.Context(), openConfig(t, ", serial: other"), ArrayRequest{VolumeID: "v1:san1:gone"})
	assert.Contains(t, found.Arrays[0].Error, `the config wants "other"`)
}

func TestAStoppedMultipathdIsAFaultOnlyForSeveralPortals(t *testing.T) {
	install := doctor.Fix{
		Text:   "Install multipath-tools on the host, and start multipathd.",
		Debian: "apt-get install multipath-tools && systemctl enable --now multipathd",
		RedHat: "dnf install device-mapper-multipath && mpathconf --enable --with_multipathd y",
	}
	checks := []doctor.Check{{Name: "kernel", Status: doctor.Warning}, {Name: "multipathd", Status: doctor.Warning, Fix: install}}
	assert.Empty(t, faults(checks, 1))
	assert.Equal(t, []Fault{{Check: "multipathd", Fix: install.Text, Debian: install.Debian, RedHat: install.RedHat}}, faults(checks, 2))
}

func TestADriverThatDoesNotServeIsNoticedWithoutAVolume(t *testing.T) {
	var found NodeReport
	found.askDriver(t.Context(), "unix://"+t.TempDir()+"/csi.sock", "v1:san1:v1", false)
	assert.Contains(t, found.DriverError, "no such file")
	assert.Empty(t, found.HealthError)
}

func TestProbe(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := listener.Addr().String()
	down := []iscsi.Session{{ID: -1, Portal: netip.MustParseAddrPort(address)}}
	assert.Equal(t, Portal{Address: address}, probe(t.Context(), address, down))
	require.NoError(t, listener.Close())
	assert.Contains(t, probe(t.Context(), address, nil).Unreachable, "connection refused")
}

func TestMountsAreFoundWhereTheKubeletMakesThem(t *testing.T) {
	table := mounts.Table{
		{MountPoint: "/k/pods/a/volumes/kubernetes.io~csi/pv.1/mount"},
		{MountPoint: "/k/pods/b/volumes/kubernetes.io~csi/pv.10/mount"},
		{MountPoint: "/k/pods/c/volumes/kubernetes.io~csi/pv-1/mount"},
		{MountPoint: "/k/plugins/kubernetes.io/csi/volumeDevices/publish/pv.1/d"},
		{MountPoint: "/k/plugins/kubernetes.io/csi/volumeDevices/staging/raw/device"},
		{MountPoint: "/k/plugins/kubernetes.io/csi/iscsi.lunar.csi/ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad/globalmount"},
	}
	assert.Equal(t, []string{"a", "d"}, podsOf(table, "pv.1"))
	for want, requests := range map[bool][]NodeRequest{true: {{VolumeID: "abc"}, {PersistentVolume: "raw"}}, false: {{VolumeID: "abd", PersistentVolume: "pv.1"}}} {
		for _, req := range requests {
			_, staged := stagedMount(table, "/k", req)
			assert.Equal(t, want, staged, req)
		}
	}
}

type notesOfLoss struct{ fleet.SerialMemory }

func (*notesOfLoss) Losses(context.Context) ([]fleet.Loss, error) {
	return []fleet.Loss{{Array: "san1", Declared: time.Now()}, {Array: "removed", Declared: time.Now()}}, nil
}

func TestALostArrayIsNotAsked(t *testing.T) {
	live := openConfig(t, "")
	live.Fleet().KeepSerialsIn(&notesOfLoss{})
	for _, req := range []ArrayRequest{{VolumeID: "v1:san1:v1"}, {VolumeID: "v1:removed:v1"}, {Parameters: map[string]string{"array": "removed"}}, {}} {
		found := Arrays(t.Context(), live, req)
		assert.True(t, found.Lost, req)
		assert.Contains(t, found.Refusal, "declared lost")
	}
}
