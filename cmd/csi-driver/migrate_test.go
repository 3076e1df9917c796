package main

import (
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/ops/migrate"
	"github.com/lunar-csi/lunar/test/sim/nimblesim"
	"github.com/lunar-csi/lunar/test/sim/san"
)

const savedFlexVolume = `kind: PersistentVolume
metadata: {name: old}
spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, flexVolume: {driver: hpe.com/nimble}}
`

func TestMigrateFromSavedYAML(t *testing.T) {
	s := newSandbox(t)
	require.NoError(t, os.WriteFile(string(s)+"/saved.yaml", []byte(savedFlexVolume), 0o600))
	sim := nimblesim.New(san.NewFiles(t.TempDir()), nimblesim.Options{})
	server := httptest.NewServer(sim)
	defer server.Close()
	require.NoError(t, os.WriteFile(string(s)+"/password", []byte(nimblesim.Password), 0o600))
	require.NoError(t, os.WriteFile(string(s)+"/nimble.yaml", fmt.Appendf(nil,
		"{cluster: c, arrays: [{name: trial, type: nimble, endpoint: %q, allowHTTP: true, username: %s, passwordFile: %s/password}]}",
		server.URL, nimblesim.Username, s), 0o600))
	const command = "migrate --config $DIR/nimble.yaml --array trial --journal $DIR/journal -f $DIR/saved.yaml "
	code, stdout, _ := s.run(t.Context(), command+"--config $DIR/mock.yaml")
	assert.Equal(t, 1, code)
	assert.Contains(t, stdout, "array trial is of type mock")
	code, stdout, _ = s.run(t.Context(), command)
	assert.Equal(t, 1, code)
	assert.Contains(t, stdout, `refused: array trial has no volume named "old.docker" or "old"`)

	_, err := sim.AddDockerVolume(nimblesim.DockerVolume{Name: "old", SizeBytes: 1 << 30})
	require.NoError(t, err)
	status := func(flags string) migrate.Status {
		code, stdout, stderr := s.run(t.Context(), command+"-o json "+flags)
		require.Zero(t, code, stderr)
		var report migrate.Report
		require.NoError(t, json.Unmarshal([]byte(stdout), &report))
		return report.Items[0].Status
	}
	assert.Equal(t, migrate.Ready, status(""))
	code, stdout, stderr := s.run(t.Context(), command+"--apply")
	require.Zero(t, code, stderr)
	assert.True(t, strings.HasPrefix(stdout, "---\napiVersion: v1\nkind: PersistentVolume\n"), stdout)
	assert.Contains(t, stderr, "[1/1] volume old: step 1 of 1")
	assert.Equal(t, migrate.Ready, status("--rollback"))
	assert.Equal(t, migrate.Migrated, status(""))
	assert.Equal(t, migrate.RolledBack, status("--rollback --apply"))
}

func TestMigrateBadInput(t *testing.T) {
	s := newSandbox(t)
	const command = "migrate --config $DIR/mock.yaml --journal $DIR/journal "
	for _, c := range []struct {
		line string
		code int
		says string
	}{
		{"migrate", 2, "or name the arrays with --config"},
		{command + "--timeout 0", 2, "want a time"},
		{command + "--journal=", 2, "want a directory"},
		{command + "-f a --context b", 2, "takes neither"},
		{command, 1, "no cluster is configured"},
		{command + "-f $DIR/absent", 1, "no such file"},
		{command + "-f $DIR/mock.yaml", 1, "not a Kubernetes object"},
	} {
		code, _, stderr := s.run(t.Context(), c.line)
		assert.Equal(t, c.code, code, c.line)
		assert.Contains(t, stderr, c.says)
	}
}
