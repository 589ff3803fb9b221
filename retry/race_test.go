package retry_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/retry"
	"github.com/resilienthttp/resilienthttp/transport"
)

// unrescuable returns a read whose second request is not sent, since GetBody fails once.
func unrescuable(ctx context.Context) *http.Request {
	req := stub.Request(ctx, "GET", stub.URL, "query")
	getBody, failed := req.GetBody, new(atomic.Bool)
	req.GetBody = func() (io.ReadCloser, error) {
		if !failed.Swap(true) {
			return nil, errors.New("busy")
		}
		return getBody()
	}
	return req
}

func TestRetryAfterARescue(t *testing.T) {
	// The rescue is due after 10 s. Only a retry that fails over may ignore the Retry-After.
	first := stub.After(11*s, stub.Status(503, "Retry-After", "5"))
	for name, tc := range map[string]struct {
		endpoints int
		sent      bool
		took      time.Duration
	}{
		"waits if the two have tried every endpoint": {2, true, 17 * s},
		"fails over to a third endpoint":             {3, true, 12 * s},
		"fails over if the rescue was not sent":      {2, false, 11 * s},
		"waits if there is nowhere else to go":       {0, false, 16 * s},
	} {
		inBubble(t, name, func(t *testing.T) {
			host, req, most := stub.NewHost(first, ok), unrescuable(t.Context()), 2
			if tc.sent {
				host.Play(first, stub.After(2*s, unavailable), ok)
				req, most = stub.Request(t.Context(), "GET", stub.URL, ""), 3
			}
			rt, events := client(host, func(p *policy) {
				p.Balance.Endpoints, p.Retry.MaxAttempts, p.Timeout.Disabled = endpoints[:tc.endpoints], most, true
			})
			got := stub.Do(rt, req)
			assert.Equal(t, 200, got.Status)
			assert.Equal(t, tc.took, got.Took)
			assert.Len(t, events.Of(transport.KindRetry), most-1, "only what was sent is reported")
		})
	}
}

func TestCallMayHaveArrivedIfAnyRequestMay(t *testing.T) {
	for name, tc := range map[string]struct {
		script script
		want   bool
	}{
		"none":             {script{refused(0)}, false},
		"before a retry":   {script{stub.Reset(), refused(0)}, true},
		"before a rescue":  {script{stub.After(11*s, stub.Reset()), refused(0)}, true},
		"the rescue alone": {script{stub.After(11*s, refused(0)), stub.Reset()}, true},
	} {
		inBubble(t, name, func(t *testing.T) {
			var got []bool
			rt, _ := client(stub.NewHost(tc.script...), func(p *policy) {
				p.Retry.MaxAttempts, p.Fallback.Respond = 2, func(_ *http.Request, cause fallback.Cause) *http.Response {
					got = append(got, cause.MayHaveArrived)
					return nil
				}
			})
			stub.Do(rt, resilienthttp.SafeToRepeat(stub.Request(t.Context(), "POST", stub.URL, "query")))
			assert.Equal(t, []bool{tc.want}, got)
		})
	}
}

func TestRescueComesLater(t *testing.T) {
	inBubble(t, "if the host has slowed down meanwhile", func(t *testing.T) {
		rt, host := warmed(10 * ms)
		host.Play(stub.Hang(), stub.After(900*ms, ok), ok)
		time.AfterFunc(ms, func() { stub.Get(t.Context(), rt, stub.URL) })
		assert.Equal(t, 1800*ms, stub.Get(t.Context(), rt, stub.URL).Took)
	})
	inBubble(t, "among endpoints, until eight answers are known", func(t *testing.T) {
		for answers, want := range map[int]time.Duration{7: s, 8: 100 * ms} {
			host := stub.NewHost(quick)
			rt, _ := client(host, func(p *policy) { p.Balance.Endpoints = endpoints })
			for range answers {
				stub.Get(t.Context(), rt, stub.URL)
			}
			host.Play(stub.Hang(), ok)
			assert.Equal(t, want, stub.Get(t.Context(), rt, stub.URL).Took)
		}
	})
}

func TestLongUploadIsNeverInFlightTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(15*s, ok))
		stub.Do(retry.New(host), stub.Request(t.Context(), "QUERY", stub.URL, strings.Repeat("x", 65<<10)))
		assert.Equal(t, 1, host.Count())
	})
}

func TestNoSecondRequestOnceTheBreakerHasOpened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHedged(t, nil)
		h.host.Play(stub.After(3*s, ok))
		time.AfterFunc(ms, func() { assert.NoError(t, h.SetBreaker("api.test", breaker.ForcedOpen)) })
		assert.Equal(t, 200, stub.Get(t.Context(), h, stub.URL).Status)
		assert.Equal(t, 64+1, h.host.Count())
	})
}

// drain spends the retry budget of rt, which must have no backoff, and returns what it held.
func drain(rt http.RoundTripper, host *stub.Host) int {
	host.Play(stub.Status(502))
	before := host.Count()
	for range 60 {
		stub.Get(context.Background(), rt, stub.URL)
	}
	return host.Count() - before - 60
}

func TestWhatASecondRequestCosts(t *testing.T) {
	const calls = 20
	slow := slices.Repeat(script{stub.After(2*s, ok)}, calls)
	plain := func(ctx context.Context) *http.Request { return stub.Request(ctx, "GET", stub.URL, "") }
	for name, tc := range map[string]struct {
		request func(context.Context) *http.Request
		second  stub.Func
		left    int
	}{
		"a rescue that wins is free":      {plain, ok, 100},
		"a rescue that is unsent is free": {unrescuable, ok, 100},
		"a rescue that loses is paid for": {plain, stub.Hang(), 100 - calls + 5}, // successes and time earn 5
	} {
		inBubble(t, name, func(t *testing.T) {
			rt, host := warmed(10*ms, noDelay)
			host.Play(slices.Concat(slow, script{ok, tc.second})...)
			time.AfterFunc(ms, func() { stub.Get(t.Context(), rt, stub.URL) }) // shows that the others are stuck
			stub.Together(calls, func(int) stub.Result { return stub.Do(rt, tc.request(t.Context())) })
			assert.InDelta(t, tc.left, drain(rt, host), 1)
		})
	}
	inBubble(t, "a hedge that wins earns no retry", func(t *testing.T) {
		host := stub.NewHost()
		rt := retry.New(host, noDelay, func(c *retry.Config) { c.Hedge = retry.HedgeConfig{Enabled: true, Delay: ms} })
		drain(rt, host)
		host.Play(ok, stub.Hang(), ok)
		stub.Get(t.Context(), rt, stub.URL)
		assert.Equal(t, ms, stub.Get(t.Context(), rt, stub.URL).Took)
		assert.Zero(t, drain(rt, host))
	})
	inBubble(t, "a rescue that cannot be paid for keeps no slot", func(t *testing.T) {
		host := stub.NewHost()
		rt, _ := client(host, func(p *policy) { p.Breaker.Disabled, p.Bulkhead.MaxConcurrent = true, 5 })
		drain(rt, host)
		host.Play(quick, stub.Hang())
		stub.Get(t.Context(), rt, stub.URL)
		stub.GetWithin(300*ms, rt, stub.URL)
		assert.Zero(t, rt.Hosts()[0].InFlight)
	})
}

func TestNoLateRetryUnderAMaxDelayOfTheUsers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost()
		assert.Equal(t, 100, drain(retry.New(host, func(c *retry.Config) { c.MaxDelay = 0 }), host))
	})
}

func TestOverloadWithholdsOnlyRetriesOf503sAndOnlyForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, host := warmed(10*ms, noDelay)
		sends := func(reply stub.Func, calls int) int {
			host.Play(reply)
			before := host.Count()
			for range calls {
				stub.Get(t.Context(), rt, stub.URL)
			}
			return host.Count() - before
		}
		sends(stub.After(10*ms, ok), 20)
		sends(stub.After(ms, unavailable), 4)
		time.Sleep(ms)
		sends(stub.After(900*ms, ok), 1)
		assert.Equal(t, 1, sends(unavailable, 1))
		assert.Equal(t, 3, sends(stub.Status(502), 1))
		time.Sleep(time.Minute)
		assert.Equal(t, 3, sends(unavailable, 1))
	})
}
