//go:build kubernetes

package kubernetes

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The writer logs each record once it is durable. Any error ends its pod for good.
const writeRecords = `n=0; while :; do n=$((n + 1)); echo $n >>/data/records; sync -d /data/records; echo $n; sleep 2; done`

func (e *environment) testRestarts(t *testing.T) {
	s := e.newScene(t)
	s.installZones()
	writer := on(e.lab.Node2, s.newPod("writer", "data"))
	writer.Spec.Containers[0].Command = []string{"sh", "-ec", writeRecords}
	s.apply(s.newClaim("data", "lunar"), writer)
	s.awaitRunning("writer")
	s.awaitMoreRecords()

	leader := s.leader()
	s.kubectl("delete", "pod", leader, "--namespace", driverNamespace, "--wait=false")
	s.kubectl("delete", "pods", "--selector", nodePods, "--namespace", driverNamespace)
	s.await("another leader", func() error {
		if now := s.leader(); now == leader || now == "" {
			return errors.New("there is none")
		}
		return nil
	})
	s.apply(s.newClaim("after-takeover", "immediate"))
	s.awaitField("pvc/after-takeover", ".status.phase", "Bound")
	s.await("the new node pods", s.nodesReady)
	s.awaitMoreRecords()

	before := s.driverPodNames()
	s.installZones(capacityValues)
	for _, name := range s.driverPodNames() {
		assert.NotContains(t, before, name, "the upgrade replaces every pod")
	}
	logged := s.awaitMoreRecords()

	records := strings.Fields(s.shell("writer", "dd if=/data/records bs=64k iflag=direct"))
	require.GreaterOrEqual(t, len(records), logged)
	for i, record := range records[:logged] {
		require.Equal(t, strconv.Itoa(i+1), record)
	}
}

// awaitMoreRecords returns how many records the writer has logged, once that number has grown.
func (s *scene) awaitMoreRecords() (count int) {
	s.Helper()
	logged := func() int {
		log := s.kubectl("logs", "writer")
		require.Regexp(s, `^[0-9\n]*$`, log)
		return len(strings.Fields(log))
	}
	before := logged()
	s.await("the writer to go on", func() error {
		if count = logged(); count == before {
			return errors.New("it has stalled")
		}
		return nil
	})
	return count
}

func (s *scene) driverPodNames() []string {
	return strings.Fields(s.kubectl("get", "pods", "--namespace", driverNamespace, "--output=name"))
}
