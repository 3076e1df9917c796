package main

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/internal/driver/backends"
	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/pkg/array"
)

func TestVolumes(t *testing.T) {
	s := newSandbox(t)
	live, err := config.Open(string(s)+"/mock.yaml", backends.All)
	require.NoError(t, err)
	backend, labels := live.Fleet().Arrays()[0].Backend, array.Labels{Cluster: "c", ClaimNamespace: "shop", ClaimName: "db"}
	volume, err := backend.Create(t.Context(), array.CreateRequest{Name: "c.db", SizeBytes: 1 << 20, Labels: labels})
	require.NoError(t, err)
	_, err = backend.(array.Snapshotter).CreateSnapshot(t.Context(), array.SnapshotRequest{Name: "c.monday", Volume: volume.Handle, Labels: labels})
	require.NoError(t, err)
	_, err = backend.Grant(t.Context(), volume.Handle, array.GrantRequest{
		Grant: array.Grant{Host: array.Host{Name: "node1", IQN: "iqn.2001-04.com.example:node1"}},
		CHAP:  array.CHAP{User: "node1", Password: "hunter2hunter2"},
	})
	require.NoError(t, err)
	live.Close()

	const mock, row = "volumes --config $DIR/mock.yaml ", `(?s)trial +c.db +shop/db +1Mi +\S+ +1 +- +node1\n.*`
	s.expectSurveys(t, []surveyCase{
		{mock, 0, row + "Not compared"},
		{mock + "--arrays-only -o json", 0, `"snapshots": \[\s+"c.monday"`},
		{mock + "--kubeconfig $DIR/absent", cli.ExitFailed, row + "nothing is marked"},
		{mock + "--kubeconfig $DIR/kubeconfig", cli.ExitFailed, row + "no cluster is configured"},
		{mock + "--kubeconfig $DIR/silent.kubeconfig --timeout 400ms", cli.ExitFailed, `Kubernetes at 127\S+ could not be read`},
		{"volumes --config $DIR/silent.yaml --timeout 50ms", cli.ExitFailed, "array san1: "},
		{"volumes --config $DIR/typo.yaml", cli.ExitFailed, "dri"},
		{mock + "--arrays-only --context x", cli.ExitUsage, "takes neither"},
		{mock + "--timeout -1s", cli.ExitUsage, "such as 30s"},
		{"volumes", cli.ExitUsage, "or name the arrays with --config"},
	})
}
