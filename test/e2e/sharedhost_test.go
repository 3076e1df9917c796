//go:build lab && long

package e2e

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

func TestAWrongStageSecretSparesTheTargetsLoginAndARotationRenewsIt(t *testing.T) {
	suite.Begin(t)
	node := suite.Node2
	secrets := map[string]string{
		"chapUser": "cluster-user", "chapPassword": "the-first-password", "mutualChapUser": "array-user", "mutualChapPassword": "the-arrays-password",
	}
	with := func(key, value string) map[string]string {
		changed := maps.Clone(secrets)
		changed[key] = value
		return changed
	}
	stored := func() string {
		return rig.Sh(t, node.VM, `grep -rh 'auth.password' "$1" | cut -d' ' -f3 | sort -u | xargs`, node.Records())
	}
	claim := rig.Claim{Parameters: rig.OnFiles(), Block: true, Secrets: secrets}
	first, second := suite.Create(t, claim), suite.Create(t, claim)
	first.Mount(t, node)

	require.NoError(t, second.Grant(node))
	for _, wrong := range []map[string]string{with("chapPassword", "a-wrong-password"), with("mutualChapPassword", "a-wrong-password"), nil} {
		second.Secrets, first.Secrets = wrong, wrong
		err := second.Stage(node)
		require.Equal(t, "the-arrays-password the-first-password", stored())
		rig.RequireCode(t, err, codes.PermissionDenied, "refused the login", "CHAP")
		require.NoError(t, first.Stage(node), "a volume that is staged carries on")
		require.Equal(t, "the-arrays-password the-first-password", stored())
	}

	second.Secrets = with("chapPassword", "the-second-password")
	second.Mount(t, node)
	require.Equal(t, "the-arrays-password the-second-password", stored())
	rig.Sh(t, node.VM, `set -- /sys/class/iscsi_session/*; timeout 60 iscsiadm -m session -r "${1##*session}" -u`)
	require.NoError(t, first.Stage(node))
	assert.Equal(t, 2, first.Paths(t, node))
	assert.Equal(t, "the-arrays-password the-second-password", stored())
}

// stallLogins has iscsiadm stop before each login, until /run/stall/go exists.
const stallLogins = `mkdir /run/stall; tool=$(command -v iscsiadm); cp "$tool" /run/stall/iscsiadm
	cat >/run/stall/wrapper <<-'END'
		#!/bin/bash
		if [[ $* == *--login ]]; then
			touch /run/stall/waits.$$
			for _ in {1..300}; do [[ -e /run/stall/go ]] && break; sleep 0.2; done
		fi
		exec /run/stall/iscsiadm "$@"
	END
	chmod +x /run/stall/wrapper; mount --bind /run/stall/wrapper "$tool"`

func TestSelftestBesideAPluginThatSweeps(t *testing.T) {
	suite.Begin(t)
	node := suite.Node2
	// As in its container, the plugin has a /run of its own. It sweeps about once a second.
	const inContainer = `exec unshare --mount --propagation=slave bash -c 'mkdir -p /run/iscsi.lunar.csi
		mount -t tmpfs none /run/iscsi.lunar.csi; exec "$@" --heal-interval 200ms' - "$@"`
	require.NoError(t, node.StartUnder(t.Context(), inContainer))
	t.Cleanup(func() { require.NoError(t, node.Start(context.Background())) })
	rig.Sh(t, node.VM, stallLogins)
	t.Cleanup(func() { rig.Sh(t, node.VM, `umount --lazy "$(command -v iscsiadm)"; rm -r /run/stall`) })

	config := selftestConfig(t, node, "type: linux, endpoint: %q, caFile: $DIR/ca, tokenFile: $DIR/secret", suite.Files.Endpoint, suite.Files.CAFile, suite.Files.TokenFile)
	output := rig.Sh(t, node.VM, `timeout 150 csi-driver selftest --config "$1" 2>&1 & selftest=$!
		for _ in {1..300}; do [[ $(ls /run/stall | grep -c waits) == 2 ]] && break; sleep 0.2; done
		sleep 4
		echo "records before the login: $(grep -rl lunar.csi "$2" | wc -l)"
		touch /run/stall/go; wait $selftest || true`, config, node.Records())
	t.Log("\n" + output)
	assert.Contains(t, output, "records before the login: 2")
	assert.Regexp(t, `ok +Write through the fence.*2 paths`, output)
	assert.Contains(t, output, "Passed")
}

func TestARescanHidesNoReusedLUN(t *testing.T) {
	suite.Begin(t)
	node := suite.Node2
	rig.Sh(t, node.VM, `lab-daemon stop multipathd`)
	t.Cleanup(func() {
		rig.Sh(t, node.VM, `lab-daemon start multipathd
			until multipathd show daemon 2>/dev/null | grep -q -e idle -e running; do sleep 0.2; done`)
	})
	node.Restart(t, "--heal-interval", "0")
	claim := rig.Claim{Parameters: rig.OnFiles(), Block: true}
	stale, next := suite.Create(t, claim), suite.Create(t, claim)
	require.NoError(t, stale.Grant(node))
	stale.PublishContext(node)["portals"] = "array-b:3260"
	require.NoError(t, stale.Stage(node))
	require.NoError(t, stale.Publish(node))
	reuseLUN(t, node, stale, next)

	// From 2.1.10 on, iscsid rescans each disk of a session that has reconnected. Debian 12's is older.
	if node.Guest() == lab.Debian12 {
		rig.Sh(t, node.VM, `for disk in /sys/class/scsi_device/*/device; do echo 1 >"$disk/rescan"; done`)
	} else {
		suite.Files.Sh(t, `echo 0 >"$tpg/enable"; echo 1 >"$tpg/enable"`)
	}
	want := "naa." + next.PublishContext(node)["wwid"][1:]
	require.Equal(t, want, rig.Sh(t, node.VM, `for _ in {1..60}; do
		cached=$(cat /sys/class/scsi_device/*/device/wwid || true); [[ $cached != "$1" ]] || break; sleep 0.5; done; echo "$cached"`, want))

	// The plugin that finds it need not be the process that attached it.
	require.NoError(t, node.Start(t.Context(), "--heal-interval", "200ms"))
	rig.Sh(t, node.VM, `for _ in {1..50}; do [[ $(ls /sys/class/scsi_device) ]] || break; sleep 0.2; done`)
	assert.Error(t, stale.Write(node))
	assert.Equal(t, "0", suite.Files.Sh(t, `stat -c %b "$(bytes "$1")"`, next.Handle()), "blocks written to the other volume")
}

// selftestConfig gives a node the config of one array, whose keys name the two files as $DIR/ca and $DIR/secret.
func selftestConfig(t *testing.T, node *rig.Node, keys, endpoint, caFile, secretFile string) (path string) {
	t.Helper()
	const dir = "/run/selftest"
	require.NoError(t, node.Copy(t.Context(), caFile, dir+"/ca"))
	require.NoError(t, node.Copy(t.Context(), secretFile, dir+"/secret"))
	config := fmt.Sprintf("cluster: %s\narrays: [{name: san, %s}]", rig.Cluster, fmt.Sprintf(strings.ReplaceAll(keys, "$DIR", dir), endpoint))
	require.NoError(t, node.WriteFile(t.Context(), dir+"/config.yaml", []byte(config), 0o600))
	return dir + "/config.yaml"
}
