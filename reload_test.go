package resilienthttp_test

import (
	"encoding/json"
	"net/http"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

func maxStale(d time.Duration) func(*policy) { return func(p *policy) { p.Fallback.MaxStale = d } }

func TestReload(t *testing.T) {
	get := func(rt http.RoundTripper) stub.Result { return getPath(rt, "/items") }
	onItems := func(edit func(*policy)) resilienthttp.Option { return onRoute("/items", edit) }
	for name, on := range map[string]func(func(*policy)) resilienthttp.Option{"host": onHost, "route": onItems} {
		inBubble(t, name+": an open breaker stays open, and stale answers follow the new MaxStale", func(t *testing.T) {
			host := stub.NewHost(stub.Reply(200, "old"), stub.Status(503))
			rt := resilienthttp.New(host, on(hairTrigger), on(maxStale(time.Minute)))
			get(rt)
			get(rt)
			require.NoError(t, rt.Reload(on(hairTrigger), on(func(p *policy) { p.Breaker.Failures = 5 }), on(maxStale(time.Hour))))
			time.Sleep(10 * time.Minute)
			assert.Equal(t, "old", get(rt).Content)
			require.NoError(t, rt.Reload(on(hairTrigger), on(maxStale(time.Minute))))
			assert.ErrorIs(t, get(rt).Err, breaker.ErrOpen)
			assert.Equal(t, 2, host.Count())
		})
		inBubble(t, name+": slots stay in use, and a queued call gets a new one", func(t *testing.T) {
			host := stub.NewHost(stub.After(time.Second, stub.Status(204)))
			rt := resilienthttp.New(host, on(slots(2, 1)))
			for range 3 {
				go get(rt)
			}
			synctest.Wait()
			require.NoError(t, rt.Reload(on(slots(3, 0))))
			synctest.Wait()
			assert.Equal(t, 3, host.Count())
			assert.ErrorIs(t, get(rt).Err, bulkhead.ErrFull)
			time.Sleep(time.Minute)
			assert.Zero(t, rt.Hosts()[0].InFlight)
		})
		inBubble(t, name+": spent tokens stay spent", func(t *testing.T) {
			rt := resilienthttp.New(stub.Status(204), on(perHour(1)))
			get(rt)
			require.NoError(t, rt.Reload(on(perHour(2))))
			assert.NoError(t, get(rt).Err)
			assert.ErrorIs(t, get(rt).Err, limiter.ErrLimited)
		})
		inBubble(t, name+": a call in flight ends under its own policy", func(t *testing.T) {
			rt := resilienthttp.New(stub.Hang(), on(total(5*time.Second)))
			time.AfterFunc(time.Second, func() { assert.NoError(t, rt.Reload(on(total(2*time.Second)))) })
			assert.Equal(t, 5*time.Second, get(rt).Took)
			assert.Equal(t, 2*time.Second, get(rt).Took)
		})
	}
	inBubble(t, "forced modes and the level stay, also for a breaker that was disabled", func(t *testing.T) {
		rt := resilienthttp.New(stub.Status(204), onHost(func(p *policy) { p.Breaker.Disabled = true }))
		require.NoError(t, rt.SetBreaker("*.test", breaker.ForcedOpen))
		rt.SetLevel(degrade.Degraded)
		assert.NoError(t, get(rt).Err)
		require.NoError(t, rt.Reload())
		assert.ErrorIs(t, get(rt).Err, breaker.ErrOpen)
		assert.Equal(t, degrade.Degraded, rt.Level())
	})
	inBubble(t, "a host begins and ceases to matter as it is named", func(t *testing.T) {
		rt := resilienthttp.New(stub.Status(503), resilienthttp.WithDefault(hairTrigger))
		get(rt)
		require.NoError(t, rt.Reload(onHost(nil)))
		assert.Equal(t, degrade.Degraded, rt.Level())
		require.NoError(t, rt.Reload())
		assert.Equal(t, degrade.Normal, rt.Level())
	})
	inBubble(t, "a tenant that has called before gets the new policy", func(t *testing.T) {
		rt := resilienthttp.New(stub.Hang(), onHost(byTenant), onHost(total(time.Second)))
		getAs(rt, "ann")
		require.NoError(t, rt.Reload(onHost(byTenant), onHost(total(2*time.Second))))
		assert.Equal(t, 2*time.Second, getAs(rt, "ann").Took)
	})
	inBubble(t, "a call that it overtakes does not bring the old policy back", func(t *testing.T) {
		var rt *resilienthttp.Transport
		rt = resilienthttp.New(stub.Hang(), onHost(total(time.Second)), onHost(func(p *policy) {
			p.Partition = func(*http.Request) string {
				assert.NoError(t, rt.Reload(onHost(total(2*time.Second))))
				return ""
			}
		}))
		assert.Equal(t, []time.Duration{time.Second, 2 * time.Second}, []time.Duration{get(rt).Took, get(rt).Took})
	})
	inBubble(t, "a bad policy changes nothing", func(t *testing.T) {
		events := new(stub.Events)
		rt := resilienthttp.New(stub.Hang(), onHost(total(time.Second)), resilienthttp.WithObserver(events))
		for _, bad := range []resilienthttp.Option{
			onRoute("/a", attempts(0)), onRoute("a", nil), resilienthttp.WithError(assert.AnError),
			onRoute("/a", func(p *policy) { p.WrapAttempt = func(http.RoundTripper) http.RoundTripper { return nil } }),
		} {
			assert.Error(t, rt.Reload(onHost(total(time.Minute)), bad))
			assert.Equal(t, time.Second, get(rt).Took)
		}
		assert.Equal(t, []transport.Reason{"error", "error", "error", "error"}, events.Reasons(transport.KindReload))
	})
}

func TestAThousandReloadsUnderLoadLoseNoCallAndPassNoLimit(t *testing.T) {
	const quota = 500
	work := func(r *http.Request) (*http.Response, error) { runtime.Gosched(); return stub.Status(204)(r) }
	export, counted := stub.NewHost(work), stub.NewHost(work)
	all := stub.NewHost(func(r *http.Request) (*http.Response, error) {
		switch r.URL.Path {
		case "/export":
			return export.RoundTrip(r)
		case "/counted":
			return counted.RoundTrip(r)
		}
		return work(r)
	})
	version := func(i int) resilienthttp.Option {
		return resilienthttp.WithOptions(
			onHost(slots(3+i%2, 100)), onRoute("/export", slots(1+i%2, 100)), onRoute("/counted", perHour(quota)),
			onRoute("/extra"+strconv.Itoa(i), nil),
			onHost(func(p *policy) {
				if p.Breaker.Failures, p.Retry.Hedge.Enabled, p.Limiter.Rate = i%3, i%5 == 4, float64(1e6+i); i%4 == 0 {
					byTenant(p)
				}
			}))
	}
	rt := resilienthttp.New(all, version(0))
	var calls atomic.Int32
	var done atomic.Bool
	var wg sync.WaitGroup
	for i := range 12 {
		wg.Go(func() {
			for path := []string{"/export", "/counted", "/other"}[i%3]; !done.Load(); runtime.Gosched() {
				err := stub.Get(t.Context(), rt, "https://api.test"+path, "X-Tenant", strconv.Itoa(i%2)).Err
				if calls.Add(1); err != nil && assert.Equal(t, "/counted", path, err) {
					assert.ErrorIs(t, err, limiter.ErrLimited)
				}
			}
		})
	}
	for i := range 1000 {
		for calls.Load() < int32(5*i) {
			runtime.Gosched()
		}
		assert.NoError(t, rt.Reload(version(i)))
	}
	done.Store(true)
	wg.Wait()
	assert.LessOrEqual(t, all.Peak(), 4)
	assert.LessOrEqual(t, export.Peak(), 2)
	assert.Equal(t, quota, counted.Count())
	assert.Zero(t, rt.Hosts()[0].InFlight)
}

func TestHostsAndPoliciesAsJSON(t *testing.T) {
	rt := resilienthttp.New(stub.Status(204), onHost(byTenant), onRoute("GET /export", total(90*time.Second)))
	getPath(rt, "/")
	text, err := json.Marshal(map[string]any{"hosts": rt.Hosts(), "policies": rt.Policies()})
	require.NoError(t, err)
	for _, want := range []string{
		`"host":"api.test"`, `"breaker":"closed"`, `"next_probe":null`, `"port":443`, `"api.test GET /export":{`,
		`"total":"1m30s"`, `"total":"automatic (the caller's deadline, or from 30s for a read to 15m0s for a write)"`,
		`"max_concurrent":"automatic (now 10000)"`, `"max_stale":"automatic (as the server allows)"`, `"body_idle":"automatic (30s`,
		`"max_attempts":3`, `"priority":"standard"`, `"endpoints":[]`, `"max_concurrent":"automatic (10,000, until losses lower it)"`,
	} {
		assert.Contains(t, string(text), want)
	}
	assert.NotContains(t, string(text), `"0s"`)

	require.NoError(t, rt.Reload(onHost(slots(7, 0))))
	text, err = json.Marshal(rt.Hosts())
	require.NoError(t, err)
	assert.Contains(t, string(text), `"max_concurrent":7`)
}

func TestQueuedCallsPassTheLimitsThatAReloadAdds(t *testing.T) {
	type options = []resilienthttp.Option
	onePerSecond := func(p *policy) { p.Limiter.Rate, p.Limiter.MaxWait = 1, time.Hour }
	for name, tc := range map[string]struct {
		after      options
		peak, sent int // in the ten seconds after the reload
	}{
		"the host's limit rises above its route's": {options{onHost(slots(100, 100)), onRoute("/items", slots(4, 100))}, 4, 44},
		"a first rate":           {options{onHost(slots(4, 100)), onHost(onePerSecond)}, 4, 14},
		"a route's first rate":   {options{onHost(slots(4, 100)), onRoute("/items", onePerSecond)}, 4, 14},
		"a new route with slots": {options{onHost(slots(4, 100)), onRoute("GET /items", slots(1, 100))}, 4, 14},
	} {
		inBubble(t, name, func(t *testing.T) {
			host := stub.NewHost(stub.After(time.Second, stub.Status(204)))
			rt := resilienthttp.New(host, onHost(slots(4, 100)), onRoute("/items", slots(4, 100)))
			var calls sync.WaitGroup
			for range 54 {
				calls.Go(func() { assert.Equal(t, 204, stub.GetWithin(time.Hour, rt, stub.URL).Status) })
			}
			time.Sleep(time.Second / 2)
			require.NoError(t, rt.Reload(tc.after...))
			time.Sleep(10 * time.Second)
			assert.Equal(t, tc.sent, host.Count())
			calls.Wait()
			assert.Equal(t, tc.peak, host.Peak())
		})
	}
}
