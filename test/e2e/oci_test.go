//go:build lab

package e2e

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/lunar-csi/lunar/internal/csi/csiargs"
	"github.com/lunar-csi/lunar/internal/csi/seal"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/test/lab/rig"
	"github.com/lunar-csi/lunar/test/sim/ocisim"
	"github.com/lunar-csi/lunar/test/sim/san"
)

const ociBootTarget = "iqn.2015-02.oracle.boot:uefi"

func TestOCIVolumeMountsWithoutAProviderIDBesideTheBootDisk(t *testing.T) {
	suite.Begin(t)
	node, plane := suite.Node1, rig.NewPlane(t, suite.Lab)
	sim := useOCI(t, plane)
	bootDisk := logInToOCIBootDisk(t, plane, node)
	before := bootDisk()

	// The options keep the format of 50 GiB short on an emulated machine.
	v := suite.Create(t, rig.Claim{Parameters: map[string]string{"array": "oci", "mkfsOptions": "-J size=4 -N 8192"}})
	rig.RequireCode(t, v.Grant(node), codes.InvalidArgument, "--cloud oci")
	instance := sim.Instance(node.Name, ocisim.Compartment, ocisim.Domain)
	node.Restart(t, "--cloud", "oci", "--cloud-metadata-url", node.ServeOnLoopback(t, sim.Metadata(instance)))
	require.True(t, strings.HasSuffix(node.ID, ";"+instance), "node ID %s", node.ID)
	defer v.Unmount(t, node)

	require.NoError(t, v.Grant(node))
	granted := v.PublishContext(node)
	keyFile := filepath.Join(filepath.Dir(suite.ConfigFile()), "state", "seal.key")
	secret := unseal(t, v, granted, keyFile)
	assert.NotContains(t, fmt.Sprint(granted), secret)
	require.ErrorContains(t, v.Stage(node), "seal.key")
	giveSealKey(t, node, keyFile)
	v.Mount(t, node)
	assert.Greater(t, v.SizeOn(t, node), int64(49<<30))
	written := v.Fill(t, node)
	assert.Equal(t, before, bootDisk())

	// The next attachment has another target, LUN and secret.
	v.Unmount(t, node)
	v.Mount(t, node)
	assert.NotEqual(t, granted["target"], v.PublishContext(node)["target"])
	assert.Equal(t, written, v.Checksum(t, node))
	v.Unmount(t, node)
	assert.Equal(t, before, bootDisk())
	assert.NotContains(t, suite.ControllerLog(t)+rig.Sh(t, node.VM, `cat /var/log/lab/"$1".log`, rig.NodeDaemon), secret)
}

func unseal(t *testing.T, v *rig.Volume, granted map[string]string, keyFile string) (secret string) {
	publishContext, err := csiargs.ParsePublishContext(granted)
	require.NoError(t, err)
	chap, err := publishContext.ChosenCHAP(v.ID, seal.File(keyFile))
	require.NoError(t, err)
	require.NotEmpty(t, chap.Password)
	return chap.Password
}

func giveSealKey(t *testing.T, node *rig.Node, keyFile string) {
	const onNode = rig.StateDir + "/seal.key"
	key, err := os.ReadFile(keyFile)
	require.NoError(t, err)
	require.NoError(t, node.WriteFile(t.Context(), onNode, key, 0o600))
	t.Cleanup(func() { rig.Sh(t, node.VM, `rm "$1"`, onNode) })
}

func useOCI(t *testing.T, plane san.Plane) *ocisim.Sim {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	keyFile := filepath.Join(t.TempDir(), "key.pem")
	require.NoError(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}), 0o600))
	sim := ocisim.New(plane, ocisim.Options{})
	sim.AddKey(&key.PublicKey)
	server := rig.Serve(t, suite.Lab, sim)
	suite.UseArrays(t, rig.ArrayConfig{Name: "oci", YAML: fmt.Sprintf(
		"{name: oci, type: oci, region: %s, availabilityDomain: %q, compartment: %s, tenancy: %s, user: %s, "+
			"privateKeyFile: %q, endpoint: %q, limitsEndpoint: %q, caFile: %q}",
		ocisim.Region, ocisim.Domain, ocisim.Compartment, ocisim.Tenancy, ocisim.User, keyFile, server.Endpoint, server.Endpoint, server.CAFile)})
	return sim
}

// logInToOCIBootDisk makes the session that an instance boots with, on the portal that volumes use too. It
// returns a view of that session, its node record and its disk.
func logInToOCIBootDisk(t *testing.T, plane san.Plane, node *rig.Node) (view func() string) {
	require.NoError(t, plane.CreateDisk("boot", 16*rig.MiB, ""))
	require.NoError(t, plane.SetTarget(san.Target{Name: ociBootTarget, Initiators: []san.Initiator{{
		IQN:  array.AnyInitiator,
		LUNs: []san.LUN{{Number: 1, Disk: "boot", WWID: "360" + strings.Repeat("b007", 7) + "00", Vendor: "ORACLE", Product: "BlockVolume"}},
	}}}))
	onNode := func(script string) string {
		return rig.Sh(t, node.VM, `target=$1 portal=$2 records=$3
			record() { iscsiadm -m node -T "$target" -p "$portal" "$@"; }
			session() { dirname "$(grep -lx "$target" /sys/class/iscsi_session/*/targetname)"; }
			disk() { basename "$(session)"/device/target*/*/block/*; }
			`+script, ociBootTarget, plane.Portals()[0], node.Records())
	}
	onNode(`record -o new; record -o update -n node.startup -v automatic; record --login`)
	t.Cleanup(func() { onNode(`record --logout; record -o delete; rm -rf "$records/$target"`) })
	onNode(`for _ in {1..300}; do [[ -b /dev/$(disk) ]] && break; sleep 0.1; done
		head -c 1M /dev/urandom | dd of="/dev/$(disk)" bs=1M iflag=fullblock oflag=direct conv=nocreat status=none`)
	return func() string {
		return onNode(`session; cat "$(session)"/{state,recovery_tmo}; disk; ls "/sys/block/$(disk)/holders"
			dd if="/dev/$(disk)" bs=1M count=1 iflag=direct status=none | md5sum
			find "$records/$target" -type f -printf '%p %i %T@\n' -exec md5sum {} +`)
	}
}
