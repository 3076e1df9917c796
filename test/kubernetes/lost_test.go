//go:build kubernetes

package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
)

// This leaves the pool as it is, like a power cut, so that the array can return.
const closePortals = `
shopt -s nullglob
for tpg in $(tpgs); do
	[[ $(<"$tpg/enable") == 0 ]] || echo 0 >"$tpg/enable"
	for portal in "$tpg"/np/*; do rmdir "$portal"; done
done`

// doomedArray is a third array, which a scene can lose.
type doomedArray struct {
	*rig.Agent
	// class binds at once, and only there.
	class string

	s      *scene
	values []string
	binary string
	// heldBefore is how many volumes it had when it was destroyed.
	heldBefore int
}

// addDoomedArray installs the release with these values and one more array. Defer its remove.
func (s *scene) addDoomedArray(values ...string) *doomedArray {
	s.Helper()
	// A name is retired for good, so each run needs its own. The other arrays' portals must stay out of it.
	name := fmt.Sprint("doomed", time.Now().Unix()%100_000)
	portals := []string{net.JoinHostPort(s.lab.Array.IP(lab.PathA), "3263"), net.JoinHostPort(s.lab.Array.IP(lab.PathB), "3263")}
	d := &doomedArray{class: name + "-only", s: s, values: values}
	var err error
	d.binary, err = lab.Build(s.Context(), "./cmd/csi-driver")
	require.NoError(s, err)
	d.Agent, err = rig.StartAgent(s.Context(), s.lab, rig.AgentSpec{Name: name, Port: 8453, ThinPoolMiB: 2 << 10, Portals: portals})
	require.NoError(s, err)
	s.Cleanup(func() { assert.NoError(s, d.Remove(context.Background())) })

	// In a Secret that is mounted already, its credentials restart no pod.
	files := corev1.Secret{StringData: map[string]string{"doomed.crt": s.readFile(d.CAFile), "doomed.token": s.readFile(d.TokenFile)}}
	_, err = s.cluster.Client.CoreV1().Secrets(driverNamespace).Patch(s.Context(), "lunar-san1", types.MergePatchType, []byte(s.marshal(files)), metav1.PatchOptions{})
	require.NoError(s, err)
	s.install(append([]string{d.entry()}, values...)...)
	s.addImmediateClass(d.class, map[string]string{"array": name})
	return d
}

// entry is the array as values of the chart.
func (d *doomedArray) entry() string {
	return fmt.Sprintf("arrays: {%s: {type: linux, endpoint: %q, caFile: /etc/lunar/san1/doomed.crt, tokenFile: /etc/lunar/san1/doomed.token}}", d.Name, d.Endpoint)
}

func (s *scene) addImmediateClass(name string, parameters map[string]string) {
	s.apply(&storagev1.StorageClass{
		TypeMeta:   metav1.TypeMeta{APIVersion: "storage.k8s.io/v1", Kind: "StorageClass"},
		ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: ids.DriverName, Parameters: parameters,
	})
	s.Cleanup(func() { s.cleanUp("delete", "storageclass", name) })
}

// remove takes the array out of the config. After a failure, it first lets its volumes go while it still can.
func (d *doomedArray) remove() {
	if d.s.Failed() {
		d.s.dumpIfFailed()
		require.NoError(d.s, d.s.lab.Array.ResumeDaemon(d.s.Context(), d.Daemon()))
		d.s.kubectl("delete", "namespace", d.s.namespace, "--wait=false")
		d.s.expectErrors = true
		d.awaitNothingLeft()
	}
	d.s.install(d.values...)
}

func (d *doomedArray) run(args ...string) (output string, _ error) {
	stdout, stderr, err := inquiry{scene: d.s}.execute(append([]string{d.binary}, args...)...)
	d.s.Logf("csi-driver %s\n%s%s", strings.Join(args, " "), stdout, stderr)
	return stdout + stderr, err
}

func (d *doomedArray) assertRefused(patterns ...string) {
	d.s.Helper()
	output, err := d.run("declare-lost", d.Name, "--apply")
	require.Error(d.s, err)
	for _, pattern := range patterns {
		assert.Regexp(d.s, pattern, output)
	}
	require.NotContains(d.s, d.s.serialNote(d.Name), "lost")
}

// destroyAndDeclareLost needs a pod of the scene to have one of the array's volumes. Once the array is lost it deletes
// the objects, such as "statefulset/db" and "pvc/data-db-0", which must be all that the scene has on it.
func (d *doomedArray) destroyAndDeclareLost(objects ...string) {
	s := d.s
	s.Helper()
	defer func(before bool) { s.expectErrors = before }(s.expectErrors)
	s.expectErrors = true
	d.heldBefore = len(d.volumes())
	s.await("the note of the array's portals", func() error {
		if !strings.Contains(s.serialNote(d.Name+`\.portals`), d.Portals[0]) {
			return errors.New("there is none")
		}
		return nil
	})

	require.NoError(s, s.lab.Array.StopDaemon(s.Context(), d.Daemon()))
	d.assertRefused(`portal \S+:3263 answers`, "has a live path", "in use by pod "+s.namespace+"/")
	anywhere := d.Name + "-anywhere"
	s.addImmediateClass(anywhere, nil)
	s.apply(s.newClaim("anywhere", anywhere))
	s.awaitWarning("anywhere", "last resort is csi-driver declare-lost "+d.Name)

	d.Sh(s.T, closePortals)
	s.await("the nodes to lose their paths", func() error {
		_, err := d.run("declare-lost", d.Name)
		return err
	})
	require.NotContains(s, s.serialNote(d.Name), "lost", "the plan changes nothing")
	for range 2 {
		output, err := d.run("declare-lost", d.Name, "--apply")
		require.NoError(s, err)
		assert.Contains(s, output, "Array "+d.Name+" is declared lost.")
	}

	d.assertDiagnosed(objects)

	s.kubectl(append([]string{"delete", "--wait=false"}, objects...)...)
	s.awaitField("pvc/anywhere", ".status.phase", "Bound")
	d.awaitNothingLeft()
	s.apply(s.newClaim("retired", d.class))
	s.awaitWarning("retired", "declared lost")
	s.kubectl("delete", "pvc", "anywhere", "retired")
	require.ErrorContains(s, s.forgetSerial(d.Name), "retired for good")
}

func (d *doomedArray) assertDiagnosed(objects []string) {
	claim := objects[slices.IndexFunc(objects, func(object string) bool { return strings.HasPrefix(object, "pvc/") })]
	for says, args := range map[string][]string{
		"its array was declared lost":    {"explain", d.s.namespace + strings.TrimPrefix(claim, "pvc"), explainTimeout},
		"array-lost":                     {"volumes"},
		d.Name + " was declared lost on": {"doctor", "--arrays-only"},
	} {
		output, err := d.run(args...)
		assert.Error(d.s, err, args)
		assert.Contains(d.s, output, says)
	}
}

// awaitNothingLeft covers the attachments too, since each keeps its PersistentVolume.
func (d *doomedArray) awaitNothingLeft() {
	d.s.await("the array's volumes, attachments and snapshots to go", func() error {
		handles := d.s.kubectl("get", "pv,volumesnapshotcontents", "--output=jsonpath={..volumeHandle} {..snapshotHandle}")
		if left := strings.Count(handles, "v1:"+d.Name+":"); left > 0 {
			return fmt.Errorf("%d of its IDs are left", left)
		}
		return nil
	})
}

func (d *doomedArray) volumes() []array.Volume {
	volumes, _, err := d.Backend(d.s.T, "lab").List(d.s.Context(), array.Page{})
	require.NoError(d.s, err)
	return volumes
}

// bringBack starts the lost array with all its old grants, and sees the controller revoke them.
func (d *doomedArray) bringBack() {
	s := d.s
	s.Helper()
	require.NotEmpty(s, d.Sh(s.T, `compgen -G "${tpg%/*}*/tpgt_1/acls/*/lun_*"`), "the old grants")
	require.NoError(s, s.lab.Array.ResumeDaemon(s.Context(), d.Daemon()))
	require.NoError(s, d.AwaitReady(s.Context()))
	s.await("the old grants to be revoked", func() error {
		if note := s.serialNote(d.Name); !strings.Contains(note, "revoked") {
			return fmt.Errorf("the note is %s", note)
		}
		return nil
	})
	volumes := d.volumes()
	assert.Len(s, volumes, d.heldBefore, "no volume is deleted")
	for _, volume := range volumes {
		assert.Empty(s, volume.Grants, volume.Name)
	}
	assert.Empty(s, d.Sh(s.T, `compgen -G "${tpg%/*}*/tpgt_1/acls/*/lun_*" || true`))
}

// testLostArray loses an array under a pod whose writes then hang.
func (e *environment) testLostArray(t *testing.T) {
	s := e.newScene(t)
	d := s.addDoomedArray(s.poolValues())
	defer d.remove()
	writer := on(e.lab.Node2, s.newPod("writer", "data"))
	writer.Spec.Containers[0].Command = []string{"sh", "-c", `trap exit TERM; while :; do date >>/data/log; sync /data/log; sleep 1; done`}
	s.apply(s.newClaim("data", d.class), writer)
	s.awaitRunning(writer.Name)
	snapshot, _, _ := strings.Cut(s.readExample("snapshot.yaml"), "\n---\n")
	require.NoError(t, e.cluster.Apply(t.Context(), snapshot, "--namespace", s.namespace))
	s.awaitField("volumesnapshot/data", ".status.readyToUse", "true")

	d.assertRefused(`the API at \S+:8453 answers`)
	d.destroyAndDeclareLost("pod/writer", "pvc/data", "volumesnapshot/data")
	d.bringBack()
}
