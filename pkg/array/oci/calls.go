package oci

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"

	"github.com/lunar-csi/lunar/pkg/array"
)

const (
	firstPause   = 8 * time.Millisecond
	longestPause = 5 * time.Second
	// longestWait bounds a caller that has no deadline. A clone's data can take half an hour to arrive.
	longestWait  = time.Hour
	maxReadTries = 4
	maxPages     = 10_000
	pageLimit    = 500
)

// operation is a method of one of the SDK's clients.
type operation[Request, Reply any] func(context.Context, Request) (Reply, error)

// poll repeats a step, quickly at first, for as long as it names something to wait for.
func poll(ctx context.Context, step func() (waitingFor string, err error)) error {
	giveUp := time.After(longestWait)
	for pause := firstPause; ; pause = min(3*pause, longestPause) {
		waitingFor, err := step()
		if waitingFor == "" || err != nil {
			return err
		}
		select {
		case <-time.After(pause - rand.N(pause/4)):
			continue
		case <-ctx.Done():
		case <-giveUp:
		}
		return array.Errorf(array.ErrUnavailable, "time ran out waiting for %s: try again", waitingFor)
	}
}

// read makes a call that changes nothing, and tries again after a failure that may pass.
func read[Request, Reply any](ctx context.Context, call operation[Request, Reply], req Request) (Reply, error) {
	tries := 0
	return repeat(ctx, call, req, func(err error) bool {
		tries++
		return errors.Is(err, array.ErrUnavailable) && tries < maxReadTries && ctx.Err() == nil
	})
}

// change makes a call once, unless the service refuses it for a passing state.
func change[Request, Reply any](ctx context.Context, call operation[Request, Reply], req Request) (Reply, error) {
	return repeat(ctx, call, req, func(err error) bool { return codeOf(err) == codeIncorrectState || codeOf(err) == codeLockConflict })
}

func repeat[Request, Reply any](ctx context.Context, call operation[Request, Reply], req Request, again func(error) bool) (reply Reply, err error) {
	err = poll(ctx, func() (string, error) {
		reply, err = call(hideEnd(ctx), req)
		if err = classify(err); err != nil && (statusOf(err) == http.StatusTooManyRequests || again(err)) {
			return "the service to take the call (" + err.Error() + ")", nil
		}
		return "", err
	})
	return reply, err
}

// plain is an operation for the two calls that would otherwise each need a package of the SDK.
func plain[Reply any](client common.BaseClient) operation[func() (http.Request, error), Reply] {
	return func(ctx context.Context, build func() (http.Request, error)) (reply Reply, err error) {
		req, err := build()
		if err != nil {
			return reply, err
		}
		response, err := client.Call(ctx, &req)
		if err != nil {
			return reply, err
		}
		defer response.Body.Close()
		err = json.NewDecoder(response.Body).Decode(&reply)
		return reply, err
	}
}

// allPages follows a listing to its end. A page may be short or empty without being the last.
func allPages[T any](fetch func(page *string) (items []T, next *string, err error)) (all []T, _ error) {
	var page *string
	for range maxPages {
		items, next, err := fetch(page)
		if err != nil {
			return nil, err
		}
		if all, page = append(all, items...), next; deref(next) == "" {
			return all, nil
		}
	}
	return nil, array.Errorf(array.ErrUnavailable, "the listing has not ended after %d pages", maxPages)
}

// cut returns a page of items in the order of their handles. A token is the last handle of the page before,
// since the service cannot leave out what other clusters own, and its own tokens may expire.
func cut[T any](items []T, handle func(T) string, kind string, page array.Page) (_ []T, next string, _ error) {
	if page.Token != "" && !isOCID(kind, page.Token) {
		return nil, "", array.Errorf(array.ErrInvalid, "%.130q is not the token of a listing", page.Token)
	}
	items = slices.DeleteFunc(items, func(item T) bool { return handle(item) <= page.Token })
	slices.SortFunc(items, func(a, b T) int { return strings.Compare(handle(a), handle(b)) })
	items = slices.CompactFunc(items, func(a, b T) bool { return handle(a) == handle(b) })
	if page.Limit > 0 && len(items) > page.Limit {
		return items[:page.Limit], handle(items[page.Limit-1]), nil
	}
	return items, "", nil
}
