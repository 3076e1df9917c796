package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lunar-csi/lunar/internal/base/cli"
)

func TestBadInputToBackupAndRestore(t *testing.T) {
	s := newSandbox(t)
	for line, says := range map[string]string{
		"backup":                               "name claims as NAMESPACE/CLAIM",
		"backup --selector a=b":                "--namespace or --all-namespaces",
		"backup db":                            `"db" is not NAMESPACE/CLAIM`,
		"backup shop/db -A":                    "not both",
		"backup -A -l =b":                      "--selector: ",
		"backup -A --keep-daily -1":            "--keep-daily",
		"backup -A --parallel 0":               "want at least 1",
		"backup -A --secret lunar/backup":      "want a name alone",
		"backup -A -o json":                    "--output is for --list",
		"backup --list --keep-last 1":          "take no --keep",
		"backup --forget":                      "needs the IDs",
		"restore":                              "name the claim that was backed up",
		"restore shop/db --to-name trial/db":   "want a name alone",
		"restore shop/db --to-namespace=":      "--to-namespace is empty",
		"restore shop/db --backup= --apply":    "--backup is empty",
		"restore shop/db --luks-secret secret": "--luks-secret",
		"serve --role node --endpoint unix://$DIR/s --backup-selector =b": "--backup-selector: ",
	} {
		code, stdout, stderr := s.run(t.Context(), line)
		assert.Equal(t, cli.ExitUsage, code, line)
		assert.Contains(t, stderr, says, line)
		assert.Empty(t, stdout, line)
	}
}
