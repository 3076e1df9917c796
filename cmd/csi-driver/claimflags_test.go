package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lunar-csi/lunar/internal/base/cli"
)

func TestCommandsOnAClaimRefuseBadInputBeforeTheyAskACluster(t *testing.T) {
	for args, want := range map[string]string{
		"revert":                                   "name one claim",
		"revert data --to nightly":                 "is not NAMESPACE/CLAIM",
		"revert shop/data":                         "name a snapshot",
		"revert shop/data --to shop/nightly":       "want a name alone",
		"revert shop/data --to a --to-volume b":    "none of the others",
		"move shop/data":                           "name a StorageClass",
		"move shop/data --to-class a --timeout 0s": "--timeout is 0s",
		"move shop/data --apply --abort":           "none of the others",
		"repair shop/data --zero-log":              "need --apply",
	} {
		var complaint strings.Builder
		code := cli.Run(t.Context(), rootCommand(), append(strings.Fields(args), "--kubeconfig", t.TempDir()+"/missing"), io.Discard, &complaint)
		assert.Equal(t, cli.ExitUsage, code, args)
		assert.Contains(t, complaint.String(), want, args)
	}
}
