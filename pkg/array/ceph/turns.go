package ceph

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/lunar-csi/lunar/internal/keylock"
	"github.com/lunar-csi/lunar/pkg/array"
)

const turnTimeout = 5 * time.Minute

var (
	// turns are by endpoint, and so outlast a reload of the config and cover arrays that share a gateway.
	turns keylock.Set
	// settleTime follows a change that got no answer. The gateway waits up to 30 seconds for its config's lock.
	settleTime = 45 * time.Second
)

type unansweredKey struct{}

// noteUnanswered keeps the turn that the context belongs to, if any, for settleTime after its end.
func noteUnanswered(ctx context.Context) {
	if unanswered, ok := ctx.Value(unansweredKey{}).(*atomic.Bool); ok {
		unanswered.Store(true)
	}
}

// inUrgentTurn runs changes to the gateways' config while no others run: the gateway locks nothing, and two
// changes that overlap lose one. Hanging up does not stop the gateway, so the work goes on, and keeps the
// turn, when the caller gives up.
func (g *gateway) inUrgentTurn(ctx context.Context, work func(context.Context) error) error {
	unlock, err := turns.Lock(ctx, g.endpoint)
	if err != nil {
		return waitedTooLong(err)
	}
	result := make(chan error, 1)
	go func() {
		var unanswered atomic.Bool
		ctx, cancel := context.WithTimeout(context.WithValue(context.WithoutCancel(ctx), unansweredKey{}, &unanswered), turnTimeout)
		defer cancel()
		err := work(ctx)
		if unanswered.Load() {
			time.AfterFunc(settleTime, unlock)
		} else {
			unlock()
		}
		result <- err
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return array.Errorf(array.ErrUnavailable, "the gateway is still making the change: %w", ctx.Err())
	}
}

// inTurn lets one caller at a time compete with the urgent ones, so that a flood of creates delays no fence.
func (g *gateway) inTurn(ctx context.Context, work func(context.Context) error) error {
	unlock, err := turns.Lock(ctx, "queue for "+g.endpoint)
	if err != nil {
		return waitedTooLong(err)
	}
	defer unlock()
	return g.inUrgentTurn(ctx, work)
}

func waitedTooLong(cause error) error {
	return array.Errorf(array.ErrUnavailable, "wait for an earlier change on the gateway: %w", cause)
}
