package dropin_test

import (
	"context"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/retry"
)

// firstBackoff is the longest delay before a first retry.
const firstBackoff = 50 * time.Millisecond

func TestRetryAfterThatIsTooLongReturnsTheResponseAtOnce(t *testing.T) {
	for name, row := range map[string]struct {
		value string
		left  time.Duration
	}{
		"a day":                    {"86400", time.Hour},
		"10 s with 1 s left":       {"10", time.Second},
		"just over the limit":      {"10.5", time.Hour},
		"more than a Duration":     {"9223372037", time.Hour},
		"more than an int64":       {"18446744073709551617", time.Hour},
		"more than a float64":      {strings.Repeat("9", 400), time.Hour},
		"a date at the end of all": {"Fri, 31 Dec 9999 23:59:59 GMT", time.Hour},
	} {
		bubble(t, name, func(t *testing.T) {
			host := stub.NewHost(stub.Reply(429, "later", "Retry-After", row.value), stub.Status(200))
			got := stub.GetWithin(row.left, resilienthttp.New(host), stub.URL)
			assertAnswer(t, got, 429, "later")
			assert.Zero(t, got.Took)
		})
	}
}

func TestRetryAfterWaitsWhatTheServerMeant(t *testing.T) {
	const two = 2 * time.Second
	waits := func(t *testing.T, want time.Duration, header ...string) {
		t.Helper()
		got := get(t, resilienthttp.New(stub.NewHost(stub.Status(503, header...), stub.Reply(200, "ok"))), stub.URL)
		assertAnswer(t, got, 200, "ok")
		assert.True(t, want <= got.Took && got.Took <= want+firstBackoff, "waited %v for %q", got.Took, header)
	}
	for value, want := range map[string]time.Duration{
		"2": two, "2.0": two, " 2 ": two, "02": two, "0.5": time.Second / 2,
		"0": 0, "-1": 0, "": 0, "soon": 0, "NaN": 0, "Inf": 0, "0x10": 0, "1.2.3": 0, "Thu, 01 Jan 1970 00:00:00 GMT": 0,
	} {
		bubble(t, "as "+value, func(t *testing.T) { waits(t, want, "Retry-After", value) })
	}
	bubble(t, "in milliseconds", func(t *testing.T) { waits(t, two, "Retry-After-Ms", "2000", "Retry-After", "5") })
	bubble(t, "given twice", func(t *testing.T) { waits(t, two, "Retry-After", "2", "Retry-After", "2") })
	bubble(t, "given twice and joined by a proxy", func(t *testing.T) { waits(t, two, "Retry-After", "2, 2") })

	for name, layout := range map[string]string{
		"the usual form": http.TimeFormat, "RFC 850": "Monday, 02-Jan-06 15:04:05 GMT", "asctime": time.ANSIC,
		"UTC for GMT": time.RFC1123, "a numeric zone": time.RFC1123Z, "RFC 3339": time.RFC3339,
	} {
		bubble(t, "a date in "+name, func(t *testing.T) {
			for _, skew := range []time.Duration{-time.Hour, 0, time.Hour} {
				clock := time.Now().UTC().Add(skew)
				date := clock.Add(two).Format(layout)
				waits(t, two, "Retry-After", date, "Date", clock.Format(http.TimeFormat))
				waits(t, two, "Retry-After", strings.ToLower(date), "Date", clock.Format(layout))
			}
		})
	}
}

func TestDelayStaysWithinItsCapAtAnyAttempt(t *testing.T) {
	const attempts, limit = 1001, time.Minute // long enough to earn each retry
	for _, base := range []time.Duration{50 * time.Millisecond, 1<<33 + 1, 24 * time.Hour} {
		bubble(t, "from "+base.String(), func(t *testing.T) {
			host := stub.NewHost(stub.Status(503))
			get(t, retry.New(host, func(c *retry.Config) { c.MaxAttempts, c.BaseDelay, c.MaxDelay = attempts, base, limit }), stub.URL)

			seen := host.Seen()
			require.Len(t, seen, attempts)
			for i := 1; i < attempts; i++ {
				delay := seen[i].At.Sub(seen[i-1].At)
				require.LessOrEqual(t, delay, limit, "attempt %d", i)
				require.True(t, i < 35 || delay > 0, "attempt %d came at once, so the delay wrapped", i)
			}
		})
	}
}

func TestHugeLimitDoesNotWrapToAnInstantTimeout(t *testing.T) {
	const never = time.Duration(math.MaxInt64)
	for name, with := range map[string]func(context.Context, time.Duration) context.Context{
		"Total":    resilienthttp.WithTotalTimeout,
		"Attempt":  resilienthttp.WithAttemptTimeout,
		"BodyIdle": resilienthttp.WithBodyIdleTimeout,
		"a deadline": func(ctx context.Context, d time.Duration) context.Context {
			ctx, cancel := context.WithDeadline(ctx, time.Now().Add(d).Add(d))
			context.AfterFunc(ctx, cancel)
			return ctx
		},
	} {
		bubble(t, name, func(t *testing.T) {
			slow := flushed(after(time.Second, reply(200, "o")), after(time.Second, write("k")))
			s := serve(t, http1, reply(429, "busy"), slow)
			rt := tuned(s.base(), func(p *policy) { p.Limiter.Rate, p.Retry.MaxAttempts = 1, math.MaxInt })
			large := strings.Repeat("x", 100_000)
			assertAnswer(t, stub.Do(rt, stub.Request(with(t.Context(), never), http.MethodPut, s.url, large)), 200, "ok")
		})
	}
}

func TestNoCallWaitsPastItsTotal(t *testing.T) {
	for name, edit := range map[string]func(*policy){
		"by default":           nil,
		"behind one slot":      func(p *policy) { p.Bulkhead.MaxConcurrent = 1 },
		"behind a rate":        func(p *policy) { p.Limiter.Rate = 1 },
		"with endless retries": func(p *policy) { p.Retry.MaxAttempts, p.Timeout.Attempt = math.MaxInt, time.Second },
	} {
		bubble(t, name, func(t *testing.T) {
			rt := tuned(stub.Hang(), edit)
			var took []time.Duration
			for _, got := range stub.Together(200, func(int) stub.Result { return get(t, rt, stub.URL) }) {
				require.Error(t, got.Err)
				took = append(took, got.Took)
			}
			slices.Sort(took)
			assert.LessOrEqual(t, took[198], 30*time.Second)
			assert.LessOrEqual(t, took[199], 2*time.Minute, "a cut earns one call a longer limit")
		})
	}
}
