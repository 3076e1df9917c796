package fleet

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lunar-csi/lunar/pkg/array"
)

type backend struct {
	array.Array
	serial string
	err    error
	asked  int
	during func()
}

func (*backend) Traits() array.Traits { return array.Traits{MaxNameLength: 32, MaxHandleLength: 120} }

func (b *backend) Serial(context.Context) (string, error) {
	if b.asked++; b.during != nil {
		b.during()
	}
	return b.serial, b.err
}

func only(t *testing.T, config Config) *Array {
	config.Name = "san"
	f, err := New("prod", []Config{config}, nil)
	require.NoError(t, err)
	return f.Arrays()[0]
}

func TestNewRefuses(t *testing.T) {
	san := Config{Name: "san1", Backend: &backend{}}
	first, err := New("prod", []Config{san}, nil)
	require.NoError(t, err)
	_, err = New("test", []Config{san}, first)
	assert.ErrorContains(t, err, "cluster cannot change")
	_, err = New("prod", []Config{san, san}, nil)
	assert.ErrorContains(t, err, "two arrays are named san1")
	_, err = New("sixteen-letters0", []Config{san}, nil)
	assert.ErrorContains(t, err, `shorten cluster "sixteen-letters0" by 1`)
	_, err = New("prod", []Config{{Name: "san12", Backend: &backend{}}}, nil)
	assert.ErrorContains(t, err, "shorten its name by 1")
}

func TestVerifyAsksOnlyWhenInDoubt(t *testing.T) {
	b := &backend{serial: "one"}
	a := only(t, Config{Backend: b})
	verifyTwice := func() int {
		require.NoError(t, a.Verify(t.Context()))
		require.NoError(t, a.Verify(t.Context()))
		return b.asked
	}
	assert.Zero(t, b.asked)
	assert.Equal(t, 1, verifyTwice())
	a.Doubt()
	assert.Equal(t, 2, verifyTwice())
	a.Doubt()
	b.during = a.Doubt
	assert.Equal(t, 4, verifyTwice(), "an answer that overlapped an outage proves nothing")
}

func TestWrongSerialIsNotRemembered(t *testing.T) {
	b := &backend{serial: "stranger"}
	a := only(t, Config{Backend: b, Serial: "one"})
	require.ErrorIs(t, a.Verify(t.Context()), ErrWrongArray)
	b.serial = "one"
	require.NoError(t, a.Verify(t.Context()))
}

func TestMissingSerialIsAnOutage(t *testing.T) {
	for _, b := range []*backend{{err: array.ErrNotFound}, {}} {
		err := only(t, Config{Backend: b}).Verify(t.Context())
		assert.ErrorIs(t, err, array.ErrUnavailable)
		assert.NotErrorIs(t, err, array.ErrNotFound)
	}
}
