package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/lunar-csi/lunar/internal/base/cli"
)

// withController runs a controller on the mock array for the length of use.
func (s sandbox) withController(t *testing.T, use func(csi.ControllerClient)) {
	ctx, stop := context.WithCancel(t.Context())
	exited := make(chan string)
	go func() {
		code, _, stderr := s.run(ctx, "serve --role controller --endpoint unix://$DIR/s --config $DIR/mock.yaml --state-dir $DIR/state")
		exited <- fmt.Sprint(code, stderr)
	}()
	defer func() {
		stop()
		assert.Equal(t, "0", <-exited)
	}()
	redialQuickly := grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 10 * time.Millisecond, MaxDelay: 10 * time.Millisecond, Multiplier: 1}, MinConnectTimeout: time.Minute}
	conn, err := grpc.NewClient("unix://"+string(s)+"/s", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)), grpc.WithConnectParams(redialQuickly))
	require.NoError(t, err)
	defer conn.Close()
	use(csi.NewControllerClient(conn))
}

func (s sandbox) expect(t *testing.T, line string, wantCode int, says string) {
	t.Helper()
	code, stdout, stderr := s.run(t.Context(), line)
	assert.Equal(t, wantCode, code, "%s: %s", line, stderr)
	assert.Contains(t, stdout+stderr, says, line)
}

// useCluster points the sandbox's kubeconfig at an API server with these replies, by path.
func (s sandbox) useCluster(t *testing.T, replies map[string]string) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply, found := replies[r.URL.Path]
		if !found {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, reply)
	}))
	t.Cleanup(api.Close)
	require.NoError(t, os.WriteFile(string(s)+"/kubeconfig", fmt.Appendf(nil,
		"{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", api.URL), 0o600))
}

func TestArraySwappedAcrossARestart(t *testing.T) {
	const (
		node   = "node1;iqn.2001-04.com.example:node1"
		flags  = " --config $DIR/mock.yaml --state-dir $DIR/state "
		forget = "forget-serial" + flags + "trial"
	)
	s := newSandbox(t)
	raw := &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
	var id string
	s.withController(t, func(c csi.ControllerClient) {
		created, err := c.CreateVolume(t.Context(), &csi.CreateVolumeRequest{Name: "pvc", VolumeCapabilities: []*csi.VolumeCapability{raw}})
		require.NoError(t, err)
		id = created.GetVolume().GetVolumeId()
		_, err = c.ControllerPublishVolume(t.Context(), &csi.ControllerPublishVolumeRequest{VolumeId: id, NodeId: node, VolumeCapability: raw})
		require.NoError(t, err)
	})
	require.NoError(t, os.Rename(string(s)+"/array", string(s)+"/original"))
	s.addForeignVolume(t)

	s.withController(t, func(c csi.ControllerClient) {
		_, unpublishErr := c.ControllerUnpublishVolume(t.Context(), &csi.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: node})
		_, deleteErr := c.DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{VolumeId: id})
		for _, err := range []error{unpublishErr, deleteErr} {
			require.Equal(t, codes.Unavailable.String(), status.Code(err).String())
			assert.ErrorContains(t, err, "forget-serial")
		}
	})
	s.expect(t, "import"+flags+"data", cli.ExitFailed, "point the name back")
	s.expect(t, forget, cli.ExitFailed, "--no-cluster")

	s.useCluster(t, map[string]string{"/api/v1/configmaps": "{}", "/api/v1/persistentvolumes": fmt.Sprintf(
		`{"items": [{"metadata": {"name": "db"}, "spec": {"csi": {"driver": "iscsi.lunar.csi", "volumeHandle": %q}}}]}`, id)})
	s.expect(t, forget, cli.ExitFailed, "persistentvolumes/db")
	s.expect(t, "import"+flags+"data", cli.ExitFailed, "point the name back")

	s.useCluster(t, map[string]string{"/api/v1/configmaps": "{}", "/api/v1/persistentvolumes": "{}"})
	s.expect(t, forget, 0, "Removed the note")
	s.expect(t, forget+" --no-cluster", 0, "no note")
	s.expect(t, "import"+flags+"data", 0, "kind: PersistentVolume")
}

func TestImportHeedsTheNoteInTheCluster(t *testing.T) {
	const command = "import --config $DIR/mock.yaml data"
	s := newSandbox(t)
	s.addForeignVolume(t)
	noteOf := func(cluster string) map[string]string {
		note := fmt.Sprintf(`{"version": 1, "cluster": %q, "serial": "original"}`, cluster)
		return map[string]string{"/api/v1/configmaps": fmt.Sprintf(`{"items": [{"data": {"trial": %q}}]}`, note)}
	}
	s.useCluster(t, noteOf("c"))
	s.expect(t, command, cli.ExitFailed, `had "original" before`)
	s.useCluster(t, nil)
	s.expect(t, command+" --context c", cli.ExitFailed, "--no-cluster")
	s.expect(t, command+" --context c --no-cluster --dry-run", 0, "kind: PersistentVolume")
	s.useCluster(t, noteOf("other"))
	s.expect(t, command, 0, "kind: PersistentVolume")
}

func TestStaleKubeconfigStopsNoImport(t *testing.T) {
	const command = "import --config $DIR/mock.yaml --dry-run data"
	s := newSandbox(t)
	s.addForeignVolume(t)
	s.useCluster(t, nil)
	s.expect(t, command, 0, "kind: PersistentVolume")

	require.NoError(t, os.WriteFile(string(s)+"/kubeconfig", []byte("{"), 0o600))
	s.expect(t, command, 0, "kind: PersistentVolume")
	s.expect(t, command+" --kubeconfig $DIR/kubeconfig", cli.ExitFailed, "read the kubeconfig")
	s.expect(t, "forget-serial --config $DIR/mock.yaml trial", cli.ExitFailed, "keeps its serial")
}

func TestForgetSerialUsage(t *testing.T) {
	s := newSandbox(t)
	s.expect(t, "forget-serial trial", cli.ExitUsage, "or name the arrays with --config")
	s.expect(t, "forget-serial --no-cluster trial", cli.ExitUsage, "need --config")
	s.expect(t, "forget-serial --config $DIR/mock.yaml", cli.ExitUsage, "1 arg")
	s.expect(t, "forget-serial --config $DIR/mock.yaml ../trial", cli.ExitUsage, "not an array's name")
}
