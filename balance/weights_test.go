package balance_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/balance"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// counts returns how many requests a, b, c and z get while run runs.
func (f *fleet) counts(run func()) []int {
	hosts, counts := []*stub.Host{f.a, f.b, f.c, f.z}, make([]int, 4)
	for i, h := range hosts {
		counts[i] = -h.Count()
	}
	run()
	for i, h := range hosts {
		counts[i] += h.Count()
	}
	return counts
}

func (f *fleet) use(t *testing.T, cfg balance.Config) { require.NoError(t, f.Reload(balanced(cfg))) }

func TestWeights(t *testing.T) {
	for name, canary := range map[string]time.Duration{"as quick": 300 * ms, "quicker": 150 * ms, "slower": 600 * ms} {
		withFleet(t, "19 to 1 is a 5% canary, if that is "+name, func(t *testing.T, f *fleet) {
			f.use(t, balance.Config{Endpoints: urls("ab"), Weights: map[string]int{" HTTP://A:80/": 19}})
			f.a.Play(stub.After(300*ms, well))
			f.b.Play(stub.After(canary, well))
			assert.InDeltaSlice(t, []int{1900, 100, 0, 0}, f.counts(func() { f.drive(20*time.Second, "POST") }), 4)
		})
	}
	withFleet(t, "hold for calls that come one by one", func(t *testing.T, f *fleet) {
		f.use(t, balance.Config{Endpoints: urls("abc"), Weights: map[string]int{"http://a": 3, "http://b": 6}})
		assert.InDeltaSlice(t, []int{60, 120, 20, 0}, f.counts(func() { f.oneByOne(200, 0, "GET") }), 3)
	})
	withFleet(t, "the others share the calls of one that rests", func(t *testing.T, f *fleet) {
		f.use(t, balance.Config{Endpoints: urls("abc"), Weights: map[string]int{"http://a": 96, "http://b": 3}})
		f.a.Play(down)
		assert.InDeltaSlice(t, []int{0, 750, 250, 0}, f.counts(func() { assert.Zero(t, f.drive(10*time.Second, "GET")) }), 70)
	})
	withFleet(t, "0 drains an endpoint, of retries too, and cuts nothing", func(t *testing.T, f *fleet) {
		f.play(stub.After(time.Second, well))
		var inFlight sync.WaitGroup
		inFlight.Go(func() { assert.Zero(t, f.drive(60*ms, "POST")) })
		time.Sleep(100 * ms)
		f.use(t, balance.Config{Endpoints: urls("ab"), Weights: map[string]int{"http://a": 0}})
		inFlight.Wait()
		f.b.Play(down)
		assert.Zero(t, f.counts(func() { f.drive(time.Second, "GET") })[0])
		assert.True(t, f.Hosts()[0].Endpoints[0].Drained)
	})
	withFleet(t, "the backup serves if all the others are drained", func(t *testing.T, f *fleet) {
		f.use(t, balance.Config{Endpoints: urls("a"), Backup: urls("z"), Weights: map[string]int{"http://a": 0}})
		assert.Equal(t, []int{0, 0, 0, 10}, f.counts(func() { f.drive(100*ms, "GET") }))
	})
	t.Run("the addresses of a name share its weight", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			rt := balance.New(&pinning{addrs: []string{"a", "b", "c"}}, func(c *balance.Config) {
				c.Spread, c.Endpoints, c.Weights = true, []string{"http://a.test", "http://192.0.2.1"}, map[string]int{"http://a.test": 9}
			})
			seen := map[string]int{}
			for range 200 {
				seen[stub.Get(t.Context(), rt, stub.URL).Content]++
			}
			assert.InDeltaMapValues(t, map[string]int{"a": 60, "b": 60, "c": 60, "": 20}, seen, 3)
		})
	})
}

func TestBadWeightsFailAtConstruction(t *testing.T) {
	for reason, weights := range map[string]map[string]int{
		`Balance.Weights["http://c"] is not among Endpoints or Backup`: {"http://c": 1},
		`Balance.Weights["...@a"] is not among`:                        {"http://ann:secret@a": 1},
		`Balance.Weights["http://a"] is -1, must be from 0 to 1000000`: {"http://a": -1},
		"must be the same for each spelling":                           {"http://a": 1, "http://A/": 2},
		"drains every endpoint":                                        {"http://a": 0, "http://b": 0},
	} {
		assert.ErrorContains(t, resilienthttp.Validate(balanced(balance.Config{Endpoints: urls("ab"), Weights: weights})), reason)
	}
}

func TestEndpointThatRefusesQuicklyGetsNoMoreThanItsShare(t *testing.T) {
	for _, status := range []int{429, 403, 404} {
		for name, tc := range map[string]struct {
			gap, takes time.Duration
			most       int
		}{
			"busy":       {10 * ms, 200 * ms, 20},
			"long calls": {2 * time.Second, time.Minute, 75},
		} {
			withFleet(t, fmt.Sprint(status, " to every POST/", name), func(t *testing.T, f *fleet) {
				f.play(stub.After(tc.takes, well))
				f.a.Play(func(req *http.Request) (*http.Response, error) {
					if req.Method == http.MethodPost {
						return stub.Status(status)(req)
					}
					return stub.After(tc.takes, well)(req)
				})
				var refused int
				for _, got := range stub.Paced(330, tc.gap, func(i int) stub.Result {
					return stub.Do(f, stub.Request(t.Context(), map[bool]string{true: "PUT", false: "POST"}[i%11 == 0], stub.URL, ""))
				}) {
					if got.Status == status {
						refused++
					}
				}
				assert.LessOrEqual(t, refused, tc.most, "of 300")
			})
		}
	}
}

func TestOpenStreamsCountAsLoad(t *testing.T) {
	withSome(t, "14 over two replicas with room for 8 each", "ab", "", func(t *testing.T, f *fleet) {
		for _, h := range []*stub.Host{f.a, f.b} {
			var open atomic.Int32
			h.Play(func(req *http.Request) (*http.Response, error) {
				if open.Load() == 8 {
					return stub.Status(503)(req)
				}
				open.Add(1)
				return stub.Stream(func(ctx context.Context, _ io.Writer) {
					stub.Sleep(ctx, time.Second+rand.N(10*time.Second))
					open.Add(-1)
				})(req)
			})
		}
		stub.Paced(14, ms, func(int) stub.Result {
			for range 30 {
				assert.Equal(t, 200, stub.Do(f, stub.Request(t.Context(), "POST", stub.URL, "")).Status)
			}
			return stub.Result{}
		})
	})
}

func TestReloadOfTheEndpoints(t *testing.T) {
	withFleet(t, "closes the breaker at once", func(t *testing.T, f *fleet) {
		f.use(t, balance.Config{Endpoints: urls("a")})
		f.a.Play(down)
		f.drive(time.Minute, "GET")
		f.use(t, balance.Config{Endpoints: urls("a")})
		require.ErrorIs(t, stub.Get(t.Context(), f, stub.URL).Err, breaker.ErrOpen, "while they stay the same")

		f.use(t, balance.Config{Endpoints: urls("b")})
		changes := f.events.Of(transport.KindBreaker)
		assert.Equal(t, transport.RuleNewEndpoints, changes[len(changes)-1].Rule.Name)
		assert.Zero(t, f.drive(time.Second, "GET"))
	})
	for name, before := range map[string][]string{"moves the calls that wait": urls("a"), "moves those that waited with none": nil} {
		withFleet(t, name, func(t *testing.T, f *fleet) {
			paced := resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Limiter.Rate = 1 })
			require.NoError(t, f.Reload(balanced(balance.Config{Endpoints: before}), paced))
			time.AfterFunc(500*ms, func() { assert.NoError(t, f.Reload(balanced(balance.Config{Endpoints: urls("b")}), paced)) })
			assert.Equal(t, []int{1, 9, 0, 0}, f.counts(func() {
				stub.Together(10, func(int) stub.Result { return stub.Get(t.Context(), f, "http://a/") })
			}))
		})
	}
	withFleet(t, "moves a retry that backs off", func(t *testing.T, f *fleet) {
		f.use(t, balance.Config{Endpoints: urls("a")})
		f.a.Play(stub.Status(503, "Retry-After", "2"))
		time.AfterFunc(time.Second, func() { f.use(t, balance.Config{Endpoints: urls("b")}) })
		assert.Equal(t, []int{1, 1, 0, 0}, f.counts(func() { f.drive(10*ms, "GET") }))
	})
}

func byUser(req *http.Request) string { return req.Header.Get("X-User") }

// homes returns the endpoint that answers each of 3,000 users.
func homes(t *testing.T, cfg balance.Config) (all []string) {
	cfg.Affinity = byUser
	rt := resilienthttp.New(stub.Func(func(req *http.Request) (*http.Response, error) { return stub.Reply(200, req.URL.Host)(req) }), balanced(cfg))
	for user := range 3000 {
		all = append(all, stub.Get(t.Context(), rt, stub.URL, "X-User", "user"+strconv.Itoa(user)).Content)
	}
	return all
}

func tally(homes []string) map[string]int {
	counts := map[string]int{}
	for _, home := range homes {
		counts[home]++
	}
	return counts
}

func TestAffinity(t *testing.T) {
	three := homes(t, balance.Config{Endpoints: urls("abc")})
	t.Run("shares the keys evenly, or by weight", func(t *testing.T) {
		short.Skip(t, "calls as 3,000 users")
		assert.InDeltaMapValues(t, map[string]int{"a": 1000, "b": 1000, "c": 1000}, tally(three), 80)
		weighted := homes(t, balance.Config{Endpoints: urls("abc"), Weights: map[string]int{"http://a": 15, "http://b": 4}})
		assert.InDeltaMapValues(t, map[string]int{"a": 2250, "b": 600, "c": 150}, tally(weighted), 60)
	})
	t.Run("is the same in every process and release", func(t *testing.T) {
		assert.Equal(t, "babbacababaaaabb", strings.Join(three[:16], ""))
	})
	t.Run("does not depend on the order or spelling of the list", func(t *testing.T) {
		short.Skip(t, "calls as 3,000 users")
		assert.Equal(t, three, homes(t, balance.Config{Endpoints: []string{"http://c/", "HTTP://A", "http://b"}}))
	})
	t.Run("moves only the keys of an endpoint that is removed or drained", func(t *testing.T) {
		short.Skip(t, "calls as 3,000 users")
		two := homes(t, balance.Config{Endpoints: urls("ac")})
		for user, home := range three {
			require.True(t, home == "b" || home == two[user], user)
		}
		assert.InDeltaMapValues(t, map[string]int{"a": 1500, "c": 1500}, tally(two), 80)
		assert.Equal(t, two, homes(t, balance.Config{Endpoints: urls("abc"), Weights: map[string]int{"http://b": 0}}))
	})
	withFleet(t, "sends the keys of a resting endpoint to their next choice, and back", func(t *testing.T, f *fleet) {
		two := homes(t, balance.Config{Endpoints: urls("bc")})
		f.use(t, balance.Config{Endpoints: urls("abc"), Affinity: byUser})
		answered := func() (by []string) {
			for user := range 300 {
				by = append(by, stub.Get(t.Context(), f, stub.URL, "X-User", "user"+strconv.Itoa(user)).Content)
			}
			return by
		}
		f.a.Play(down)
		f.b.Play(stub.After(10*ms, stub.Reply(200, "b")))
		f.c.Play(stub.After(10*ms, stub.Reply(200, "c")))
		assert.Less(t, f.counts(func() { assert.Equal(t, two[:300], answered()) })[0], 8)

		f.a.Play(stub.After(10*ms, stub.Reply(200, "a")))
		time.Sleep(11 * time.Second)
		assert.Equal(t, three[:300], answered())
	})
	withFleet(t, "balances the empty key as usual", func(t *testing.T, f *fleet) {
		f.use(t, balance.Config{Endpoints: urls("abc"), Affinity: byUser})
		assert.InDeltaSlice(t, []int{30, 30, 30, 0}, f.counts(func() { f.oneByOne(90, 0, "GET") }), 3)
	})
	withFleet(t, "leaves a route the health of its host's endpoints", func(t *testing.T, f *fleet) {
		require.NoError(t, f.Reload(balanced(balance.Config{Endpoints: urls("abc"), Affinity: byUser}),
			resilienthttp.WithRoute("api.test", "/items", func(p *resilienthttp.Policy) { p.Retry.MaxAttempts = 2 })))
		f.drive(10*ms, "GET")
		assert.Equal(t, urls("abc"), shown(f.Transport))
	})
}

func BenchmarkAThousandEndpoints(b *testing.B) {
	many, weights := balance.Config{}, map[string]int{}
	for i := range 1000 {
		many.Endpoints = append(many.Endpoints, fmt.Sprintf("http://replica%d.test", i))
		weights[many.Endpoints[i]] = 1 + i%20
	}
	var calls int
	key := func(*http.Request) string { calls++; return strconv.Itoa(calls) }
	cases := map[string]balance.Config{
		"none": {}, "equal": many, "weights": {Endpoints: many.Endpoints, Weights: weights},
		"affinity": {Endpoints: many.Endpoints, Affinity: key}, "both": {Endpoints: many.Endpoints, Weights: weights, Affinity: key},
	}
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		b.Run(name, func(b *testing.B) {
			req, rt := stub.Request(b.Context(), "GET", stub.URL, ""), resilienthttp.New(stub.Reply(200, "page"), balanced(cases[name]))
			for b.Loop() {
				stub.Do(rt, req)
			}
		})
	}
}
