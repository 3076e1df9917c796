package sanity

import (
	"fmt"
	"testing"

	"github.com/lunar-csi/lunar/internal/node"
	"github.com/lunar-csi/lunar/internal/sanity"
	"github.com/lunar-csi/lunar/pkg/array/mock"
)

// arrayLUNs is how many volumes the mock grants to one node. Kubernetes, not the controller, enforces a
// lower --max-volumes, so the attach limit's spec needs a node that advertises this number.
const arrayLUNs = 1023

func TestSanityOnTheMock(t *testing.T) {
	config := sanity.Serve(t, mock.New, fmt.Sprintf("capacity: 400Gi, dir: %q", t.TempDir()), node.Config{MaxVolumes: arrayLUNs})
	config.TestNodeVolumeAttachLimit = true
	sanity.Run(t, config)
}
