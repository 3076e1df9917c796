package agent

import (
	"context"
	"net/http"
	"slices"
	"strconv"

	"github.com/lunar-csi/lunar/internal/agent/wire"
	"github.com/lunar-csi/lunar/internal/base/version"
	"github.com/lunar-csi/lunar/pkg/array"
)

// Endpoint answers one route. A nil reply is 204 No Content.
type Endpoint func(*http.Request) (reply any, err error)

// endpoints is the API, as api/array-agent.openapi.yaml describes it.
func (a *Agent) endpoints() map[string]Endpoint {
	return map[string]Endpoint{
		"GET /v1/info":        reads("", a.info),
		"GET /v1/capacity":    reads("", a.capacity),
		"GET /v1/health":      reads("", a.health),
		"GET /v1/hosts/{iqn}": reads("iqn", a.inspectHost),

		"GET /v1/volumes":                          lists(a.listVolumes),
		"POST /v1/volumes":                         creates(a.createVolume),
		"GET /v1/volume-names/{name}":              reads("name", a.findVolume),
		"GET /v1/volumes/{handle}":                 reads("handle", a.getVolume),
		"PATCH /v1/volumes/{handle}":               changes(a.modifyVolume),
		"DELETE /v1/volumes/{handle}":              deletes(a.deleteVolume),
		"POST /v1/volumes/{handle}/expand":         changes(a.expandVolume),
		"GET /v1/volumes/{handle}/health":          reads("handle", a.volumeHealth),
		"GET /v1/volumes/{handle}/connections":     reads("handle", a.connections),
		"POST /v1/volumes/{handle}/transfer":       changes(a.transferVolume),
		"POST /v1/volumes/{handle}/grants":         changes(a.grant),
		"DELETE /v1/volumes/{handle}/grants/{iqn}": a.serveRevoke,

		"GET /v1/snapshots":             lists(a.listSnapshots),
		"POST /v1/snapshots":            creates(a.createSnapshot),
		"GET /v1/snapshot-names/{name}": reads("name", a.findSnapshot),
		"GET /v1/snapshots/{handle}":    reads("handle", a.getSnapshot),
		"DELETE /v1/snapshots/{handle}": deletes(a.deleteSnapshot),

		"POST /v1/groups":            creates(a.createGroup),
		"GET /v1/group-names/{name}": reads("name", a.findGroup),
		"GET /v1/groups/{handle}":    reads("handle", a.getGroup),
		"DELETE /v1/groups/{handle}": deletes(a.deleteGroup),
	}
}

// diagnosticRoutes are all that a stale agent answers.
var diagnosticRoutes = []string{"GET /v1/info", "GET /v1/capacity", "GET /v1/health", "GET /v1/volumes/{handle}/health"}

func (a *Agent) newRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	for pattern, e := range a.endpoints() {
		// Reads fail too: a caller who is shown no grant skips the revoke.
		if a.stale != nil && !slices.Contains(diagnosticRoutes, pattern) {
			e = func(*http.Request) (any, error) { return nil, a.stale }
		}
		mux.Handle(pattern, e)
	}
	// Never "not found", which a client would take as word that its volume is gone.
	mux.Handle("/", Endpoint(func(r *http.Request) (any, error) {
		return nil, array.Errorf(array.ErrUnsupported, "array-agent %s has no route %.16s %.128q", version.String(), r.Method, r.URL.Path)
	}))
	return mux
}

// ServeHTTP serves the API to anyone: put RequireToken in front of it.
func (a *Agent) ServeHTTP(w http.ResponseWriter, r *http.Request) { a.routes.ServeHTTP(w, r) }

func reads[Reply any](pathValue string, read func(context.Context, string) (Reply, error)) Endpoint {
	return func(r *http.Request) (any, error) { return read(r.Context(), r.PathValue(pathValue)) }
}

func creates[Body, Reply any](create func(context.Context, Body) (Reply, error)) Endpoint {
	return changes(func(ctx context.Context, _ string, body Body) (Reply, error) { return create(ctx, body) })
}

func changes[Body, Reply any](change func(context.Context, string, Body) (Reply, error)) Endpoint {
	return func(r *http.Request) (any, error) {
		var body Body
		if err := decodeBody(r, &body); err != nil {
			return nil, err
		}
		return change(r.Context(), r.PathValue("handle"), body)
	}
}

func deletes(remove func(context.Context, string) error) Endpoint {
	return func(r *http.Request) (any, error) { return nil, remove(r.Context(), r.PathValue("handle")) }
}

func (a *Agent) info(context.Context, string) (wire.Info, error) {
	if a.state.serial == "" {
		return wire.Info{}, a.stale
	}
	return wire.Info{Serial: a.state.serial, Version: version.String(), Portals: a.target.Locate(Export{}).Portals}, nil
}

func (a *Agent) serveRevoke(r *http.Request) (any, error) {
	return nil, a.revoke(r.Context(), r.PathValue("handle"), r.PathValue("iqn"), r.URL.Query().Get("node"))
}

func lists[Item any](list func(listing) (wire.Page[Item], error)) Endpoint {
	return func(r *http.Request) (any, error) {
		query := r.URL.Query()
		l := listing{cluster: query.Get("cluster"), volume: query.Get("volume"), token: query.Get("pageToken"), limit: wire.MaxPageLength}
		if text := query.Get("limit"); text != "" {
			limit, err := strconv.Atoi(text)
			if err != nil || limit < 1 {
				return nil, invalid("limit is %.32q: want a positive number", text)
			}
			l.limit = min(limit, l.limit)
		}
		return list(l)
	}
}
