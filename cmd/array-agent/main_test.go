package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/test/agenttest"
)

func execute(t *testing.T, args ...string) (code int, stdout, stderr string) {
	var out, errOut strings.Builder
	code = cli.Run(t.Context(), rootCommand(), args, &out, &errOut)
	return code, out.String(), errOut.String()
}

func initArgs(dir string, more ...string) []string {
	return append([]string{"init", "--config-dir", dir + "/etc", "--state-dir", dir + "/state", "--portal", "192.0.2.1"}, more...)
}

// directoryArgs ask for the one pool that needs no mount.
func directoryArgs(dir string, more ...string) []string {
	return initArgs(dir, append([]string{"--directory", dir + "/state/pool"}, more...)...)
}

func pairArgs(more ...string) []string {
	return append([]string{
		"pair", "init", "--device", "d", "--replication", "192.0.2.1", "--api", "192.0.2.2", "--portal", "192.0.2.3", "--witness", "192.0.2.4",
	}, more...)
}

func TestWrongUsageChangesNothing(t *testing.T) {
	dir := t.TempDir()
	for want, args := range map[string][]string{
		"init or serve":     {},
		"unknown command":   {"start"},
		"unknown flag":      {"serve", "--fast"},
		"not like vg0":      initArgs(dir, "--thin-pool", "pool"),
		"thin-pool":         initArgs(dir, "--thin-pool", "a/b", "--directory", dir),
		"device":            initArgs(dir, "--device", dir+"/disk", "--size", "1Gi"),
		"such as 200Gi":     initArgs(dir, "--size", "200"),
		"--device is empty": initArgs(dir, "--device", ""),
		"--start":           initArgs(dir, "--start"),
		"portal":            initArgs(dir, "--portal", "0.0.0.0"),
		"overcommit":        initArgs(dir, "--overcommit", "NaN"),
		"listen":            initArgs(dir, "--listen", "8443"),
		"certificate name":  initArgs(dir, "--cert-name", "a b"),
		"witness, init or":  {"pair"},
		`"witness" not set`: {"pair", "init", "--device", "d", "--replication", "192.0.2.1", "--api", "192.0.2.2", "--portal", "192.0.2.3"},
		"without a port":    pairArgs("--portal", "192.0.2.5:3260"),
		"an IPv4 address":   pairArgs("--api", "2001:db8::1"),
		"none can be the":   pairArgs("--witness", "192.0.2.3"),
		"lower-case":        pairArgs("--name", "<b>"),
		"other host's":      {"pair", "join", "--device", "d", "--", "-x", "CODE"},
		"without a comma":   initArgs(dir, "--directory", dir+"/a,b"),
	} {
		code, _, stderr := execute(t, args...)
		require.Equal(t, cli.ExitUsage, code, want)
		require.Contains(t, stderr, want)
	}
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, entries)
}

func TestInitNeverReplacesASetUp(t *testing.T) {
	dir := t.TempDir()
	secrets := func() string {
		token, err := os.ReadFile(filepath.Join(dir, "etc/token"))
		require.NoError(t, err)
		key, err := os.ReadFile(filepath.Join(dir, "etc/tls.key"))
		require.NoError(t, err)
		return string(token) + string(key)
	}
	code, block, _ := execute(t, directoryArgs(dir, "--cert-name", "san.example.com")...)
	require.Zero(t, code)
	require.Contains(t, block, "https://san.example.com:8443")
	before := secrets()
	require.NotContains(t, block, before[:20])

	// That directory was the first release's default, so its init named no pool.
	code, again, _ := execute(t, initArgs(dir)...)
	require.Zero(t, code)
	require.Equal(t, block, again)
	code, _, stderr := execute(t, initArgs(dir, "--overcommit", "3")...)
	require.Equal(t, cli.ExitFailed, code)
	require.Contains(t, stderr, "already set up")
	require.Equal(t, before, secrets())
}

func TestValuesFollowANewToken(t *testing.T) {
	dir := t.TempDir()
	for range 2 {
		code, printed, _ := execute(t, directoryArgs(dir, "--name", "007", "--cert-name", "san.example.com", "--print-values")...)
		require.Zero(t, code)
		require.Equal(t, printed, readSecret(t, dir+"/etc/values.yaml"))
		var values struct {
			Arrays      map[string]struct{ Endpoint string }
			Credentials map[string]struct{ Files map[string]string }
		}
		require.NoError(t, yaml.Unmarshal([]byte(printed), &values))
		require.Equal(t, "https://san.example.com:8443", values.Arrays["007"].Endpoint)
		require.Equal(t, map[string]string{
			"ca.crt": read(t, dir+"/etc/tls.crt"), "token": strings.TrimSpace(readSecret(t, dir+"/etc/token")),
		}, values.Credentials["007"].Files)
		require.NoError(t, os.Remove(dir+"/etc/token"))
	}
}

func read(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func readSecret(t *testing.T, path string) string {
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.EqualValues(t, 0o600, info.Mode().Perm(), path)
	return read(t, path)
}

func TestFirstReleasesPoolIsFoundWithoutItsConfig(t *testing.T) {
	dir := t.TempDir()
	code, block, _ := execute(t, directoryArgs(dir)...)
	require.Zero(t, code)
	require.NoError(t, os.Remove(dir+"/etc/config.yaml"))
	code, again, stderr := execute(t, initArgs(dir)...)
	require.Zero(t, code, stderr)
	require.Equal(t, block, again)
	require.NoFileExists(t, dir+"/state/pool.img")

	code, _, stderr = execute(t, "grow", "--config-dir", dir+"/etc", "--size", "1Gi")
	require.Equal(t, cli.ExitFailed, code)
	require.Contains(t, stderr, "grow the filesystem")
}

func TestServeNeedsInit(t *testing.T) {
	code, _, stderr := execute(t, "serve", "--config-dir", t.TempDir())
	require.Equal(t, cli.ExitFailed, code)
	require.Contains(t, stderr, "run array-agent init first")
}

func TestVersion(t *testing.T) {
	code, stdout, _ := execute(t, "--version")
	require.Zero(t, code)
	require.Regexp(t, `^array-agent \S+\n$`, stdout)
}

func TestInitSaysThatTheStateIsLostAndRebuildKeepsTheSerial(t *testing.T) {
	for _, lost := range [][]string{{"state"}, {"state", "etc"}} {
		dir := t.TempDir()
		args := initArgs(dir, "--directory", dir+"/pool")
		code, block, _ := execute(t, args...)
		require.Zero(t, code)
		for _, name := range lost {
			require.NoError(t, os.RemoveAll(filepath.Join(dir, name)))
		}
		code, _, stderr := execute(t, args...)
		require.Equal(t, cli.ExitFailed, code)
		require.Contains(t, stderr, "run array-agent rebuild")

		code, _, stderr = execute(t, "rebuild", "--config-dir", dir+"/etc", "--serial", "0000000000000000")
		require.Equal(t, cli.ExitFailed, code)
		require.Contains(t, stderr, "and not 0000000000000000")
		code, _, stderr = execute(t, "rebuild", "--config-dir", dir+"/etc")
		require.Zero(t, code, stderr)
		code, again, _ := execute(t, args...)
		require.Zero(t, code)
		require.Equal(t, block, again)
	}
}

func TestInitSaysThatARecordIsLost(t *testing.T) {
	const handle = "v000000000000000000000001"
	dir := t.TempDir()
	code, _, _ := execute(t, directoryArgs(dir)...)
	require.Zero(t, code)
	pools, err := filepath.Glob(dir + "/state/pool/lunar-*")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(pools[0], handle+".img"), make([]byte, 1<<20), 0o600))
	code, _, stderr := execute(t, initArgs(dir)...)
	require.Equal(t, cli.ExitFailed, code)
	require.Contains(t, stderr, handle+", which has no record")

	code, report, _ := execute(t, "rebuild", "--config-dir", dir+"/etc")
	require.Zero(t, code)
	require.Contains(t, report, "is kept as recovered-"+handle)
}

func TestSecondArrayInAPoolMustBeAskedFor(t *testing.T) {
	shared := t.TempDir()
	code, first, _ := execute(t, initArgs(t.TempDir(), "--directory", shared)...)
	require.Zero(t, code)
	args := initArgs(t.TempDir(), "--directory", shared)
	code, _, stderr := execute(t, args...)
	require.Equal(t, cli.ExitFailed, code)
	require.Contains(t, stderr, "--new-array")
	code, second, _ := execute(t, append(args, "--new-array")...)
	require.Zero(t, code)
	_, serial, _ := strings.Cut(first, "serial:")
	require.NotContains(t, second, serial)
}

func TestMockWithLostStateIsRebuilt(t *testing.T) {
	m, ctx := agenttest.Start(t, "test", 1<<30), t.Context()
	serial, err := m.Serial(ctx)
	require.NoError(t, err)
	volume, err := m.Create(ctx, array.CreateRequest{Name: "a", SizeBytes: 1 << 20})
	require.NoError(t, err)
	require.NoError(t, os.RemoveAll(filepath.Join(m.Dir, "state")))
	m.Restart()
	require.ErrorIs(t, m.Delete(ctx, volume.Handle), array.ErrUnavailable)

	m.Restart(func() {
		code, _, stderr := execute(t, "rebuild", "--mock", m.Dir)
		require.Zero(t, code, stderr)
	})
	found, err := m.Find(ctx, "a")
	require.NoError(t, err)
	require.Equal(t, volume, found)
	now, err := m.Serial(ctx)
	require.NoError(t, err)
	require.Equal(t, serial, now)
}
