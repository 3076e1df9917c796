package node

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/lunar-csi/lunar/internal/host/attach"
	"github.com/lunar-csi/lunar/internal/host/multipath"
	"github.com/lunar-csi/lunar/pkg/array"
)

// repairAdvice goes with every sign of a damaged filesystem. A node is not told the claim's name.
const repairAdvice = "stop the pod and check it with csi-driver repair NAMESPACE/CLAIM"

var errRefused = errors.New("refused")

// The first match wins. The kubelet unstages after the first four, and after no other.
var errorCodes = []struct {
	kind error
	code codes.Code
}{
	{errBusy, codes.Aborted},
	{array.ErrUnavailable, codes.Unavailable},
	{context.DeadlineExceeded, codes.DeadlineExceeded},
	{context.Canceled, codes.Canceled},
	{array.ErrInvalid, codes.InvalidArgument},
	{array.ErrNotFound, codes.NotFound},
	{array.ErrExists, codes.AlreadyExists},
	{array.ErrDenied, codes.PermissionDenied},
	{errRefused, codes.FailedPrecondition},
	{array.ErrInUse, codes.FailedPrecondition},
	{array.ErrUnsupported, codes.FailedPrecondition},
	{attach.ErrRevoked, codes.FailedPrecondition},
	{multipath.ErrNoDaemon, codes.FailedPrecondition},
	{exec.ErrNotFound, codes.FailedPrecondition},
}

// answer turns an error into a gRPC status that names the volume and the node.
func (s *Service) answer(verb, volumeID string, err error) error {
	code := codes.Internal
	for _, entry := range errorCodes {
		if errors.Is(err, entry.kind) {
			code = entry.code
			break
		}
	}
	return status.Errorf(code, "%s volume %.128q on node %s: %v", verb, volumeID, s.config.Name, err)
}

func refuse(format string, args ...any) error { return array.Errorf(errRefused, format, args...) }

func invalid(err error) error { return array.Errorf(array.ErrInvalid, "%w", err) }

func missing(field string) error { return array.Errorf(array.ErrInvalid, "the %s is missing", field) }

// afterStep is where tests kill an operation.
var afterStep = func() {}

// step runs one named part of an operation, so that a failure says where it happened.
// The name is a metric's label, so it must be a constant.
func step(volumeID, name string, work func() error) error {
	started := time.Now()
	err := work()
	took := time.Since(started)
	if err != nil {
		stepDurations.WithLabelValues(name, "failed").Observe(took.Seconds())
		return fmt.Errorf("%s: %w", name, err)
	}
	stepDurations.WithLabelValues(name, "ok").Observe(took.Seconds())
	klog.V(2).InfoS("Finished a step", "volume", volumeID, "step", name, "took", took)
	afterStep()
	return nil
}
