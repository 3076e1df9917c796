//go:build kubernetes

package kubernetes

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/ops/explain"
	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/kube"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

const (
	// Where the guests have no systemd, this stands in for it when a printed fix is run.
	systemctl     = `[[ -d /run/systemd/system ]] || systemctl() { [[ $1 != restart ]] || lab-daemon stop "${@: -1}"; lab-daemon start "${@: -1}"; }; `
	initiatorFile = "/etc/iscsi/initiatorname.iscsi"
	// node2Set is the DaemonSet of poolValues.
	node2Set = "daemonset/lunar-node-moved"
	// An emulated node that has other work can take long to start a program.
	explainTimeout = "--timeout=3m"
)

// inquiry is a scene with the real binary at hand.
type inquiry struct {
	*scene
	binDir string
	// starting keeps two lanes from creating one object at once.
	starting *sync.Mutex
}

func (q inquiry) run(name string, scenario func(inquiry)) {
	q.Run(name, func(t *testing.T) {
		s := *q.scene
		s.T = t
		scenario(inquiry{&s, q.binDir, q.starting})
	})
}

// execute runs a program where the administrator's kubectl runs, with that and the binary on its PATH.
func (q inquiry) execute(argv ...string) (stdout, stderr string, _ error) {
	command, err := kube.Command(q.Context(), "kubectl")
	require.NoError(q, err)
	last := len(command.Args) - 1
	command.Env = append(command.Env, "PATH="+q.binDir+":"+filepath.Dir(command.Args[last])+":"+os.Getenv("PATH"))
	command.Args = append(command.Args[:last], argv...)
	var out, errs bytes.Buffer
	command.Stdout, command.Stderr = &out, &errs
	err = command.Run()
	for _, secret := range []string{"replace-this", strings.TrimSpace(q.readFile(q.small.TokenFile)), strings.TrimSpace(q.readFile(q.large.TokenFile))} {
		require.NotContains(q, out.String()+errs.String(), secret)
	}
	return out.String(), errs.String(), err
}

// awaitReport asks until the report is as wanted, since a fault and its fix both take a moment to show.
func (q inquiry) awaitReport(claim, what string, wanted func(explain.Report) bool) (report explain.Report) {
	q.Helper()
	q.await("explain to find "+claim+" "+what, func() error {
		began := time.Now()
		stdout, stderr, err := q.execute("csi-driver", "explain", q.namespace+"/"+claim, "--output=json", explainTimeout)
		report = explain.Report{}
		require.NoError(q, json.Unmarshal([]byte(stdout), &report), stderr)
		if report.Healthy {
			require.NoError(q, err)
		} else {
			require.EqualError(q, err, "exit status 1")
		}
		var text strings.Builder
		report.Print(&text)
		if !wanted(report) {
			q.Log("not yet:", report.Summary)
			return fmt.Errorf("it says:\n%s", &text)
		}
		q.Logf("explain took %s:\n%s", time.Since(began).Round(100*time.Millisecond), &text)
		return nil
	})
	return report
}

func (q inquiry) awaitHealthy(claim string) {
	q.Helper()
	q.awaitReport(claim, "healthy", func(r explain.Report) bool { return r.Healthy })
}

// awaitBroken takes a pattern for the first broken link's detail and cause.
func (q inquiry) awaitBroken(claim, link, pattern string) *explain.Link {
	q.Helper()
	return q.awaitReport(claim, "broken at "+link, func(r explain.Report) bool {
		p := r.Problem
		return p != nil && p.Status == explain.Broken && p.Name == link && regexp.MustCompile(pattern).MatchString(p.Detail+" "+p.Cause)
	}).Problem
}

// mend runs a problem's commands, with each old string replaced by the new one after it, and returns their output.
func (q inquiry) mend(problem *explain.Link, oldNew ...string) (output string) {
	q.Helper()
	require.NotEmpty(q, problem.Commands)
	for _, command := range problem.Commands {
		line := strings.NewReplacer(oldNew...).Replace(command.Run)
		if i := slices.IndexFunc(q.lab.Nodes(), func(vm *lab.VM) bool { return vm.Name == command.Node }); i >= 0 {
			output += rig.Sh(q.T, q.lab.Nodes()[i], systemctl+line)
			continue
		}
		stdout, stderr, err := q.execute("bash", "-o", "pipefail", "-c", line)
		require.NoError(q, err, "%s: %s", line, stderr)
		output += stdout
	}
	return output
}

// touch makes Kubernetes look at objects now, and not after its back-off.
func (q inquiry) touch(objects ...string) {
	q.Helper()
	q.kubectl(append([]string{"annotate", "--overwrite"}, append(objects, "touched="+time.Now().Format(time.RFC3339Nano))...)...)
}

func (q inquiry) awaitBound(claim string) {
	q.Helper()
	q.touch("pvc/" + claim)
	q.awaitField("pvc/"+claim, ".status.phase", "Bound")
}

func (q inquiry) awaitAttached(claim string) {
	q.Helper()
	q.await(claim+" to be attached", func() error {
		volume := q.volumeOf(claim)
		attachments, err := q.cluster.Client.StorageV1().VolumeAttachments().List(q.Context(), metav1.ListOptions{})
		require.NoError(q, err)
		for _, a := range attachments.Items {
			if "pv/"+*a.Spec.Source.PersistentVolumeName != volume {
				continue
			}
			if a.Status.Attached {
				return nil
			}
			q.touch("volumeattachment/" + a.Name)
		}
		return fmt.Errorf("%s is not", volume)
	})
}

// discard waits until the claim's volume is gone too.
func (q inquiry) discard(claim string) {
	volume := q.volumeOf(claim)
	q.kubectl("delete", "pvc", claim)
	q.kubectl("wait", "--for=delete", volume, "--timeout=5m")
}

// startPod makes a claim and a pod of one name, unless they are there.
func (q inquiry) startPod(node *lab.VM, name, class string) {
	q.Helper()
	q.starting.Lock()
	defer q.starting.Unlock()
	pod := on(node, q.newPod(name, name))
	pod.Spec.TerminationGracePeriodSeconds = new(int64(1))
	q.apply(q.newClaim(name, class))
	// The scheduler backs off from a pod whose claim is not bound.
	q.awaitBound(name)
	q.apply(pod)
}

func (q inquiry) addClass(name string, parameters map[string]string) {
	q.apply(&storagev1.StorageClass{
		TypeMeta:   metav1.TypeMeta{APIVersion: "storage.k8s.io/v1", Kind: "StorageClass"},
		ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: ids.DriverName, Parameters: parameters,
	})
	q.Cleanup(func() { q.cleanUp("delete", "storageclass", name) })
}

// addClassWithWrongCHAP gives the array the example's Secret, and the node a copy with another password.
func (q inquiry) addClassWithWrongCHAP() {
	secret := example[corev1.Secret](q.scene, "chap.yaml")
	require.NoError(q, q.cluster.Apply(q.Context(), q.marshal(secret)))
	secret.Namespace, secret.StringData["chapPassword"] = q.namespace, "replace-this-3"
	q.apply(secret)
	const prefix = "csi.storage.k8s.io/"
	q.addClass("explain-chap", map[string]string{
		"array": q.large.Name,
		prefix + "controller-publish-secret-name": secret.Name, prefix + "controller-publish-secret-namespace": driverNamespace,
		prefix + "node-stage-secret-name": secret.Name, prefix + "node-stage-secret-namespace": q.namespace,
	})
}

// selectNode2 has node2's DaemonSet ask for a label with this JSON value.
func (q inquiry) selectNode2(value string) {
	q.kubectl("patch", node2Set, "--namespace", driverNamespace, "--patch", `{"spec": {"template": {"spec": {"nodeSelector": {"example.com/san": `+value+`}}}}}`)
}

// restoreNode2 gives the node its name back. The change of its DaemonSet restarts the driver, which then reads it.
func (q inquiry) restoreNode2(initiator string) {
	_, err := q.lab.Node2.Script(context.Background(), systemctl+`echo "$1" >`+initiatorFile+"; systemctl restart iscsid", initiator)
	assert.NoError(q, err)
	q.selectNode2("null")
	q.kubectl("label", "node", q.lab.Node2.Name, "example.com/san-")
	q.awaitDriver()
}
