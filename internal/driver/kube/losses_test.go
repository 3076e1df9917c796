package kube

import (
	"context"
	"flag"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/fleet/serials"
	"github.com/lunar-csi/lunar/pkg/array"
)

var (
	declared = time.Date(2026, 3, 1, 10, 0, 0, 0, time.UTC)
	revoked  = time.Date(2026, 3, 2, 11, 30, 0, 0, time.UTC)
)

// TestMain fixes the seed of the property test; -rapid.seed=0 draws a new one.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

func TestLossesAreNotedBesideTheReleasesSerials(t *testing.T) {
	client, objects := fakeCore(t)
	require.NoError(t, objects.Add(goldenSerials(t)))
	store := Serials{Client: client, Namespace: "lunar", Cluster: "prod"}
	losses := []fleet.Loss{{Array: "san1", Serial: "one", Declared: declared, Revoked: revoked}, {Array: "unseen", Declared: declared}}
	require.NoError(t, store.NoteLosses(t.Context(), losses...))
	require.NoError(t, store.NotePortals(t.Context(), "san2", []string{"[2001:db8::1]:3260", "192.0.2.1:3260"}))
	require.NoError(t, store.NoteLosses(t.Context(), fleet.Loss{Array: "san1", Serial: "one", Declared: time.Now()}), "a late second declaration")
	assert.ErrorContains(t, store.NoteLosses(t.Context(), fleet.Loss{Array: "san3", Declared: declared},
		fleet.Loss{Array: "san2", Serial: "other", Declared: declared}), `now stands for serial "two"`)

	text, err := os.ReadFile("testdata/serials-v2.yaml")
	require.NoError(t, err)
	var golden v1.ConfigMap
	require.NoError(t, yaml.UnmarshalStrict(text, &golden))
	notes, err := store.Read(t.Context())
	require.NoError(t, err)
	require.Equal(t, golden.Data, notes.data)

	portals, err := notes.Portals("san2")
	require.NoError(t, err)
	assert.Len(t, portals, 2)
	for cluster, want := range map[string][]fleet.Loss{"prod": losses, "another": nil} {
		found, err := Serials{Client: client, Cluster: cluster}.RecallLosses(t.Context())
		require.NoError(t, err)
		assert.Equal(t, want, found)
	}
}

type answering struct {
	array.Array
	serial string
}

func (*answering) Traits() array.Traits                     { return array.Traits{MaxNameLength: 64} }
func (a *answering) Serial(context.Context) (string, error) { return a.serial, nil }

// The array answers throughout, under its own name and a new one, while the notes and the controller come and go.
func TestARetiredNameStaysSo(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		ctx := t.Context()
		client, _ := fakeCore(t)
		store := Serials{Client: client, Namespace: "lunar", Cluster: "prod"}
		atOldName := &answering{serial: "one"}
		var (
			f                            *fleet.Fleet
			isLost, knows, grantsRevoked bool
		)
		load := func(previous *fleet.Fleet) {
			var err error
			f, err = fleet.New("prod", []fleet.Config{{Name: "old", Backend: atOldName}, {Name: "new", Backend: &answering{serial: "one"}}}, previous)
			require.NoError(r, err)
			f.KeepSerialsIn(store)
		}
		sync := func(*rapid.T) {
			require.NoError(r, f.SyncLosses(ctx))
			knows = isLost
		}
		load(nil)
		r.Repeat(map[string]func(*rapid.T){
			"declare": func(*rapid.T) {
				require.NoError(r, store.NoteLosses(ctx, fleet.Loss{Array: "old", Serial: "one", Declared: declared}))
				isLost = true
			},
			"sync":   sync,
			"reload": func(*rapid.T) { load(f) },
			"restart": func(*rapid.T) {
				load(nil)
				knows = isLost
			},
			"revoke": func(*rapid.T) {
				require.NoError(r, f.NoteRevoked(ctx, "one"))
				grantsRevoked = knows
			},
			"swap the array": func(*rapid.T) {
				if isLost {
					atOldName.serial = "two"
				}
			},
			"forget": func(*rapid.T) {
				if _, err := store.Forget(ctx, "old"); isLost {
					require.ErrorIs(r, err, serials.ErrRetired)
				}
			},
			"delete the notes": func(*rapid.T) {
				sync(r)
				_ = client.ConfigMaps("lunar").Delete(ctx, SerialsConfigMap, metav1.DeleteOptions{})
				sync(r)
			},
			"": func(*rapid.T) {
				oldErr, newErr := f.Arrays()[0].Verify(ctx), f.Arrays()[1].Verify(ctx)
				if !isLost {
					require.NoError(r, oldErr)
				}
				if knows {
					require.ErrorIs(r, oldErr, fleet.ErrLost)
					require.Len(r, f.InService(), 1)
					require.Equal(r, grantsRevoked, len(f.WaysBack(f.Losses()[0])) == 0)
				}
				require.Equal(r, !knows || grantsRevoked, newErr == nil, "%v", newErr)
			},
		})
	})
}

func TestARevocationIsNotedUntilItEnds(t *testing.T) {
	client, _ := fakeCore(t)
	store := Serials{Client: client, Namespace: "lunar", Cluster: "prod"}
	want := fleet.Revocation{Failure: "the session stays"}
	want.Add(fleet.OldGrant{Handle: "7", Host: array.Host{Name: "node1", IQN: "iqn.2001-04.com.example:node1", InstanceID: "i-1"}})
	require.NoError(t, store.NoteRevocation(t.Context(), "san1", want))
	golden, err := os.ReadFile("testdata/revocation-v1.json")
	require.NoError(t, err)
	notes, err := store.Read(t.Context())
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"san1.revocation": string(golden)}, notes.data)
	found, err := store.Revocation(t.Context(), "san1")
	require.NoError(t, err)
	assert.Equal(t, want, found)

	require.NoError(t, store.NoteRevocation(t.Context(), "san1", fleet.Revocation{}))
	notes, err = store.Read(t.Context())
	require.NoError(t, err)
	assert.Empty(t, notes.data)

	for text, says := range map[string]string{`{"version":2}`: "upgrade the driver", `{}`: "damaged", `{`: "damaged"} {
		_, err := Notes{map[string]string{"san1.revocation": text}}.Revocation("san1")
		assert.ErrorContains(t, err, says)
	}
}
