package resilienthttp_test

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

func onHost(edit func(*policy)) resilienthttp.Option { return resilienthttp.WithHost("api.test", edit) }

func onRoute(route string, edit func(*policy)) resilienthttp.Option {
	return resilienthttp.WithRoute("api.test", route, edit)
}

func total(d time.Duration) func(*policy) { return func(p *policy) { p.Timeout.Total = d } }

func slots(n, queue int) func(*policy) {
	return func(p *policy) { p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = n, queue }
}

func perHour(n int) func(*policy) {
	return func(p *policy) { p.Limiter.Windows = []limiter.Window{{Count: n, Per: time.Hour}} }
}

func hairTrigger(p *policy) {
	p.Breaker.Failures, p.Breaker.Cooldown, p.Retry.MaxAttempts = 1, time.Hour, 1
}

func getPath(rt http.RoundTripper, path string) stub.Result {
	return stub.Get(context.Background(), rt, "https://api.test"+path)
}

// answered makes n calls at once, and counts those that get a response.
func answered(n int, call func() stub.Result) (count int) {
	for _, r := range stub.Together(n, func(int) stub.Result { return call() }) {
		if r.Err == nil {
			count++
		}
	}
	return count
}

func TestRoutes(t *testing.T) {
	slow := stub.After(time.Second, stub.Status(204))
	inBubble(t, "the most specific replaces its host's timeout, and keeps its other settings", func(t *testing.T) {
		rt := resilienthttp.New(stub.Hang(), onRoute("/export/", total(time.Minute)), onRoute(" get  /export/{id}", total(3*time.Second)),
			onHost(total(time.Second)), onHost(attempts(1)))
		for path, want := range map[string]time.Duration{"/items": time.Second, "/export/7/x": time.Minute, "/export/7?a=b": 3 * time.Second} {
			assert.Equal(t, want, getPath(rt, path).Took, path)
		}
		assert.Equal(t, 1, rt.Policies()["api.test GET /export/{id}"].Retry.MaxAttempts)
	})
	inBubble(t, "slots are added to the host's", func(t *testing.T) {
		rt := resilienthttp.New(slow, onHost(slots(5, 0)), onRoute("/few", slots(2, 0)), onRoute("/many", slots(50, 0)),
			onRoute("/free", func(p *policy) { p.Bulkhead.Disabled = true }))
		for path, want := range map[string]int{"/few": 2, "/many": 5, "/free": 5, "/other": 5} {
			assert.Equal(t, want, answered(10, func() stub.Result { return getPath(rt, path) }), path)
		}
	})
	inBubble(t, "calls that queue for a route hold nothing of the host's", func(t *testing.T) {
		rt := resilienthttp.New(slow, onHost(slots(2, 0)), onHost(perHour(6)), onRoute("/few", slots(1, 10)))
		for range 10 {
			go getPath(rt, "/few")
		}
		synctest.Wait()
		assert.Equal(t, 204, getPath(rt, "/other").Status)
		time.Sleep(time.Minute)
	})
	inBubble(t, "a rate limit is added to the host's", func(t *testing.T) {
		rt := resilienthttp.New(slow, onHost(perHour(5)), onRoute("/few", perHour(2)), onRoute("/many", perHour(50)))
		assert.Equal(t, 2, answered(10, func() stub.Result { return getPath(rt, "/few") }))
		assert.Equal(t, 3, answered(10, func() stub.Result { return getPath(rt, "/many") }))
	})
	inBubble(t, "a route says how long it waits for the host's tokens", func(t *testing.T) {
		rt := resilienthttp.New(stub.Status(204), onHost(func(p *policy) { p.Limiter.Rate, p.Limiter.MaxWait = 1, 0 }),
			onRoute("/patient", func(p *policy) { p.Limiter.MaxWait = time.Minute }))
		getPath(rt, "/")
		assert.ErrorIs(t, getPath(rt, "/").Err, limiter.ErrLimited)
		assert.Equal(t, time.Second, getPath(rt, "/patient").Took)
	})
	inBubble(t, "a route that switches a limit off is held by its host's alone", func(t *testing.T) {
		rt := resilienthttp.New(slow, onRoute("/free", slots(1, 0)), onRoute("/free", perHour(1)),
			onRoute("/free", func(p *policy) { p.Bulkhead.Disabled, p.Limiter.Disabled = true, true }))
		assert.Equal(t, 10, answered(10, func() stub.Result { return getPath(rt, "/free") }))
	})
	inBubble(t, "only a route that sets the bulkhead shows slots", func(t *testing.T) {
		rt := resilienthttp.New(slow, onHost(slots(5, 0)), onRoute("/own", slots(2, 0)), onRoute("/edited", attempts(1)), onRoute("/named", nil))
		for _, path := range []string{"/own", "/edited", "/named"} {
			getPath(rt, path)
		}
		routes := rt.Hosts()[0].Routes
		assert.Equal(t, []int{2, 0, 0}, []int{routes[0].Slots, routes[1].Slots, routes[2].Slots})

		require.NoError(t, rt.Reload(onRoute("/own", attempts(1))))
		assert.Zero(t, rt.Hosts()[0].Routes[0].Slots, "it has its own no longer")
	})
	inBubble(t, "a hedge needs a slot of the route's too", func(t *testing.T) {
		host := stub.NewHost(slow)
		rt := resilienthttp.New(host, onRoute("/one", slots(1, 0)),
			onHost(func(p *policy) { p.Retry.Hedge.Enabled, p.Retry.Hedge.Delay = true, time.Millisecond }))
		for i, path := range []string{"/one", "/two"} {
			for range 50 {
				getPath(rt, path)
			}
			assert.Equal(t, i+1, host.Peak())
		}
	})
	inBubble(t, "only a route that sets the breaker has its own, and an operator forces them all", func(t *testing.T) {
		host := stub.NewHost(stub.Status(503), stub.Status(204))
		rt := resilienthttp.New(host, onRoute("/own", hairTrigger), onRoute("/shared", attempts(2)))
		getPath(rt, "/own")
		assert.ErrorIs(t, getPath(rt, "/own").Err, breaker.ErrOpen)
		assert.NoError(t, getPath(rt, "/shared").Err)
		require.NoError(t, rt.SetBreaker("api.test", breaker.ForcedClosed))
		assert.NoError(t, getPath(rt, "/own").Err)
		require.NoError(t, rt.SetBreaker("api.test", breaker.ForcedOpen))
		assert.ErrorIs(t, getPath(rt, "/own").Err, breaker.ErrOpen)
		assert.ErrorIs(t, getPath(rt, "/shared").Err, breaker.ErrOpen)
	})
	inBubble(t, "a route can have endpoints of its own", func(t *testing.T) {
		host := stub.NewHost(slow)
		to := func(url string) func(*policy) { return func(p *policy) { p.Balance.Endpoints = []string{url} } }
		rt := resilienthttp.New(host, onHost(to("http://a.test")), onRoute("/b", to("http://b.test")), onRoute("/a", attempts(1)))
		for _, path := range []string{"/b", "/a", "/"} {
			getPath(rt, path)
		}
		seen := host.Seen()
		assert.Equal(t, "b.test a.test a.test", seen[0].URL.Host+" "+seen[1].URL.Host+" "+seen[2].URL.Host)
	})
	inBubble(t, "a route with no edit has its own name, and the limits that it would have had", func(t *testing.T) {
		events := new(stub.Events)
		rt := resilienthttp.New(slow, resilienthttp.WithObserver(events), onRoute("GET /export/status", nil), onRoute("/export/", slots(1, 0)))
		go getPath(rt, "/export/1")
		synctest.Wait()
		assert.ErrorIs(t, getPath(rt, "/export/status").Err, bulkhead.ErrFull)
		assert.Equal(t, "GET /export/status", events.Of(transport.KindCall)[0].Route)
		time.Sleep(time.Minute)
	})
	inBubble(t, "a fleet counts a route apart from its host", func(t *testing.T) {
		store := countingStore{}
		rt := resilienthttp.New(slow, onHost(perHour(100)), onHost(func(p *policy) { p.Limiter.Fleet.Store = store }), onRoute("/few", perHour(2)),
			onRoute("/same", attempts(1)))
		getPath(rt, "/few")
		getPath(rt, "/same")
		assert.Equal(t, countingStore{"api.test": 100, "api.test /few": 2}, store)
	})
}

func TestEachLimiterSettingOfARouteHolds(t *testing.T) {
	type config = limiter.Config
	down := storeFunc(func(limiter.Booking) ([]time.Duration, time.Duration, error) { return nil, 0, assert.AnError })
	spent := storeFunc(func(limiter.Booking) ([]time.Duration, time.Duration, error) { return nil, time.Hour, nil })
	hourly := func(fleet limiter.Fleet) config {
		return config{Windows: []limiter.Window{{Count: 8, Per: time.Hour}}, MaxWait: time.Second, Fleet: fleet}
	}
	for name, row := range map[string]struct {
		host  config
		route func(*config)
		want  int // of 10 calls, 5 s apart
	}{
		"a lower rate":                       {config{Rate: 1}, func(c *config) { c.Rate = 0.001 }, 1},
		"a lower burst":                      {config{Rate: 0.001, Burst: 8}, func(c *config) { c.Burst = 3 }, 3},
		"a rate that is off for the host":    {config{Rate: 0.001, Disabled: true}, func(c *config) { c.Disabled = false }, 1},
		"a fleet":                            {hourly(limiter.Fleet{}), func(c *config) { c.Fleet.Store = spent }, 0},
		"another fleet":                      {hourly(limiter.Fleet{Store: countingStore{}}), func(c *config) { c.Fleet.Store = spent }, 0},
		"a strict fleet":                     {hourly(limiter.Fleet{Store: down}), func(c *config) { c.Fleet.Strict = true }, 0},
		"a smaller local share":              {hourly(limiter.Fleet{Store: down, LocalShare: 1}), func(c *config) { c.Fleet.LocalShare = 0.5 }, 4},
		"FollowServer":                       {config{}, func(c *config) { c.FollowServer = true }, 1},
		"FollowServer, with the host's off":  {config{Disabled: true}, func(c *config) { c.Disabled, c.FollowServer = false, true }, 1},
		"no FollowServer unless it is asked": {config{Disabled: true}, func(c *config) { c.Disabled = false }, 10},
		"no escape from the host's":          {config{FollowServer: true}, func(c *config) { c.FollowServer = false }, 1},
	} {
		inBubble(t, name, func(t *testing.T) {
			host := stub.NewHost(stub.Status(204, "RateLimit", "remaining=0, reset=3600"))
			rt := resilienthttp.New(host, onHost(func(p *policy) { p.Limiter = row.host }), onRoute("/r", func(p *policy) { row.route(&p.Limiter) }))
			for range 10 {
				getPath(rt, "/r")
				time.Sleep(5 * time.Second)
			}
			assert.Equal(t, row.want, host.Count())
		})
	}
}

type storeFunc func(limiter.Booking) ([]time.Duration, time.Duration, error)

func (f storeFunc) Book(_ context.Context, b limiter.Booking) ([]time.Duration, time.Duration, error) {
	return f(b)
}

// countingStore grants every turn, and notes the limit of each name.
type countingStore map[string]int

func (s countingStore) Book(_ context.Context, b limiter.Booking) ([]time.Duration, time.Duration, error) {
	s[b.Host] = b.Windows[0].Count
	return make([]time.Duration, b.Count), 0, nil
}

func TestBadRouteIsRefusedWithTheReason(t *testing.T) {
	for routes, reason := range map[string]string{
		"":                        "must be a path",
		"export":                  "must be a path",
		"GET api.test/export":     "no host",
		"/export?full=1":          "or query",
		"/export/{id":             "bad wildcard segment",
		"/{a}/b,/a/{b}":           `pattern "/a/{b}" conflicts with pattern "/{a}/b": `,
		"/users/{id},/users/{nr}": "matches the same requests",
	} {
		var opts []resilienthttp.Option
		for route := range strings.SplitSeq(routes, ",") {
			opts = append(opts, onRoute(route, attempts(1)))
		}
		assert.ErrorContains(t, resilienthttp.Validate(opts...), reason)
		assert.Panics(t, func() { resilienthttp.New(nil, opts...) })
	}
	assert.EqualError(t, resilienthttp.Validate(onRoute("/a", attempts(0))),
		`resilienthttp: host "api.test": route "/a": Retry.MaxAttempts is 0, must be at least 1`)
}

func TestPatternWithNoEditKeepsThePolicyThatWouldHaveApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := resilienthttp.New(stub.Hang(),
			resilienthttp.WithHost("eu.pay.test", nil), resilienthttp.WithHost("*.us.pay.test", nil),
			resilienthttp.WithRoute("eu.pay.test", "/own", total(4*time.Second)),
			resilienthttp.WithHost("*.pay.test", total(time.Second)), resilienthttp.WithHost("*.pay.test:8443", total(2*time.Second)),
			resilienthttp.WithRoute("*.pay.test", "/export", total(3*time.Second)),
		)
		for url, seconds := range map[string]int{
			"eu.pay.test": 1, "a.us.pay.test": 1, "eu.pay.test:8443": 2, "a.us.pay.test:8443": 2,
			"eu.pay.test/export": 3, "eu.pay.test/own": 4, "eu.pay.test:8443/own": 4, "uk.pay.test/own": 1,
		} {
			assert.InDelta(t, seconds, stub.Get(t.Context(), rt, "https://"+url).Took.Seconds(), 0, url)
		}
		for _, h := range rt.Hosts() {
			assert.Equal(t, strings.HasPrefix(h.Host, "eu."), h.Named, h.Host)
		}
	})
}

func TestWildcardWithAPortAddsRulesOnlyForTheNamesThatInheritFromIt(t *testing.T) {
	rt := resilienthttp.New(ok, resilienthttp.WithHost("*.pay.test:8443", attempts(1)),
		resilienthttp.WithHost("eu.pay.test", nil), resilienthttp.WithHost("us.pay.test", attempts(2)), resilienthttp.WithHost("shop.test", nil))
	assert.ElementsMatch(t, []string{"", "*.pay.test:8443", "eu.pay.test", "eu.pay.test:8443", "us.pay.test", "shop.test"}, slices.Collect(maps.Keys(rt.Policies())))
}

func TestAHostAddsToTheRoutesThatItInherits(t *testing.T) {
	wide := resilienthttp.WithOptions(resilienthttp.WithHost("*.test", total(time.Second)),
		resilienthttp.WithRoute("*.test", "/export/{id}", attempts(1)), resilienthttp.WithRoute("*.test", "GET /named", nil))
	assert.ErrorContains(t, resilienthttp.Validate(wide, onRoute("/{kind}/7", nil)), "conflicts with")

	synctest.Test(t, func(t *testing.T) {
		rt := resilienthttp.New(stub.Hang(), wide, onRoute("/export/{id}", total(2*time.Second)), onRoute("/", total(3*time.Second)))
		for url, seconds := range map[string]int{"api.test/export/7": 2, "api.test/named": 3, "other.test/export/7": 1, "other.test/named": 1} {
			assert.InDelta(t, seconds, stub.Get(t.Context(), rt, "https://"+url).Took.Seconds(), 0, url)
		}
		assert.Equal(t, 1, rt.Policies()["api.test /export/{id}"].Retry.MaxAttempts, "the inherited edit runs too")
	})
}
