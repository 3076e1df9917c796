//go:build kubernetes

package kubernetes

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	serialsConfigMap = "lunar-serials"
	anotherArrayNote = `{"version":1,"cluster":"lab","serial":"another"}`
)

func (e *environment) testSerials(t *testing.T) {
	s := e.newScene(t)
	s.installZones(capacityValues)
	s.apply(s.newClaim("data", "immediate"))
	s.awaitField("pvc/data", ".status.phase", "Bound")
	note := s.serialNote("san1")
	require.Regexp(t, `^\{"version":1,"cluster":"lab","serial":"\w+"\}$`, note)

	for _, verb := range []string{"get", "update"} {
		assert.True(t, s.mayUseConfigMap("lunar-controller", verb, serialsConfigMap), verb)
		assert.False(t, s.mayUseConfigMap("lunar-controller", verb, "lunar-config"), verb)
		assert.False(t, s.mayUseConfigMap("lunar-node", verb, serialsConfigMap), verb)
	}
	assert.False(t, s.mayUseConfigMap("lunar-controller", "delete", serialsConfigMap))

	require.ErrorContains(t, s.forgetSerial("san1"), "persistentvolumes/pvc-")
	s.setSerialNote("retired", anotherArrayNote)
	require.NoError(t, s.forgetSerial("retired"))
	assert.Empty(t, s.serialNote("retired"))

	_, err := e.cluster.Helm(t.Context(), "uninstall", "lunar", "--namespace", driverNamespace)
	require.NoError(t, err)
	require.Equal(t, note, s.serialNote("san1"))

	// To the next controller, a note of another serial is the same as another array at the address.
	s.setSerialNote("san1", anotherArrayNote)
	defer s.setSerialNote("san1", note)
	s.installZones(capacityValues)
	s.apply(s.newClaim("refused", "immediate"))
	s.awaitWarning("refused", `had "another" before`)
	s.setSerialNote("san1", note)
	s.awaitField("pvc/refused", ".status.phase", "Bound")
}

func (s *scene) serialNote(array string) string {
	s.Helper()
	return s.kubectl("get", "configmap", serialsConfigMap, "--namespace", driverNamespace, "--output=jsonpath={.data."+array+"}")
}

func (s *scene) setSerialNote(array, note string) {
	s.Helper()
	patch := s.marshal(map[string]map[string]string{"data": {array: note}})
	s.kubectl("patch", "configmap", serialsConfigMap, "--namespace", driverNamespace, "--type=merge", "--patch", patch)
}

func (s *scene) forgetSerial(array string) error {
	if _, stderr, err := s.newInquiry().execute("csi-driver", "forget-serial", array); err != nil {
		return fmt.Errorf("%w: %s", err, stderr)
	}
	return nil
}

func (s *scene) mayUseConfigMap(account, verb, name string) bool {
	s.Helper()
	review, err := s.cluster.Client.AuthorizationV1().SubjectAccessReviews().Create(s.Context(), &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User:               "system:serviceaccount:" + driverNamespace + ":" + account,
			ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: driverNamespace, Resource: "configmaps", Verb: verb, Name: name},
		},
	}, metav1.CreateOptions{})
	require.NoError(s, err)
	return review.Status.Allowed
}
