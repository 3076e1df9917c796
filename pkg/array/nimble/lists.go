package nimble

import (
	"context"
	"errors"
	"maps"
	"net/url"
	"strconv"
	"strings"

	"github.com/lunar-csi/lunar/pkg/array"
	"github.com/lunar-csi/lunar/pkg/array/internal/kit"
)

const (
	pageSize     = 100
	maxRows      = 100_000
	listingTries = 5
)

var errShifted = errors.New("kept changing while they were listed")

func where(field, value string) url.Values { return url.Values{field: {value}} }

// list returns all of a set that the filter matches. It starts over if a row may have been skipped.
func list[T identified](ctx context.Context, a *api, set string, filter url.Values) (items []T, err error) {
	for range listingTries {
		items, err = listOnce[T](ctx, a, set, filter)
		if !errors.Is(err, errShifted) {
			return items, err
		}
	}
	return nil, array.Errorf(array.ErrUnavailable, "the array's %s %w", set, err)
}

// listOnce starts each page at the last row that it has. Pages go by position, so if another row is there
// by then, the rest have moved.
func listOnce[T identified](ctx context.Context, a *api, set string, filter url.Values) ([]T, error) {
	overlap := 0
	// At worst, every second page brings a row.
	return kit.Drain(2*maxRows+1, func(have []T) (page []T, more bool, _ error) {
		if len(have) >= maxRows {
			return nil, false, array.Errorf(array.ErrUnavailable, "the array lists more than %d %s", maxRows, set)
		}
		rows, total, err := listPage[T](ctx, a, set, filter, len(have)-overlap, pageSize)
		switch {
		case err != nil:
			return nil, false, err
		case len(rows) == 0 && total > 0, overlap == 1 && (len(rows) == 0 || idOf(rows[0]) != idOf(have[len(have)-1])):
			return nil, false, errShifted
		}
		// Pages of one row would never get past the overlap.
		page, overlap = rows[overlap:], min(len(rows)-1, 1)
		return page, len(have)+len(page) < total, nil
	})
}

// listPage names no start for the first page, since an empty list may have no row 0.
func listPage[T identified](ctx context.Context, a *api, set string, filter url.Values, start, size int) (rows []T, total int, _ error) {
	query := where("pageSize", strconv.Itoa(size))
	if start > 0 {
		query.Set("startRow", strconv.Itoa(start))
	}
	maps.Copy(query, filter)
	var reply listing
	switch err := a.read(ctx, set, "detail", query, &reply); {
	case errors.Is(err, codeBeyondLastRow):
		return nil, 0, errShifted
	case errors.Is(err, array.ErrDenied):
		return nil, 0, err
	case err != nil:
		return nil, 0, kit.OutcomeUnknown(err)
	}
	rows, err := rowsOf[T](reply, set, filter)
	if err != nil {
		return nil, 0, err
	}
	return rows, *reply.Total, nil
}

// find returns the one object with exactly this name. The array's filter may ignore letter case, and
// cannot take every character.
func find[T identified](ctx context.Context, a *api, set, name string, filter url.Values) (none T, _ error) {
	query := url.Values{}
	maps.Copy(query, filter)
	if name != "" && !strings.ContainsAny(name, " <>:=&") {
		query.Set("name", name)
	}
	items, err := list[T](ctx, a, set, query)
	items = named(items, name)
	switch {
	case err != nil:
		return none, err
	case len(items) == 0:
		return none, array.Errorf(array.ErrNotFound, "none of the array's %s is named %.215q", set, name)
	case len(items) > 1:
		return none, array.Errorf(array.ErrInvalid, "several of the array's %s are named %s, with the ids %s: rename all but one",
			set, name, strings.Join(idsOf(items), ", "))
	}
	return items[0], nil
}

func named[T identified](items []T, name string) []T {
	return kit.Keep(items, func(item T) bool { return item.identity().Name == name })
}

func idOf[T identified](item T) string { return item.identity().ID }

func idsOf[T identified](items []T) []string { return kit.Map(items, idOf[T]) }

var paging = kit.Paging{IsHandle: idPattern.MatchString}

// cache keeps what [getLinked] has read of one set, for the length of one call.
type cache[T identified] struct {
	api   *api
	set   string
	items map[string]T
}

func newCache[T identified](a *api, set string) cache[T] { return cache[T]{a, set, map[string]T{}} }

func (c cache[T]) get(ctx context.Context, id string) (T, error) {
	item, known := c.items[id]
	if known {
		return item, nil
	}
	item, err := getLinked[T](ctx, c.api, c.set, id)
	if err == nil {
		c.items[id] = item
	}
	return item, err
}

// fill gets the whole set at once, for a caller that would get much of it.
func (c cache[T]) fill(ctx context.Context) error {
	all, err := list[T](ctx, c.api, c.set, nil)
	for _, item := range all {
		c.items[item.identity().ID] = item
	}
	return err
}
