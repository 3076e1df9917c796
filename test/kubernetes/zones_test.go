//go:build kubernetes

package kubernetes

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// fillZoneA takes all the space of node1's array.
func (s *scene) fillZoneA() {
	s.Helper()
	s.apply(s.newClaim("filler", "small-array"))
	s.awaitField("pvc/filler", ".status.phase", "Bound")
}

func (e *environment) testRescheduling(t *testing.T) {
	s := e.newScene(t)
	s.installZones()
	s.fillZoneA()

	// The scheduler forgets which node failed, so the cordon decides its first choice and the preference its next.
	s.cordon(e.lab.Node2)
	pod := s.newPod("app", "data")
	pod.Spec.Affinity = prefer(e.lab.Node2)
	s.apply(s.newClaim("data", "any-array"), pod)
	s.awaitWarning("data", "code = ResourceExhausted")
	s.kubectl("uncordon", e.lab.Node2.Name)
	assert.Equal(t, e.lab.Node2.Name, s.awaitRunning("app"))
}

func (e *environment) testCapacityTracking(t *testing.T) {
	s := e.newScene(t)
	s.installZones(capacityValues)
	s.fillZoneA()
	s.await("the scheduler to learn that only zone b has room", func() error {
		list, err := e.cluster.Client.StorageV1().CSIStorageCapacities(driverNamespace).List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		room := map[string]bool{}
		for _, item := range list.Items {
			if item.StorageClassName == "any-array" {
				room[item.NodeTopology.MatchLabels[corev1.LabelTopologyZone]] = item.Capacity.Value() >= 1<<30
			}
		}
		if len(room) != 2 || room["a"] || !room["b"] {
			return fmt.Errorf("the zones with room are %v", room)
		}
		return nil
	})

	pod := s.newPod("app", "data")
	pod.Spec.Affinity = prefer(e.lab.Node1)
	s.apply(s.newClaim("data", "any-array"), pod)
	assert.Equal(t, e.lab.Node2.Name, s.awaitRunning("app"))
	for _, event := range s.warnings(s.namespace) {
		assert.NotEqual(t, "data", event.InvolvedObject.Name, event.Message)
	}
}
