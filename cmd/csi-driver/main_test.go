package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/internal/ops/selftest"
)

// TestMain sets the logger before any test's server reads it.
func TestMain(m *testing.M) {
	discardLog()
	m.Run()
}

// sandbox is a directory with a config. Commands name it as $DIR.
type sandbox string

func newSandbox(t *testing.T) sandbox {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"token":      "hunter2\n",
		"typo.yaml":  "cluster: c\narrays:\n- {name: a, type: mock, dri: /x}\n",
		"kubeconfig": "",
		"good.yaml": fmt.Sprintf("cluster: c\narrays:\n- {name: trial, type: mock, dir: %s/array}\n", dir) +
			fmt.Sprintf("- {name: san1, type: linux, endpoint: 'https://san1.invalid', tokenFile: %s/token}\n", dir),
		"mock.yaml": fmt.Sprintf("cluster: c\narrays: [{name: trial, type: mock, dir: %s/array}]", dir),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	for name, value := range map[string]string{"KUBECONFIG": dir + "/kubeconfig", "KUBERNETES_SERVICE_HOST": "", "POD_NAME": "", "POD_NAMESPACE": ""} {
		t.Setenv(name, value)
	}
	return sandbox(dir)
}

func (s sandbox) run(ctx context.Context, line string) (code int, stdout, stderr string) {
	var out, errs bytes.Buffer
	code = cli.Run(ctx, rootCommand(), strings.Fields(strings.ReplaceAll(line, "$DIR", string(s))), &out, &errs)
	return code, out.String(), errs.String()
}

func TestBadInput(t *testing.T) {
	s := newSandbox(t)
	const node = "serve --role node --endpoint unix://$DIR/s --state-dir $DIR/state "
	const controller = "serve --role controller --endpoint unix://$DIR/s "
	for _, c := range []struct {
		line string
		code int
		says string
	}{
		{"", cli.ExitUsage, "name a command"},
		{"sevre", cli.ExitUsage, "Did you mean"},
		{"serve --frob", cli.ExitUsage, "unknown flag: --frob"},
		{"serve extra", cli.ExitUsage, `"extra"`},
		{"serve -v loud", cli.ExitUsage, `"loud"`},
		{"serve --role both", cli.ExitUsage, "want controller, node or all"},
		{"serve --role node --endpoint tcp://:1", cli.ExitUsage, `--endpoint "tcp://:1"`},
		{controller, cli.ExitUsage, "needs --config"},
		{controller + "--config $DIR/mock.yaml --leader-election", cli.ExitUsage, "POD_NAME"},
		{node + "--config $DIR/mock.yaml", cli.ExitUsage, "holds no array credentials"},
		{controller + "--config $DIR/mock.yaml --seal-key-secret key", cli.ExitUsage, "POD_NAMESPACE"},
		{controller + "--config $DIR/mock.yaml --sweep-interval -1s", cli.ExitUsage, "cannot be negative"},
		{controller + "--config $DIR/mock.yaml --failover", cli.ExitUsage, "--failover needs the variables"},
		{controller + "--config $DIR/mock.yaml --failover-grace 10m", cli.ExitUsage, "the second no shorter"},
		{node + "--max-volumes -1", cli.ExitUsage, "cannot be negative"},
		{node + "--heal-interval 10", cli.ExitUsage, "--heal-interval"},
		{node + "--initiator node1", cli.ExitUsage, "not an iSCSI name"},
		{node + "--topology zone=", cli.ExitUsage, "--topology key zone"},
		{node + "--topology zone=a --topology zone", cli.ExitUsage, "already set"},
		{node + "--http-address 9808", cli.ExitUsage, "want HOST:PORT"},
		{node + "--kubelet-dir kubelet", cli.ExitUsage, "absolute path"},
		{node + "--kubelet-dir $DIR", cli.ExitFailed, "is not a kubelet's directory"},
		{node + "--topology zone", cli.ExitFailed, "needs the Node's label"},
		{controller + "--config $DIR/typo.yaml", cli.ExitFailed, `line 3: unknown key "dri"`},
		{"serve --role controller --config $DIR/mock.yaml --endpoint unix://$DIR/token", cli.ExitFailed, "is not a socket"},
		{"check-config", cli.ExitUsage, "--config is required"},
		{"check-config --config $DIR/good.yaml -o xml", cli.ExitUsage, "want text or json"},
		{"check-config --config $DIR/absent.yaml", cli.ExitFailed, "no such file"},
		{"check-config --config $DIR", cli.ExitFailed, "is a directory"},
		{"selftest --array a", cli.ExitUsage, "--array needs --config"},
	} {
		code, stdout, stderr := s.run(t.Context(), c.line)
		assert.Equal(t, c.code, code, c.line)
		assert.Contains(t, stderr, c.says, c.line)
		assert.Empty(t, stdout, c.line)
	}
	entries, err := os.ReadDir(string(s))
	require.NoError(t, err)
	assert.Len(t, entries, 5, "bad input must leave nothing behind")
}

func TestVersion(t *testing.T) {
	code, stdout, _ := newSandbox(t).run(t.Context(), "--version")
	assert.Zero(t, code)
	assert.Regexp(t, `^csi-driver \S+\n$`, stdout)
}

func TestCheckConfig(t *testing.T) {
	s := newSandbox(t)
	code, stdout, stderr := s.run(t.Context(), "check-config --config $DIR/good.yaml -o json")
	require.Zero(t, code, stderr)
	assert.JSONEq(t, fmt.Sprintf(`{"cluster": "c", "arrays": [
		{"name": "trial", "type": "mock", "dir": "%s/array", "capacity": "10Gi"},
		{"name": "san1", "type": "linux", "endpoint": "https://san1.invalid", "tokenFile": "%[1]s/token"}]}`, s), stdout)
	assert.NoDirExists(t, string(s)+"/array")

	_, stdout, _ = s.run(t.Context(), "check-config --config $DIR/good.yaml")
	assert.Contains(t, stdout, "arrays:\n  - name: trial\n")
}

func TestServe(t *testing.T) {
	for role, want := range map[string]codes.Code{"all": codes.OK, "controller": codes.Unimplemented} {
		s := newSandbox(t)
		ctx, stop := context.WithCancel(t.Context())
		exited := make(chan string)
		go func() {
			code, _, stderr := s.run(ctx, "serve --endpoint unix://$DIR/s --config $DIR/mock.yaml --state-dir $DIR/state "+
				"--node-name n1 --initiator iqn.2001-04.com.example:n1 --topology zone=a --max-volumes 7 --role "+role)
			stop()
			exited <- fmt.Sprint(code, stderr)
		}()
		conn, err := grpc.NewClient("unix://"+string(s)+"/s", grpc.WithTransportCredentials(insecure.NewCredentials()))
		require.NoError(t, err)
		info, err := csi.NewNodeClient(conn).NodeGetInfo(ctx, &csi.NodeGetInfoRequest{}, grpc.WaitForReady(true))
		if assert.Equal(t, want, status.Code(err)) && err == nil {
			assert.Equal(t, "n1;iqn.2001-04.com.example:n1", info.GetNodeId())
			assert.EqualValues(t, 7, info.GetMaxVolumesPerNode())
			assert.Equal(t, map[string]string{"zone": "a", "iscsi.lunar.csi/node": "true"}, info.GetAccessibleTopology().GetSegments())
		}
		require.NoError(t, conn.Close())
		stop()
		assert.Equal(t, "0", <-exited)
		assert.NoFileExists(t, string(s)+"/s")
	}
}

func TestSelftest(t *testing.T) {
	s := newSandbox(t)
	code, stdout, stderr := s.run(t.Context(), "selftest")
	require.Zero(t, code, stderr)
	assert.Regexp(t, `(?s)ok +Write a file.*ok +Read the file back.*ok +Delete the volume.*Passed`, stdout)

	code, stdout, stderr = s.run(t.Context(), "selftest --config $DIR/good.yaml -o json")
	assert.Equal(t, cli.ExitFailed, code)
	assert.Contains(t, stderr, "trial, san1")
	var report selftest.Report
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	assert.False(t, report.Passed)
	assert.Equal(t, selftest.Failed, report.Steps[0].Result)
}
