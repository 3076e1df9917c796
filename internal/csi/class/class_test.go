package class

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
)

type values = map[string]string

type backend struct {
	array.Array
	keys, mutableKeys []string
}

func (b backend) Traits() array.Traits {
	return array.Traits{MaxNameLength: 64, Parameters: b.keys, MutableParameters: b.mutableKeys}
}

func twoTypes(t testing.TB) *fleet.Fleet {
	f, err := fleet.New("prod", []fleet.Config{
		{Name: "fast", Backend: backend{keys: []string{"folder"}, mutableKeys: []string{"limitIops", "description"}}},
		{Name: "plain", Backend: backend{keys: []string{"pool"}}},
	}, nil)
	require.NoError(t, err)
	return f
}

func TestParseRefuses(t *testing.T) {
	for want, test := range map[string]struct{ parameters, mutable values }{
		`unknown parameter "MkfsOption" for array fast, plain: the nearest valid one is "mkfsOptions"`: {parameters: values{"MkfsOption": ""}},
		`"foldr" for array fast, plain: the nearest valid one is "folder"`:                             {parameters: values{"foldr": ""}},
		`"pool" for array fast:`:               {parameters: values{"array": "fast", "pool": ""}},
		`"version"`:                            {parameters: values{"version": "1"}},
		"set that in the StorageClass":         {mutable: values{"fsType": "xfs"}},
		"fsType and fstype are the same":       {parameters: values{"fsType": "xfs", "fstype": "xfs"}},
		"no one array":                         {values{"pool": ""}, values{"limitIops": "300"}},
		`the nearest valid one is "limitIops"`: {mutable: values{"iops": "300"}},
		"plain: it cannot modify volumes":      {values{"array": "plain"}, values{"description": ""}},
		`formatBlankCopies is "yes"`:           {parameters: values{"formatBlankCopies": "yes"}},
		`forClaim is "data"`:                   {parameters: values{"forClaim": "data"}},
		`only for claim "lunar/new"`:           {parameters: values{"onlyClaim": "lunar/new", keyClaimNamespace: "shop", keyClaimName: "new"}},
		`minPaths is "0"`:                      {parameters: values{"minPaths": "0"}},
		"the most is 4096":                     {parameters: values{"description": strings.Repeat("x", 4096)}},
	} {
		_, err := Parse(twoTypes(t), test.parameters, test.mutable)
		assert.ErrorContains(t, err, want)
	}
}

func TestKeysChooseTheArraysAndMutableOnesWin(t *testing.T) {
	parameters := values{"description": "class", "limitIops": "300", "folder": "db", "formatBlankCopies": " True\r\n"}
	c, err := Parse(twoTypes(t), parameters, values{"description": "attributes", "limitIops": "900"})
	require.NoError(t, err)
	require.Equal(t, "fast", fleet.Names(c.Arrays))
	assert.Equal(t, "attributes", c.Description)
	assert.Equal(t, values{"description": "attributes", "limitIops": "900", "folder": "db"}, c.BackendParameters(c.Arrays[0].Backend.Traits()))
	assert.True(t, c.VolumeContext(true).FormatIfBlank)
	assert.Equal(t, "class", parameters["description"])
}

func TestDigestIsStable(t *testing.T) {
	golden, err := os.ReadFile("testdata/digest-v1.golden")
	require.NoError(t, err)
	c, err := Parse(twoTypes(t), values{"minPaths": "2", keyClaimName: "data"}, values{"limitIops": "300", keyClaimName: "data"})
	require.NoError(t, err)
	assert.Equal(t, strings.TrimSpace(string(golden)), c.Digest("v1:fast:1"))
}

func FuzzParse(f *testing.F) {
	f.Add("formatIfBlank", "true")
	f.Add("mkfsOptions", "-m 0")
	arrays := twoTypes(f)
	f.Fuzz(func(t *testing.T, key, value string) {
		if c, err := Parse(arrays, values{key: value}, nil); err == nil {
			assert.NotEmpty(t, c.Arrays)
			assert.True(t, key == keyFormatBlankCopies || !c.VolumeContext(true).FormatIfBlank)
		}
	})
}
