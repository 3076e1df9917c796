package inventory

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/lunar-csi/lunar/internal/csi/ids"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/test/agenttest"
)

// scene is an array whose volumes are a slice, and an API server.
type scene struct {
	notes lossNotes
	*agenttest.Mock
	volumes []array.Volume
	// onList may change the volumes before a page is read, or fail it.
	onList  func(call int) error
	lists   int
	objects map[string][]any
	refused string
}

func newScene(t *testing.T) *scene {
	return &scene{Mock: agenttest.Start(t, "c", 1<<30), objects: map[string][]any{}, onList: func(int) error { return nil }}
}

func pageOf[T any](items []T, token string, limit int) (page []T, next string) {
	start, _ := strconv.Atoi(token)
	if start+limit < len(items) {
		return items[start : start+limit], strconv.Itoa(start + limit)
	}
	return items[start:], ""
}

func (s *scene) List(_ context.Context, page array.Page) ([]array.Volume, string, error) {
	s.lists++
	err := s.onList(s.lists)
	volumes, next := pageOf(s.volumes, page.Token, page.Limit)
	return volumes, next, err
}

func (s *scene) serveKubernetes(w http.ResponseWriter, r *http.Request) {
	resource := path.Base(r.URL.Path)
	if resource == s.refused || r.Method != http.MethodGet {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	limit, _ := strconv.Atoi(r.FormValue("limit"))
	items, next := pageOf(s.objects[resource], r.FormValue("continue"), limit)
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]any{"items": items, "metadata": metav1.ListMeta{Continue: next}})
}

func (s *scene) take(t *testing.T, others ...fleet.Config) Report {
	server := httptest.NewServer(http.HandlerFunc(s.serveKubernetes))
	defer server.Close()
	f, err := fleet.New("c", append(others, fleet.Config{Name: "san1", Backend: s}), nil)
	require.NoError(t, err)
	f.KeepSerialsIn(&s.notes)
	return Take(t.Context(), f, &rest.Config{Host: strings.Replace(server.URL, "//", "//user:hunter2@", 1), QPS: -1}, time.Hour)
}

func host(node string) array.Host {
	return array.Host{Name: node, IQN: "iqn.2001-04.com.example:" + node}
}

// volume adds a volume as an array without labels would report it.
func (s *scene) volume(name string, hosts ...array.Host) *array.Volume {
	v := array.Volume{Handle: name, Name: ids.NameOnArray("c", "pvc-"+name, s.Traits().MaxNameLength), SizeBytes: 1 << 30, Labels: array.Labels{Cluster: "c"}}
	for _, h := range hosts {
		v.Grants = append(v.Grants, array.Grant{Host: h})
	}
	s.volumes = append(s.volumes, v)
	return &s.volumes[len(s.volumes)-1]
}

func (s *scene) claim(name, volumeName string) {
	s.objects["persistentvolumeclaims"] = append(s.objects["persistentvolumeclaims"], corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name)},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: volumeName},
	})
}

func (s *scene) pv(name string, phase corev1.PersistentVolumePhase, nodes ...string) {
	pv := corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pvc-" + name}, Status: corev1.PersistentVolumeStatus{Phase: phase}}
	pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: ids.DriverName, VolumeHandle: "v1:san1:" + name}
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "shop", Name: name}
	s.objects["persistentvolumes"] = append(s.objects["persistentvolumes"], pv)
	for _, node := range nodes {
		s.objects["volumeattachments"] = append(s.objects["volumeattachments"], storagev1.VolumeAttachment{
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{nodeIDAnnotation: ids.NodeID(host(node))}},
			Spec: storagev1.VolumeAttachmentSpec{
				Attacher: ids.DriverName, NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &pv.Name},
			},
		})
	}
}

func shop(t *testing.T) *scene {
	s := newScene(t)
	s.volume("db", array.Host{IQN: strings.ToUpper(host("node1").IQN)}, host("node2")).UsedBytes = 300 << 20
	s.pv("db", corev1.VolumeBound, "node1")
	s.volume("old")
	s.pv("old", corev1.VolumeReleased)
	s.volume("new")
	s.claim("new", "")
	s.volume("logs")
	s.claim("logs", "pvc-logs")
	s.volume("left").Labels = array.Labels{Cluster: "c", ClaimNamespace: "shop", ClaimName: "left\x1b[2J"}
	s.volume("half").Incomplete = true
	s.volume("theirs").Labels.Cluster = "other"
	return s
}

func marks(r Report) (marked []string) {
	for _, v := range r.Volumes {
		if v.State == Orphaned || v.hasStaleGrant() {
			marked = append(marked, v.source.Handle)
		}
	}
	return marked
}

func TestGoldenReport(t *testing.T) {
	r := shop(t).take(t)
	assert.Regexp(t, `^127\.0\.0\.1:\d+$`, r.Kubernetes)
	r.Kubernetes = "k8s.example.com:6443"
	encoded, err := json.MarshalIndent(r, "", "  ")
	require.NoError(t, err)
	var text bytes.Buffer
	r.Print(&text)
	for name, got := range map[string]string{"report-v1.json": string(encoded) + "\n", "report.txt": text.String()} {
		golden, err := os.ReadFile("testdata/" + name)
		require.NoError(t, err)
		assert.Equal(t, string(golden), got)
	}
}

func TestDoubtMarksNothing(t *testing.T) {
	type doubt struct {
		cause   func(*scene)
		problem string
	}
	doubts := map[string]doubt{
		"another cluster": {func(s *scene) { clear(s.objects) }, "may be another cluster"},
		"the second listing fails": {func(s *scene) {
			s.onList = func(call int) error { return map[int]error{2: array.ErrUnavailable}[call] }
		}, "a second time"},
		"both went meanwhile": {func(s *scene) {
			s.onList = func(call int) error {
				if call == 2 {
					s.volumes = []array.Volume{{Handle: "db"}}
				}
				return nil
			}
		}, ""},
	}
	for _, resource := range []string{"persistentvolumeclaims", "persistentvolumes", "volumeattachments"} {
		doubts["no right to "+resource] = doubt{func(s *scene) { s.refused = resource }, "the right to list"}
	}
	for name, d := range doubts {
		t.Run(name, func(t *testing.T) {
			s := shop(t)
			d.cause(s)
			r := s.take(t)
			assert.Len(t, r.Volumes, 6)
			assert.Empty(t, marks(r))
			assert.Equal(t, d.problem == "", len(r.Problems) == 0)
			assert.Contains(t, fmt.Sprint(r.Problems), d.problem)
			assert.NotContains(t, fmt.Sprint(r.Problems), "hunter2")
		})
	}
}

func TestDeadArrayLeavesTheRest(t *testing.T) {
	dead := agenttest.Start(t, "c", 1<<30)
	dead.OnRequest(func(*http.Request) agenttest.Fault { return agenttest.Fault{Fail: array.Errorf(array.ErrDenied, "no")} })
	r := shop(t).take(t, fleet.Config{Name: "dead", Backend: dead})
	assert.Equal(t, []string{"db", "left"}, marks(r))
	require.Len(t, r.Problems, 1)
	assert.Contains(t, r.Problems[0], "array dead: ")
}

func TestTenThousandVolumes(t *testing.T) {
	s := newScene(t)
	for i := range 10_000 {
		name := strconv.Itoa(i)
		if s.volume(name); i != 9_999 {
			s.pv(name, corev1.VolumeBound)
		}
	}
	r := s.take(t)
	assert.Len(t, r.Volumes, 10_000)
	assert.Equal(t, []string{"9999"}, marks(r))

	s.lists, s.onList = 0, func(call int) error { return map[int]error{3: array.ErrUnavailable}[call] }
	clear(s.objects)
	r = s.take(t)
	assert.Len(t, r.Volumes, 1000)
	assert.Contains(t, fmt.Sprint(r.Problems), "1000 are shown")
}
