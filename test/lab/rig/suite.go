package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/test/lab"
)

// Suite is a lab with Lunar in it, shared by the tests of a package.
type Suite struct {
	*Driver
	// Thin is the second array: an LVM thin pool behind two IPv4 portals.
	Thin *Agent
	// Files is the first: the default pool, behind an IPv6 portal and one with a DNS name. That is XFS in an
	// image, or with a Release a directory on ext4.
	Files *Agent
	// Release, if set before Main, is the git commit whose programs the suite starts with.
	Release string
}

// OnFiles returns the class parameters for the first array, which is also the default.
func OnFiles() map[string]string { return map[string]string{"array": "files"} }

// OnThin returns the class parameters for the second array, whose volumes are far slower to make and to attach.
func OnThin() map[string]string { return map[string]string{"array": "thin"} }

// Main is the body of a TestMain. A lab that cannot start fails the suite.
func (s *Suite) Main(m *testing.M) {
	code, err := s.run(context.Background(), m)
	if err != nil {
		fmt.Fprintln(os.Stderr, "FAIL: the lab:", err)
		code = 1
	}
	os.Exit(code)
}

func (s *Suite) run(ctx context.Context, m *testing.M) (code int, err error) {
	l, err := lab.Open(ctx)
	if err != nil {
		return 0, err
	}
	defer func() {
		if err != nil {
			l.Dump(ctx, os.Stderr)
		}
		err = errors.Join(err, l.Close())
	}()
	l.Release = s.Release
	if l.Joined() {
		// Before their array goes away under them.
		if err := errors.Join(ResetNode(ctx, l.Node1), ResetNode(ctx, l.Node2)); err != nil {
			return 0, err
		}
	}
	if s.Thin, err = StartAgent(ctx, l, AgentSpec{Name: "thin", Port: 8441, ThinPoolMiB: 512, InitFlags: []string{"--overcommit", "50"}}); err != nil {
		return 0, err
	}
	files := AgentSpec{Name: "files", Port: 8442, Portals: []string{l.Array.IP6(lab.PathA), l.Array.Hostname(lab.PathB)}}
	if s.Release == "" {
		files.ImageMiB, files.InitFlags = 2<<10, []string{"--overcommit", "50"}
	}
	if s.Files, err = StartAgent(ctx, l, files); err != nil {
		return 0, err
	}
	if s.Driver, err = StartWith(ctx, l, Setup{Arrays: []ArrayConfig{s.Files.Config(), s.Thin.Config()}}); err != nil {
		return 0, err
	}
	return m.Run(), s.Close()
}

// Begin starts a test that must leave the nodes and the arrays clean, and shows the logs if it fails.
func (s *Suite) Begin(t *testing.T) {
	t.Helper()
	t.Cleanup(func() {
		if !t.Failed() {
			return
		}
		s.Lab.Dump(context.Background(), t.Output())
		// So that one failure does not fail every later test.
		for _, node := range s.Nodes() {
			require.NoError(t, ResetNode(context.Background(), node.VM))
			require.NoError(t, node.Start(context.Background()))
		}
		s.DeleteAllVolumes(t)
	})
	t.Cleanup(func() { s.RequireClean(t) })
}

// RebootArray cuts the array's power, and waits until its agents are back.
func (s *Suite) RebootArray(t testing.TB) {
	t.Helper()
	require.NoError(t, s.Lab.Array.Reboot(t.Context()))
	require.NoError(t, errors.Join(s.Thin.AwaitReady(t.Context()), s.Files.AwaitReady(t.Context())))
}

// DeleteAllVolumes clears away what a failed test has left on the arrays.
func (d *Driver) DeleteAllVolumes(t testing.TB) {
	t.Helper()
	volumes, err := Call(d.Controller.ListVolumes, &csi.ListVolumesRequest{})
	require.NoError(t, err)
	for _, entry := range volumes.GetEntries() {
		id := entry.GetVolume().GetVolumeId()
		_, unpublishErr := Call(d.Controller.ControllerUnpublishVolume, &csi.ControllerUnpublishVolumeRequest{VolumeId: id})
		_, deleteErr := Call(d.Controller.DeleteVolume, &csi.DeleteVolumeRequest{VolumeId: id})
		require.NoError(t, errors.Join(unpublishErr, deleteErr))
	}
}
