package truenassim

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const maxLimit = 10000

type row = map[string]any

type queryOptions struct {
	Select  []string `json:"select"`
	OrderBy []string `json:"order_by"`
	Offset  int      `json:"offset"`
	Limit   int      `json:"limit"`
	Count   bool     `json:"count"`
	Get     bool     `json:"get"`
	Extra   struct {
		Children   *bool    `json:"retrieve_children"`
		UserProps  *bool    `json:"retrieve_user_props"`
		Flat       *bool    `json:"flat"`
		Properties []string `json:"properties"`
	} `json:"extra"`
	unfiltered bool
}

func (b *Box) addQuery(name, role string, list func(queryOptions) []row) {
	b.add(name, role, func(p params) (any, error) {
		var filters [][]any
		var options queryOptions
		if err := p.decode(0, &filters, &options); err != nil {
			return nil, err
		}
		if options.Limit > maxLimit && b.version != V2504 {
			return nil, invalid("options.limit", "Input should be at most 10000")
		}
		if options.Count && name == "pool.dataset.query" && b.version != V2504 {
			return len(b.datasets), nil
		}
		options.unfiltered = len(filters) == 0
		rows := []row{}
		for _, r := range list(options) {
			if ok, err := matchesAll(r, filters); err != nil {
				return nil, err
			} else if ok {
				rows = append(rows, r)
			}
		}
		return options.apply(rows)
	})
}

func (o queryOptions) apply(rows []row) (any, error) {
	for _, field := range slices.Backward(o.OrderBy) {
		field, descending := strings.CutPrefix(field, "-")
		slices.SortStableFunc(rows, func(a, b row) int {
			if descending {
				a, b = b, a
			}
			return compare(a[field], b[field])
		})
	}
	if o.Count {
		return len(rows), nil
	}
	if rows = rows[min(max(o.Offset, 0), len(rows)):]; o.Limit > 0 {
		rows = rows[:min(o.Limit, len(rows))]
	}
	for _, r := range rows {
		for field := range r {
			if o.Select != nil && !slices.Contains(o.Select, field) {
				delete(r, field)
			}
		}
	}
	switch {
	case !o.Get:
		return rows, nil
	case len(rows) == 0:
		return nil, &rpcError{Code: -32001, Message: "Method call error", Data: &errorData{Errno: einval, Errname: "EINVAL", Reason: "MatchNotFound()"}}
	}
	return rows[0], nil
}

func asNumber(value any) (float64, bool) {
	if n, ok := value.(int); ok {
		return float64(n), true
	}
	n, ok := value.(float64)
	return n, ok
}

func compare(a, b any) int {
	x, aIsNumber := asNumber(a)
	y, bIsNumber := asNumber(b)
	if aIsNumber && bIsNumber {
		return cmp.Compare(x, y)
	}
	s, aIsText := a.(string)
	t, bIsText := b.(string)
	if aIsText && bIsText {
		return cmp.Compare(s, t)
	}
	return cmp.Compare(fmt.Sprintf("%T%[1]v", a), fmt.Sprintf("%T%[1]v", b))
}

func matchesAll(r row, filters [][]any) (bool, error) {
	for _, filter := range filters {
		if ok, err := matches(r, filter); !ok || err != nil {
			return false, err
		}
	}
	return true, nil
}

func matches(r row, filter []any) (bool, error) {
	if len(filter) == 2 && filter[0] == "OR" {
		for _, branch := range convert[[][]any](filter[1]) {
			if ok, err := matches(r, branch); ok || err != nil {
				return ok, err
			}
		}
		return false, nil
	}
	if len(filter) != 3 {
		return false, invalid("filters", "A filter has a field, an operation and a value")
	}
	var have any = r
	for step := range strings.SplitSeq(fmt.Sprint(filter[0]), ".") {
		object, _ := have.(row)
		have = object[step]
	}
	want := filter[2]
	haveText, wantText := fmt.Sprint(have), fmt.Sprint(want)
	holds := func(list, item any) bool {
		items, _ := list.([]any)
		return slices.ContainsFunc(items, func(other any) bool { return compare(item, other) == 0 })
	}
	if filter[1] == "~" {
		return regexp.MatchString("^(?:"+wantText+")", haveText)
	}
	order, prefix, suffix := compare(have, want), strings.HasPrefix(haveText, wantText), strings.HasSuffix(haveText, wantText)
	ok, known := map[string]bool{
		"=": order == 0, "!=": order != 0, ">": order > 0, ">=": order >= 0, "<": order < 0, "<=": order <= 0,
		"in": holds(want, have), "nin": !holds(want, have), "rin": holds(have, want), "rnin": !holds(have, want),
		"^": prefix, "!^": !prefix, "$": suffix, "!$": !suffix,
	}[fmt.Sprint(filter[1])]
	if !known {
		return false, invalid("filters", "Invalid operation")
	}
	return ok, nil
}
