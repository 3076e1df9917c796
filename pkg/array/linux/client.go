package linux

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/lunar-csi/lunar/internal/agent/wire"
	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
	"github.com/lunar-csi/lunar/pkg/array/internal/rest"
)

// The agent queues its slow work itself, so many calls may be in flight.
const maxConcurrent = 64

// Client implements every interface of package array but DeleteMarker: nothing on an agent has dependents.
type Client struct {
	rest    *rest.Client
	cluster string
}

var _ interface {
	array.Array
	array.HostInspector
	array.ConnectionReporter
	array.CapacityReporter
	array.Expander
	array.Modifier
	array.Cloner
	array.GroupSnapshotter
	array.HealthReporter
	array.Describer
	array.Importer
} = (*Client)(nil)

func newClient(cluster string, settings rest.Settings, options rest.Options) (*Client, error) {
	options.DecodeError, options.MaxConcurrent = wire.DecodeError, maxConcurrent
	client, err := rest.New(settings, options)
	if err != nil {
		return nil, err
	}
	return &Client{rest: client, cluster: cluster}, nil
}

func (c *Client) Close() error { return c.rest.Close() }

func (c *Client) Traits() array.Traits {
	return array.Traits{
		MaxNameLength: wire.MaxNameLength, MaxHandleLength: wire.HandleLength,
		SizeUnit: wire.SizeUnit, MinSize: wire.SizeUnit, MaxSize: wire.MaxSize,
		Labels: true, MutableParameters: []string{keyDeletionProtection, keyDescription},
	}
}

func (c *Client) info(ctx context.Context) (info wire.Info, err error) {
	err = c.rest.Do(ctx, rest.Request{Method: http.MethodGet, Path: path("info"), Urgent: true}, &info)
	return info, answered(err, info.Serial != "", "the array's serial number")
}

func (c *Client) Serial(ctx context.Context) (string, error) {
	info, err := c.info(ctx)
	return info.Serial, err
}

func (c *Client) Describe(ctx context.Context) (array.Description, error) {
	info, err := c.info(ctx)
	return array.Description{Product: "array-agent", Version: info.Version, Portals: info.Portals}, err
}

func (c *Client) Capacity(ctx context.Context, _ map[string]string) (array.Capacity, error) {
	var capacity wire.Capacity
	err := c.rest.Do(ctx, rest.Request{Method: http.MethodGet, Path: path("capacity")}, &capacity)
	return array.Capacity(capacity), answered(err, capacity.TotalBytes > 0, "the array's capacity")
}

func (c *Client) Health(ctx context.Context) ([]array.Finding, error) {
	var health wire.Health
	err := c.rest.Do(ctx, rest.Request{Method: http.MethodGet, Path: path("health")}, &health)
	return findings(health), answered(err, health.Findings != nil && health.Volume == "", "the array's health")
}

func (c *Client) VolumeHealth(ctx context.Context, handle string) ([]array.Finding, error) {
	var health wire.Health
	err := c.on(ctx, wire.KindVolume, handle, rest.Request{Method: http.MethodGet, Path: []string{"health"}}, &health)
	return findings(health), answered(err, health.Findings != nil && echoes(health.Volume, handle), "the health of volume "+handle)
}

// severities leaves out Degraded, which stands for any other.
var severities = map[wire.Severity]array.Severity{wire.Inaccessible: array.Inaccessible, wire.DataLoss: array.DataLoss}

func findings(health wire.Health) []array.Finding {
	return kit.Map(health.Findings, func(f wire.Finding) array.Finding {
		return array.Finding{Severity: cmp.Or(severities[f.Severity], array.Degraded), Reason: f.Reason, Message: f.Message}
	})
}

var nouns = map[wire.Kind]string{wire.KindVolume: "volume", wire.KindSnapshot: "snapshot", wire.KindGroup: "group"}

func path(segments ...string) []string { return append([]string{"v1"}, segments...) }

func collection(kind wire.Kind) []string { return path(nouns[kind] + "s") }

// on sends a request whose path is relative to one object.
func (c *Client) on(ctx context.Context, kind wire.Kind, handle string, req rest.Request, reply any) error {
	if !kind.Issues(handle) {
		return kind.NotFound(handle)
	}
	req.Path = append(append(collection(kind), handle), req.Path...)
	return believed(c.rest.Do(ctx, req, reply), handle)
}

// remove looks again, since the reply to a DELETE names nothing.
func (c *Client) remove(ctx context.Context, kind wire.Kind, handle string) error {
	if err := c.on(ctx, kind, handle, rest.Request{Method: http.MethodDelete}, nil); err != nil {
		return err
	}
	if err := c.on(ctx, kind, handle, rest.Request{Method: http.MethodGet}, nil); !errors.Is(err, array.ErrNotFound) {
		return unconfirmed(fmt.Sprintf("delete %s %s", kind, handle), err)
	}
	return nil
}

func (c *Client) create(ctx context.Context, kind wire.Kind, body, reply any) error {
	return c.rest.Do(ctx, rest.Request{Method: http.MethodPost, Path: collection(kind), JSON: body}, reply)
}

func (c *Client) find(ctx context.Context, kind wire.Kind, name string, reply any) error {
	if !wire.ValidName(name) {
		return kind.NotFound(name)
	}
	return believed(c.rest.Do(ctx, rest.Request{Method: http.MethodGet, Path: path(nouns[kind]+"-names", name)}, reply), name)
}

func (c *Client) list(ctx context.Context, kind wire.Kind, query url.Values, page array.Page, reply any) error {
	query.Set("cluster", c.cluster)
	if page.Token != "" {
		query.Set("pageToken", page.Token)
	}
	if page.Limit > 0 {
		query.Set("limit", strconv.Itoa(page.Limit))
	}
	return c.rest.Do(ctx, rest.Request{Method: http.MethodGet, Path: collection(kind), Query: query}, reply)
}
