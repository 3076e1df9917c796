package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/lunar-csi/lunar/internal/base/cli"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/test/agenttest"
)

const controllerPods = `{"items": [{
	"metadata": {"namespace": "lunar", "name": "controller", "labels": {"app.kubernetes.io/component": "controller"}},
	"spec": {"containers": [{"name": "driver", "image": "lunar:0.1.0", "args": ["serve", "--config=%s"]}]},
	"status": {"conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [{"name": "driver", "state": {"running": {}}}]}}]}`

// serveExec runs this program's commands as a kubelet would. The pod of an older release lacks the newer ones.
func serveExec(w http.ResponseWriter, r *http.Request, older bool) {
	conn := wsstream.NewConn(map[string]wsstream.ChannelProtocolConfig{remotecommand.StreamProtocolV5Name: {
		Binary: true, Channels: []wsstream.ChannelType{wsstream.ReadChannel, wsstream.WriteChannel, wsstream.WriteChannel, wsstream.WriteChannel},
	}})
	_, streams, err := conn.Open(w, r)
	if err != nil {
		return
	}
	defer conn.Close()
	root, args := rootCommand(), r.URL.Query()["command"][1:]
	if older {
		args[1] = "added-later"
	}
	root.SetIn(streams[remotecommand.StreamStdIn])
	status := metav1.Status{Status: metav1.StatusSuccess}
	if code := cli.Run(r.Context(), root, args, streams[remotecommand.StreamStdOut], streams[remotecommand.StreamStdErr]); code != 0 {
		status = metav1.Status{Status: metav1.StatusFailure, Reason: remotecommand.NonZeroExitCodeReason, Details: &metav1.StatusDetails{
			Causes: []metav1.StatusCause{{Type: remotecommand.ExitCodeCauseType, Message: fmt.Sprint(code)}},
		}}
	}
	_ = json.NewEncoder(streams[remotecommand.StreamErr]).Encode(status)
}

// useDriver points the sandbox's kubeconfig at a cluster with a controller that has a config of the sandbox's, and with
// a PersistentVolume for each ID.
func (s sandbox) useDriver(t *testing.T, config string, older bool, volumeIDs ...string) {
	volumes := []json.RawMessage{}
	for i, id := range volumeIDs {
		volumes = append(volumes, fmt.Appendf(nil,
			`{"metadata": {"name": "pv%d"}, "spec": {"csi": {"driver": "iscsi.lunar.csi", "volumeHandle": %q}}, "status": {"phase": "Bound"}}`, i, id))
	}
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, http.MethodGet, r.Method, r.URL)
		w.Header().Set("Content-Type", "application/json")
		switch path.Base(r.URL.Path) {
		case "exec":
			serveExec(w, r, older)
		case "pods":
			fmt.Fprintf(w, controllerPods, string(s)+"/"+config)
		case "persistentvolumes":
			_ = json.NewEncoder(w).Encode(map[string]any{"items": volumes})
		default:
			_, _ = io.WriteString(w, "{}")
		}
	}))
	t.Cleanup(api.Close)
	require.NoError(t, os.WriteFile(string(s)+"/kubeconfig", fmt.Appendf(nil,
		"{current-context: c, contexts: [{name: c, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", api.URL), 0o600))
}

func TestAKubeconfigIsEnough(t *testing.T) {
	s, san := newSandbox(t), agenttest.Start(t, "c", 1<<30)
	server := httptest.NewServer(san)
	defer server.Close()
	require.NoError(t, os.WriteFile(string(s)+"/pod.yaml", fmt.Appendf(nil,
		"{cluster: c, arrays: [{name: san1, type: linux, endpoint: %q, allowHTTP: true, tokenFile: %s/token}]}", server.URL, s), 0o600))
	volume, err := san.Create(t.Context(), array.CreateRequest{Name: "data", SizeBytes: 1 << 20, Labels: array.Labels{Cluster: "c"}})
	require.NoError(t, err)
	require.NoError(t, san.Release(t.Context(), volume.Handle, `{"version": 1}`))
	id := "v1:san1:" + volume.Handle

	s.useDriver(t, "pod.yaml", false)
	s.expectSurveys(t, []surveyCase{
		{"import absent", cli.ExitFailed, `no volume named "absent"`},
		{"import --array other data", cli.ExitUsage, "the config has only san1"},
		{"import --claim shop/db data", 0, "volumeHandle: " + id},
		{"migrate --journal $DIR/journal", 0, ""},
		{"forget-serial san1", 0, "no note of array san1 in .*lunar-serials"},
	})
	s.useDriver(t, "pod.yaml", false, id)
	s.expectSurveys(t, []surveyCase{
		{"volumes", 0, `san1 +data +shop/db +1Mi .* bound`},
		{"doctor --cluster", 0, `(?s)Array san1.*ok +credentials.*ok +controller.*each PersistentVolume has its volume`},
	})
	require.NoError(t, san.Delete(t.Context(), volume.Handle))
	s.expectSurveys(t, []surveyCase{
		{"volumes", cli.ExitFailed, `pv0 +- +` + id + ` +gone`},
		{"doctor --context c", cli.ExitFailed, `failed +volumes +PersistentVolume pv0: the array says`},
		{"doctor --arrays-only --context c --config $DIR/pod.yaml", cli.ExitFailed, `failed +volumes +PersistentVolume pv0`},
		{"doctor --arrays-only --config $DIR/pod.yaml", 0, "0 failed"},
	})
}

func TestAControllerThatCannotServeSaysWhy(t *testing.T) {
	s := newSandbox(t)
	s.useDriver(t, "typo.yaml", false)
	s.expectSurveys(t, []surveyCase{
		{"volumes", cli.ExitFailed, `(?s)pod lunar/controller: .*unknown key "dri".*pass --config`},
		{"doctor --cluster", cli.ExitFailed, `failed +config .*dri`},
	})
	s.useDriver(t, "mock.yaml", true)
	s.expectSurveys(t, []surveyCase{{"import data", cli.ExitFailed, `(?s)its image, lunar:0.1.0, is of a release that does not know.*pass --config`}})
}
