// Package remote lets an operator's command use the arrays through a controller's pod, which holds their
// credentials. The calls travel as JSON-RPC over the standard input and output of one exec.
//
// Only what the commands need is carried. No call grants, revokes, creates or deletes, and no answer holds a secret.
package remote

import (
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/pkg/array"
)

const serviceName = "Arrays"

// greeting is the pod's first message. It has package inspect's version, which thus covers the calls too.
type greeting struct {
	Cluster string       `json:"cluster"`
	Arrays  []member     `json:"arrays"`
	Losses  []fleet.Loss `json:"losses,omitempty"`
}

type member struct {
	config.Common
	Traits array.Traits `json:"traits"`
	// LocatesTargets tells that the back end is an [array.TargetLocator].
	LocatesTargets bool `json:"locatesTargets,omitempty"`
}

// Request is one call to one array. Package rpc wants it exported.
type Request[Args any] struct {
	Array string `json:"array"`
	// Timeout is 0 for none. It is no point in time, since the two clocks may differ.
	Timeout time.Duration `json:"timeoutNanoseconds,omitempty"`
	Args    Args          `json:"args"`
}

// Reply is what became of a [Request].
type Reply[Value any] struct {
	Value   Value    `json:"value"`
	Failure *failure `json:"failure,omitempty"`
}

type (
	nothing struct{}

	pageArgs struct {
		Volume string     `json:"volume,omitempty"`
		Page   array.Page `json:"page"`
	}
	page[Item any] struct {
		Items []Item `json:"items"`
		Next  string `json:"next,omitempty"`
	}
	targetArgs struct {
		Target string `json:"target"`
		LUN    int    `json:"lun"`
	}
	releaseArgs struct {
		Handle string `json:"handle"`
		Former string `json:"former"`
	}
)

var errorKinds = map[string]error{
	"notFound": array.ErrNotFound, "exists": array.ErrExists, "noSpace": array.ErrNoSpace, "inUse": array.ErrInUse,
	"hasDependents": array.ErrHasDependents, "limit": array.ErrLimit, "denied": array.ErrDenied, "invalid": array.ErrInvalid,
	"unsupported": array.ErrUnsupported, "unavailable": array.ErrUnavailable, "wrongArray": fleet.ErrWrongArray, "lost": fleet.ErrLost,
}

// failure is an error that matches the same kinds at both ends.
type failure struct {
	Message string   `json:"message"`
	Kinds   []string `json:"kinds,omitempty"`
}

func failureOf(err error) *failure {
	f := &failure{Message: err.Error()}
	for _, name := range slices.Sorted(maps.Keys(errorKinds)) {
		if errors.Is(err, errorKinds[name]) {
			f.Kinds = append(f.Kinds, name)
		}
	}
	return f
}

func (f *failure) Error() string { return f.Message }

func (f *failure) Is(target error) bool {
	return slices.ContainsFunc(f.Kinds, func(name string) bool { return errors.Is(errorKinds[name], target) })
}

// watchedStream tells when the other end has gone, which package rpc keeps to itself.
type watchedStream struct {
	io.Reader
	io.Writer
	io.Closer
	onEnd func()
}

func (s watchedStream) Read(data []byte) (int, error) {
	read, err := s.Reader.Read(data)
	if err != nil {
		s.onEnd()
	}
	return read, err
}
