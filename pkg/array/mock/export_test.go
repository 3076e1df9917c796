package mock

import (
	"github.com/lunar-csi/lunar/internal/agent/embedded"
	"github.com/lunar-csi/lunar/pkg/array"
)

// AsCluster reaches a mock as another cluster would. A second New would find the directory locked.
func AsCluster(a array.Array, cluster string) (array.Array, error) {
	return embedded.Connect(cluster, a.(*mock).server)
}
