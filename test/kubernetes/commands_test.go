//go:build kubernetes

package kubernetes

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/lunar-csi/lunar/internal/ops/doctor"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/kube"
)

// newInquiry builds the program for a scene that runs it.
func (s *scene) newInquiry() inquiry {
	binary, err := lab.Build(s.Context(), "./cmd/csi-driver")
	require.NoError(s, err)
	return inquiry{s, filepath.Dir(binary), &sync.Mutex{}}
}

// testCommands has a kubeconfig with the manual's rights, and neither the config nor an array's credentials.
func (e *environment) testCommands(t *testing.T) {
	q := e.newScene(t).newInquiry()
	q.install(q.poolValues())
	kubeconfig := q.operatorsKubeconfig()
	run := func(args ...string) (string, error) {
		stdout, stderr, err := q.execute(slices.Concat([]string{"csi-driver"}, args, []string{"--kubeconfig", kubeconfig})...)
		t.Logf("csi-driver %s:\n%s%s", args, stdout, stderr)
		return stdout, err
	}
	checkup := func() (r doctor.Report) {
		stdout, _ := run("doctor", "--output=json", explainTimeout)
		require.NoError(t, json.Unmarshal([]byte(stdout), &r))
		return r
	}
	san := q.large.Backend(t, "lab")
	volume, err := san.Create(t.Context(), array.CreateRequest{Name: q.namespace, SizeBytes: 64 << 20, Labels: array.Labels{Cluster: "lab"}})
	require.NoError(t, err)
	require.NoError(t, san.(array.Importer).Release(t.Context(), volume.Handle, `{"version": 1}`))

	objects, err := run("import", "--array", q.large.Name, "--claim", q.namespace+"/data", "--reclaim-policy=Delete", q.namespace)
	require.NoError(t, err)
	require.NoError(t, q.cluster.Apply(t.Context(), objects))
	q.awaitField("pvc/data", ".status.phase", "Bound")
	listing, err := run("volumes", explainTimeout)
	require.NoError(t, err)
	assert.Regexp(t, q.namespace+`/data +64Mi .* bound`, listing)

	r := checkup()
	require.Len(t, r.Nodes, len(e.lab.Nodes()))
	for _, node := range r.Nodes {
		assert.Subset(t, outcomes(node.Checks), []string{"iscsid ok", "multipathd ok", "propagation ok", "portal ok"}, node.Name)
		assert.NotContains(t, fmt.Sprint(outcomes(node.Checks)), doctor.Failed, node.Name)
	}
	assert.Subset(t, outcomes(r.Arrays[0].Checks), []string{"tls ok", "credentials ok"})
	assert.Subset(t, outcomes(r.Cluster), []string{"controller ok", "volumes ok"})

	require.NoError(t, san.Delete(t.Context(), volume.Handle))
	listing, err = run("volumes", explainTimeout)
	assert.EqualError(t, err, "exit status 1")
	assert.Regexp(t, q.namespace+`/data +v1:\S+ +gone`, listing)
	assert.Contains(t, outcomes(checkup().Cluster), "volumes failed")
}

func outcomes(checks []doctor.Check) (texts []string) {
	for _, check := range checks {
		texts = append(texts, check.Name+" "+string(check.Status))
	}
	return texts
}

// operatorsKubeconfig is for a user who has the roles in the manual.
func (q inquiry) operatorsKubeconfig() string {
	kubeconfig := q.userWithoutRights()
	q.bindClusterRole()
	q.bindRole()
	return kubeconfig
}

// userWithoutRights returns the kubeconfig of a user who is named as the scene, and makes the manual's roles.
func (q inquiry) userWithoutRights() string {
	config, err := clientcmd.LoadFromFile(kube.Kubeconfig)
	require.NoError(q, err)
	for _, user := range config.AuthInfos {
		user.Impersonate = q.namespace
	}
	kubeconfig := filepath.Join(q.TempDir(), "kubeconfig")
	require.NoError(q, clientcmd.WriteToFile(*config, kubeconfig))
	roles := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(q.readFile("../../docs/using/troubleshooting.md"))
	require.NoError(q, q.cluster.Apply(q.Context(), roles[1]))
	return kubeconfig
}

func (q inquiry) bindClusterRole() {
	q.kubectl("create", "clusterrolebinding", q.namespace, "--clusterrole=lunar-explain", "--user="+q.namespace)
	q.Cleanup(func() { q.cleanUp("delete", "clusterrolebinding", q.namespace) })
}

func (q inquiry) bindRole() {
	q.kubectl("create", "rolebinding", q.namespace, "--namespace", driverNamespace, "--role=lunar-explain", "--user="+q.namespace)
	q.Cleanup(func() { q.cleanUp("delete", "rolebinding", q.namespace, "--namespace", driverNamespace) })
}
