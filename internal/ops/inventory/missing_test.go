package inventory

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/test/agenttest"
)

// pvFor adds a PersistentVolume with any handle.
func (s *scene) pvFor(name, id string, phase corev1.PersistentVolumePhase, policy corev1.PersistentVolumeReclaimPolicy) {
	s.pv(name, phase)
	all := s.objects["persistentvolumes"]
	pv := all[len(all)-1].(corev1.PersistentVolume)
	pv.Spec.CSI.VolumeHandle, pv.Spec.PersistentVolumeReclaimPolicy = id, policy
	all[len(all)-1] = pv
}

func reasons(r Report) map[string]Reason {
	found := map[string]Reason{}
	for _, m := range r.Missing {
		found[m.PersistentVolume] = m.Reason
	}
	return found
}

func printed(r Report) string {
	var text strings.Builder
	r.Print(&text)
	return text.String()
}

func TestAPersistentVolumeWithoutItsVolumeIsAFinding(t *testing.T) {
	const retain, remove = corev1.PersistentVolumeReclaimRetain, corev1.PersistentVolumeReclaimDelete
	s := newScene(t)
	// The scene's listing shows neither of these.
	newer, err := s.Create(t.Context(), array.CreateRequest{Name: "newer", SizeBytes: 1 << 20, Labels: array.Labels{Cluster: "c"}})
	require.NoError(t, err)
	theirs, err := s.Connect(t, "other").Create(t.Context(), array.CreateRequest{Name: "theirs", SizeBytes: 1 << 20, Labels: array.Labels{Cluster: "other"}})
	require.NoError(t, err)
	s.pvFor("newer", "v1:san1:"+newer.Handle, corev1.VolumeBound, remove)
	s.pvFor("theirs", "v1:san1:"+theirs.Handle, corev1.VolumeBound, remove)
	s.pvFor("db", "v1:san1:db", corev1.VolumeBound, remove)
	s.pvFor("retained", "v1:san1:retained", corev1.VolumeReleased, retain)
	s.pvFor("leaving", "v1:san1:leaving", corev1.VolumeReleased, remove)
	s.pvFor("renamed", "v1:san2:db", corev1.VolumeBound, remove)
	s.pvFor("typo", "db", corev1.VolumeAvailable, retain)
	s.pvFor("deferred", "v1:san1:deferred", corev1.VolumeBound, remove)
	s.volume("deferred").Deleted = true

	r := s.take(t)
	assert.Equal(t, map[string]Reason{
		"pvc-theirs": Foreign, "pvc-db": Gone, "pvc-retained": Gone, "pvc-deferred": Gone, "pvc-renamed": Unconfigured, "pvc-typo": Unconfigured,
	}, reasons(r))
	assert.Regexp(t, `(?s)no volume was found for 6 of.*pvc-db +shop/db +v1:san1:db +gone\n.*gone: the array says`, printed(r))
}

func TestASilentArrayIsNoProofThatAVolumeIsGone(t *testing.T) {
	for name, silence := range map[string]func(*scene){
		"the listing": func(s *scene) { s.onList = func(int) error { return array.ErrUnavailable } },
		"the look-up": func(s *scene) {
			s.onList = func(int) error {
				s.OnRequest(func(*http.Request) agenttest.Fault { return agenttest.Fault{Fail: array.Errorf(array.ErrDenied, "no")} })
				return nil
			}
		},
	} {
		s := newScene(t)
		volume, err := s.Create(t.Context(), array.CreateRequest{Name: "db", SizeBytes: 1 << 20, Labels: array.Labels{Cluster: "c"}})
		require.NoError(t, err)
		s.pvFor("db", "v1:san1:"+volume.Handle, corev1.VolumeBound, corev1.PersistentVolumeReclaimDelete)
		silence(s)
		r := s.take(t)
		assert.Equal(t, map[string]Reason{"pvc-db": Unchecked}, reasons(r), name)
		assert.Equal(t, name == "the listing", strings.Contains(printed(r), "Volumes: 0, of 0 in all, but array san1 could not be listed."), name)
	}
}

type lossNotes struct {
	fleet.SerialMemory
	losses []fleet.Loss
}

func (n *lossNotes) Losses(context.Context) ([]fleet.Loss, error) { return n.losses, nil }

func TestALostArrayIsNamedAndNotAsked(t *testing.T) {
	s := newScene(t)
	s.notes.losses = []fleet.Loss{{Array: "removed", Declared: time.Now()}, {Array: "san1", Declared: time.Now()}}
	s.pvFor("db", "v1:san1:db", corev1.VolumeBound, corev1.PersistentVolumeReclaimDelete)
	s.pvFor("log", "v1:removed:log", corev1.VolumeBound, corev1.PersistentVolumeReclaimDelete)
	r := s.take(t)
	assert.Equal(t, map[string]Reason{"pvc-db": ArrayLost, "pvc-log": ArrayLost}, reasons(r))
	assert.Contains(t, printed(r), "Array san1 was declared lost")
	assert.Empty(t, r.Problems)
	assert.Zero(t, s.lists)
}
