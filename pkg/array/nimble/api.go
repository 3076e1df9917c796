package nimble

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
	"github.com/lunar-csi/lunar/pkg/array/internal/rest"
)

// The sets of objects, as the API's paths name them.
const (
	auditLog            = "audit_log"
	chapUsers           = "chap_users"
	folders             = "folders"
	groups              = "groups"
	initiatorGroups     = "initiator_groups"
	initiators          = "initiators"
	networkConfigs      = "network_configs"
	jobs                = "jobs"
	policies            = "performance_policies"
	pools               = "pools"
	records             = "access_control_records"
	snapshotCollections = "snapshot_collections"
	snapshots           = "snapshots"
	subnets             = "subnets"
	tokens              = "tokens"
	volumeCollections   = "volume_collections"
	volumes             = "volumes"
)

const longestJob = 5 * time.Minute

var jobPace = kit.Pace{First: 2 * time.Millisecond, Longest: 2 * time.Second, Growth: 2}

var idPattern = regexp.MustCompile(`^[0-9a-f]{42}$`)

// api speaks the array's protocol: logins, envelopes, jobs and pages.
type api struct {
	rest *rest.Client
	// tokenID names the last login, for logging out.
	tokenID atomic.Pointer[string]
}

// newAPI uses the network if the transport is nil.
func newAPI(s settings, transport http.RoundTripper) (a *api, err error) {
	a = &api{}
	s.Endpoint = strings.TrimSuffix(strings.TrimRight(strings.TrimSpace(s.Endpoint), "/"), "/v1")
	a.rest, err = rest.New(s.Settings, rest.Options{
		Auth: rest.Session(s.Username, s.PasswordFile, "X-Auth-Token", a.logIn), DecodeError: decodeError, Transport: transport,
	})
	return a, err
}

// object is what everything on the array has.
type object struct {
	ID   string `json:"id"`
	Name string `json:"name"`
}

func (o object) identity() object { return o }

type identified interface{ identity() object }

type envelope[T any] struct {
	Data     T         `json:"data"`
	Messages []message `json:"messages,omitempty"`
}

type urgencyKey struct{}

// urgently marks the calls that attaching and fencing make.
func urgently(ctx context.Context) context.Context { return context.WithValue(ctx, urgencyKey{}, true) }

func (a *api) do(ctx context.Context, req rest.Request, reply any) error {
	req.Path, req.Urgent = append([]string{"v1"}, req.Path...), ctx.Value(urgencyKey{}) != nil
	err := a.rest.Do(ctx, req, reply)
	// A refused login does not carry the code.
	if errors.Is(err, codeUnauthorized) || errors.Is(err, codeForbidden) {
		return fmt.Errorf("%w: check that the account in username has the role poweruser or administrator", err)
	}
	return err
}

func checkID(set, id string) error {
	if !idPattern.MatchString(id) {
		return array.Errorf(array.ErrNotFound, "%.64q is not the id of any of the array's %s", id, set)
	}
	return nil
}

func get[T identified](ctx context.Context, a *api, set, id string) (none T, _ error) {
	if err := checkID(set, id); err != nil {
		return none, err
	}
	var reply envelope[T]
	if err := a.read(ctx, set, id, nil, &reply); err != nil {
		return none, err
	}
	if len(reply.Messages) > 0 || reply.Data.identity().ID != id {
		return none, partial(set, reply.Messages)
	}
	return reply.Data, nil
}

// getLinked reads an object that another refers to. It never reports ErrNotFound, which would read as that other one being gone.
func getLinked[T identified](ctx context.Context, a *api, set, id string) (T, error) {
	item, err := get[T](ctx, a, set, id)
	return item, kit.OutcomeUnknown(err)
}

// create returns the new object's id. The secrets are those in the data.
func (a *api) create(ctx context.Context, set string, data any, secrets ...string) (string, error) {
	return a.change(ctx, rest.Request{Method: http.MethodPost, Path: []string{set}, JSON: envelope[any]{Data: data}, Secrets: secrets})
}

func (a *api) update(ctx context.Context, set, id string, data any, secrets ...string) error {
	_, err := a.change(ctx, rest.Request{Method: http.MethodPut, Path: []string{set, id}, JSON: envelope[any]{Data: data}, Secrets: secrets})
	return err
}

func (a *api) remove(ctx context.Context, set, id string) error {
	if err := checkID(set, id); err != nil {
		return err
	}
	_, err := a.change(ctx, rest.Request{Method: http.MethodDelete, Path: []string{set, id}})
	return err
}

// destroy is remove for what holds data. The reply to a delete names nothing, so it looks whether the object is gone.
func (a *api) destroy(ctx context.Context, set, id string) error {
	outcome := a.remove(ctx, set, id)
	if outcome != nil && !errors.Is(outcome, array.ErrNotFound) {
		return outcome
	}
	switch left, err := get[object](ctx, a, set, id); {
	case errors.Is(err, array.ErrNotFound):
		return outcome
	case err != nil:
		return kit.OutcomeUnknown(err)
	default:
		return array.Errorf(array.ErrUnavailable, "the array still has %s among its %s after deleting it: if this lasts, see its event log", left.Name, set)
	}
}

// discard removes an object unless it is gone already.
func (a *api) discard(ctx context.Context, set, id string) error {
	return kit.Except(a.remove(ctx, set, id), array.ErrNotFound)
}

func (a *api) change(ctx context.Context, req rest.Request) (id string, err error) {
	var reply envelope[object]
	if err := a.do(ctx, req, &reply); err != nil {
		return "", err
	}
	kit.NoteChange(ctx)
	id = reply.Data.ID
	if i := slices.IndexFunc(reply.Messages, func(m message) bool { return m.Code == codeJob }); i >= 0 {
		id, err = a.awaitJob(ctx, reply.Messages[i].Arguments.JobID)
		if err != nil {
			return "", kit.OutcomeUnknown(err)
		}
	} else if req.Method == http.MethodPut && id != req.Path[1] {
		return "", partial(req.Path[0], nil)
	}
	// An empty id in an access record would mean every initiator, or no CHAP.
	if req.Method == http.MethodPost && !idPattern.MatchString(id) {
		return "", array.Errorf(array.ErrUnavailable, "the array did not say which of its %s it made", req.Path[0])
	}
	return id, nil
}

type job struct {
	object
	State    string `json:"state"`
	Result   string `json:"result"`
	ObjectID string `json:"object_id"`
}

func (a *api) awaitJob(ctx context.Context, id string) (objectID string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, longestJob)
	defer cancel()
	err := jobPace.Poll(ctx, func() (waitingFor string, _ error) {
		switch j, err := get[job](ctx, a, jobs, id); {
		case err != nil:
			return "", err
		case j.State == "done" && j.Result == "succeeded":
			objectID = j.ObjectID
			return "", nil
		case j.State == "done" || j.State == "canceled":
			return "", array.Errorf(array.ErrUnavailable, "the array's job %s is %s, with the result %s: see the array's event log",
				id, j.State, cmp.Or(j.Result, "unknown"))
		}
		return "the array's job " + id, nil
	})
	return objectID, err
}
