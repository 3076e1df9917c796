package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"net/rpc/jsonrpc"

	"github.com/lunar-csi/lunar/internal/base/wait"
	"github.com/lunar-csi/lunar/internal/driver/config"
	"github.com/lunar-csi/lunar/internal/fleet"
	"github.com/lunar-csi/lunar/internal/ops/inspect"
	"github.com/lunar-csi/lunar/pkg/array"
)

// withheld stands for a CHAP user's name, which is part of a Secret.
const withheld = "(withheld)"

// Serve is the pod's end. When the input ends, as it does if the operator's command is killed, the calls under way are
// cancelled.
func Serve(ctx context.Context, arrays config.Arrays, purpose Purpose, in io.Reader, out io.Writer) error {
	calls, cancel := context.WithCancel(ctx)
	defer cancel()
	server := rpc.NewServer()
	if err := server.RegisterName(serviceName, &service{ctx: calls, fleet: arrays.Fleet(), purpose: purpose}); err != nil {
		return err
	}
	if err := arrays.Fleet().ReadLosses(ctx); err != nil {
		return fmt.Errorf("read which arrays were declared lost: %w", err)
	}
	if err := inspect.Encode(out, greetingOf(arrays)); err != nil {
		return err
	}
	return wait.Call(ctx, func() error {
		server.ServeCodec(jsonrpc.NewServerCodec(watchedStream{Reader: in, Writer: out, Closer: io.NopCloser(in), onEnd: cancel}))
		return nil
	})
}

func greetingOf(arrays config.Arrays) greeting {
	hello := greeting{Cluster: arrays.Fleet().Cluster(), Losses: arrays.Fleet().Losses()}
	for _, a := range arrays.Fleet().Arrays() {
		m := member{Common: arrays.Config().Entry(a.Name).Common, Traits: a.Backend.Traits()}
		m.Topology = a.Topology
		_, m.LocatesTargets = a.Backend.(array.TargetLocator)
		hello.Arrays = append(hello.Arrays, m)
	}
	return hello
}

// service has a method for each call, in the form that package rpc wants.
type service struct {
	ctx     context.Context
	fleet   *fleet.Fleet
	purpose Purpose
}

// answer makes a call on an array that has proved its serial, as the controller would. A back end that lacks the
// call's interface answers with the zero value and ifLacking.
func answer[Backend, Args, Value any](s *service, req Request[Args], reply *Reply[Value], ifLacking error, call func(context.Context, Backend) (Value, error)) error {
	return answerUnproven(s, req, reply, func(ctx context.Context, a *fleet.Array) (none Value, _ error) {
		if err := a.Verify(ctx); err != nil {
			return none, err
		}
		if backend, ok := a.Backend.(Backend); ok {
			return call(ctx, backend)
		}
		return none, ifLacking
	})
}

func answerUnproven[Args, Value any](s *service, req Request[Args], reply *Reply[Value], call func(context.Context, *fleet.Array) (Value, error)) error {
	a, found := s.fleet.Lookup(req.Array)
	if !found {
		return errors.New("the config has no array " + req.Array)
	}
	ctx := s.ctx
	if req.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, req.Timeout)
		defer cancel()
	}
	value, err := call(ctx, a)
	if errors.Is(err, array.ErrUnavailable) {
		a.Doubt()
	}
	if err != nil {
		reply.Failure = failureOf(err)
	} else {
		reply.Value = value
	}
	return nil
}

func (s *service) Serial(req Request[nothing], reply *Reply[string]) error {
	return answerUnproven(s, req, reply, func(ctx context.Context, a *fleet.Array) (string, error) { return a.Backend.Serial(ctx) })
}

func (s *service) Find(req Request[string], reply *Reply[array.Volume]) error {
	return answer(s, req, reply, nil, func(ctx context.Context, a array.Array) (array.Volume, error) { return a.Find(ctx, req.Args) })
}

func (s *service) Get(req Request[string], reply *Reply[array.Volume]) error {
	return answer(s, req, reply, nil, func(ctx context.Context, a array.Array) (array.Volume, error) { return a.Get(ctx, req.Args) })
}

func (s *service) List(req Request[pageArgs], reply *Reply[page[array.Volume]]) error {
	return answer(s, req, reply, nil, func(ctx context.Context, a array.Array) (p page[array.Volume], err error) {
		p.Items, p.Next, err = a.List(ctx, req.Args.Page)
		return p, err
	})
}

// ListSnapshots finds none on an array that takes none.
func (s *service) ListSnapshots(req Request[pageArgs], reply *Reply[page[array.Snapshot]]) error {
	return answer(s, req, reply, nil, func(ctx context.Context, a array.Snapshotter) (p page[array.Snapshot], err error) {
		p.Items, p.Next, err = a.ListSnapshots(ctx, req.Args.Volume, req.Args.Page)
		return p, err
	})
}

// InspectHost knows of no grants on an array that cannot tell.
func (s *service) InspectHost(req Request[string], reply *Reply[array.HostState]) error {
	return answer(s, req, reply, nil, func(ctx context.Context, a array.HostInspector) (array.HostState, error) {
		held, err := a.InspectHost(ctx, req.Args)
		return array.HostState{Grants: held.Grants, Name: held.Name, CHAPUser: withhold(held.CHAPUser), MutualCHAPUser: withhold(held.MutualCHAPUser)}, err
	})
}

func withhold(user string) string {
	if user == "" {
		return ""
	}
	return withheld
}

// Describe says nothing of an array that cannot describe itself.
func (s *service) Describe(req Request[nothing], reply *Reply[array.Description]) error {
	return answer(s, req, reply, nil, func(ctx context.Context, a array.Describer) (array.Description, error) { return a.Describe(ctx) })
}

var (
	errNoImport   = errors.New("it cannot import volumes")
	errOnlyToLook = errors.New("the arrays were opened only to look at them")
)

func (s *service) Locate(req Request[string], reply *Reply[array.Candidate]) error {
	return answer(s, req, reply, errNoImport, func(ctx context.Context, a array.Importer) (array.Candidate, error) {
		return a.Locate(ctx, req.Args)
	})
}

func (s *service) LocateTarget(req Request[targetArgs], reply *Reply[array.Candidate]) error {
	return answer(s, req, reply, errNoImport, func(ctx context.Context, a array.TargetLocator) (array.Candidate, error) {
		return a.LocateTarget(ctx, req.Args.Target, req.Args.LUN)
	})
}

func (s *service) Import(req Request[array.ImportRequest], reply *Reply[array.Volume]) error {
	return answer(s, req, reply, errNoImport, func(ctx context.Context, a array.Importer) (array.Volume, error) {
		if s.purpose != ToTakeOver {
			return array.Volume{}, errOnlyToLook
		}
		return a.Import(ctx, req.Args)
	})
}

func (s *service) Release(req Request[releaseArgs], reply *Reply[nothing]) error {
	return answer(s, req, reply, errNoImport, func(ctx context.Context, a array.Importer) (nothing, error) {
		if s.purpose != ToTakeOver {
			return nothing{}, errOnlyToLook
		}
		return nothing{}, a.Release(ctx, req.Args.Handle, req.Args.Former)
	})
}
