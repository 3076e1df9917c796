package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/internal/base/cli"
)

// addSilentServer writes silent.yaml, with an array, and silent.kubeconfig, with a cluster, that never answer.
func (s sandbox) addSilentServer(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	for name, text := range map[string]string{
		"silent.yaml": fmt.Sprintf("cluster: c\narrays: [{name: san1, type: linux, endpoint: 'https://%s', tokenFile: %s/token}]", listener.Addr(), s),
		"silent.kubeconfig": fmt.Sprintf("current-context: x\ncontexts: [{name: x, context: {cluster: x, user: x}}]\n"+
			"users: [{name: x, user: {token: hunter2}}]\nclusters: [{name: x, cluster: {server: 'https://%s'}}]", listener.Addr()),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(string(s), name), []byte(text), 0o600))
	}
}

type surveyCase struct {
	line string
	code int
	says string
}

func (s sandbox) expectSurveys(t *testing.T, cases []surveyCase) {
	s.addSilentServer(t)
	for _, c := range cases {
		code, stdout, stderr := s.run(t.Context(), c.line)
		assert.Equal(t, c.code, code, c.line)
		assert.Regexp(t, c.says, stdout+stderr, c.line)
		assert.NotContains(t, stdout+stderr, "hunter2", c.line)
	}
}

func TestDoctor(t *testing.T) {
	const arrays = "doctor --arrays-only --config $DIR/"
	newSandbox(t).expectSurveys(t, []surveyCase{
		{arrays + "mock.yaml", 0, `ok +space +room for 10Gi`},
		{arrays + "mock.yaml -o json", 0, `"passed": true`},
		{arrays + "silent.yaml --timeout 50ms", cli.ExitFailed, `failed +connection`},
		{arrays + "typo.yaml", cli.ExitFailed, `failed +config .*dri`},
		{arrays + "absent.yaml -o json", cli.ExitFailed, `"passed": false`},
		{arrays + "mock.yaml --kubelet-dir /x", cli.ExitUsage, "takes neither"},
		{"doctor --arrays-only", cli.ExitUsage, "no cluster is configured.*or name the arrays with --config"},
		{"doctor --cluster --config $DIR/mock.yaml", cli.ExitUsage, "takes no --config"},
		{"doctor --context x --initiator me", cli.ExitUsage, "takes neither"},
		{"doctor --timeout 0", cli.ExitUsage, "such as 30s"},
		{"doctor --kubelet-dir kubelet", cli.ExitUsage, "absolute"},
		{"doctor --initiator me", cli.ExitUsage, "not an iSCSI name"},
		{"__complete doctor --config=", 0, "yaml"},
	})
}
