package resilienthttp_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/retry"
	"github.com/resilienthttp/resilienthttp/transport"
)

// explained makes a GET, and returns the lines of its explanation without their times.
func explained(ctx context.Context, rt http.RoundTripper, url string) []string {
	ctx, why := resilienthttp.Explain(ctx)
	stub.Get(ctx, rt, url)
	var lines []string
	for _, step := range why.Calls()[0].Steps {
		lines = append(lines, step.String())
	}
	return lines
}

func withPolicy(next http.RoundTripper, edit func(*policy), opts ...resilienthttp.Option) *resilienthttp.Transport {
	return resilienthttp.New(next, append(opts, resilienthttp.WithDefault(edit))...)
}

func ExampleExplain() {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	client := resilienthttp.NewClient()

	ctx, why := resilienthttp.Explain(context.Background())
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
	if resp, err := client.Do(req); err == nil {
		resp.Body.Close()
	}
	log.Print(why)

	for _, step := range why.Calls()[0].Steps {
		fmt.Println(step.Kind, step.Status)
	}
	// Output:
	// attempt 404
	// call 404
}

func TestExplainShowsRetriesBehindAStaleAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Reply(200, "x", "Cache-Control", "public, max-age=60"), stub.After(5*time.Millisecond, stub.Status(503, "Retry-After", "1")))
		rt := withPolicy(host, func(p *policy) { p.Retry.BaseDelay, p.Retry.MaxDelay = 1, 1 })
		stub.Get(t.Context(), rt, stub.URL+"?token=secret")

		ctx, why := resilienthttp.Explain(t.Context())
		req := stub.Request(ctx, "GET", stub.URL+"?token=secret", "")
		assert.Same(t, req, stub.Do(rt, req).Resp.Request)
		assert.Equal(t, `GET "api.test"
   0.005s  attempt 1: 503 after 5ms
   1.005s  waited 1s before a retry
   1.010s  attempt 2: 503 after 5ms
   2.010s  waited 1s before a retry
   2.015s  attempt 3: 503 after 5ms
   2.015s  no retry: all attempts are used
   2.015s  stale 200 after 2s
`, why.String())
	})
}

func TestExplainNamesTheRuleAndItsFigures(t *testing.T) {
	slow := stub.After(time.Second, stub.Status(200))
	for name, tc := range map[string]struct {
		edit   func(*policy)
		host   stub.Func
		before int // calls made a second apart, the last of which is still in flight
		want   []string
	}{
		"an outage": {func(p *policy) { p.Retry.Disabled = true }, stub.Status(503), 5,
			[]string{"refused: breaker open (5 failures and no success in 4s)", "refused after 0s (5 failures and no success in 4s)"}},
		"a classic breaker": {func(p *policy) {
			p.Breaker.Failures, p.Breaker.Cooldown, p.Breaker.MaxWait = 1, 2*time.Second, time.Minute
		}, stub.Fail(io.ErrClosedPipe), 1, []string{
			"waited 2s for the breaker (1 failure in a row)", "breaker went from open to half_open (1 failure in a row)", "attempt 1: connection error after 0s",
			"breaker went from half_open to open (a probe failed)", "error after 2s"}},
		"a slot": {func(p *policy) { p.Bulkhead.MaxConcurrent = 1 }, slow, 1,
			[]string{"waited 1s for a slot (Bulkhead.MaxConcurrent is 1)", "attempt 1: 200 after 1s", "200 after 2s"}},
		"no queue": {func(p *policy) { p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 1, 0 }, slow, 1,
			[]string{"refused: bulkhead full (Bulkhead.MaxConcurrent is 1)", "refused after 0s (Bulkhead.MaxConcurrent is 1)"}},
		"a rate": {func(p *policy) { p.Limiter.Rate = 0.5 }, slow, 1,
			[]string{"waited 2s for the rate limit", "attempt 1: 200 after 1s", "200 after 3s"}},
		"a rate with no wait": {func(p *policy) { p.Limiter.Rate, p.Limiter.MaxWait = 0.5, 0 }, slow, 1, []string{
			"refused: rate limited (its turn would come in 2s, past Limiter.MaxWait)", "refused after 0s (its turn would come in 2s, past Limiter.MaxWait)"}},
		"a time limit": {func(p *policy) { p.Timeout.Total = 3 * time.Second }, stub.Hang(), 0,
			[]string{"attempt 1: timeout after 3s (Timeout.Total is 3s)", "no retry: no time is left", "timeout after 3s (Timeout.Total is 3s)"}},
		"an endpoint": {func(p *policy) { p.Balance.Endpoints = []string{"http://127.0.0.1:8080"} }, slow, 0,
			[]string{`attempt 1 to "http://127.0.0.1:8080": 200 after 1s`, "200 after 1s"}},
		"another's request": {func(p *policy) { p.Coalesce.Enabled = true }, stub.After(time.Second, stub.Status(200, "Cache-Control", "public")), 1,
			[]string{"waited 1s for a shared request", "coalesced: shared", "200 after 1s"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rt := withPolicy(tc.host, tc.edit)
				for i := range tc.before {
					time.Sleep(time.Duration(min(i, 1)) * time.Second)
					go stub.Get(t.Context(), rt, stub.URL)
					synctest.Wait()
				}
				assert.Equal(t, tc.want, explained(t.Context(), rt, stub.URL))
			})
		})
	}
}

func TestExplainShowsAHedgeUnderALoneDecorator(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Status(200))
		rt := retry.New(host, func(c *retry.Config) { c.Hedge = retry.HedgeConfig{Enabled: true, Delay: 10 * time.Second} })
		for range 20 { // which earn a hedge
			stub.Get(t.Context(), rt, stub.URL)
		}
		host.Play(stub.Hang(), stub.Status(200))
		assert.Equal(t, []string{
			"attempt 2: 200 after 0s", "attempt 1: superseded after 10s", "hedge: won", "200 after 10s",
		}, explained(t.Context(), rt, stub.URL))
	})
}

func TestExplanationIsBoundedAndKeepsCallsApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := withPolicy(stub.Status(503), func(p *policy) { p.Breaker.Disabled, p.Retry.MaxAttempts = true, 40 })
		outer, all := resilienthttp.Explain(t.Context())
		ctx, why := resilienthttp.Explain(outer)
		stub.Together(100, func(i int) stub.Result { return stub.Get(ctx, rt, fmt.Sprintf("https://h%d.test/", i)) })

		require.Len(t, why.Calls(), 32)
		assert.Len(t, all.Calls(), 32, "an outer explanation sees them too")
		for _, call := range why.Calls() {
			require.Len(t, call.Steps, 48)
			assert.Equal(t, 1, call.Steps[0].Attempt)
			assert.Equal(t, transport.KindCall, call.Steps[47].Kind)
			assert.Equal(t, 1, strings.Count(call.String(), fmt.Sprint(call.Omitted, " more steps")))
			call.Omitted = 0
			assert.NotContains(t, call.String(), "more steps")
			assert.False(t, slices.ContainsFunc(call.Steps, func(s resilienthttp.Step) bool { return s.Host != call.Host }))
		}
	})
}

type traceKey struct{}

// traceHandler is a log handler that adds the trace of a line's context to it.
type traceHandler struct{ slog.Handler }

func (h traceHandler) Handle(ctx context.Context, r slog.Record) error {
	r.Add("trace", ctx.Value(traceKey{}))
	return h.Handler.Handle(ctx, r)
}

func TestLogLinesJoinTheTraceAndNameTheRule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		events := new(stub.Events)
		logger := slog.New(traceHandler{slog.NewTextHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug})})
		rt := withPolicy(stub.Hang(), func(p *policy) { p.Breaker.Failures, p.Timeout.Total = 1, 2*time.Second },
			resilienthttp.WithLogger(logger), resilienthttp.WithObserver(events))
		ctx, _ := resilienthttp.Explain(context.WithValue(t.Context(), traceKey{}, "t1"))
		stub.Get(ctx, rt, stub.URL)
		assert.ErrorContains(t, stub.Get(ctx, rt, stub.URL).Err, "(1 failure in a row)")

		for _, line := range []string{
			`to=open rule=Breaker.Failures why="1 failure in a row" trace=t1`,
			`after=2s rule=Timeout.Total why="Timeout.Total is 2s" trace=t1`,
			`reason=breaker_open rule=Breaker.Failures why="1 failure in a row" trace=t1`,
		} {
			assert.Contains(t, out.String(), line)
		}
		assert.Empty(t, events.Of(transport.KindAttempt), "a plain observer is not told of attempts")
	})
}
