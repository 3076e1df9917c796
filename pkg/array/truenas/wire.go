package truenas

import (
	"context"
	"strconv"
	"strings"

	"github.com/lunar-csi/lunar/pkg/array"
)

// pageSize keeps a filter that names each item of a page under the limit on requests.
const pageSize = 100

// filter is a field, an operation and a value.
type filter [3]any

type queryOptions struct {
	OrderBy []string    `json:"order_by,omitempty"`
	Limit   int         `json:"limit,omitempty"`
	Extra   *queryExtra `json:"extra,omitempty"`
}

type queryExtra struct {
	Children   *bool    `json:"retrieve_children,omitempty"`
	Properties []string `json:"properties,omitempty"`
}

func query[T any](ctx context.Context, b *backend, method string, options queryOptions, filters ...filter) (rows []T, err error) {
	err = b.call(ctx, &rows, method, append([]filter{}, filters...), options)
	if err == nil && rows == nil {
		err = array.Errorf(array.ErrUnavailable, "%s answered with no list", method)
	}
	return rows, err
}

// queryIn lists the iSCSI objects whose field has one of the values, oldest first.
func queryIn[T, V any](ctx context.Context, b *backend, kind, field string, values ...V) ([]T, error) {
	if len(values) == 0 {
		return nil, nil
	}
	return query[T](ctx, b, "iscsi."+kind+".query", queryOptions{OrderBy: []string{"id"}}, filter{field, "in", values})
}

// listPage fills a page from batches of rows in the order of their names. A batch returns the items to
// list, and the name to go on after, which is empty at the end.
func listPage[T any](b *backend, page array.Page, handle func(T) string, batch func(after string) ([]T, string, error)) ([]T, string, error) {
	const tokenPrefix = "after:"
	start, ok := strings.CutPrefix(page.Token, tokenPrefix)
	if !ok && page.Token != "" {
		return nil, "", array.Errorf(array.ErrInvalid, "page token %.64q is not one of this array's", page.Token)
	}
	limit := pageSize
	if page.Limit > 0 {
		limit = page.Limit
	}
	var items []T
	for after := b.fullName(start); after != "" && len(items) <= limit; {
		more, last, err := batch(after)
		if err != nil {
			return nil, "", err
		}
		items, after = append(items, more...), last
	}
	if len(items) <= limit {
		return items, "", nil
	}
	return items[:limit], tokenPrefix + handle(items[limit-1]), nil
}

// property is a ZFS property. Its other forms are for display.
type property struct {
	Raw string `json:"rawvalue"`
}

// number is 0 for a property that the dataset lacks.
func (p property) number() int64 {
	n, _ := strconv.ParseInt(p.Raw, 10, 64)
	return n
}

type datasetRow struct {
	ID        string              `json:"id"`
	Type      string              `json:"type"`
	Locked    bool                `json:"locked"`
	Size      property            `json:"volsize"`
	Used      property            `json:"used"`
	Available property            `json:"available"`
	Origin    property            `json:"origin"`
	User      map[string]property `json:"user_properties"`
}

func (b *backend) datasets(ctx context.Context, filters ...filter) ([]datasetRow, error) {
	extra := &queryExtra{Children: new(false), Properties: []string{"volsize", "used", "available", "origin"}}
	return query[datasetRow](ctx, b, "pool.dataset.query", queryOptions{OrderBy: []string{"id"}, Limit: pageSize, Extra: extra}, filters...)
}

type userProperty struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Remove bool   `json:"remove,omitempty"`
}

type datasetUpdate struct {
	tunables
	Size       int64          `json:"volsize,omitempty"`
	Properties []userProperty `json:"user_properties_update,omitempty"`
}

type extentRow struct {
	ID      int    `json:"id"`
	Disk    string `json:"disk"`
	NAA     string `json:"naa"`
	Enabled bool   `json:"enabled"`
}

type mappingRow struct {
	Target int `json:"target"`
	Extent int `json:"extent"`
	LUN    int `json:"lunid"`
}

// targetGroup is a way into a target. One without an initiator group admits everyone.
type targetGroup struct {
	Portal     int    `json:"portal"`
	Initiators *int   `json:"initiator"`
	AuthMethod string `json:"authmethod"`
	AuthTag    *int   `json:"auth"`
}

type targetSettings struct {
	Name     string        `json:"name"`
	Alias    string        `json:"alias,omitempty"`
	Groups   []targetGroup `json:"groups,omitempty"`
	Networks []string      `json:"auth_networks,omitempty"`
}

type targetRow struct {
	ID int `json:"id"`
	targetSettings
}

type groupSettings struct {
	Initiators []string `json:"initiators"`
	Comment    string   `json:"comment"`
}

type groupRow struct {
	ID int `json:"id"`
	groupSettings
}

type authSettings struct {
	Tag        int    `json:"tag"`
	User       string `json:"user"`
	Secret     string `json:"secret"`
	PeerUser   string `json:"peeruser"`
	PeerSecret string `json:"peersecret"`
}

type authRow struct {
	ID int `json:"id"`
	authSettings
}
