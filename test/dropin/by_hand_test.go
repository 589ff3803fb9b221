package dropin_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/retry"
	"github.com/resilienthttp/resilienthttp/timeout"
	"github.com/resilienthttp/resilienthttp/transport"
)

// stackByHand returns the named decorators over rt, of which the first is outermost.
func stackByHand(rt http.RoundTripper, layers []string, p resilienthttp.Policy) http.RoundTripper {
	decorators := map[string]wrapper{
		"timeout":  decorator(timeout.New, p.Timeout),
		"breaker":  decorator(breaker.New, p.Breaker),
		"limiter":  decorator(limiter.New, p.Limiter),
		"bulkhead": decorator(bulkhead.New, p.Bulkhead),
		"retry":    decorator(retry.New, p.Retry),
	}
	for _, layer := range slices.Backward(layers) {
		rt = decorators[layer](rt)
	}
	return rt
}

// stackByNew returns a client that has only the named layers.
func stackByNew(rt http.RoundTripper, layers []string, p resilienthttp.Policy) http.RoundTripper {
	p.Timeout.Disabled = !slices.Contains(layers, "timeout")
	p.Breaker.Disabled = !slices.Contains(layers, "breaker")
	p.Limiter.Disabled = !slices.Contains(layers, "limiter")
	p.Bulkhead.Disabled = !slices.Contains(layers, "bulkhead")
	p.Retry.Disabled = !slices.Contains(layers, "retry")
	return resilienthttp.New(rt, resilienthttp.WithDefault(func(own *resilienthttp.Policy) { *own = p }))
}

// ending names what a caller got, and after how many whole seconds.
func ending(got stub.Result) string {
	what := fmt.Sprint(got.Status)
	if cut, ok := errors.AsType[*transport.TimeoutError](got.Err); ok {
		what = cut.Field
	} else if refusal, ok := errors.AsType[*transport.RejectedError](got.Err); ok {
		what = refusal.Err.Error()
	} else if got.Err != nil {
		what = got.Err.Error()
	}
	return fmt.Sprint(what, " after ", got.Took.Truncate(time.Second))
}

func TestDecoratorsStackedByHandGiveTheOutcomesOfNew(t *testing.T) {
	type policy = resilienthttp.Policy
	const s, all = time.Second, "timeout breaker limiter bulkhead retry"
	answers, fails := stub.Status(200), stub.Status(503)
	stalls := stub.Stream(func(ctx context.Context, _ io.Writer) { <-ctx.Done() })
	for name, tc := range map[string]struct {
		layers   string
		edit     func(*policy)
		script   []stub.Func
		calls    int
		gap      time.Duration // between the starts of two calls
		patience time.Duration
		last     string // the ending of the last call
	}{
		"a host that hangs opens the breaker": {
			layers: "timeout breaker", edit: func(p *policy) { p.Timeout.Total = s },
			script: []stub.Func{stub.Hang()}, calls: 6, gap: s + time.Millisecond, last: "breaker: circuit is open after 0s",
		},
		"a host that hangs opens a classic breaker": {
			layers: all, edit: func(p *policy) { p.Timeout.Total, p.Breaker.Failures, p.Breaker.Cooldown = s, 2, time.Minute },
			script: []stub.Func{stub.Hang()}, calls: 3, gap: 2 * s, last: "breaker: circuit is open after 0s",
		},
		"bodies that stall open the breaker": {
			layers: "timeout breaker", edit: func(p *policy) { p.Timeout.BodyIdle, p.Breaker.Failures, p.Breaker.Cooldown = s, 2, time.Minute },
			script: []stub.Func{stalls}, calls: 3, gap: 2 * s, last: "breaker: circuit is open after 0s",
		},
		"a wait for the breaker that cannot end in time is not begun": {
			layers: "timeout breaker",
			edit: func(p *policy) {
				p.Timeout.Total, p.Breaker.Failures, p.Breaker.Cooldown, p.Breaker.MaxWait = 2*s, 1, 10*s, time.Minute
			},
			script: []stub.Func{fails}, calls: 2, gap: s, last: "breaker: circuit is open after 0s",
		},
		"a turn at the rate limit that comes too late is refused at once": {
			layers: "timeout limiter", edit: func(p *policy) { p.Timeout.Total, p.Limiter.Rate, p.Limiter.MaxWait = 2*s, 0.1, time.Minute },
			script: []stub.Func{answers}, calls: 2, gap: s, last: limiter.ErrLimited.Error() + " after 0s",
		},
		"the wait for a slot is no part of an attempt": {
			layers: "timeout bulkhead", edit: func(p *policy) { p.Timeout.Attempt, p.Bulkhead.MaxConcurrent = 4*s, 1 },
			script: []stub.Func{stub.After(3*s, answers)}, calls: 2, gap: s, last: "200 after 5s",
		},
		"an attempt that hangs is retried": {
			layers: "timeout retry", edit: func(p *policy) { p.Timeout.Attempt = s },
			script: []stub.Func{stub.Hang(), answers}, calls: 1, last: "200 after 1s",
		},
		"a Retry-After beyond the time limit is not waited for": {
			layers: "timeout retry", edit: func(p *policy) { p.Timeout.Total = 2 * s },
			script: []stub.Func{stub.Status(503, "Retry-After", "3")}, calls: 1, last: "503 after 0s",
		},
		"retries keep to the rate": {
			layers: all, edit: func(p *policy) { p.Limiter.Rate, p.Limiter.MaxWait = 0.5, time.Minute },
			script: []stub.Func{fails, answers}, calls: 1, last: "200 after 2s",
		},
		"retries stop when the breaker opens": {
			layers: "breaker retry", edit: func(p *policy) { p.Breaker.Failures, p.Breaker.Cooldown = 1, time.Minute },
			script: []stub.Func{stub.After(5*s, fails), fails}, calls: 2, gap: s, last: "503 after 0s",
		},
		"a patient call waits at the breaker between its attempts": {
			layers: all, edit: func(p *policy) { p.Breaker.Failures, p.Breaker.Cooldown = 1, 10*s },
			script: []stub.Func{fails, fails, answers}, calls: 1, patience: time.Minute, last: "200 after 20s",
		},
	} {
		t.Run(name, func(t *testing.T) {
			play := func(build func(http.RoundTripper, []string, policy) http.RoundTripper) (endings []string, requests int) {
				synctest.Test(t, func(t *testing.T) {
					p, host := resilienthttp.New(nil).Policies()[""], stub.NewHost(tc.script...)
					tc.edit(&p)
					rt := build(host, strings.Fields(tc.layers), p)
					for _, got := range stub.Paced(tc.calls, tc.gap, func(int) stub.Result {
						return stub.Get(resilienthttp.WithPatience(t.Context(), tc.patience), rt, stub.URL)
					}) {
						endings = append(endings, ending(got))
					}
					requests = host.Count()
				})
				return endings, requests
			}
			want, wantRequests := play(stackByNew)
			assert.Equal(t, tc.last, want[tc.calls-1])
			got, requests := play(stackByHand)
			assert.Equal(t, want, got)
			assert.Equal(t, wantRequests, requests, "requests at the host")
		})
	}
}

func TestHangOpensABreakerThatAWrapperSeparatesFromTheTimeout(t *testing.T) {
	for limit, want := range map[time.Duration]transport.BreakerState{
		time.Second:      transport.BreakerOpen,
		time.Millisecond: transport.BreakerClosed, // too short to judge the host by
	} {
		synctest.Test(t, func(t *testing.T) {
			guard := breaker.New(stub.Hang(), func(c *breaker.Config) { c.Failures = 1 })
			got := stub.Get(resilienthttp.WithTotalTimeout(t.Context(), limit), timeout.New(stub.Func(guard.RoundTrip)), stub.URL)
			assert.ErrorAs(t, got.Err, new(*transport.TimeoutError))
			state, _ := guard.State()
			assert.Equal(t, want, state, limit)
		})
	}
}

// An errgroup cancels its other calls with the first error as the cause.
func TestCancellationBecauseAnotherCallTimedOutIsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guard := breaker.New(stub.Hang(), func(c *breaker.Config) { c.Failures = 1 })
		ctx, cancel := context.WithCancelCause(t.Context())
		go func() { cancel(stub.Get(t.Context(), timeout.New(stub.Hang()), stub.URL).Err) }()
		stub.Get(ctx, guard, stub.URL)
		state, _ := guard.State()
		assert.Equal(t, transport.BreakerClosed, state)
	})
}

func TestDecoratorUnderSeveralStacksServesEachByItsOwnLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := retry.New(stub.After(2*time.Second, stub.Status(200)))
		hasty := timeout.New(shared, func(c *timeout.Config) { c.Total = time.Second })
		relaxed := timeout.New(breaker.New(shared))
		assert.Equal(t, "Timeout.Total after 1s", ending(stub.Get(t.Context(), hasty, stub.URL)))
		assert.Equal(t, "200 after 2s", ending(stub.Get(t.Context(), relaxed, stub.URL)))
		assert.Equal(t, "200 after 2s", ending(stub.Get(t.Context(), shared, stub.URL)))
	})
}

func TestUsersTypeThatEmbedsADecoratorIsNotBypassed(t *testing.T) {
	own := &countingRetry{Transport: retry.New(stub.Status(200))}
	stub.Get(t.Context(), timeout.New(own), stub.URL)
	assert.Equal(t, 1, own.calls)
}

type countingRetry struct {
	*retry.Transport
	calls int
}

func (c *countingRetry) RoundTrip(req *http.Request) (*http.Response, error) {
	c.calls++
	return c.Transport.RoundTrip(req)
}

func TestDecoratorsTakeAClassifier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		teapotsFail := func(resp *http.Response, err error) transport.Class {
			if err == nil && resp.StatusCode == http.StatusTeapot {
				return transport.Transient
			}
			return transport.Classify(resp, err)
		}
		host := stub.NewHost(stub.Status(http.StatusTeapot))
		guard := breaker.New(retry.New(transport.WithClassifier(host, teapotsFail)), func(c *breaker.Config) { c.Failures = 1 })
		assert.Equal(t, http.StatusTeapot, stub.Get(t.Context(), guard, stub.URL).Status)
		assert.Equal(t, 3, host.Count())
		assert.ErrorIs(t, stub.Get(t.Context(), guard, stub.URL).Err, breaker.ErrOpen)
	})
}

func TestDecoratorsInAnotherOrderKeepTheirOwnMeaning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		eachAttempt := timeout.New(stub.NewHost(stub.Hang(), stub.Status(200)), func(c *timeout.Config) { c.Total = time.Second })
		assert.Equal(t, "200 after 1s", ending(stub.Get(t.Context(), retry.New(eachAttempt), stub.URL)))
	})
}
