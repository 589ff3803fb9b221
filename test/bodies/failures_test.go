package bodies

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/metrics"
	"github.com/resilienthttp/resilienthttp/transport"
)

func classic(p *policy) { p.Breaker.Failures, p.Breaker.Cooldown = 5, time.Minute }

func opened(events *stub.Events) bool { return len(events.Of(transport.KindBreaker)) > 0 }

func TestFailingBodiesOpenTheBreakerUntilOneEndsWell(t *testing.T) {
	for kind, edit := range map[string]func(*policy){"automatic": nil, "classic": classic, "no timeouts": func(p *policy) { p.Timeout.Disabled = true }} {
		for name, c := range map[string]struct {
			reply    stub.Func
			deadline time.Duration
			reason   transport.Reason
		}{
			"cut":                   {cutAt(5, plain), time.Hour, transport.ReasonConnection},
			"stalled":               {stallAt(5, plain), time.Hour, transport.ReasonTimeout},
			"stalled to a deadline": {stallAt(5, plain), 2 * time.Second, transport.ReasonTimeout},
			"cut, resumed in vain":  {cutAt(0, tagged), time.Hour, transport.ReasonConnection},
		} {
			inBubble(t, kind+"/"+name, func(t *testing.T) {
				host := stub.NewHost(c.reply)
				rt, events := client(host, edit)
				for i := 0; !opened(events); i++ {
					require.Less(t, i, 5)
					time.Sleep(300 * time.Millisecond)
					require.Error(t, stub.GetWithin(c.deadline, rt, stub.URL).Err)
				}
				assert.Equal(t, c.reason, events.Reasons(transport.KindBodyFailure)[0])

				time.Sleep(2 * time.Minute)
				require.Error(t, stub.GetWithin(c.deadline, rt, stub.URL).Err)
				for _, e := range events.Of(transport.KindBreaker) {
					require.NotEqual(t, transport.BreakerClosed, e.To, "a probe's headers prove nothing")
				}

				host.Play(plain)
				time.Sleep(2 * time.Minute)
				for range 3 {
					require.NoError(t, stub.GetWithin(c.deadline, rt, stub.URL).Err)
				}
				changes := events.Of(transport.KindBreaker)
				assert.Equal(t, transport.BreakerClosed, changes[len(changes)-1].To)
			})
		}
	}
}

func TestBodiesThatStallTogetherOpenALoneBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := breaker.New(stallAt(5, plain))
		stub.Together(10, func(int) stub.Result { return stub.GetWithin(2*time.Second, rt, stub.URL) })
		state, _ := rt.State()
		assert.Equal(t, transport.BreakerOpen, state)
	})
}

func TestABodyThatItsCallerAbandonsIsNoFailure(t *testing.T) {
	for name, abandon := range map[string]func(body io.ReadCloser, cancel func()){
		"closed unread":        func(body io.ReadCloser, _ func()) { body.Close() },
		"closed during a Read": func(body io.ReadCloser, _ func()) { time.AfterFunc(time.Second, func() { body.Close() }) },
		"cancelled":            func(_ io.ReadCloser, cancel func()) { time.AfterFunc(time.Second, cancel) },
		"read too late":        func(io.ReadCloser, func()) { time.Sleep(time.Minute) },
	} {
		inBubble(t, name, func(t *testing.T) {
			host := stub.NewHost(stallAt(5, tagged))
			rt, events := client(host, classic)
			for range 10 {
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
				resp, err := rt.RoundTrip(stub.Request(ctx, "GET", stub.URL, ""))
				require.NoError(t, err)
				abandon(resp.Body, cancel)
				_, err = io.ReadAll(resp.Body)
				require.Error(t, err)
				cancel()
			}
			assert.Len(t, events.Of(""), 10, "only the calls")
			assert.Equal(t, 10, host.Count())
		})
	}
}

func TestACutStreamIsReportedButOpensNoBreaker(t *testing.T) {
	for query, reply := range map[string]stub.Func{"": stub.Reply(200, text, "Content-Type", "text/event-stream"), "?watch=true": edited(plain, unsized)} {
		rt, events := client(cutAt(5, reply), classic)
		for range 10 {
			require.ErrorIs(t, stub.Get(t.Context(), rt, stub.URL+query).Err, io.ErrUnexpectedEOF)
		}
		assert.Len(t, events.Of(transport.KindBodyFailure), 10)
	}
}

func TestAnEndpointWhoseBodiesFailRestsUntilOneEndsWell(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var healed atomic.Bool
		rt, events := client(stub.Func(func(req *http.Request) (*http.Response, error) {
			if req.URL.Host == "bad.test" && !healed.Load() {
				return cutAt(5, plain)(req)
			}
			return plain(req)
		}), func(p *policy) { p.Balance.Endpoints = []string{"http://bad.test", "http://good.test"} })
		failures := func() (n int) {
			for range 500 {
				time.Sleep(20 * time.Millisecond)
				if stub.Get(t.Context(), rt, stub.URL).Err != nil {
					n++
				}
			}
			return n
		}
		assert.LessOrEqual(t, failures(), 7, "the first, and a probe after each rest")
		assert.Equal(t, []transport.Reason{transport.ReasonFailing}, events.Reasons(transport.KindEndpoint))
		healed.Store(true)
		assert.Zero(t, failures())
		assert.Contains(t, events.Reasons(transport.KindEndpoint), transport.ReasonResumed)
	})
}

func TestMetricsCountBrokenAndResumedBodies(t *testing.T) {
	m := metrics.New()
	rt := resilienthttp.New(stub.NewHost(cutAt(5, tagged), tagged), resilienthttp.WithObserver(m))
	require.NoError(t, stub.Get(t.Context(), rt, stub.URL).Err)
	registry, counted := prometheus.NewRegistry(), map[string]float64{}
	registry.MustRegister(m)
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			counted[family.GetName()] += series.GetCounter().GetValue()
		}
	}
	assert.Subset(t, counted, map[string]float64{"resilienthttp_body_failures_total": 1, "resilienthttp_resumes_total": 1})
}
