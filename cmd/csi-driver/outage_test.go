package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
)

func TestSilentArrayHoldsUpOnlyItsOwnCalls(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	s := newSandbox(t)
	require.NoError(t, os.WriteFile(string(s)+"/silent.yaml", fmt.Appendf(nil, "cluster: c\narrays:\n"+
		"- {name: silent, type: linux, endpoint: 'https://%s', tokenFile: %s/token}\n"+
		"- {name: trial, type: mock, dir: %[2]s/array}\n", silent.Addr(), s), 0o600))

	ctx, stop := context.WithCancel(t.Context())
	exited := make(chan string)
	go func() {
		code, _, stderr := s.run(ctx, "serve --role all --endpoint unix://$DIR/s --config $DIR/silent.yaml --state-dir $DIR/state "+
			"--node-name n1 --initiator iqn.2001-04.com.example:n1")
		stop()
		silent.Close()
		exited <- fmt.Sprint(code, stderr)
	}()
	defer func() {
		stop()
		assert.Equal(t, "0", <-exited)
	}()
	conn, err := grpc.NewClient("unix://"+string(s)+"/s", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	require.NoError(t, err)
	defer conn.Close()
	createOn := func(array string) error {
		_, err := csi.NewControllerClient(conn).CreateVolume(ctx, &csi.CreateVolumeRequest{
			Name: "on-" + array, Parameters: map[string]string{"array": array},
			VolumeCapabilities: []*csi.VolumeCapability{{
				AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
				AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
			}},
		})
		return err
	}

	stuck := make(chan error, 1)
	go func() { stuck <- createOn("silent") }()
	unanswered, err := silent.Accept()
	require.NoError(t, err)
	defer unanswered.Close()

	probe, err := csi.NewIdentityClient(conn).Probe(ctx, &csi.ProbeRequest{})
	require.NoError(t, err)
	assert.True(t, probe.GetReady().GetValue())
	_, err = csi.NewNodeClient(conn).NodeGetInfo(ctx, &csi.NodeGetInfoRequest{})
	require.NoError(t, err)
	require.NoError(t, createOn("trial"))
	require.Empty(t, stuck, "the other calls must not have waited for this one")

	// Hanging up spares the test the client's time-outs. The port stays ours, for the retries.
	go func() {
		for retry, err := silent.Accept(); err == nil; retry, err = silent.Accept() {
			retry.Close()
		}
	}()
	require.NoError(t, unanswered.Close())
	err = <-stuck
	assert.Equal(t, codes.Unavailable, status.Code(err))
	assert.ErrorContains(t, err, "array silent")
}
