//go:build kubernetes

package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

// testExplain has explain name each fault, and then does what it says.
func (e *environment) testExplain(t *testing.T) {
	// Claims of earlier scenarios would take the small array's room, and hold node1 to a login without CHAP.
	(&scene{T: t, environment: e, namespace: driverNamespace, expectErrors: true}).deleteAllClaims()
	q := inquiry{e.newScene(t), t.TempDir(), &sync.Mutex{}}
	q.install(q.poolValues())
	q.expectErrors = true
	output, err := exec.CommandContext(t.Context(), "../../hack/build.sh", q.binDir).CombinedOutput()
	require.NoError(t, err, "%s", output)
	q.addClassWithWrongCHAP()
	defer q.restoreNode2(rig.Sh(t, e.lab.Node2, "cat "+initiatorFile))

	var lanes sync.WaitGroup
	lanes.Go(func() {
		q.run("NoDefaultClass", inquiry.noDefaultClass)
		q.run("MistypedParameter", inquiry.mistypedParameter)
		q.run("FullArray", inquiry.fullArray)
		q.run("WrongToken", inquiry.wrongToken)
		q.run("DeletedVolume", inquiry.deletedVolume)
	})
	lanes.Go(func() {
		// One pod on node1 meets these in turn. That it runs in the end proves each fix.
		q.run("ISCSIDStopped", inquiry.iscsidStopped)
		q.run("PortalsBlocked", inquiry.portalsBlocked)
		q.run("WrongCHAP", inquiry.wrongCHAP)
	})
	lanes.Go(func() { q.run("NotRegisteredThenCloned", inquiry.notRegisteredThenCloned) })
	lanes.Wait()
	q.run("HeldByAnotherNode", inquiry.heldByAnotherNode)
	q.run("Rights", inquiry.rights)
	q.run("DiagnosisInPods", inquiry.diagnosisInPods)
}

func (q inquiry) noDefaultClass() {
	claim := q.newClaim("classless", "")
	claim.Spec.StorageClassName = nil
	q.apply(claim)
	q.mend(q.awaitBroken("classless", "class", "no default class"))
	q.awaitHealthy("classless")
	// This is what the scheduler does for the first pod.
	q.kubectl("annotate", "pvc/classless", "volume.kubernetes.io/selected-node="+q.lab.Node1.Name)
	q.awaitBound("classless")
}

func (q inquiry) mistypedParameter() {
	q.addClass("explain-typo", map[string]string{"array": q.large.Name, "minPath": "2"})
	q.apply(q.newClaim("typo", "explain-typo"))
	q.awaitWarning("typo", "unknown parameter")
	q.mend(q.awaitBroken("typo", "class", `unknown parameter "minPath".*"minPaths"`))
	q.awaitBound("typo")
}

func (q inquiry) fullArray() {
	q.apply(q.newClaim("hog", "small-array"))
	q.awaitBound("hog")
	q.apply(q.newClaim("small", "small-array"))
	q.awaitWarning("small", "ResourceExhausted")
	listing := q.mend(q.awaitBroken("small", "volume", "no room for 1Gi on array san2"))
	assert.Contains(q, listing, q.namespace+"/hog")
	q.discard("hog")
	q.awaitBound("small")
}

func (q inquiry) wrongToken() {
	q.apply(q.newClaim("small", "small-array"))
	q.awaitBound("small")
	setToken := func(token string) []string {
		patch := fmt.Sprintf(`{"stringData": {"token": %q}}`, token)
		return []string{"patch", "secret/lunar-credentials-san2", "--namespace", driverNamespace, "--patch", patch}
	}
	// Helm 4 refuses the next upgrade unless these are the very bytes of its values.
	defer q.cleanUp(setToken(strings.TrimSpace(q.readFile(q.small.TokenFile)))...)
	q.kubectl(setToken("replace-this-token")...)
	q.touch("pods", "--namespace", driverNamespace, "--selector", controllerPods)
	q.mend(q.awaitBroken("small", "volume", "array san2 refuses the controller's credentials"), "=FILE", "="+q.small.TokenFile)
	q.touch("pods", "--namespace", driverNamespace, "--selector", controllerPods)
	q.awaitHealthy("small")
}

func (q inquiry) deletedVolume() {
	q.apply(q.newClaim("small", "small-array"))
	q.awaitBound("small")
	id := q.kubectl("get", q.volumeOf("small"), "--output=jsonpath={.spec.csi.volumeHandle}")
	require.NoError(q, q.small.Backend(q.T, "lab").Delete(q.Context(), strings.TrimPrefix(id, "v1:san2:")))
	q.mend(q.awaitBroken("small", "volume", "array san2 no longer has the volume"))
	q.apply(q.newClaim("small", "small-array"))
	q.awaitBound("small")
	q.awaitHealthy("small")
}

func (q inquiry) iscsidStopped() {
	node := q.lab.Node1
	require.NoError(q, node.StopDaemon(q.Context(), "iscsid"))
	defer func() { assert.NoError(q, node.ResumeDaemon(context.Background(), "iscsid")) }()
	q.startPod(node, "first", "explain-chap")
	q.mend(q.awaitBroken("first", "login", "iscsid is not running"))
	running, err := node.DaemonRunning(q.Context(), "iscsid")
	require.NoError(q, err)
	assert.True(q, running)
}

func (q inquiry) portalsBlocked() {
	node := q.lab.Node1
	for _, network := range []lab.Network{lab.PathA, lab.PathB} {
		require.NoError(q, node.Cut(q.Context(), network))
		// The fix is no command: it is to restore the network.
		defer func() { assert.NoError(q, node.Restore(context.Background(), network)) }()
	}
	q.startPod(node, "first", "explain-chap")
	problem := q.awaitBroken("first", "login", "0 of 2 portals can be reached")
	assert.Contains(q, problem.Cause, q.lab.Array.IP(lab.PathA))
	assert.Contains(q, problem.Cause, q.lab.Array.IP(lab.PathB))
}

func (q inquiry) wrongCHAP() {
	q.startPod(q.lab.Node1, "first", "explain-chap")
	q.mend(q.awaitBroken("first", "login", "refuses the node's login"))
	q.awaitRunning("first")
	// The pod's events still tell of every fault.
	q.awaitHealthy("first")
	stdout, _, err := q.execute("kubectl", "lunar", "explain", q.namespace+"/first", explainTimeout)
	require.NoError(q, err)
	assert.Contains(q, stdout, "/first is healthy and mounted")
}

// notRegisteredThenCloned clones the name while node2 has no driver, which saves a restart.
func (q inquiry) notRegisteredThenCloned() {
	node := q.lab.Node2
	q.selectNode2(`"yes"`)
	q.awaitField("csinode/"+node.Name, ".spec.drivers[*].name", "")
	q.startPod(node, "second", "immediate")
	problem := q.awaitBroken("second", "registration", "not registered.*lacks the label example.com/san=yes")

	q.startPod(q.lab.Node1, "first", "explain-chap")
	q.awaitAttached("first")
	rig.Sh(q.T, node, `echo "$1" >`+initiatorFile, rig.Sh(q.T, q.lab.Node1, "cat "+initiatorFile))
	q.mend(problem)
	q.mend(q.awaitBroken("second", "registration", "same initiator name as node1"))
	q.awaitAttached("second")
	q.awaitRunning("second")
}

func (q inquiry) heldByAnotherNode() {
	// node1 cannot have volumes of one array with and without CHAP.
	q.kubectl("delete", "pod", "first", "--ignore-not-found", "--now", "--wait=false")
	q.startPod(q.lab.Node2, "second", "immediate")
	q.awaitRunning("second")
	q.apply(on(q.lab.Node1, q.newPod("third", "second")))
	q.mend(q.awaitBroken("second", "attachment", "held by node2"))
	q.awaitRunning("third")
	q.awaitHealthy("second")
}

// diagnosisInPods runs doctor and volumes with --config, and the pods' own rights.
func (q inquiry) diagnosisInPods() {
	inPod := func(pod string, args ...string) string {
		return q.kubectl(append([]string{"exec", "--namespace", driverNamespace, pod, "--", "csi-driver"}, args...)...)
	}
	const controller, config = "deploy/lunar-controller", "--config=/etc/lunar/config.yaml"
	assert.Contains(q, inPod(node2Set, "doctor"), "multipathd")
	assert.Contains(q, inPod(controller, "volumes", config), q.namespace+"/second")
	// The small array is full, which is a fault.
	q.discard("small")
	assert.Contains(q, inPod(controller, "doctor", "--arrays-only", config), q.large.Name)
}

// rights also proves that those in the manual are enough.
func (q inquiry) rights() {
	q.apply(q.newClaim("second", "immediate"), on(q.lab.Node1, q.newPod("third", "second")))
	q.awaitRunning("third")
	kubeconfig := q.userWithoutRights()
	expect := func(says string, healthy bool) {
		q.await("explain to say "+says, func() error {
			stdout, _, err := q.execute("csi-driver", "explain", q.namespace+"/second", "--kubeconfig", kubeconfig, explainTimeout)
			if (err == nil) != healthy || !strings.Contains(strings.Join(strings.Fields(stdout), " "), says) {
				return errors.New(stdout)
			}
			q.Log("\n" + stdout)
			return nil
		})
	}
	expect("cannot read the claim: too few rights", false)

	q.bindClusterRole()
	expect(`cannot create resource "pods/exec"`, false)
	q.bindRole()
	expect("is healthy and mounted", true)
}
