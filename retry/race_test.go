package retry_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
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

// racing returns a client that hedges after 10 s and has earned a hedge. Its host then plays steps.
func racing(t *testing.T, edit func(*policy), steps ...stub.Func) hedged {
	h := newHedged(t, func(p *policy) {
		p.Retry.BaseDelay, p.Retry.Hedge.Delay = 0, 10*s
		edit(p)
	})
	h.host.Play(steps...)
	return h
}

// unhedgeable returns a read whose hedge is not sent, since GetBody fails once.
func unhedgeable(ctx context.Context) *http.Request {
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

func TestRetryAfterAHedge(t *testing.T) {
	// Only a retry that fails over may ignore the Retry-After.
	first := stub.After(11*s, stub.Status(503, "Retry-After", "5"))
	for name, tc := range map[string]struct {
		endpoints int
		sent      bool
		took      time.Duration
	}{
		"waits if the two have tried every endpoint": {2, true, 17 * s},
		"fails over to a third endpoint":             {3, true, 12 * s},
		"fails over if the hedge was not sent":       {2, false, 11 * s},
		"waits if there is nowhere else to go":       {0, false, 16 * s},
	} {
		inBubble(t, name, func(t *testing.T) {
			steps, req, most := script{first, ok}, unhedgeable(t.Context()), 2
			if tc.sent {
				steps = script{first, stub.After(2*s, unavailable), ok}
				req, most = stub.Request(t.Context(), "GET", stub.URL, ""), 3
			}
			h := racing(t, func(p *policy) {
				p.Balance.Endpoints, p.Retry.MaxAttempts, p.Timeout.Disabled = endpoints[:tc.endpoints], most, true
			}, steps...)
			got := stub.Do(h, req)
			assert.Equal(t, 200, got.Status)
			assert.Equal(t, tc.took, got.Took)
			assert.Len(t, h.events.Of(transport.KindRetry), 1)
		})
	}
}

func TestCallMayHaveArrivedIfAnyRequestMay(t *testing.T) {
	for name, tc := range map[string]struct {
		script script
		want   bool
	}{
		"none":            {script{refused(0)}, false},
		"before a retry":  {script{stub.Reset(), refused(0)}, true},
		"before a hedge":  {script{stub.After(11*s, stub.Reset()), refused(0)}, true},
		"the hedge alone": {script{stub.After(11*s, refused(0)), stub.Reset()}, true},
	} {
		inBubble(t, name, func(t *testing.T) {
			var got []bool
			h := racing(t, func(p *policy) {
				p.Retry.MaxAttempts, p.Fallback.Respond = 2, func(_ *http.Request, cause fallback.Cause) *http.Response {
					got = append(got, cause.MayHaveArrived)
					return nil
				}
			}, tc.script...)
			stub.Do(h, resilienthttp.SafeToRepeat(stub.Request(t.Context(), "POST", stub.URL, "query")))
			assert.Equal(t, []bool{tc.want}, got)
		})
	}
}

func TestLongUploadIsNeverInFlightTwice(t *testing.T) {
	for size, want := range map[int]string{1 << 10: "quick", 65 << 10: "straggler"} {
		synctest.Test(t, func(t *testing.T) {
			h := newHedged(t, nil)
			h.host.Play(straggler, quick)
			req := resilienthttp.SafeToRepeat(stub.Request(t.Context(), "POST", stub.URL, strings.Repeat("x", size)))
			assert.Equal(t, want, stub.Do(h, req).Content, size)
		})
	}
}

func TestNoHedgeAfterAnInterimResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHedged(t, nil)
		h.host.Play(func(req *http.Request) (*http.Response, error) {
			assert.NoError(t, httptrace.ContextClientTrace(req.Context()).Got1xxResponse(http.StatusProcessing, nil))
			return straggler(req)
		}, quick)
		assert.Equal(t, "straggler", stub.Get(t.Context(), h, stub.URL+"/report").Content) // a kind that is always quick is not traced
	})
}

func TestNoHedgeOnceTheBreakerHasOpened(t *testing.T) {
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

func TestHedgeThatWinsEarnsNoRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost()
		rt := retry.New(host, noDelay, func(c *retry.Config) { c.Hedge = retry.HedgeConfig{Enabled: true, Delay: ms} })
		drain(rt, host)
		host.Play(ok, stub.Hang(), ok)
		stub.Get(t.Context(), rt, stub.URL)
		assert.Equal(t, ms, stub.Get(t.Context(), rt, stub.URL).Took)
		assert.Zero(t, drain(rt, host))
	})
}

func TestHedgeThatCannotBePaidForKeepsNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, events := client(straggler, func(p *policy) {
			p.Retry.Hedge, p.Bulkhead.MaxConcurrent = retry.HedgeConfig{Enabled: true, Delay: ms}, 5
		})
		stub.Get(t.Context(), rt, stub.URL)
		assert.Equal(t, []transport.Reason{transport.ReasonBudget}, events.Reasons(transport.KindHedge))
		assert.Zero(t, rt.Hosts()[0].InFlight)
	})
}
