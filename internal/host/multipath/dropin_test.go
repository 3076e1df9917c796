package multipath

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func writeFile(t *testing.T, path, text string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

func section(vendor, product, setting string) string {
	return fmt.Sprintf("devices {\n device {\n vendor %q\n product %q\n %s\n }\n}\n", vendor, product, setting)
}

// installed returns each kind that the drop-in has a section for, with its no_path_retry and recheck_wwid.
func installed(t *testing.T, root string) string {
	require.NoError(t, installDropIn(root, func() error { return nil }))
	text, err := os.ReadFile(root + DropInPath)
	require.NoError(t, err)
	var found []string
	for _, kind := range Kinds {
		if entries := ParseSettings(string(text)).forDisks(kind); entries != nil {
			retry, _ := entries.Value("no_path_retry")
			recheck, _ := entries.Value("recheck_wwid")
			found = append(found, kind.Name+":"+retry+":"+recheck)
		}
	}
	return strings.Join(found, " ")
}

func TestDropInYieldsToTheHost(t *testing.T) {
	const (
		agent, trueNAS, ceph, nimble = "array-agent:120:yes", " TrueNAS:queue:yes", " Ceph:queue:yes", " Nimble:queue:yes"
		earlier, later               = "/etc/multipath/conf.d/10-san.conf", "/etc/multipath/conf.d/zz.conf"
	)
	for name, test := range map[string]struct{ path, text, want string }{
		"an empty file":              {mainConfigPath, "", agent + trueNAS + ceph + nimble},
		"another vendor's section":   {mainConfigPath, section("NETAPP", "LUN", "failback manual"), agent + trueNAS + ceph + nimble},
		"HPE's section":              {mainConfigPath, section("Nimble", "Server", "no_path_retry 30"), agent + trueNAS + ceph},
		"Ceph's, in a drop-in":       {earlier, section("LIO-ORG", "TCMU device", "failback 60"), agent + trueNAS + nimble},
		"a pattern":                  {earlier, section("(FreeNAS|TrueNAS)", ".*", "failback manual"), agent + ceph + nimble},
		"a section for all of LIO":   {mainConfigPath, section("LIO", ".*", "no_path_retry 5"), "array-agent::yes" + trueNAS + nimble},
		"a section for everything":   {mainConfigPath, section(".*", ".*", "recheck_wwid no"), "array-agent:120:"},
		"a change to the agent's":    {later, section("LIO-ORG", "^LUNAR", "failback manual"), agent + trueNAS + ceph + nimble},
		"defaults":                   {mainConfigPath, "defaults {\n no_path_retry 7\n}", agent + " TrueNAS::yes" + ceph + nimble},
		"a file that is not read":    {earlier + ".bak", section("Nimble", "Server", ""), agent + trueNAS + ceph + nimble},
		"a section in comments":      {mainConfigPath, "#" + strings.ReplaceAll(section("Nimble", "Server", ""), "\n", "\n! "), agent + trueNAS + ceph + nimble},
		"an exception is no section": {mainConfigPath, strings.Replace(section("Nimble", "Server", ""), "devices", "blacklist_exceptions", 1), agent + trueNAS + ceph + nimble},
		"as people save it": {
			mainConfigPath, "\ufeffdevices{\r\n\tdevice\r\n\t{\r\n\t\tvendor\tNimble# ours\r\n\t\tproduct   \"Server\" \r\n", agent + trueNAS + ceph,
		},
	} {
		root := t.TempDir()
		writeFile(t, root+test.path, test.text)
		assert.Equal(t, test.want, installed(t, root), name)
	}
}

func TestDropInReplacesTheFirstReleasesAndFollowsTheHost(t *testing.T) {
	root, reconfigured := t.TempDir(), 0
	old, err := os.ReadFile("testdata/first-release.conf")
	require.NoError(t, err)
	writeFile(t, root+DropInPath, string(old))
	install := func() DropIn {
		before, err := readDropIn(root)
		require.NoError(t, err)
		require.True(t, before.Outdated())
		for range 2 {
			require.NoError(t, installDropIn(root, func() error { reconfigured++; return nil }))
		}
		after, err := readDropIn(root)
		require.NoError(t, err)
		require.False(t, after.Outdated())
		return after
	}

	refusal := errors.New("timeout")
	require.ErrorIs(t, installDropIn(root, func() error { return refusal }), refusal)
	assert.Equal(t, fullDropIn, install().Installed)
	assert.Equal(t, ParseSettings(string(old)).forDisks(agentDisks), ParseSettings(fullDropIn).forDisks(agentDisks))
	writeFile(t, root+mainConfigPath, section("Nimble", "Server", "no_path_retry 30"))
	assert.NotContains(t, install().Installed, "Nimble")
	require.NoError(t, os.Remove(root+mainConfigPath))
	assert.Equal(t, fullDropIn, install().Installed)
	assert.Equal(t, 3, reconfigured)
}

func TestADaemonThatStartsLateGetsTheDropIn(t *testing.T) {
	root := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		started := time.Now().Add(5 * reviewInterval / 2)
		go keepDropIn(t.Context(), func(context.Context) error {
			if time.Now().Before(started) {
				return ErrNoDaemon
			}
			return installDropIn(root, func() error { return nil })
		})
		time.Sleep(time.Until(started))
		require.NoFileExists(t, root+DropInPath)
		time.Sleep(reviewInterval)
		assert.FileExists(t, root+DropInPath)
	})
}

func TestALinkLeadsToTheHostsFileAndNotToTheContainers(t *testing.T) {
	root := t.TempDir()
	writeFile(t, root+"/etc/static/multipath.conf", section("(Nimble|TrueNAS|LIO)", ".*", "failback manual"))
	require.NoError(t, os.Symlink("/etc/static/multipath.conf", root+mainConfigPath))
	assert.Equal(t, "array-agent:120:yes", installed(t, root))
}

func TestNothingIsInstalledBesideAFileThatCannotBeRead(t *testing.T) {
	root := t.TempDir()
	require.NoError(t, os.Mkdir(root+"/etc", 0o700))
	require.NoError(t, os.Symlink("/only/on/the/host", root+mainConfigPath))
	require.ErrorContains(t, installDropIn(root, func() error { return nil }), mainConfigPath)
	assert.NoFileExists(t, root+DropInPath)
}

func TestTheHostsValuesStayInEffect(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for range 200 {
		var text string
		for range random.IntN(4) {
			text += section(pick(".*", "LIO", "^Nim", "NAS$", "("), pick(".*", "LUNAR", "e"), pick("no_path_retry 3", "recheck_wwid no", `prio "a""b"`))
		}
		hosts := ParseSettings(text)
		require.Equal(t, hosts, ParseSettings(hosts.format("")))
		both := slices.Concat(hosts, ParseSettings(dropInBeside(hosts)))
		for _, kind := range Kinds {
			for _, key := range []string{"no_path_retry", "recheck_wwid", "prio"} {
				if want, set := hosts.forDisks(kind).Value(key); set {
					got, _ := both.forDisks(kind).Value(key)
					require.Equal(t, want, got, "%s of %s under\n%s", key, kind.Name, text)
				}
			}
		}
	}
}
