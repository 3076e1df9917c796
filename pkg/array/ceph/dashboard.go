package ceph

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
	"github.com/lunar-csi/lunar/pkg/array/internal/rest"
)

// dashboard calls the API of Ceph's Dashboard.
type dashboard struct{ client *rest.Client }

type imageName struct {
	Pool  string `json:"pool_name"`
	Image string `json:"image_name"`
}

func (n imageName) spec() spec { return specOf(n.Pool, n.Image) }

type snapshotRef struct {
	imageName
	Snapshot string `json:"snap_name"`
}

type image struct {
	Pool      string          `json:"pool_name"`
	Name      string          `json:"name"`
	Size      int64           `json:"size"`
	Features  []string        `json:"features_name"`
	Parent    *snapshotRef    `json:"parent"`
	Snapshots []imageSnapshot `json:"snapshots"`
}

type imageSnapshot struct {
	Name      string      `json:"name"`
	Size      int64       `json:"size"`
	Taken     time.Time   `json:"timestamp"`
	Protected bool        `json:"is_protected"`
	Children  []imageName `json:"children"`
}

func newDashboard(s service) (*dashboard, error) {
	client, err := s.connect(rest.Options{
		Auth:   rest.Session(s.Username, s.PasswordFile, "Authorization", logIn),
		Accept: "application/vnd.ceph.api.v1.0+json", DecodeError: decodeDashboardError,
	})
	return &dashboard{client}, err
}

func logIn(ctx context.Context, client *rest.Client, user, password string) (string, error) {
	body := struct {
		Username string `json:"username"`
		Password string `json:"password"`
	}{user, password}
	var reply struct {
		Token string `json:"token"`
	}
	err := client.Do(ctx, rest.Request{Method: http.MethodPost, Path: []string{"api", "auth"}, JSON: body}, &reply)
	if err != nil || reply.Token == "" {
		return "", err
	}
	return "Bearer " + reply.Token, nil
}

type failure struct {
	Detail    string `json:"detail"`
	Component string `json:"component"`
	// Code is an errno as a string, a word, or a status as a number.
	Code json.RawMessage `json:"code"`
}

func decodeDashboardError(status int, body []byte) error {
	var f failure
	if json.Unmarshal(body, &f) != nil || f.Detail == "" {
		return nil //nolint:nilerr // A body of another shape is left to its status.
	}
	kind, advice := array.ErrUnavailable, ""
	switch {
	// A wrong password is a 400.
	case f.Component == "auth" || status == http.StatusUnauthorized:
		kind, advice = array.ErrDenied, ": check dashboard.username and dashboard.passwordFile, and that the account is enabled"
	case status == http.StatusForbidden:
		kind, advice = array.ErrDenied, ": give dashboard.username the role block-manager"
	case status == http.StatusUnsupportedMediaType:
		kind, advice = array.ErrUnsupported, ": the Dashboard at dashboard.endpoint does not serve version 1.0 of this call"
	case status == http.StatusNotFound && f.Detail == "Image not found", f.Component == "pool" && string(f.Code) == `"2"`:
		kind = array.ErrNotFound
	}
	return array.Errorf(kind, "the Dashboard says: %s%s", f.Detail, advice)
}

func (d *dashboard) get(ctx context.Context, query url.Values, reply any, path ...string) error {
	return d.client.Do(ctx, rest.Request{Method: http.MethodGet, Path: append([]string{"api"}, path...), Query: query}, reply)
}

func (d *dashboard) image(ctx context.Context, s spec) (i image, err error) {
	err = d.get(ctx, url.Values{"omit_usage": {"true"}}, &i, "block", "image", string(s))
	if err == nil && (specOf(i.Pool, i.Name) != s || i.Features == nil || i.Snapshots == nil) {
		err = array.Errorf(array.ErrUnavailable, "the reply does not describe image %s: check dashboard.endpoint", s)
	}
	return i, err
}

// capacity does not ask for the pool itself, whose "latest" figures are the oldest of ten samples.
func (d *dashboard) capacity(ctx context.Context, pool string) (array.Capacity, error) {
	var health struct {
		DF struct {
			Pools []struct {
				Name  string `json:"name"`
				Stats struct {
					Stored    int64 `json:"stored"`
					Available int64 `json:"max_avail"`
				} `json:"stats"`
			} `json:"pools"`
		} `json:"df"`
	}
	if err := d.get(ctx, nil, &health, "health", "full"); err != nil {
		return array.Capacity{}, fmt.Errorf("ask dashboard.endpoint: %w", err)
	}
	for _, p := range health.DF.Pools {
		if p.Name == pool {
			return array.Capacity{AvailableBytes: p.Stats.Available, UsedBytes: p.Stats.Stored, TotalBytes: p.Stats.Stored + p.Stats.Available}, nil
		}
	}
	return array.Capacity{}, array.Errorf(array.ErrInvalid, "the Dashboard shows no pool %s: check pool, that dashboard.endpoint is "+
		"the gateway's cluster, and that dashboard.username has the role block-manager", pool)
}

// task is work that the Dashboard may go on with after it has answered.
type task struct {
	name string
	// subject is the image that it changes or makes.
	subject spec
}

type taskRecord struct {
	Metadata struct {
		Image      spec   `json:"image_spec"`
		ChildPool  string `json:"child_pool_name"`
		ChildImage string `json:"child_image_name"`
	} `json:"metadata"`
	Exception *failure `json:"exception"`
}

func (t task) is(r taskRecord) bool {
	return r.Metadata.Image == t.subject || specOf(r.Metadata.ChildPool, r.Metadata.ChildImage) == t.subject
}

var taskPace = kit.Pace{First: 20 * time.Millisecond, Longest: 2 * time.Second, Growth: 2}

// await waits until no such task runs, and returns why the last one failed, if it did. A manager that restarts
// forgets its tasks, so only the image itself can show that work was done.
func (d *dashboard) await(ctx context.Context, t task) (failed *failure, _ error) {
	err := taskPace.Poll(ctx, func() (waitingFor string, _ error) {
		var tasks struct {
			Running     []taskRecord `json:"executing_tasks"`
			NewestFirst []taskRecord `json:"finished_tasks"`
		}
		switch err := d.get(ctx, url.Values{"name": {t.name}}, &tasks, "task"); {
		case err != nil:
			return "", err
		case tasks.Running == nil:
			return "", array.Errorf(array.ErrUnavailable, "the reply does not list tasks: check dashboard.endpoint")
		case slices.ContainsFunc(tasks.Running, t.is):
			return "the Dashboard, which is still running " + t.name + " on " + string(t.subject), nil
		}
		if last := slices.IndexFunc(tasks.NewestFirst, t.is); last >= 0 {
			failed = tasks.NewestFirst[last].Exception
		}
		return "", nil
	})
	return failed, err
}

// awaitAll waits for whatever an earlier try may have left running on an image that it was making.
func (d *dashboard) awaitAll(ctx context.Context, s spec) error {
	return kit.Each([]string{"rbd/clone", "rbd/flatten", "rbd/edit", "rbd/delete"}, func(name string) error {
		_, err := d.await(ctx, task{name, s})
		return err
	})
}

// start begins a task with a call on an image. The Dashboard joins the call to an equal task that is running.
func (d *dashboard) start(ctx context.Context, method string, body any, on spec, path ...string) error {
	return d.client.Do(ctx, rest.Request{Method: method, Path: append([]string{"api", "block", "image", string(on)}, path...), JSON: body}, nil)
}

// run starts a task and waits for its end.
func (d *dashboard) run(ctx context.Context, t task, method string, body any, on spec, path ...string) error {
	if err := d.start(ctx, method, body, on, path...); err != nil {
		return err
	}
	failed, err := d.await(ctx, t)
	if failed != nil {
		return array.Errorf(array.ErrUnavailable, "the Dashboard's %s of %s failed: %s", t.name, t.subject, failed.Detail)
	}
	return kit.OutcomeUnknown(err)
}

// imageEdit leaves out what stays as it is.
type imageEdit struct {
	Name     string    `json:"name,omitempty"`
	Size     int64     `json:"size,omitempty"`
	Features *[]string `json:"features,omitempty"`
}

func (d *dashboard) edit(ctx context.Context, s spec, edit imageEdit) error {
	return d.run(ctx, task{"rbd/edit", s}, http.MethodPut, edit, s)
}

func (d *dashboard) setProtected(ctx context.Context, s spec, snapshot string, protected bool) error {
	body := struct {
		Protected bool `json:"is_protected"`
	}{protected}
	return d.run(ctx, task{"rbd/snap/edit", s}, http.MethodPut, body, s, "snap", snapshot)
}
