package redislimit_test

import (
	"context"
	_ "embed"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/redistest"
	"github.com/resilienthttp/resilienthttp/limiter"
)

// firstScript is the first release's script, byte for byte. It must never change.
//
//go:embed testdata/first_release.lua
var firstScript string

// firstRelease books as a replica of the first release does.
type firstRelease struct{ *redistest.Server }

func (s firstRelease) Book(ctx context.Context, b limiter.Booking) (turns []time.Duration, next time.Duration, err error) {
	args := []any{b.Count, b.Within.Microseconds(), 60_000_000, 0, b.Burst}
	if b.Rate > 0 {
		args[3] = 1e6 / b.Rate
	}
	for _, w := range b.Windows {
		args = append(args, w.Count, w.Per.Microseconds())
	}
	reply, err := s.Client.Eval(ctx, firstScript, []string{"resilienthttp:v1:" + b.Host}, args...).Int64Slice()
	if err != nil {
		return nil, 0, err
	}
	return make([]time.Duration, len(reply)-1), time.Duration(reply[0]) * time.Microsecond, nil
}

func booked(t *testing.T, s limiter.Store, b limiter.Booking) int {
	t.Helper()
	turns, _, err := s.Book(t.Context(), b)
	require.NoError(t, err)
	return len(turns)
}

func TestReplicasOfTheFirstReleaseCountWithOurs(t *testing.T) {
	both := byWindow(50, 3)
	both.Rate, both.Burst = hourly, 70
	for name, b := range map[string]limiter.Booking{"a burst": byRate(50, 3), "a window": byWindow(50, 3), "both": both} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			old, ours, total := firstRelease{server}, open(t, server.URL), 0
			for range 20 {
				total += booked(t, old, b) + booked(t, ours, b)
			}
			assert.Equal(t, 50, total)
			assertBooks(t, old, b, 0, time.Hour)
			assertBooks(t, ours, b, 0, time.Hour)
		})
	}
}

func TestFirstReleaseSeesWhatWasSentInAnOutage(t *testing.T) {
	server := redistest.Start(t)
	b := byWindow(50, 0)
	b.Rate, b.Burst, b.Tallies = hourly, 50, []limiter.Tally{{AtLeast: 6, Unbooked: 4}, {Per: time.Hour, AtLeast: 15, Unbooked: 5}}
	assertBooks(t, open(t, server.URL), b, 0, 0)
	for i, want := range []int{10, 20} {
		assert.True(t, b.Tallies[i].Filled)
		assert.Equal(t, want, b.Tallies[i].Used)
		assert.Equal(t, []int{1, 20}[i], b.Tallies[i].Freed)
		assert.InDelta(t, 60, b.Tallies[i].Reset.Minutes(), 1)
	}
	assertBooks(t, firstRelease{server}, byRate(50, 99), 40, time.Hour)
	assertBooks(t, firstRelease{server}, byWindow(50, 99), 30, time.Hour)
}

func TestReplicasWithDifferentRatesKeepToTheLooser(t *testing.T) {
	slow := byRate(100, 7)
	for name, other := range map[string]limiter.Booking{
		"a smaller burst":                   byRate(1, 7),
		"a higher rate":                     {Host: slow.Host, Rate: 10 * hourly, Burst: 100, Count: 7},
		"a higher rate and a smaller burst": {Host: slow.Host, Rate: 10 * hourly, Burst: 10, Count: 7},
	} {
		t.Run(name, func(t *testing.T) {
			s, total := open(t, redistest.Start(t).URL), 0
			for range 50 {
				total += booked(t, s, slow) + booked(t, s, other)
			}
			assert.Equal(t, 100, total)
		})
	}
	t.Run("beside the first release", func(t *testing.T) {
		server := redistest.Start(t)
		assertBooks(t, firstRelease{server}, byRate(100, 100), 100, time.Hour)
		assert.Zero(t, booked(t, open(t, server.URL), byRate(1, 1)))
		assertBooks(t, firstRelease{server}, slow, 0, time.Hour)
	})
}

func TestChangedRateTakesOverAtOnce(t *testing.T) {
	s, faster := open(t, redistest.Start(t).URL), byRate(100, 1)
	faster.Rate *= 6
	assertBooks(t, s, byRate(100, 100), 100, time.Hour)
	assertBooks(t, s, faster, 0, 10*time.Minute)
	assertBooks(t, s, byRate(100, 1), 0, time.Hour)
}
