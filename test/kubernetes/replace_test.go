//go:build kubernetes

package kubernetes

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lunar-csi/lunar/internal/ops/swap"
	"github.com/lunar-csi/lunar/internal/ops/workspace"
)

func (s *scene) newSizedClaim(name, class, size string) *corev1.PersistentVolumeClaim {
	claim := s.newClaim(name, class)
	claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse(size)
	return claim
}

func (s *scene) smallArrayClass() string {
	return s.newClass("small", storagev1.VolumeBindingWaitForFirstConsumer, map[string]string{"array": s.small.Name})
}

func (s *scene) volumeField(claim, path string) string {
	return s.kubectl("get", s.volumeOf(claim), "--output=jsonpath={"+path+"}")
}

func (s *scene) stopDatabase() {
	s.kubectl("scale", "statefulset/mariadb", "--replicas=0")
	s.kubectl("wait", "--for=delete", "pod/"+database, "--timeout=3m")
}

func (s *scene) resumeDatabase() {
	s.Helper()
	s.kubectl("scale", "statefulset/mariadb", "--replicas=1")
	// Its controller may have backed off from the hold, and any change makes it try at once.
	s.kubectl("annotate", "statefulset/mariadb", "--overwrite", "volume="+s.volumeOf(databaseClaim))
	s.awaitDatabase(database)
}

// testRevertMoveRepair has a quota that the claim fills, and a StatefulSet that wants its pod back too soon.
func (e *environment) testRevertMoveRepair(t *testing.T) {
	s := e.newScene(t)
	o, claim := s.newOperator(), s.namespace+"/"+databaseClaim
	s.kubectl("create", "quota", "storage", "--hard=persistentvolumeclaims=1,requests.storage=256Mi")
	s.awaitField("quota/storage", ".status.used.persistentvolumeclaims", "0")
	data := s.newSizedClaim(databaseClaim, "lunar", "256Mi")
	data.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}
	s.apply(data)
	s.startDatabase(e.lab.Node1)
	first := s.volumeOf(databaseClaim)
	require.NoError(t, e.cluster.Apply(t.Context(), `{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: nightly},
  spec: {volumeSnapshotClassName: lunar, source: {persistentVolumeClaimName: `+databaseClaim+`}}}`, "--namespace", s.namespace))
	s.awaitField("volumesnapshot/nightly", ".status.readyToUse", "true")
	s.sql(database, "DROP TABLE ledger")

	// The StatefulSet is refused its pod.
	s.expectErrors = true
	held := false
	tooSoon := func(line string) {
		held = (held || strings.Contains(line, "check that nothing uses it")) && !strings.Contains(line, "admit pods again")
		if held {
			s.kubectl("scale", "statefulset/mariadb", "--replicas=1")
			_, err := e.cluster.Client.CoreV1().Pods(s.namespace).Create(t.Context(), s.newPod("intruder", databaseClaim), metav1.CreateOptions{})
			require.ErrorContains(t, err, "is held by csi-driver", "after a kill at %s", line)
			require.Empty(t, s.pods(s.namespace, ""))
		}
	}

	revert := []string{"revert", claim, "--to", "nightly", "--apply"}
	assert.Contains(t, o.refused(revert...), "pod "+database+" uses the claim")
	s.stopDatabase()
	o.runKilled(tooSoon, revert...)
	s.resumeDatabase()
	require.Equal(t, "500 500", s.sql(database, countRows), "the dropped table is back")
	assert.Contains(t, o.run(revert...), "nothing to do")
	assert.Equal(t, "Released Retain", s.kubectl("get", first, "--output=jsonpath={.status.phase} {.spec.persistentVolumeReclaimPolicy}"))
	labels := s.volumeOnArray(databaseClaim).Labels
	assert.Equal(t, claim, labels.ClaimNamespace+"/"+labels.ClaimName)

	s.sql(database, "INSERT INTO ledger SELECT seq, SHA2(seq, 256) FROM seq_501_to_1000")
	s.stopDatabase()
	o.runKilled(tooSoon, "move", claim, "--to-class", s.smallArrayClass(), "--apply")
	s.resumeDatabase()
	require.Equal(t, "1000 1000", s.sql(database, countRows))
	assert.Regexp(t, "^v1:"+s.small.Name+`:\S+ Delete ext4$`, s.volumeField(databaseClaim, ".spec.csi.volumeHandle} {.spec.persistentVolumeReclaimPolicy} {.spec.csi.fsType"))
	assert.NotContains(t, s.volumeField(databaseClaim, ".spec.csi.volumeAttributes"), "formatIfBlank")

	s.stopDatabase()
	s.onRawVolume(databaseClaim, workspace.Write, "debugfs -w -R 'clri <2>' /dev/raw")
	rescue := s.newPod("rescue", databaseClaim)
	s.apply(rescue)
	s.awaitWarning(rescue.Name, "csi-driver repair")
	s.kubectl("delete", "pod", rescue.Name)
	// The hold's first trial, a claim, now meets another refusal.
	require.NoError(t, e.cluster.Apply(t.Context(), `{apiVersion: v1, kind: LimitRange, metadata: {name: large},
  spec: {limits: [{type: PersistentVolumeClaim, min: {storage: 1Gi}}]}}`, "--namespace", s.namespace))
	assert.Contains(t, o.refused("repair", claim), "its filesystem is damaged, and nothing was changed")
	// It would keep the snapshot controller from the claim too.
	s.kubectl("delete", "limitrange", "large")
	assert.Contains(t, o.runKilled(func(string) {}, "repair", claim, "--apply"), "lost+found. Move them back")
	assert.Len(t, regexp.MustCompile("before-repair-").FindAllString(s.kubectl("get", "volumesnapshots", "--output=name"), -1), 1)
	s.apply(rescue)
	s.awaitRunning(rescue.Name)
	s.shell(rescue.Name, "cd /"+databaseClaim+`; mv "$(dirname lost+found/*/ibdata1)" data`)
	s.kubectl("delete", "pod", rescue.Name)
	s.resumeDatabase()
	assert.Equal(t, "1000 1000", s.sql(database, countRows))
	s.requireNoLeftovers("revert", "move", "repair")
}

// onRawVolume runs a script in the driver's image, with a claim's volume as /dev/raw.
func (s *scene) onRawVolume(claim string, access workspace.Access, script string) {
	s.Helper()
	clients, err := workspace.Connect(s.cluster.Config)
	require.NoError(s, err)
	w, err := workspace.Find(s.Context(), clients)
	require.NoError(s, err)
	pv, err := s.cluster.Client.CoreV1().PersistentVolumes().Get(s.Context(), strings.TrimPrefix(s.volumeOf(claim), "pv/"), metav1.GetOptions{})
	require.NoError(s, err)
	s.await("the volume to detach", func() error { return (&swap.Users{Cluster: clients.Kube}).CheckDetached(s.Context(), pv) })
	scratch := w.Scratch(s.namespace)
	_, err = scratch.View(s.Context(), "raw", pv, access)
	require.NoError(s, err)

	pod := s.newPod(s.namespace)
	pod.Spec.Volumes = []corev1.Volume{claimVolume("raw", s.namespace+"-raw")}
	container := &pod.Spec.Containers[0]
	container.Image, container.ImagePullPolicy, container.Command = w.Image, corev1.PullNever, []string{"sh", "-ec", script}
	container.VolumeDevices = []corev1.VolumeDevice{{Name: "raw", DevicePath: "/dev/raw"}}
	lunar := &scene{T: s.T, environment: s.environment, namespace: driverNamespace, expectErrors: true}
	lunar.apply(pod)
	lunar.awaitField("pod/"+pod.Name, ".status.phase", "Succeeded")
	lunar.kubectl("delete", "pod", pod.Name)
	require.NoError(s, scratch.Clean(s.Context()))
}

func (e *environment) testFullTarget(t *testing.T) {
	s := e.newScene(t)
	o := s.newOperator()
	s.apply(s.newSizedClaim("data", "immediate", "2Gi"), s.newSizedClaim("unused", "immediate", "16Mi"))
	s.awaitField("pvc/data", ".status.phase", "Bound")
	s.awaitField("pvc/unused", ".status.phase", "Bound")
	state := func() string {
		return s.kubectl("get", "pvc", "--output=jsonpath={.items[*].metadata.resourceVersion}") + s.volumeField("data", ".spec") + s.volumeField("unused", ".spec")
	}
	before, class := state(), s.smallArrayClass()

	output := o.refused("move", s.namespace+"/data", "--to-class", class, "--apply")
	assert.Regexp(t, "the driver refuses: .*array "+s.small.Name, output)
	assert.Contains(t, output, "is as it was")
	assert.Contains(t, o.refused("move", s.namespace+"/unused", "--to-class", class, "--apply"), "was never formatted")
	assert.Equal(t, before, state())
	s.requireNoLeftovers("move")
}

// testMoveRawBlock also aborts a move while the claim is gone, and undoes one.
func (e *environment) testMoveRawBlock(t *testing.T) {
	s := e.newScene(t)
	o, claim := s.newOperator(), s.namespace+"/disk"
	disk := s.newSizedClaim("disk", "lunar", "64Mi")
	disk.Spec.VolumeMode, disk.Spec.VolumeAttributesClassName = new(corev1.PersistentVolumeBlock), &s.namespace
	require.NoError(t, e.cluster.Apply(t.Context(), `{apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, metadata: {name: `+s.namespace+`},
  driverName: iscsi.lunar.csi, parameters: {description: raw}}`))
	t.Cleanup(func() { s.cleanUp("delete", "volumeattributesclass", s.namespace, "--wait=false") })
	pod := s.newPod("user")
	pod.Spec.Volumes = []corev1.Volume{claimVolume("disk", "disk")}
	pod.Spec.Containers[0].VolumeDevices = []corev1.VolumeDevice{{Name: "disk", DevicePath: "/dev/xvda"}}
	s.apply(disk)
	inPod := func(script string) string {
		s.apply(pod)
		s.awaitRunning(pod.Name)
		defer s.kubectl("delete", "pod", pod.Name)
		return s.shell(pod.Name, script)
	}
	const lastMiB = "dd if=/dev/xvda bs=1M skip=63 count=1 | md5sum"
	sum, first := inPod("dd if=/dev/urandom of=/dev/xvda bs=1M seek=63 count=1 conv=fsync; "+lastMiB), s.volumeOf("disk")

	move := []string{"move", claim, "--to-class", s.smallArrayClass(), "--apply"}
	o.killAt("create the claim again", move...)
	o.run("move", claim, "--abort")
	assert.Equal(t, first, s.volumeOf("disk"))
	assert.Equal(t, "Delete", s.volumeField("disk", ".spec.persistentVolumeReclaimPolicy"))

	assert.Contains(t, o.run(move...), "wrote 1Mi of data, and verified all 64Mi")
	assert.Equal(t, sum, inPod(lastMiB))
	s.awaitField(s.volumeOf("disk"), ".spec.volumeAttributesClassName", s.namespace)
	o.run("revert", claim, "--to-volume", strings.TrimPrefix(first, "pv/"), "--apply")
	assert.Equal(t, first, s.volumeOf("disk"))
	assert.Equal(t, "lunar Delete", s.volumeField("disk", ".spec.storageClassName} {.spec.persistentVolumeReclaimPolicy"))
	s.requireNoLeftovers("move", "revert")
}

// testEncryptedXFS moves into a class that has neither, and repairs there.
func (e *environment) testEncryptedXFS(t *testing.T) {
	s := e.newScene(t)
	o, claim := s.newOperator(), s.namespace+"/data"
	s.kubectl("create", "secret", "generic", "luks", "--from-literal=luksPassphrase=a-passphrase-for-the-test")
	class := s.newClass("luks", storagev1.VolumeBindingWaitForFirstConsumer, map[string]string{
		"array": s.large.Name, "encryption": "luks2", "csi.storage.k8s.io/fstype": "xfs",
		"csi.storage.k8s.io/node-stage-secret-name": "luks", "csi.storage.k8s.io/node-stage-secret-namespace": "${pvc.namespace}",
	})
	pod := s.newPod("user", "data")
	s.apply(s.newSizedClaim("data", class, "320Mi"), pod)
	s.awaitRunning(pod.Name)
	sum := s.scribble(pod.Name, "/data")
	s.kubectl("delete", "pod", pod.Name)

	s.kubectl("label", "namespace", s.namespace, "pod-security.kubernetes.io/enforce=restricted")
	assert.Contains(t, o.run("move", claim, "--to-class", s.smallArrayClass(), "--apply"), "keeps xfs")
	s.onRawVolume("data", workspace.WriteUnlocked, "xfs_db -x -c 'agf 0' -c 'write -d freeblks 7' /dev/raw")
	assert.Contains(t, o.refused("repair", claim), "its filesystem is damaged, and nothing was changed")
	assert.Contains(t, o.run("repair", claim, "--apply"), "The xfs filesystem of claim "+claim+" is repaired")
	s.kubectl("label", "namespace", s.namespace, "pod-security.kubernetes.io/enforce-")

	s.apply(pod)
	s.awaitRunning(pod.Name)
	assert.Equal(t, sum, s.checksum(pod.Name, "/data"))
	assert.Regexp(t, "^CRYPT-LUKS2-", s.shell(pod.Name, `cat /sys/dev/block/$(awk '$5 == "/data" { print $3 }' /proc/self/mountinfo)/dm/uuid`))
	s.requireNoLeftovers("move", "repair")
}
