package lost

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/lunar-csi/lunar/internal/csi/csiargs"
	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/driver/backends"
	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/internal/driver/kube"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/ops/driverpods"
	"github.com/lunar-csi/lunar/internal/ops/inspect"
	"github.com/lunar-csi/lunar/internal/ops/podexec"
	"github.com/lunar-csi/lunar/pkg/array"
)

// The pods of these tests only say that they have tried an address.
const (
	api            = "192.0.2.1:8443"
	notedPortal    = "192.0.2.2:3260"
	attachedPortal = "192.0.2.3:3260"
	target         = "iqn.2001-04.com.example:san"
	wwid           = "360014050123456789ab4cde8f0123456"
)

// site has two nodes, and a volume of the silent array san that a pod on node1 uses.
type site struct {
	*testing.T
	client  *fake.Clientset
	pods    []corev1.Pod
	entries Entries
	// answers and untried are keyed by "POD ADDRESS", and broken by "POD QUESTION".
	answers, untried, broken map[string]bool
	paths                    map[string][]Path

	mu     sync.Mutex
	cutOff []string
}

func driverPod(name, component, node string) corev1.Pod {
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "lunar", Name: name, Labels: map[string]string{"app.kubernetes.io/component": component}},
		Spec:       corev1.PodSpec{NodeName: node},
		Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{
			{Name: driverpods.Container, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
		}},
	}
}

func newSite(t *testing.T) *site {
	s := &site{
		T: t, client: fake.NewSimpleClientset(),
		pods:    []corev1.Pod{driverPod("leader", "controller", "node1"), driverPod("node1", "node", "node1"), driverPod("node2", "node", "node2")},
		entries: Entries{Cluster: "prod", Arrays: []Entry{{Name: "san", API: api}, {Name: "spare", API: "192.0.2.9:8443"}}},
		answers: map[string]bool{}, untried: map[string]bool{}, broken: map[string]bool{}, paths: map[string][]Path{},
	}
	for _, name := range []string{"node1", "node2"} {
		s.add(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}},
			&storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: ids.DriverName}}}})
	}
	for _, name := range []string{"san", "spare"} {
		s.note(name, "serial-"+name)
		s.addVolume(name)
	}
	require.NoError(t, s.cluster().notes("prod").NotePortals(t.Context(), "san", []string{notedPortal}))
	return s
}

func (s *site) add(objects ...runtime.Object) {
	for _, object := range objects {
		require.NoError(s, s.client.Tracker().Add(object))
	}
}

func (s *site) note(name, serial string) {
	_, err := s.cluster().notes("prod").Remember(s.Context(), name, serial)
	require.NoError(s, err)
}

func (s *site) addVolume(arrayName string) {
	name := "on-" + arrayName
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: ids.DriverName, VolumeHandle: "v1:" + arrayName + ":1"}
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "shop", Name: name}
	grant := csiargs.PublishContext{SizeBytes: 1 << 30, Attachment: array.Attachment{Target: target, Portals: []string{attachedPortal}, LUN: 1, WWID: wwid}}
	s.add(pv,
		&storagev1.VolumeAttachment{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       storagev1.VolumeAttachmentSpec{NodeName: "node1", Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &name}},
			Status:     storagev1.VolumeAttachmentStatus{AttachmentMetadata: grant.Encode()},
		},
		&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db-" + name}, Spec: corev1.PodSpec{Volumes: []corev1.Volume{
			{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}},
		}}},
		&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "only-" + arrayName}, Provisioner: ids.DriverName, Parameters: map[string]string{"array": arrayName}})
}

func (s *site) cluster() Cluster {
	return Cluster{
		Pods: &driverpods.Set{Client: s.client, Namespace: "lunar", Pods: s.pods, Exec: s.exec},
		UsersOf: func(_ context.Context, name string) ([]string, error) {
			return []string{"persistentvolumes/on-" + name, "volumesnapshotcontents/of-" + name}, nil
		},
	}
}

func (s *site) exec(_ context.Context, c podexec.Command) ([]byte, error) {
	question := c.Argv[2]
	if s.broken[c.Pod+" "+question] {
		return nil, errors.New("no route to the kubelet")
	}
	var answer any = s.entries
	switch question {
	case ReachQuestion:
		req, err := inspect.Decode[ReachRequest](bytes.NewReader(c.Stdin))
		assert.NoError(s, err)
		answer = ReachReport{APIs: s.probe(c.Pod, req.APIs), Portals: s.probe(c.Pod, req.Portals), Paths: s.paths[c.Pod]}
	case CutOffQuestion:
		req, err := inspect.Decode[CutOffRequest](bytes.NewReader(c.Stdin))
		assert.NoError(s, err)
		assert.NotEmpty(s, s.lost(), "no I/O is failed before the loss is noted")
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, v := range req.Volumes {
			s.cutOff = append(s.cutOff, fmt.Sprint(c.Pod, " ", v.ID, " ", v.WWID))
		}
		answer = struct{}{}
	}
	var out bytes.Buffer
	err := inspect.Encode(&out, answer)
	return out.Bytes(), err
}

func (s *site) probe(pod string, addresses []string) (probes []Probe) {
	for _, address := range addresses {
		probe := Probe{Address: address}
		if !s.answers[pod+" "+address] {
			probe.Error, probe.Silent = "it failed", !s.untried[pod+" "+address]
		}
		probes = append(probes, probe)
	}
	return probes
}

func (s *site) declare(apply bool) (string, error) {
	var out strings.Builder
	err := s.cluster().Declare(s.Context(), &out, "san", apply)
	return out.String(), err
}

func (s *site) lost() (names []string) {
	losses, err := s.cluster().notes("prod").Losses(s.Context())
	assert.NoError(s, err)
	for _, loss := range losses {
		names = append(names, loss.Array+" "+loss.Serial)
	}
	return names
}

func (s *site) taintNode2(ready corev1.ConditionStatus) {
	_, err := s.client.CoreV1().Nodes().Update(s.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "node2"},
		Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: corev1.TaintNodeOutOfService}}},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}},
	}, metav1.UpdateOptions{})
	require.NoError(s, err)
}

func TestThePlanSaysWhatIsGivenUpAndChangesNothing(t *testing.T) {
	s := newSite(t)
	out, err := s.declare(false)
	require.NoError(t, err)
	assert.Regexp(t, `on-san .* shop/on-san +node1 +shop/db-on-san`, out)
	for _, says := range []string{"volumes 1, snapshots 1", "volumesnapshotcontents/of-san", "refused: only-san.", "cannot be undone", "--apply"} {
		assert.Contains(t, out, says)
	}
	assert.NotContains(t, out, "spare")
	assert.Empty(t, s.lost())
	assert.Empty(t, s.cutOff)
}

func TestAnySignOfLifeOrDoubtRefuses(t *testing.T) {
	for says, arrange := range map[string]func(*site){
		"controller leader finds that the API at " + api: func(s *site) { s.answers["leader "+api] = true },
		"node node2 finds that the API at " + api:        func(s *site) { s.answers["node2 "+api] = true },
		"node node2 finds that portal " + notedPortal:    func(s *site) { s.answers["node2 "+notedPortal] = true },
		"leader finds that portal " + attachedPortal:     func(s *site) { s.answers["leader "+attachedPortal] = true },
		"in use by pod shop/db-on-san":                   func(s *site) { s.paths["node1"] = []Path{{target, attachedPortal}} },
		"node2 finds that it has a live path":            func(s *site) { s.paths["node2"] = []Path{{target, attachedPortal}} },
		"it cannot try portal":                           func(s *site) { s.untried["node1 "+notedPortal] = true },
		"controller leader leaves it in doubt":           func(s *site) { s.broken["leader reach"] = true },
		"node node2 leaves it in doubt":                  func(s *site) { s.broken["node2 reach"] = true },
		"driver on node node2 is not running":            func(s *site) { s.pods = s.pods[:2] },
		"once its power is off":                          func(s *site) { s.broken["node2 reach"] = true; s.taintNode2(corev1.ConditionTrue) },
		"put the array's entry back":                     func(s *site) { s.entries.Arrays = s.entries.Arrays[1:] },
		"gives san no endpoint":                          func(s *site) { s.entries.Arrays[0].API = "" },
		"the API at 192.0.2.8:443": func(s *site) {
			s.entries.Arrays = append(s.entries.Arrays, Entry{Name: "alias", Serial: "serial-san", API: "192.0.2.8:443"})
			s.answers["leader 192.0.2.8:443"] = true
		},
	} {
		s := newSite(t)
		arrange(s)
		out, err := s.declare(true)
		require.Error(t, err, says)
		assert.Contains(t, out+err.Error(), says)
		assert.Empty(t, s.lost(), says)
		assert.Empty(t, s.cutOff, says)
	}
}

func TestANodeThatIsSaidToBeOffIsNotAsked(t *testing.T) {
	for says, arrange := range map[string]func(*site){
		"out of service": func(s *site) { s.taintNode2(corev1.ConditionUnknown) },
		"is deleted": func(s *site) {
			require.NoError(t, s.client.CoreV1().Nodes().Delete(t.Context(), "node2", metav1.DeleteOptions{}))
		},
	} {
		s := newSite(t)
		s.pods = append(s.pods, driverPod("standby", "controller", "node2"))
		s.broken["node2 reach"], s.broken["standby reach"] = true, true
		arrange(s)
		out, err := s.declare(true)
		require.NoError(t, err)
		assert.Regexp(t, "node node2 +not asked .*"+says, out)
	}
}

func TestAnInterruptedDeclarationIsFinishedByTheNext(t *testing.T) {
	s := newSite(t)
	s.note("alias", "serial-san")
	s.addVolume("alias")
	s.broken["node1 cut-off"] = true
	_, err := s.declare(true)
	require.ErrorContains(t, err, "run the command again")
	require.Equal(t, []string{"alias serial-san", "san serial-san"}, s.lost())

	clear(s.broken)
	s.entries.Arrays, s.answers["node1 "+attachedPortal] = s.entries.Arrays[1:], true
	_, err = s.declare(true)
	require.NoError(t, err)
	assert.ElementsMatch(t, []string{"node1 v1:san:1 " + wwid, "node1 v1:alias:1 " + wwid}, s.cutOff)

	notes := s.cluster().notes("prod")
	losses, err := notes.Losses(t.Context())
	require.NoError(t, err)
	losses[1].Revoked = losses[1].Declared
	require.NoError(t, notes.NoteLosses(t.Context(), losses...))
	s.cutOff = nil
	_, err = s.declare(true)
	require.NoError(t, err)
	assert.Empty(t, s.cutOff, "a device may by now belong to the array's new name")
}

func TestAServerThatRefusesEveryRequestIsNotSilent(t *testing.T) {
	refusing, gone := httptest.NewServer(http.NotFoundHandler()), httptest.NewServer(nil)
	defer refusing.Close()
	gone.Close()
	found, err := Reach(t.Context(), ReachRequest{APIs: []string{refusing.Listener.Addr().String()}, Portals: []string{gone.Listener.Addr().String(), "no port"}})
	require.NoError(t, err)
	assert.Empty(t, found.APIs[0].Error)
	assert.True(t, found.Portals[0].Silent)
	assert.False(t, found.Portals[1].Silent)
}

func TestOnlyTheNetworksWordIsSilence(t *testing.T) {
	silent := []error{syscall.EHOSTUNREACH, syscall.ENETUNREACH, os.ErrDeadlineExceeded, &net.DNSError{IsNotFound: true}}
	for _, cause := range slices.Concat(silent, []error{syscall.EMFILE, syscall.EPERM, context.Canceled, &net.DNSError{IsTimeout: true}}) {
		assert.Equal(t, slices.Contains(silent, cause), isSilence(&net.OpError{Op: "dial", Err: cause}), "%#v", cause)
	}
}

func TestEachBackEndsAPIIsFound(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "secret"), []byte("secret"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config"), fmt.Appendf(nil, `
cluster: prod
arrays:
  - {name: a, type: linux, endpoint: "https://[2001:db8::1]:8443/", tokenFile: %[1]s/secret, serial: one}
  - {name: b, type: truenas, endpoint: "https://nas.example.com", username: u, apiKeyFile: %[1]s/secret, dataset: tank/k8s}
  - {name: c, type: nimble, endpoint: "https://192.0.2.1:5392", username: u, passwordFile: %[1]s/secret}
  - {name: d, type: ceph, endpoint: "http://192.0.2.2", allowHTTP: true, username: u, passwordFile: %[1]s/secret, pool: rbd, target: %[2]q}
`, dir, target), 0o600))
	live, err := config.Open(filepath.Join(dir, "config"), backends.All)
	require.NoError(t, err)
	defer live.Close()
	assert.Equal(t, []Entry{
		{Name: "a", Serial: "one", API: "[2001:db8::1]:8443"}, {Name: "b", API: "nas.example.com:443"},
		{Name: "c", API: "192.0.2.1:5392"}, {Name: "d", API: "192.0.2.2:80"},
	}, ListEntries(live.Config()).Arrays)
}

func TestASilentAPIAloneIsNotEnough(t *testing.T) {
	s := newSite(t)
	require.NoError(t, s.client.StorageV1().VolumeAttachments().Delete(t.Context(), "on-san", metav1.DeleteOptions{}))
	require.NoError(t, s.cluster().notes("prod").NotePortals(t.Context(), "san", nil))
	_, err := s.declare(true)
	require.ErrorContains(t, err, "none of its portals is known")
	require.Empty(t, s.lost())

	_, advised, _ := strings.Cut(err.Error(), "san.portals, as ")
	patch := fmt.Appendf(nil, `{"data":{"san.portals":%q}}`, strings.Replace(advised, "HOST:3260", notedPortal, 1))
	_, err = s.client.CoreV1().ConfigMaps("lunar").Patch(t.Context(), kube.SerialsConfigMap, types.MergePatchType, patch, metav1.PatchOptions{})
	require.NoError(t, err)
	out, err := s.declare(true)
	require.NoError(t, err)
	assert.Contains(t, out, notedPortal)
}

func TestAFailingRevokeIsShown(t *testing.T) {
	s := newSite(t)
	_, err := s.declare(true)
	require.NoError(t, err)
	out, err := s.declare(false)
	require.NoError(t, err)
	assert.Contains(t, out, "old grants are not revoked yet")

	require.NoError(t, s.cluster().notes("prod").NoteRevocation(t.Context(), "san", fleet.Revocation{Failure: "the session stays"}))
	s.cutOff = nil
	for _, apply := range []bool{false, true} {
		out, err = s.declare(apply)
		require.ErrorContains(t, err, "the session stays")
		assert.Contains(t, out, "Given up")
	}
	assert.NotEmpty(t, s.cutOff, "the nodes are cut off all the same")
}
