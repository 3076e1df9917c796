package csiargs

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestUsageKeepsItsFormat(t *testing.T) {
	golden, err := os.ReadFile("testdata/usage-v1.txt")
	require.NoError(t, err)
	labels := strings.Fields(string(golden))
	for i, usage := range []Usage{
		UsageOf(VolumeContext{MinPaths: 1}, []Access{{}}),
		UsageOf(VolumeContext{MinPaths: 1, FormatIfBlank: true}, []Access{{Block: true, MultiNode: true}}),
		UsageOf(VolumeContext{MinPaths: 2, FormatIfBlank: true, Encrypted: true},
			[]Access{{FSType: XFS, MultiTarget: true}, {FSType: XFS, MultiTarget: true}, {FSType: XFS, ReadOnly: true, MultiNode: true}}),
	} {
		assert.Equal(t, labels[i], usage.Encode())
		parsed, err := ParseUsage(labels[i] + ";later=field")
		require.NoError(t, err)
		assert.Equal(t, usage, parsed)
	}
	for _, bad := range []string{"", "v2;block", "v1;paths=0"} {
		_, err := ParseUsage(bad)
		assert.Error(t, err, bad)
	}
}
