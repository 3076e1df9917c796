package fleet

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lunar-csi/lunar/pkg/array"
)

func sameAbility[Feature any](t *testing.T, a *Array, alsoWhenTimed bool) {
	t.Helper()
	_, want := a.Backend.(Feature)
	_, got := As[Feature](a)
	assert.Equal(t, want, got, "%T as %T", a.Backend, new(Feature))
	if _, got = a.Timed().(Feature); alsoWhenTimed {
		assert.Equal(t, want, got, "timed %T as %T", a.Backend, new(Feature))
	}
}

func TestTimingNeitherAddsNorHidesAnAbility(t *testing.T) {
	type plain struct{ array.Array }
	type marking struct {
		array.Array
		array.DeleteMarker
	}
	for _, backend := range []array.Array{
		plain{}, marking{},
		struct {
			plain
			array.Snapshotter
			array.Expander
		}{},
		struct {
			plain
			array.GroupSnapshotter
			array.Importer
		}{},
		struct {
			marking
			array.Snapshotter
			array.Cloner
		}{},
		struct {
			marking
			array.GroupSnapshotter
		}{},
	} {
		a := &Array{Config: Config{Backend: backend}}
		sameAbility[array.Snapshotter](t, a, true)
		sameAbility[array.GroupSnapshotter](t, a, true)
		sameAbility[array.DeleteMarker](t, a, true)
		sameAbility[array.Expander](t, a, false)
		sameAbility[array.Importer](t, a, false)
		sameAbility[array.Cloner](t, a, false)
	}
}

func TestOnlyOutagesAndDenialsCountAsFailedCalls(t *testing.T) {
	for err, want := range map[error]string{
		nil:                 "ok",
		array.ErrNotFound:   "refused",
		array.ErrNoSpace:    "refused",
		array.ErrDenied:     "failed",
		errors.New("other"): "failed",
		array.Errorf(array.ErrUnavailable, "%w", array.ErrNotFound): "failed",
		fmt.Errorf("list: %w", context.Canceled):                    "canceled",
	} {
		assert.Equal(t, want, resultOf(err), "%v", err)
	}
}
