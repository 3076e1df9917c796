//go:build kubernetes

package kubernetes

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/test/lab"
	"github.com/lunar-csi/lunar/test/lab/rig"
	"github.com/lunar-csi/lunar/test/sim/nimblesim"
)

// doryObjects takes the namespace, which also names the class and the volume. doryd rounded sizes down.
const doryObjects = `
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: %[1]s, labels: {scene: %[1]s}}
provisioner: hpe.com/nimble
parameters: {perfPolicy: SQL Server, folder: kub-SQLDATA, destroyOnRm: "true", protectionTemplate: daily}
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: %[1]s
  labels: {scene: %[1]s}
  annotations: {pv.kubernetes.io/provisioned-by: hpe.com/nimble, volume.beta.kubernetes.io/storage-class: %[1]s}
  finalizers: [external-provisioner.volume.kubernetes.io/finalizer]
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1100M}
  storageClassName: %[1]s
  persistentVolumeReclaimPolicy: Delete
  claimRef: {namespace: %[1]s, name: data}
  flexVolume: {driver: hpe.com/nimble, options: {name: %[1]s, perfPolicy: SQL Server}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: %[1]s, labels: {app: sql}, annotations: {meta.helm.sh/release-name: sql}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1100M}}, storageClassName: %[1]s}
`

// testMigrate has a simulator for the array's API. Kubernetes, the program, iSCSI and the data are real.
func (e *environment) testMigrate(t *testing.T) {
	s := e.newScene(t)
	plane := rig.NewPlane(t, e.lab)
	sim := nimblesim.New(plane, nimblesim.Options{Folders: []string{"kub-SQLDATA"}})
	volume, err := sim.AddDockerVolume(nimblesim.DockerVolume{Name: s.namespace, SizeBytes: 1 << 30, Offline: true, OldInitiator: "iqn.2017-01.example:old"})
	require.NoError(t, err)
	written := rig.Sh(t, e.lab.Array, `mkfs.xfs -q "$1"; dir=$(mktemp -d); mount -o loop "$1" "$dir"
		head -c 4M /dev/urandom >"$dir/table"; sha256sum <"$dir/table"; umount "$dir"; rmdir "$dir"`, plane.Path(volume.Disk))
	m := s.newMigration(sim, volume.ID)
	s.startInstall(s.poolValues(), s.nimbleValues(rig.Serve(t, e.lab, m.watch(sim))))

	t.Cleanup(s.removeMigrated)
	require.NoError(t, e.cluster.Apply(t.Context(), fmt.Sprintf(doryObjects, s.namespace)))
	s.awaitField("pvc/data", ".status.phase", "Bound")
	s.awaitDriver()
	before := m.state()
	assert.Contains(t, m.refused("--apply"), "is open to iqn.2017-01.example:old")
	assert.Contains(t, m.run("--revoke-idle"), "cannot translate protectionTemplate")
	require.Equal(t, before, m.state())

	forth, back := []string{"--apply", "--revoke-idle"}, []string{"--apply", "--rollback"}
	m.run(forth...)
	after := m.state()
	require.Contains(t, after, ids.DriverName)
	require.NotContains(t, after, "hpe.com/nimble")
	m.run(back...)
	require.Equal(t, before, m.state())
	// Each pair is a step of the migration, and one of the rollback.
	for _, steps := range [][2]string{
		{"volume retain", "volume retain"}, {"volume import", "volume release"}, {"volume reserve", "volume reserve"},
		{"volume unclaim", "volume unclaim"}, {"volume claim", "volume claim"}, {"volume bind", "volume bind"},
		{"volume remove", "volume remove"}, {"class remove", "class remove"}, {"class create", "class create"},
		{"volume unclaim", "volume restore"},
	} {
		m.killAt(steps[0], forth...)
		m.run(forth...)
		require.Equal(t, after, m.state(), "after a kill at %s", steps[0])
		if steps[1] == "volume retain" {
			// A user may have done this since, and only then has the step anything to do.
			s.kubectl("patch", s.volumeOf("data"), `--patch={"spec": {"persistentVolumeReclaimPolicy": "Delete"}}`)
		}
		m.killAt(steps[1], back...)
		m.run(back...)
		require.Equal(t, before, m.state(), "after a kill of the rollback at %s", steps[1])
	}
	m.killAt("volume unclaim", forth...)
	m.run(back...)
	require.Equal(t, before, m.state(), "after a rollback from the gap")

	// What makes the claim again in the gap, as a StatefulSet would, gets the data and no empty volume.
	m.killAt("volume unclaim", forth...)
	s.kubectl("wait", "--for=delete", "pvc/data", "--timeout=2m")
	s.apply(s.newClaim("data", s.namespace), s.newPod("reader", "data"))
	s.awaitRunning("reader")
	m.run(forth...)
	assert.Equal(t, "sql", s.kubectl("get", "pvc/data", "--output=jsonpath={.metadata.labels.app}"))
	assert.Equal(t, written, s.shell("reader", "sha256sum </data/table"))
	assert.Contains(t, s.shell("reader", "grep ' /data ' /proc/mounts"), " xfs ")
	assert.Contains(t, m.refused(back...), "pod reader uses the claim")

	// The translated class provisions.
	s.apply(s.newClaim("new", s.namespace))
	s.awaitField("pvc/new", ".status.phase", "Bound")
	id := s.kubectl("get", s.volumeOf("new"), "--output=jsonpath={.spec.csi.volumeHandle}")
	made, _ := sim.Volume(strings.TrimPrefix(id, "v1:nimble:"))
	assert.Equal(t, []string{"SQL Server", "kub-SQLDATA"}, []string{made.Policy, made.Folder})
}

func (s *scene) nimbleValues(server rig.Server) string {
	return fmt.Sprintf("{config: {arrays: [%s, %s]}, credentials: {nimble: {files: {ca.crt: %q, password: %q}}}}",
		arrayEntry(s.large, ""), nimbleEntry(server.Endpoint, "/etc/lunar/nimble/ca.crt", "/etc/lunar/nimble/password"),
		s.readFile(server.CAFile), nimblesim.Password)
}

func nimbleEntry(endpoint, caFile, passwordFile string) string {
	return fmt.Sprintf("{name: nimble, type: nimble, endpoint: %q, caFile: %q, username: %s, passwordFile: %q}", endpoint, caFile, nimblesim.Username, passwordFile)
}

// removeMigrated ends while the simulator still answers, since detaching and deleting need it.
func (s *scene) removeMigrated() {
	s.dumpIfFailed()
	s.cleanUp("delete", "pods,pvc", "--all")
	s.cleanUp("delete", "pv,storageclass", "--selector", "scene="+s.namespace, "--wait=false")
	s.expectErrors = true
	s.await("the scene's volumes to go", func() error {
		left := s.kubectl("get", "pv", `--output=jsonpath={.items[?(@.spec.storageClassName=="`+s.namespace+`")].metadata.name}`)
		if strings.Contains(" "+left+" ", " "+s.namespace+" ") {
			// No doryd will remove its finalizer.
			_, _ = s.tryKubectl("patch", "pv", s.namespace, "--type=merge", `--patch={"metadata": {"finalizers": null}}`)
		}
		if left != "" {
			return fmt.Errorf("%s is left", left)
		}
		return nil
	})
}

// migration runs csi-driver migrate with a kubeconfig alone. It reaches Kubernetes through this process, as the
// controller's pod does the array, so that it can be killed at an exact point.
type migration struct {
	*scene
	sim                    *nimblesim.Array
	volumeID, binary, home string

	mu      sync.Mutex
	victim  *os.Process
	fatalAt string
}

func (s *scene) newMigration(sim *nimblesim.Array, volumeID string) *migration {
	binary, err := lab.Build(s.Context(), "./cmd/csi-driver")
	require.NoError(s, err)
	m := &migration{scene: s, sim: sim, volumeID: volumeID, binary: binary, home: s.TempDir()}
	upstream, err := url.Parse(s.cluster.Config.Host)
	require.NoError(s, err)
	proxy := httputil.NewSingleHostReverseProxy(upstream)
	proxy.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(s.cluster.Config))
	require.NoError(s, err)
	routes := http.NewServeMux()
	routes.Handle("/", m.watch(proxy))
	// An exec lasts as long as the program, and would hold up every other request.
	routes.Handle("/api/v1/namespaces/"+driverNamespace+"/pods/{pod}/exec", proxy)
	api := rig.Serve(s, s.lab, routes)
	kubeconfig := fmt.Sprintf("{apiVersion: v1, kind: Config, current-context: lab, contexts: [{name: lab, context: {cluster: lab, user: lab}}], "+
		"clusters: [{name: lab, cluster: {server: %q, certificate-authority: %q}}], users: [{name: lab, user: {token: %q}}]}",
		api.Endpoint, api.CAFile, s.cluster.Config.BearerToken)
	require.NoError(s, os.WriteFile(filepath.Join(m.home, "kubeconfig"), []byte(kubeconfig), 0o600))
	return m
}

// watch kills the program once the fatal step's first write has been carried out, before it hears of that.
// The step that only waits for the binding makes no write.
func (m *migration) watch(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.mu.Lock()
		defer m.mu.Unlock()
		counts := r.Method != http.MethodGet && !strings.Contains(r.URL.Path, "/tokens") || m.fatalAt == "volume bind"
		if !counts || m.fatalAt == "" || m.step() != m.fatalAt {
			next.ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(httptest.NewRecorder(), r)
		assert.NoError(m, m.victim.Kill())
		m.fatalAt = ""
		panic(http.ErrAbortHandler)
	})
}

// step returns the step that the journal has under way.
func (m *migration) step() string {
	paths, _ := filepath.Glob(m.home + "/lunar-migration/*.json")
	for _, path := range paths {
		var entry struct{ Step string }
		if text, err := os.ReadFile(path); err == nil && json.Unmarshal(text, &entry) == nil && entry.Step != "done" {
			kind, _, _ := strings.Cut(filepath.Base(path), ".")
			return kind + " " + entry.Step
		}
	}
	return ""
}

func (m *migration) execute(fatalAt string, flags []string) (output string, err error) {
	command := exec.CommandContext(m.Context(), "nsenter", append([]string{
		"--net=/run/netns/" + lab.Namespace, m.binary, "migrate", "--kubeconfig=kubeconfig", m.namespace + "/data",
	}, flags...)...)
	var text strings.Builder
	command.Dir, command.Env, command.Stdout, command.Stderr = m.home, []string{}, &text, &text
	m.mu.Lock()
	err = command.Start()
	m.victim, m.fatalAt = command.Process, fatalAt
	m.mu.Unlock()
	require.NoError(m, err)
	err = command.Wait()
	return text.String(), err
}

func (m *migration) run(flags ...string) string {
	m.Helper()
	output, err := m.execute("", flags)
	require.NoError(m, err, output)
	return output
}

func (m *migration) refused(flags ...string) string {
	m.Helper()
	output, err := m.execute("", flags)
	require.EqualError(m, err, "exit status 1", output)
	return output
}

func (m *migration) killAt(step string, flags ...string) {
	m.Helper()
	output, err := m.execute(step, flags)
	require.EqualError(m, err, "signal: killed", "%s:\n%s", step, output)
}

// state leaves out what differs each time that an object is made.
func (m *migration) state() string {
	m.Helper()
	const selected = `{range .items[*]}{.kind} {.metadata.name} {.metadata.deletionTimestamp} {.metadata.labels} ` +
		`{.metadata.annotations.iscsi\.lunar\.csi/migration} {.metadata.annotations.meta\.helm\.sh/release-name} {.status.phase} ` +
		`{.spec.volumeName} {.spec.claimRef.name} {.spec.storageClassName} {.spec.capacity} {.spec.resources} ` +
		`{.spec.persistentVolumeReclaimPolicy} {.spec.flexVolume} {.spec.csi} {.provisioner} {.parameters} {.reclaimPolicy}{"\n"}{end}`
	volume, _ := m.sim.Volume(m.volumeID)
	return fmt.Sprintln(m.kubectl("get", "pv,storageclass", "--selector", "scene="+m.namespace, "--output=jsonpath="+selected),
		m.kubectl("get", "pvc", "--output=jsonpath="+selected), volume.Online, volume.Metadata, volume.Initiators())
}
