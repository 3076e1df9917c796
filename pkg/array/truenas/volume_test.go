package truenas

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/deletion"
	"github.com/lunar-csi/lunar/internal/sim/truenassim"
	"github.com/lunar-csi/lunar/pkg/array"
)

func TestParametersReachTheZvol(t *testing.T) {
	f := newFixture(t, truenassim.V2510)
	req := request("v")
	req.Description = `"SQL" é`
	req.Parameters = map[string]string{"thick": " True\r\n", "volblocksize": "64K", "compression": "ZSTD", "dedupe": "true"}
	_, err := f.Create(t.Context(), req)
	require.NoError(t, err)
	require.NoError(t, f.Modify(t.Context(), "v", map[string]string{"sync": "always"}))
	for name, want := range map[string]string{
		"refreservation": fmt.Sprint(size), "volblocksize": "65536", "compression": "zstd", "deduplication": "on", "sync": "always", "comments": req.Description,
	} {
		assert.Equal(t, want, f.property(f.fullName("v"), name), name)
	}
	assert.Equal(t, false, f.only("extent")["insecure_tpc"])
	f.create("thin")
	assert.Equal(t, "0", f.property(f.fullName("thin"), "refreservation"))
}

func TestBadRequestMakesNothing(t *testing.T) {
	f := newFixture(t, truenassim.V2510)
	for want, spoil := range map[string]func(*array.CreateRequest){
		"thick is":          func(r *array.CreateRequest) { r.Parameters = map[string]string{"thick": "yes"} },
		"volblocksize is":   func(r *array.CreateRequest) { r.Parameters = map[string]string{"volblocksize": "3k"} },
		"description has":   func(r *array.CreateRequest) { r.Description = strings.Repeat("é", 1025) },
		"shorten the names": func(r *array.CreateRequest) { r.Labels.RequestName = strings.Repeat("<", 200) },
		"lower-case":        func(r *array.CreateRequest) { r.Name = "a/../b" },
	} {
		req := request("v")
		spoil(&req)
		_, err := f.Create(t.Context(), req)
		assert.ErrorIs(t, err, array.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
	assert.ErrorIs(t, f.Modify(t.Context(), "v", map[string]string{"thick": "true"}), array.ErrInvalid)
	assert.Zero(t, f.box.Calls("auth.login_ex"))
}

func TestReportedCapacityIsWhatFits(t *testing.T) {
	f := newFixture(t, truenassim.V2504)
	capacity, err := f.Capacity(t.Context(), nil)
	require.NoError(t, err)
	req := request("v")
	req.SizeBytes = capacity.AvailableBytes + sizeUnit
	_, err = f.Create(t.Context(), req)
	require.ErrorIs(t, err, array.ErrNoSpace)
	req.SizeBytes = capacity.AvailableBytes
	_, err = f.Create(t.Context(), req)
	require.NoError(t, err)
	_, err = f.Expand(t.Context(), "v", truenassim.PoolBytes)
	assert.ErrorIs(t, err, array.ErrNoSpace)
}

func TestListingsSpanPagesOfOthersThings(t *testing.T) {
	f := newFixture(t, truenassim.V26)
	want := []string{f.create("a").Handle, f.create("z").Handle}
	wantSnapshots := []string{f.snapshot("a", "a").Handle, f.snapshot("a", "z").Handle}
	for i := range pageSize + 5 {
		f.box.Do("pool.dataset.create", fields{"name": f.fullName(fmt.Sprint("m", i))})
		f.box.Do("pool.snapshot.create", fields{"dataset": f.fullName("a"), "name": fmt.Sprint("auto-", i)})
	}
	volumes, next, err := f.List(t.Context(), array.Page{})
	require.NoError(t, err)
	assert.Equal(t, want, each(volumes, func(v array.Volume) string { return v.Handle }))
	assert.Empty(t, next)
	snapshots, _, err := f.ListSnapshots(t.Context(), "", array.Page{})
	require.NoError(t, err)
	assert.Equal(t, wantSnapshots, each(snapshots, func(s array.Snapshot) string { return s.Handle }))
}

func TestDeletesInAnyOrderFreeEverything(t *testing.T) {
	onEachVersion(t, func(t *testing.T, f *fixture) {
		empty, deleter := f.state(), deletion.Deleter{Backend: f.backend, Cluster: cluster}
		for _, order := range []string{"vsr", "vrs", "svr", "srv", "rvs", "rsv"} {
			volume, snapshot, req := f.create("v"), f.snapshot("v", "s"), request("r")
			req.Source.Snapshot = snapshot.Handle
			restored, err := f.Create(t.Context(), req)
			require.NoError(t, err)
			for _, next := range order {
				require.NoError(t, map[rune]func() error{
					'v': func() error { return deleter.Volume(t.Context(), volume) },
					's': func() error { return deleter.Snapshot(t.Context(), snapshot) },
					'r': func() error { return deleter.Volume(t.Context(), restored) },
				}[next]())
			}
			require.Equal(t, empty, f.state(), order)
		}
	})
}

func TestInheritedAndNewerRecordsAreNotTrusted(t *testing.T) {
	f := newFixture(t, truenassim.V2510)
	store := func(dataset string, r record) {
		f.box.Do("pool.dataset.update", dataset, fields{"user_properties_update": []userProperty{set(volumeKey, r)}})
	}
	r := newRecord("k8s", array.Labels{Cluster: cluster})
	store(f.dataset, r)
	f.box.Do("pool.dataset.create", fields{"name": f.fullName("v"), "type": "VOLUME", "volsize": size})
	assert.Zero(t, f.get("v").Labels)
	_, err := f.Create(t.Context(), request("v"))
	assert.ErrorIs(t, err, array.ErrExists)

	r.Version, r.Handle = formatVersion+1, "v"
	store(f.fullName("v"), r)
	assert.ErrorIs(t, f.Delete(t.Context(), "v"), array.ErrUnsupported)
}

func TestStoredFormat(t *testing.T) {
	r := newRecord("prod.pvc-1", array.Labels{
		Cluster: "prod", RequestName: "pvc-1", RequestDigest: "v1-00ff", ClaimNamespace: "db", ClaimName: "data", Usage: "v1;fs=xfs",
	})
	flagged := r
	flagged.Target, flagged.Incomplete, flagged.Deleted = "csi-pvc-1", true, true
	v := &volume{
		zvol: datasetRow{ID: "tank/k8s/prod.pvc-1"}, record: r, extent: &extentRow{ID: 7}, mapping: &mappingRow{LUN: 2},
		group: &groupRow{groupSettings: groupSettings{Initiators: []string{placeholderPrefix + "x", nodeA.IQN}}},
		target: &targetRow{targetSettings: targetSettings{
			Name: "csi-pvc-1", Alias: "db", Networks: []string{"192.0.2.0/24"}, Groups: []targetGroup{{1, new(2), "CHAP", new(3)}},
		}},
	}
	var got strings.Builder
	for _, p := range []userProperty{
		set(volumeKey, flagged), set(pendingKey(r.Handle), r), set(snapshotKey, r),
		set(deletedKey("42"), record{Version: formatVersion, Handle: "prod.snap", Deleted: true}),
		set(grantKey(nodeA.IQN), grantNote{formatVersion, "id", "a", nodeA.IQN, "instance", true, true}),
		set("former", v.former()), set("group comment", v.groupComment()), set("placeholder", placeholderPrefix),
		set("private snapshot", privatePrefix), set("auth tag", v.authTag()),
	} {
		fmt.Fprintln(&got, p.Key, p.Value)
	}
	want, err := os.ReadFile("testdata/stored-v1.golden")
	require.NoError(t, err)
	assert.Equal(t, string(want), got.String())
}
