package ceph

import (
	"testing"
	"time"
)

// SetSettleTime holds for one test, which must not be parallel.
func SetSettleTime(t *testing.T, d time.Duration) {
	usual := settleTime
	settleTime = d
	t.Cleanup(func() { settleTime = usual })
}
