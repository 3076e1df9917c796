package backup

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/lunar-csi/lunar/internal/ops/backup/restic"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// catalogOf takes "ID CLUSTER CLAIM UID [GROUP-ID]" for each backup, an hour apart. The group is of data and log.
func catalogOf(lines ...string) (c Catalog) {
	for i, line := range lines {
		words := strings.Fields(line)
		b := Backup{ID: strings.Repeat(words[0], 8), Record: Record{
			Cluster: words[1], Namespace: "shop", Name: words[2], UID: types.UID(words[3]), Time: epoch.Add(time.Duration(i) * time.Hour),
		}}
		if len(words) > 4 {
			b.Group = &Group{Name: "db", ID: words[4], Claims: []string{"data", "log"}}
		}
		c.Backups = append(c.Backups, b)
	}
	return c
}

func inShop(names ...string) (claims []types.NamespacedName) {
	for _, name := range names {
		claims = append(claims, types.NamespacedName{Namespace: "shop", Name: name})
	}
	return claims
}

func TestWhichBackupIsRestored(t *testing.T) {
	c := catalogOf("1 prod data d g1", "2 prod log l g1", "3 prod data d g2", "4 prod log l g2", "5 prod data d g3",
		"6 prod web w", "7 test web x", "8 test blog b", "9 prod web w2")
	for _, test := range []struct {
		wish wish
		want string
	}{
		{wish{claims: inShop("data")}, "5"},
		{wish{claims: inShop("data", "log", "blog")}, "348"},
		{wish{claims: inShop("log", "data")}, "43"},
		{wish{claims: inShop("data", "log"), id: "22222222"}, "12"},
		{wish{claims: inShop("web"), ownCluster: "prod"}, "9"},
		{wish{claims: inShop("web"), ownCluster: "prod", fromCluster: "test"}, "7"},
		{wish{claims: inShop("blog"), ownCluster: "prod"}, "8"},
		{wish{claims: inShop("web"), ownCluster: "new"}, "the backups of claim shop/web are from prod and test: name one with --from-cluster"},
		{wish{claims: inShop("blog"), fromCluster: "prod"}, "the backups of claim shop/blog are from test: name one with --from-cluster"},
		{wish{claims: inShop("none")}, "claim shop/none has no backup: see backup --list"},
		{wish{claims: inShop("data", "log"), id: "55555555"}, "backup 55555555 is of claim shop/data, and has none of shop/log beside it: see backup --list"},
		{wish{claims: inShop("web"), id: "6"}, `"6" is not the ID of a backup: want at least the 8 digits that backup --list shows`},
		{wish{claims: inShop("web"), id: "abcdef01"}, "there is no backup abcdef01: see backup --list"},
	} {
		backups, err := c.choose(test.wish)
		var got string
		for _, b := range backups {
			got += b.ID[:1]
		}
		if err != nil {
			got = err.Error()
		}
		assert.Equal(t, test.want, got, test.wish)
	}

	assert.Contains(t, c.notesOn(c.Backups[8], wish{})[1], "the claim was made anew after backup 66666666")
	assert.Contains(t, c.notesOn(c.Backups[4], wish{claims: inShop("data")})[1], "one of the group data, log")
	assert.Len(t, c.notesOn(c.Backups[2], wish{claims: inShop("data", "log")}), 1)

	c.Unreadable = []string{"0a0a0a0a: restic cannot load it"}
	_, err := c.choose(wish{claims: inShop("data")})
	require.ErrorContains(t, err, "the last backup cannot be told")
	_, err = c.choose(wish{claims: inShop("data"), id: "33333333"})
	assert.NoError(t, err)
}

// Even if restic would have every snapshot removed.
func TestWhatCanBeRestoredSurvivesExpiry(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var lines []string
		for night, saved := range rapid.SliceOfN(rapid.SampledFrom([]string{"data", "data log", "web", "earlier"}), 1, 10).Draw(t, "nights") {
			for _, name := range strings.Fields(saved) {
				id, group := string(rune('A'+len(lines))), ""
				if name == "data" || name == "log" {
					group = string(rune('a' + night))
				}
				lines = append(lines, strings.Join([]string{id, "prod", name, name, group}, " "))
			}
		}
		before := catalogOf(lines...)
		var all []restic.Snapshot
		for _, b := range before.Backups {
			all = append(all, b.snapshot())
		}
		task := expireTask{Claims: []types.UID{"data", "log", "web"}, Before: epoch.Add(time.Duration(rapid.IntRange(0, 20).Draw(t, "start")) * time.Hour)}
		expired := strings.Join(task.expired(before, all), " ")
		var after Catalog
		for _, b := range before.Backups {
			if !strings.Contains(expired, b.ID) {
				after.Backups = append(after.Backups, b)
			} else if b.UID == "earlier" || !b.Time.Before(task.Before) {
				t.Fatalf("%s has expired", b.ID)
			}
		}
		for _, claims := range [][]types.NamespacedName{inShop("data", "log"), inShop("web")} {
			want, _ := before.choose(wish{claims: claims})
			got, _ := after.choose(wish{claims: claims})
			assert.Equal(t, want, got)
		}
	})
}

func TestAGroupIsNotBrokenUpByANightOnWhichOneMemberFailed(t *testing.T) {
	c := catalogOf("1 prod data d friday", "2 prod log l friday", "3 prod data d saturday", "4 prod log l saturday",
		"5 prod data d sunday", "6 prod data d monday", "7 prod log l monday")
	// Each path keeps its last of the week.
	surplus := []restic.Snapshot{c.Backups[0].snapshot(), c.Backups[1].snapshot(), c.Backups[2].snapshot()}
	assert.Equal(t, []string{"11111111", "22222222"}, expireTask{Claims: []types.UID{"d", "l"}, Before: time.Now()}.expired(c, surplus))
}
