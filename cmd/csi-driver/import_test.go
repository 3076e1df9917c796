package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/driver/backends"
	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/pkg/array"
)

// addForeignVolume puts a volume that no cluster owns on the mock array.
func (s sandbox) addForeignVolume(t *testing.T) {
	live, err := config.Open(string(s)+"/mock.yaml", backends.All)
	require.NoError(t, err)
	defer live.Close()
	backend := live.Fleet().Arrays()[0].Backend
	volume, err := backend.Create(t.Context(), array.CreateRequest{Name: "data", SizeBytes: 1 << 30, Labels: array.Labels{Cluster: "c"}})
	require.NoError(t, err)
	require.NoError(t, backend.(array.Importer).Release(t.Context(), volume.Handle, `{"version": 1}`))
}

func TestImportThenRebuild(t *testing.T) {
	s := newSandbox(t)
	s.addForeignVolume(t)
	const command = "import --config $DIR/mock.yaml --reclaim-policy delete --storage-class fast --format-if-blank "
	code, dry, stderr := s.run(t.Context(), command+"--claim shop/db --block --access-mode readwritemany --dry-run data")
	require.Zero(t, code, stderr)
	code, _, stderr = s.run(t.Context(), command+"--all")
	assert.Equal(t, 1, code)
	assert.Contains(t, stderr, `holds no volume of cluster "c"`)

	code, imported, stderr := s.run(t.Context(), command+"--claim shop/db --block --access-mode RWX data")
	require.Zero(t, code, stderr)
	assert.Equal(t, dry, imported)
	for _, line := range []string{"ReclaimPolicy: Delete", "storageClassName: fast", `formatIfBlank: "true"`, "volumeMode: Block", "- ReadWriteMany", "name: db"} {
		assert.Contains(t, imported, line)
	}
	_, rebuilt, _ := s.run(t.Context(), command+"--all")
	assert.Equal(t, imported, rebuilt)

	code, partial, stderr := s.run(t.Context(), command+"absent data")
	assert.Equal(t, 1, code)
	assert.Contains(t, stderr, `no volume named "absent"`)
	assert.Equal(t, imported, partial)
}

func TestImportUsage(t *testing.T) {
	s := newSandbox(t)
	const command = "import --config $DIR/mock.yaml "
	for line, says := range map[string]string{
		"import a":                             "or name the arrays with --config",
		"import --config $DIR/good.yaml a":     "choose one of the arrays trial, san1",
		command:                                "or give --all",
		command + "--all a":                    "or give --all",
		command + "--all --block":              "none of the others",
		command + "--array other a":            "the config has only trial",
		command + "--claim db a":               "want NAMESPACE/NAME",
		command + "--claim shop/db a b":        "for one volume",
		command + "--reclaim-policy Recycle a": "want Retain or Delete",
		command + "--fs-type btrfs a":          "want ext4",
		command + "--access-mode all a":        `access mode "all"`,
		command + "--storage-class A_B a":      "want a class's name",
	} {
		code, stdout, stderr := s.run(t.Context(), line)
		assert.Equal(t, 2, code, line)
		assert.Contains(t, stderr, says)
		assert.Empty(t, stdout)
	}
	_, stdout, _ := s.run(t.Context(), "__complete import --config $DIR/good.yaml --array=")
	assert.Contains(t, stdout, "trial\nsan1\n")
}
