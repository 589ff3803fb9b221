package retry_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

var quick, straggler = stub.After(20*ms, stub.Reply(200, "quick")), stub.After(s, stub.Reply(200, "straggler"))

type hedged struct {
	*resilienthttp.Transport
	host   *stub.Host
	events *stub.Events
}

// newHedged returns a hedging stack that has seen 64 answers of 20 ms.
func newHedged(t *testing.T, edit func(*resilienthttp.Policy)) hedged {
	h := hedged{host: stub.NewHost(quick), events: new(stub.Events)}
	h.Transport = resilienthttp.New(h.host, resilienthttp.WithObserver(h.events),
		resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Retry.Hedge.Enabled = true }), resilienthttp.WithDefault(edit))
	for range 64 {
		stub.Get(t.Context(), h, stub.URL)
	}
	return h
}

func TestHedge(t *testing.T) {
	for name, tc := range map[string]struct {
		edit   func(*policy)
		script []stub.Func
		got    string
		took   time.Duration
		why    transport.Reason
	}{
		"wins over a straggler":            {nil, []stub.Func{straggler, quick}, "quick", 50 * ms, transport.ReasonWon},
		"loses to an earlier answer":       {nil, []stub.Func{straggler, stub.Hang()}, "straggler", s, transport.ReasonLost},
		"that fails leaves the first":      {nil, []stub.Func{straggler, unavailable}, "straggler", s, transport.ReasonLost},
		"that gets a 409 leaves the first": {nil, []stub.Func{straggler, stub.Status(409)}, "straggler", s, transport.ReasonLost},
		"covers a first that then fails":   {nil, []stub.Func{stub.After(40*ms, unavailable), quick}, "quick", 50 * ms, transport.ReasonWon},
		"keeps to a fixed delay": {
			func(p *policy) { p.Retry.Hedge.Delay = 100 * ms }, []stub.Func{straggler, quick}, "quick", 120 * ms, transport.ReasonWon,
		},
		"goes under an attempt timeout too": {
			func(p *policy) { p.Timeout.Attempt = 5 * s }, []stub.Func{straggler, quick}, "quick", 50 * ms, transport.ReasonWon,
		},
		"keeps to a fixed delay among endpoints": {
			func(p *policy) { p.Retry.Hedge.Delay, p.Balance.Endpoints = 300*ms, endpoints[:2] },
			[]stub.Func{straggler, quick}, "quick", 320 * ms, transport.ReasonWon,
		},
		"needs a slot": {
			func(p *policy) { p.Bulkhead.MaxConcurrent = 1 }, []stub.Func{straggler, quick}, "straggler", s, transport.ReasonBulkheadFull,
		},
		"needs a token": {
			func(p *policy) { p.Limiter.Rate, p.Limiter.Burst, p.Limiter.MaxWait = 0.001, 65, 0 },
			[]stub.Func{straggler, quick}, "straggler", s, transport.ReasonRateLimited,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHedged(t, tc.edit)
				h.host.Play(tc.script...)
				got := stub.Get(t.Context(), h, stub.URL)
				assert.Equal(t, tc.got, got.Content)
				assert.Equal(t, tc.took, got.Took)
				assert.Equal(t, []transport.Reason{tc.why}, h.events.Reasons(transport.KindHedge))
				assert.Zero(t, h.Hosts()[0].InFlight)
				for _, seen := range h.host.Seen() {
					assert.Error(t, seen.Context().Err(), "every request has been let go")
				}
			})
		})
	}
}

func TestHedgesCountAgainstMaxAttempts(t *testing.T) {
	slowFailure := stub.After(s, stub.Status(500))
	for most := 1; most <= 4; most++ {
		for name, set := range map[string]struct{ policy, call int }{"of the policy": {most, 0}, "of the call": {3, most}} {
			inBubble(t, fmt.Sprint(most, " ", name), func(t *testing.T) {
				h, ctx := newHedged(t, func(p *policy) { p.Retry.MaxAttempts = set.policy }), t.Context()
				if set.call > 0 {
					ctx = resilienthttp.WithMaxAttempts(ctx, set.call)
				}
				h.host.Play(slowFailure)
				stub.Get(ctx, h, stub.URL)
				assert.Equal(t, most, h.host.Count()-64)
				assert.Equal(t, min(most, 2), h.host.Peak())
			})
		}
	}
}

func TestOnlyReadsAndMarkedRequestsAreHedged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHedged(t, nil)
		send := func(req *http.Request) string {
			h.host.Play(straggler, quick)
			return stub.Do(h, req).Content
		}
		assert.Equal(t, "straggler", send(stub.Request(t.Context(), "PUT", stub.URL, "x")))
		assert.Equal(t, "straggler", send(stub.Request(t.Context(), "POST", stub.URL, "x", "Idempotency-Key", "k")))
		assert.Equal(t, "straggler", send(stub.Request(resilienthttp.WithMaxAttempts(t.Context(), 1), "GET", stub.URL, "")))
		assert.Equal(t, "straggler", send(stub.Request(t.Context(), "GET", stub.URL+"?wait=60s", "")))
		assert.Equal(t, "straggler", send(stub.Request(t.Context(), "GET", stub.URL, "", "Upgrade", "websocket")))
		assert.Equal(t, "quick", send(stub.Request(t.Context(), "HEAD", stub.URL, "")))
		assert.Equal(t, "quick", send(resilienthttp.SafeToRepeat(stub.Request(t.Context(), "POST", stub.URL, "query"))))
		assert.Equal(t, "query", h.host.Seen()[h.host.Count()-1].Content)
	})
}

func TestHedgesAddAtMostFivePercent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHedged(t, func(p *resilienthttp.Policy) { p.Retry.Hedge.Delay = 30 * ms })
		h.host.Play(straggler)
		for range 1000 - 64 {
			stub.Get(t.Context(), h, stub.URL)
		}
		assert.Equal(t, 1050, h.host.Count())
	})
}

func TestHedgesStopWhileTheHostIsFailing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHedged(t, nil)
		h.host.Play(unavailable, straggler, quick)
		assert.Equal(t, "straggler", stub.Get(t.Context(), h, stub.URL).Content)
		assert.Equal(t, []transport.Reason{transport.ReasonFailing}, h.events.Reasons(transport.KindHedge))
	})
}

func TestHedgeDelayIsKept(t *testing.T) {
	for name, event := range map[string]func(*testing.T, hedged){
		"when callers give up early": func(t *testing.T, h hedged) {
			for range 64 {
				ctx, cancel := context.WithCancel(t.Context())
				time.AfterFunc(ms, cancel)
				stub.Get(ctx, h, stub.URL)
			}
		},
		"over a reload": func(t *testing.T, h hedged) {
			require.NoError(t, h.Reload(resilienthttp.WithDefault(func(p *policy) { p.Retry.Hedge.Enabled = true })))
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			h := newHedged(t, nil)
			event(t, h)
			h.host.Play(straggler, quick)
			assert.Equal(t, 50*ms, stub.Get(t.Context(), h, stub.URL).Took)
		})
	}
}

func TestHedgeLoserIsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHedged(t, func(p *resilienthttp.Policy) { p.Breaker.Failures = 1 })
		h.host.Play(stub.Hang(), quick)
		assert.Equal(t, "quick", stub.Get(t.Context(), h, stub.URL).Content)
		assert.Equal(t, transport.BreakerClosed, h.Hosts()[0].Breaker)
	})
}

func TestPanicInEitherRequestReachesTheCaller(t *testing.T) {
	boom := stub.After(100*ms, func(*http.Request) (*http.Response, error) { panic("boom") })
	for _, script := range [][]stub.Func{{boom, straggler}, {straggler, boom}} {
		synctest.Test(t, func(t *testing.T) {
			h := newHedged(t, nil)
			h.host.Play(script...)
			assert.PanicsWithValue(t, "boom", func() { stub.Get(t.Context(), h, stub.URL) })
			assert.Zero(t, h.Hosts()[0].InFlight)
		})
	}
}
