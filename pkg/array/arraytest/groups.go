package arraytest

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/pkg/array"
)

func checkGroupGone(t *testing.T, a array.GroupSnapshotter, handle string) {
	t.Helper()
	_, err := a.GetGroupSnapshot(t.Context(), handle)
	assert.ErrorIs(t, err, array.ErrNotFound, "GetGroupSnapshot %q", handle)
	assert.ErrorIs(t, a.DeleteGroupSnapshot(t.Context(), handle), array.ErrNotFound, "DeleteGroupSnapshot %q", handle)
}

// testGroupSnapshots leaves write order to the lab, which has a writer to race against.
func (s *suite) testGroupSnapshots(t *testing.T, a array.GroupSnapshotter) {
	ctx := t.Context()
	data, log := s.create(t, s.request("data")), s.create(t, s.request("log"))
	s.write(t, log, "at the group snapshot")

	req := array.GroupSnapshotRequest{Name: s.name("group"), Volumes: []string{data.Handle, "-absent"}, Labels: s.labels("group")}
	_, err := a.CreateGroupSnapshot(ctx, req)
	assert.ErrorIs(t, err, array.ErrNotFound)
	assert.Empty(t, listSnapshots(t, a, data.Handle, 0), "a group is taken whole or not at all")

	req.Volumes[1] = log.Handle
	group, err := a.CreateGroupSnapshot(ctx, req)
	require.NoError(t, err)
	cleanUp(t, func(ctx context.Context) error { return a.DeleteGroupSnapshot(ctx, group.Handle) })
	_, err = a.CreateGroupSnapshot(ctx, req)
	assert.ErrorIs(t, err, array.ErrExists)

	members := s.checkGroup(t, req, group)
	found, err := a.FindGroupSnapshot(ctx, req.Name)
	require.NoError(t, err)
	assert.Equal(t, members, s.checkGroup(t, req, found))
	got, err := a.GetGroupSnapshot(ctx, group.Handle)
	require.NoError(t, err)
	assert.Equal(t, members, s.checkGroup(t, req, got))

	s.write(t, log, "later")
	assert.Equal(t, group.Handle, awaitReady(t, a, members[log.Handle]).Group)
	restored := s.copyOf(t, "member", array.Source{Snapshot: members[log.Handle]})
	s.checkContent(t, restored, "at the group snapshot")
	require.NoError(t, s.Delete(ctx, restored.Handle))

	require.NoError(t, a.DeleteGroupSnapshot(ctx, group.Handle))
	checkGroupGone(t, a, group.Handle)
	_, err = a.FindGroupSnapshot(ctx, req.Name)
	assert.ErrorIs(t, err, array.ErrNotFound)
	for _, member := range members {
		checkSnapshotGone(t, a, member)
	}
}

// checkGroup returns the handle of each volume's snapshot.
func (s *suite) checkGroup(t *testing.T, req array.GroupSnapshotRequest, group array.GroupSnapshot) map[string]string {
	t.Helper()
	s.checkHandle(t, group.Handle)
	assert.Equal(t, req.Name, group.Name)
	assert.Equal(t, s.stored(req.Labels), group.Labels)
	assert.False(t, group.Created.IsZero())
	require.Len(t, group.Snapshots, len(req.Volumes))
	members := map[string]string{}
	for _, snapshot := range group.Snapshots {
		s.checkHandle(t, snapshot.Handle)
		assert.Equal(t, group.Handle, snapshot.Group)
		assert.Equal(t, s.size, snapshot.SizeBytes)
		assert.Equal(t, s.Cluster, snapshot.Labels.Cluster)
		members[snapshot.Volume] = snapshot.Handle
	}
	for _, volume := range req.Volumes {
		require.Contains(t, members, volume)
	}
	return members
}
