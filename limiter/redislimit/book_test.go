package redislimit_test

import (
	"fmt"
	"math"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/internal/testkit/redistest"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/limiter/redislimit"
)

// The server's clock is real, so limits here are slow enough that a minute's stall changes nothing.
const (
	hourly = 1.0 / 3600
	key    = "resilienthttp:v1:api.test"
)

func open(t *testing.T, url string, edits ...func(*redislimit.Config)) *redislimit.Store {
	t.Helper()
	s, err := redislimit.Open(t.Context(), url, edits...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func byRate(burst, count int) limiter.Booking {
	return limiter.Booking{Host: "api.test", Rate: hourly, Burst: burst, Count: count}
}

func byWindow(limit, count int) limiter.Booking {
	return limiter.Booking{Host: "api.test", Burst: 1, Windows: []limiter.Window{{Count: limit, Per: time.Hour}}, Count: count}
}

// assertBooks checks how many turns b gets, and about when the next is free.
func assertBooks(t *testing.T, s limiter.Store, b limiter.Booking, count int, next time.Duration) {
	t.Helper()
	turns, free, err := s.Book(t.Context(), b)
	require.NoError(t, err)
	assert.Len(t, turns, count)
	assert.InDelta(t, next.Minutes(), free.Minutes(), 1)
}

func TestReplicasTogetherGetTheLimitExactly(t *testing.T) {
	both := byWindow(70, 3)
	both.Rate, both.Burst, both.Windows = hourly, 100, append(both.Windows, limiter.Window{Count: 50, Per: 2 * time.Hour})
	for name, b := range map[string]limiter.Booking{"a burst": byRate(50, 3), "a window": byWindow(50, 3), "the tightest of three": both} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			var got [4]int
			var wg sync.WaitGroup
			for i := range got {
				s := open(t, server.URL)
				wg.Go(func() {
					for range 20 {
						turns, _, err := s.Book(t.Context(), b)
						assert.NoError(t, err)
						got[i] += len(turns)
					}
				})
			}
			wg.Wait()
			assert.Equal(t, 50, got[0]+got[1]+got[2]+got[3])
		})
	}
}

func TestHostsAndPrefixesAreKeptApart(t *testing.T) {
	server := redistest.Start(t)
	s, other := open(t, server.URL), byRate(1, 1)
	other.Host = "api.test:8443"
	assertBooks(t, s, byRate(1, 1), 1, time.Hour)
	assertBooks(t, s, byRate(1, 1), 0, time.Hour)
	assertBooks(t, s, other, 1, time.Hour)
	assertBooks(t, open(t, server.URL, func(c *redislimit.Config) { c.Prefix = "staging" }), byRate(1, 1), 1, time.Hour)
}

// at returns a time as it is stored.
func at(t *testing.T, server *redistest.Server, fromNow time.Duration) string {
	t.Helper()
	now, err := server.Client.Time(t.Context()).Result()
	require.NoError(t, err)
	return strconv.FormatInt(now.Add(fromNow).UnixMicro(), 10)
}

func TestTurnsAreBookedInLine(t *testing.T) {
	server := redistest.Start(t)
	s := open(t, server.URL)
	book := func(b limiter.Booking) (turns []time.Duration, next time.Duration) {
		turns, next, err := s.Book(t.Context(), b)
		require.NoError(t, err)
		return turns, next
	}
	const ms = time.Millisecond
	b := limiter.Booking{Host: "api.test", Rate: 50, Burst: 2, Count: 100, Within: time.Minute}
	turns, next := book(b)
	assert.Equal(t, []time.Duration{0, 0, 20 * ms, 40 * ms}, turns, "a batch covers 50 ms")
	assert.Equal(t, 60*ms, next)

	require.NoError(t, server.Client.HSet(t.Context(), key, "rate", at(t, server, 55*time.Second)).Err())
	turns, next = book(b)
	require.Len(t, turns, 1, "in a long line, each replica gets one turn at a time")
	assert.Equal(t, turns[0]+20*ms, next)

	b.Within = time.Second
	turns, _ = book(b)
	assert.Empty(t, turns)

	turns, next = book(limiter.Booking{Host: "w.test", Burst: 1, Windows: []limiter.Window{{Count: 2, Per: 6 * ms}}, Count: 5, Within: time.Minute})
	assert.Equal(t, []time.Duration{0, 0, 6100_000, 6100_000, 12200_000}, turns, "a place is held a sixtieth longer")
	assert.Equal(t, 12200*time.Microsecond, next)
}

func TestPlacesBookedAheadAreNotFreeNow(t *testing.T) {
	server := redistest.Start(t)
	s, b := open(t, server.URL), byWindow(3, 1)
	require.NoError(t, server.Client.HSet(t.Context(), key, "window:3600000000", at(t, server, 58*time.Second-time.Hour)+":3,").Err())
	b.Within = time.Minute
	assertBooks(t, s, b, 1, time.Minute/2)
	b.Within = 0
	assertBooks(t, s, b, 0, time.Minute/2)
}

// Replicas of two releases share these values. If one changes its form or meaning, so must the "v1".
func TestStoredFormat(t *testing.T) {
	server := redistest.Start(t)
	s, ctx := open(t, server.URL), t.Context()

	t.Run("is written", func(t *testing.T) {
		b := byWindow(5, 2)
		b.Rate, b.Burst = hourly, 5
		before, _ := strconv.ParseInt(at(t, server, 0), 10, 64)
		assertBooks(t, s, b, 2, 0)

		stored := server.Client.HGetAll(ctx, key).Val()
		var now int64
		_, err := fmt.Sscanf(stored["window:3600000000"], "%d:", &now)
		require.NoError(t, err)
		assert.InDelta(t, before, now, 60e6)
		assert.Equal(t, map[string]string{
			"rate": fmt.Sprint(now + 7200e6), "interval": fmt.Sprint("3600000000@", now+7200e6), "window:3600000000": fmt.Sprintf("%d:2,", now),
		}, stored)
		assert.InDelta(t, 120, server.Client.PTTL(ctx, key).Val().Minutes(), 1, "it expires once the limits are full")
	})
	t.Run("is read", func(t *testing.T) {
		groups := at(t, server, -70*time.Minute) + ":9," + at(t, server, -40*time.Minute) + ":2," + at(t, server, -time.Minute) + ":1,"
		require.NoError(t, server.Client.HSet(ctx, key, "rate", at(t, server, 150*time.Minute), "window:3600000000", groups).Err())
		assertBooks(t, s, byRate(5, 9), 2, 30*time.Minute)
		assertBooks(t, s, byWindow(4, 9), 1, 20*time.Minute)
	})
}

func TestDamagedValueIsStartedAfresh(t *testing.T) {
	server := redistest.Start(t)
	s, ctx, b := open(t, server.URL), t.Context(), byWindow(2, 5)
	b.Rate, b.Burst = hourly, 2
	now, far := at(t, server, 0), at(t, server, 1000*time.Hour)
	damage := [][]any{{"set", key, "text"}, {"rpush", key, "a"}}
	for _, value := range []string{"", "nan", "inf", "-5", "1e400", "\x00\xff", far, far + far + far, far + ":1,", now + ":2,x", now + ":2,1:1,", now + ":99999999999,"} {
		damage = append(damage, []any{"hset", key, "rate", value, "window:3600000000", value})
	}
	for _, command := range damage {
		require.NoError(t, server.Client.Del(ctx, key).Err())
		require.NoError(t, server.Client.Do(ctx, command...).Err())
		assertBooks(t, s, b, 2, time.Hour)
		assertBooks(t, s, b, 0, time.Hour)
		assert.Positive(t, server.Client.PTTL(ctx, key).Val(), command)
	}
}

func TestExtremeLimitsDoNotWrap(t *testing.T) {
	s := open(t, redistest.Start(t).URL)
	for i, b := range []limiter.Booking{
		{Rate: math.SmallestNonzeroFloat64, Burst: 2, Count: 3},
		{Rate: math.MaxFloat64, Burst: math.MaxInt32, Count: 2},
		{Rate: 3, Burst: math.MaxInt, Count: 2},
		{Burst: 1, Windows: []limiter.Window{{Count: 2, Per: math.MaxInt64}}, Count: 3},
		{Burst: 1, Windows: []limiter.Window{{Count: math.MaxInt, Per: time.Millisecond}}, Count: 2},
	} {
		b.Host = strconv.Itoa(i)
		turns, next, err := s.Book(t.Context(), b)
		require.NoError(t, err)
		assert.Equal(t, []time.Duration{0, 0}, turns, i)
		assert.Equal(t, b.Count == 3, next > time.Hour, i)
	}
}

func TestBookingIsOneRoundTripAndSurvivesAScriptFlush(t *testing.T) {
	server := redistest.Start(t)
	s := open(t, server.URL)
	before := server.Scripts()
	assertBooks(t, s, byRate(5, 2), 2, 0)
	after := server.Scripts()
	assert.Equal(t, before+1, after)

	require.NoError(t, server.Client.ScriptFlush(t.Context()).Err())
	assertBooks(t, s, byRate(5, 9), 3, time.Hour)
}

func TestRootPackageLinksNoRedis(t *testing.T) {
	for pkg, want := range map[string]bool{"../..": false, ".": true} {
		deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", pkg).Output()
		require.NoError(t, err)
		assert.Equal(t, want, strings.Contains(string(deps), "redis"), pkg)
	}
}

func TestDocumentedPermissionsAreEnough(t *testing.T) {
	server := redistest.Start(t, strings.Fields("--user fleet on >pw ~resilienthttp:* +eval +evalsha +time +hmget +hset +pttl +pexpire +del")...)
	require.NoError(t, server.Client.Set(t.Context(), key, "damaged", 0).Err())
	assertBooks(t, open(t, "redis://fleet:pw@"+server.Addr), byRate(1, 1), 1, time.Hour)
}
