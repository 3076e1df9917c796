//go:build lab && long

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/test/lab/rig"
	"github.com/lunar-csi/lunar/test/sim/san"
)

func TestDropInReachesTheVendorsMapsAndYieldsToTheHost(t *testing.T) {
	const (
		target = "iqn.2001-04.com.example:vendors"
		dropIn = "/etc/multipath/conf.d/lunar.conf"
		hosts  = "/etc/multipath/conf.d/10-host.conf"
	)
	suite.Begin(t)
	node, plane := suite.Node1, rig.NewPlane(t, suite.Lab)
	var luns []san.LUN
	for i, disk := range [][2]string{{"TrueNAS", "iSCSI Disk"}, {"LIO-ORG", "TCMU device"}, {"Nimble", "Server"}} {
		lun := san.LUN{Number: i, Disk: fmt.Sprint("disk", i), WWID: fmt.Sprintf("36%031x", i+1), Vendor: disk[0], Product: disk[1]}
		require.NoError(t, plane.CreateDisk(lun.Disk, 16*rig.MiB, ""))
		luns = append(luns, lun)
	}
	require.NoError(t, plane.SetTarget(san.Target{Name: target, Initiators: []san.Initiator{{IQN: rig.Initiator(t, node.VM), LUNs: luns}}}))

	// The host starts with the first release's file, which has the agent's section alone.
	old, err := os.ReadFile("../../internal/host/multipath/testdata/first-release.conf")
	require.NoError(t, err)
	undo(t, `multipath -F; iscsiadm -m node -u; rm -rf `+node.Records()+`/* /etc/multipath/wwids `+dropIn+" "+hosts+`
		multipathd reconfigure; while multipathd show config | grep -q LUNAR; do sleep 0.2; done`)
	require.NoError(t, node.WriteFile(t.Context(), dropIn, old, 0o644))
	rig.Sh(t, node.VM, `for wwid in "${@:3}"; do multipath -a "$wwid"; done
		iscsiadm -m node -T "$1" -p "$2" -o new; timeout 60 iscsiadm -m node -T "$1" --login`,
		target, plane.Portals()[0], luns[0].WWID, luns[1].WWID, luns[2].WWID)

	// Each map's product, failback and queueing, as multipathd has them.
	awaitMaps := func(want ...string) {
		t.Helper()
		require.Equal(t, strings.Join(want, "\n"), rig.Sh(t, node.VM, `for _ in {1..30}; do
				maps=$(multipathd show maps raw format '%p,%F,%Q' | sed 's/ *,/,/g' | LC_ALL=C sort); [[ $maps != "$1" ]] || break; sleep 0.5
			done; echo "$maps"`, strings.Join(want, "\n")))
	}
	node.Restart(t, "--install-multipath-config")
	awaitMaps("Server,immediate,on", "TCMU device,-,on", "iSCSI Disk,immediate,on")
	assert.Contains(t, rig.Sh(t, node.VM, `dmsetup table "$1"`, luns[1].WWID), "queue-length")
	assert.NotRegexp(t, `lunar\.conf|illegal value|invalid value`, rig.Sh(t, node.VM, `multipath -t 2>&1`))
	assert.Empty(t, runDoctor(t, "", ""))

	section := "devices {\n device {\n vendor TrueNAS\n product .*\n no_path_retry 7\n }\n}\n"
	require.NoError(t, node.WriteFile(t.Context(), hosts, []byte(section), 0o644))
	assert.Equal(t, []string{"warning multipath"}, runDoctor(t, "", ""))
	require.NoError(t, node.Start(t.Context(), "--install-multipath-config"))
	awaitMaps("Server,immediate,on", "TCMU device,-,on", "iSCSI Disk,-,7 chk")
	assert.Empty(t, runDoctor(t, "", ""))
}
