package resilienthttp_test

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestEventsOfARetryIntoAStaleAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(func(p *policy) {
			p.Retry.BaseDelay, p.Retry.MaxAttempts, p.Breaker.Failures, p.Timeout.Attempt = 0, 4, 1, 10*s
		},
			ok, stub.Status(429), stub.Reset(), stub.Hang(), unavailable)
		r.get()
		r.get()

		want := []transport.Event{
			{Kind: transport.KindCall, Status: 200, Outcome: transport.OutcomeFresh, Attempt: 1},
			{Kind: transport.KindRetry, Status: 429, Reason: transport.ReasonThrottled, Attempt: 1},
			{Kind: transport.KindRetry, Reason: transport.ReasonConnection, Attempt: 2},
			{Kind: transport.KindRetry, Reason: transport.ReasonTimeout, Attempt: 3},
			{Kind: transport.KindRetryWithheld, Status: 503, Reason: transport.ReasonAttempts, Attempt: 4},
			{Kind: transport.KindBreaker, From: transport.BreakerClosed, To: transport.BreakerOpen, Rule: transport.Rule{Name: transport.RuleFailures, Count: 1}},
			{Kind: transport.KindCall, Status: 200, Outcome: transport.OutcomeStale, Attempt: 4, Duration: 10 * s},
		}
		for i := range want {
			want[i].Host, want[i].Method = "api.test", "GET"
		}
		assert.Equal(t, want, r.events.Of(""))
	})
}

func TestOutcomes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(func(p *policy) { p.Retry.Disabled, p.Fallback.Respond = true, fallback.DropWrites() },
			unavailable, unavailable, stub.Fail(io.ErrNoProgress), stub.Hang())
		r.get()
		r.post()
		r.get()
		stub.GetWithin(ms, r, stub.URL)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(ms, cancel)
		stub.Get(ctx, r, stub.URL)
		r.SetLevel(degrade.Maintenance)
		r.get()

		var got []transport.Outcome
		for _, e := range r.events.Of(transport.KindCall) {
			got = append(got, e.Outcome)
		}
		assert.Equal(t, []transport.Outcome{"fresh", "fallback", "error", "timeout", "canceled", "refused"}, got)
	})
}

func TestAnEventSaysWhyAnAnswerWasNotStored(t *testing.T) {
	r := newRig(nil, stub.Status(200, "Cache-Control", "no-store"), stub.Status(200, "Content-Type", "text/event-stream"),
		stub.Reply(200, strings.Repeat("x", 2<<20)), ok)
	for _, path := range []string{"/a", "/b", "/c", "/healthz", "/stored"} {
		stub.Get(t.Context(), r, stub.URL+path)
	}
	resp, _ := r.RoundTrip(stub.Request(t.Context(), "GET", stub.URL, ""))
	resp.Body.Close()
	assert.Equal(t, []transport.Reason{"forbidden", "stream", "too_large", "health_check", "incomplete"}, r.events.Reasons(transport.KindNotStored))
}

func TestLogger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		rt := resilienthttp.New(stub.NewHost(unavailable, unavailable, ok),
			resilienthttp.WithLogger(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))),
			resilienthttp.WithDefault(func(p *policy) { p.Retry.MaxAttempts, p.Retry.BaseDelay, p.Breaker.Failures = 2, 0, 1 }))
		stub.Get(t.Context(), rt, stub.URL)
		time.Sleep(s)
		stub.Get(t.Context(), rt, stub.URL)

		var got []string
		for line := range strings.Lines(log.String()) {
			_, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
			got = append(got, rest)
		}
		assert.Equal(t, []string{
			`level=DEBUG msg="resilienthttp: retried" host=api.test method=GET attempt=1 status=503 reason=status delay=0s`,
			`level=DEBUG msg="resilienthttp: retry withheld" host=api.test method=GET attempt=2 status=503 reason=attempts`,
			`level=WARN msg="resilienthttp: breaker changed state" host=api.test from=closed to=open rule=Breaker.Failures why="1 failure in a row"`,
			`level=DEBUG msg="resilienthttp: breaker changed state" host=api.test from=open to=half_open rule=Breaker.Failures why="1 failure in a row"`,
			`level=INFO msg="resilienthttp: breaker changed state" host=api.test from=half_open to=closed rule=recovered why="the host answers again"`,
		}, got)
	})
}

func TestLoggerWarnsOfAFailureAndReportsItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		mended := time.Now().Add(s)
		store := storeFunc(func(b limiter.Booking) ([]time.Duration, time.Duration, error) {
			if time.Now().Before(mended) {
				return nil, 0, assert.AnError
			}
			return make([]time.Duration, b.Count), 0, nil
		})
		rt := resilienthttp.New(stub.NewHost(unavailable, ok), resilienthttp.WithLogger(nil), resilienthttp.WithLogger(slog.New(slog.NewTextHandler(&log, nil))),
			onHost(func(p *policy) {
				p.Balance.Endpoints, p.Limiter.Rate, p.Limiter.Fleet.Store = []string{"http://a.test", "http://b.test"}, 100, store
			}))
		for range 30 {
			getPath(rt, "/")
			time.Sleep(s)
		}
		synctest.Wait()
		for _, want := range []string{
			`WARN msg="resilienthttp: fleet store is failing"`, `INFO msg="resilienthttp: fleet store works again"`,
			`WARN msg="resilienthttp: endpoint rests"`, `INFO msg="resilienthttp: endpoint works again"`,
		} {
			assert.Contains(t, log.String(), want)
		}
	})
}

func TestADeadHostLogsAFewLinesAMinute(t *testing.T) {
	for name, edit := range map[string]func(*policy){
		"by default":   nil,
		"with tenants": func(p *policy) { p.Partition = func(r *http.Request) string { return r.URL.Path } },
		"with replicas": func(p *policy) {
			p.Balance.Endpoints = []string{"http://a", "http://b", "http://c", "http://d", "http://e", "http://f"}
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var log strings.Builder
			rt := resilienthttp.New(stub.Reset(), onHost(edit), resilienthttp.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
			for i, end := 0, time.Now().Add(time.Minute); time.Now().Before(end); i++ {
				getPath(rt, "/"+strconv.Itoa(i%20))
				time.Sleep(10 * ms)
			}
			assert.Contains(t, log.String(), "from=closed to=open", name)
			assert.LessOrEqual(t, strings.Count(log.String(), "\n"), 7, name)
		})
	}
}

func TestAChangeThatRepeatsIsLoggedAgainInTheNextMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		rt := resilienthttp.New(unavailable, resilienthttp.WithLogger(slog.New(slog.NewTextHandler(&log, nil))), onHost(func(p *policy) {
			p.Retry.Disabled, p.Breaker.Failures, p.Partition = true, 1, func(r *http.Request) string { return r.URL.Path }
		}))
		for i := range 20 {
			getPath(rt, "/"+strconv.Itoa(i))
			time.Sleep(6 * s)
		}
		assert.Equal(t, 6, strings.Count(log.String(), "level=WARN"))
		assert.Equal(t, 2, strings.Count(log.String(), `repeats="at Debug`))
	})
}

// watcher keeps the means to read a client's status.
type watcher struct {
	stub.Events
	read func() (transport.Status, bool)
}

func (w *watcher) Watch(read func() (transport.Status, bool)) { w.read = read }

func TestStatusListsEachNamedHostAndFeatureOnce(t *testing.T) {
	w := new(watcher)
	rt := resilienthttp.New(ok, resilienthttp.WithObserver(w), onRoute("/a", func(p *policy) { p.Balance.Spread = true }))
	status, _ := w.read()
	runtime.KeepAlive(rt)
	assert.Equal(t, []string{"api.test"}, status.Named)
	assert.ElementsMatch(t, []transport.Kind{
		transport.KindRetry, transport.KindResume, transport.KindBreaker, transport.KindNotStored, transport.KindEndpoint,
	}, status.Features)
}
