package resilienthttp_test

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"runtime"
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
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

func byTenant(p *policy) {
	p.Partition = func(r *http.Request) string { return r.Header.Get("X-Tenant") }
}

func getAs(rt http.RoundTripper, tenant string) stub.Result {
	return stub.Get(context.Background(), rt, stub.URL, "X-Tenant", tenant)
}

func TestOneTenantsFailuresOpenOnlyItsOwnBreaker(t *testing.T) {
	host := stub.Func(func(r *http.Request) (*http.Response, error) {
		if r.Header.Get("X-Tenant") == "secret" {
			return stub.Status(503)(r)
		}
		return stub.Status(204)(r)
	})
	for name, edit := range map[string]func(*policy){"automatic": nil, "classic": hairTrigger} {
		inBubble(t, name, func(t *testing.T) {
			var shown bytes.Buffer
			opts := []resilienthttp.Option{onHost(byTenant), onHost(edit), resilienthttp.WithLogger(slog.New(slog.NewTextHandler(&shown, nil)))}
			rt := resilienthttp.New(host, opts...)
			for i := 0; i < 100 && getAs(rt, "secret").Err == nil; i++ {
				time.Sleep(20 * time.Millisecond)
			}
			require.NoError(t, rt.Reload(opts...))
			state := rt.Hosts()[0]
			assert.Equal(t, []any{transport.BreakerClosed, 1, 1}, []any{state.Breaker, state.Partitions, state.PartitionsOpen})
			for _, tenant := range []string{"other", ""} {
				r := getAs(rt, tenant)
				assert.Equal(t, 204, r.Status)
				assert.Zero(t, r.Took)
			}
			require.NoError(t, json.NewEncoder(&shown).Encode(rt.Hosts()))
			assert.Contains(t, shown.String(), "breaker changed state")
			assert.NotContains(t, shown.String(), "secret")

			require.NoError(t, rt.SetBreaker("api.test", breaker.ForcedOpen))
			for _, tenant := range []string{"other", "new", ""} {
				assert.ErrorIs(t, getAs(rt, tenant).Err, breaker.ErrOpen)
			}
		})
	}
}

func TestCallsWithNoKeyHaveTheHostsBreaker(t *testing.T) {
	rt := resilienthttp.New(stub.NewHost(unavailable, ok), onHost(byTenant), onHost(hairTrigger))
	getAs(rt, "")
	assert.Equal(t, transport.BreakerOpen, rt.Hosts()[0].Breaker)
	assert.NoError(t, getAs(rt, "ann").Err)
}

func TestFloodsLeaveAQuietTenantAsItWas(t *testing.T) {
	short.Skip(t, "floods twelve clients")
	const latency = 100 * time.Millisecond
	for name, limit := range map[string]resilienthttp.Option{
		"slots":           onHost(slots(20, 1000)),
		"slots, no queue": onHost(slots(20, 0)),
		"a route's slots": onRoute("/items", slots(20, 1000)),
		"tokens":          onHost(func(p *policy) { p.Limiter.Rate = 200 }),
		"tokens, no wait": onHost(func(p *policy) { p.Limiter.Rate, p.Limiter.MaxWait = 200, 0 }),
		"a window":        onHost(func(p *policy) { p.Limiter.Windows = []limiter.Window{{Count: 1000, Per: 5 * time.Second}} }),
	} {
		for _, floods := range []int{1, 2} {
			inBubble(t, name+"/"+strconv.Itoa(floods), func(t *testing.T) {
				rt := resilienthttp.New(stub.After(latency, stub.Status(204)), onHost(byTenant), limit)
				began, got := time.Now(), make([]atomic.Int32, floods)
				var wg sync.WaitGroup
				for i := range 60 * floods {
					wg.Go(func() {
						for time.Sleep(time.Duration(i/60) * time.Second); time.Since(began) < 10*time.Second; {
							if getAs(rt, strconv.Itoa(i/60)).Err == nil {
								got[i/60].Add(1)
							} else {
								time.Sleep(latency)
							}
						}
					})
				}
				for range 30 {
					time.Sleep(2*latency + time.Millisecond)
					r := getAs(rt, "quiet")
					assert.NoError(t, r.Err)
					assert.Equal(t, latency, r.Took)
				}
				wg.Wait()
				for i := range got {
					assert.Greater(t, int(got[i].Load()), []int{1: 1400, 2: 300}[floods], "each limit allows about 2,000 calls")
				}
			})
		}
	}
}

func TestTenantsTogetherKeepToTheHostsLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(time.Millisecond, stub.Status(204)))
		rt := resilienthttp.New(host, onHost(byTenant), onHost(slots(4, 100)), onHost(perHour(30)))
		stub.Together(100, func(i int) stub.Result { return getAs(rt, strconv.Itoa(i)) })
		assert.Equal(t, []int{4, 30}, []int{host.Peak(), host.Count()})
	})
}

func manyKeys(tb testing.TB, keys int) (heapMiB float64) {
	heap := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc) / (1 << 20)
	}
	before, long := heap(), strings.Repeat("k", 4000)
	rt := resilienthttp.New(stub.Status(204), onHost(byTenant))
	for i := range keys {
		getAs(rt, long+strconv.Itoa(i))
	}
	heapMiB = heap() - before
	assert.LessOrEqual(tb, rt.Hosts()[0].Partitions, 16_384)
	return heapMiB
}

func TestManyLongKeysTakeBoundedMemory(t *testing.T) {
	short.Skip(t, "calls as 40,000 tenants")
	assert.Less(t, manyKeys(t, 40_000), 24.0)
}

func BenchmarkAMillionKeys(b *testing.B) {
	for b.Loop() {
		b.ReportMetric(manyKeys(b, 1_000_000), "MiB")
	}
}

// The host does 400 calls a second, also for callers that have left, and the flood is of 1,000.
func TestALimitThatOverloadHasCutIsSharedFairly(t *testing.T) {
	short.Skip(t, "makes 25,000 calls")
	t.Run("adaptive", func(t *testing.T) { shareAnOverload(t, true, 4000) })
	t.Run("by default", func(t *testing.T) { shareAnOverload(t, false, 12_000) })
}

// shareAnOverload gives the bulkhead so many milliseconds to find its limit, and counts the next 4,000.
func shareAnOverload(t *testing.T, adaptive bool, settle int) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		var busyUntil time.Time
		rt := resilienthttp.New(stub.Func(func(r *http.Request) (*http.Response, error) {
			mu.Lock()
			wait := max(time.Until(busyUntil), 0) + 2500*time.Microsecond
			busyUntil = time.Now().Add(wait)
			mu.Unlock()
			return stub.After(wait+50*time.Millisecond, stub.Status(204))(r)
		}), onHost(byTenant), onHost(total(time.Second)), onHost(func(p *policy) { p.Bulkhead.Adaptive = adaptive }))
		var wg sync.WaitGroup
		var flood, quiet atomic.Int32
		call := func(tenant string, answers *atomic.Int32, counts bool) {
			wg.Go(func() {
				if getAs(rt, tenant).Status == 204 && counts {
					answers.Add(1)
				}
			})
		}
		for ms := range settle + 4000 {
			time.Sleep(time.Millisecond)
			if call("flood", &flood, ms >= settle); ms%50 == 0 {
				call("quiet", &quiet, ms >= settle)
			}
		}
		wg.Wait()
		assert.GreaterOrEqual(t, int(quiet.Load()), 72, "of 80; with no shares it would lose as many as the flood, over half")
		assert.Greater(t, int(flood.Load()), 1200)
	})
}

func TestATenantsFirstCallsAreCoalesced(t *testing.T) {
	for range short.Or(300, 30) {
		synctest.Test(t, func(t *testing.T) {
			host := stub.NewHost(stub.After(time.Second, stub.Reply(200, "page", "Cache-Control", "public")))
			rt := resilienthttp.New(host, onHost(byTenant), onHost(func(p *policy) { p.Coalesce.Enabled = true }))
			stub.Together(20, func(int) stub.Result { return getAs(rt, "ann") })
			require.Equal(t, 1, host.Count())
		})
	}
}

func TestTenantsThatWaitAtARouteCountAsQueued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := resilienthttp.New(stub.Hang(), onHost(byTenant), onRoute("/items", slots(5, 100)))
		for range 20 {
			go stub.Get(t.Context(), rt, stub.URL, "X-Tenant", "ann")
		}
		synctest.Wait()
		route := rt.Hosts()[0].Routes[0]
		assert.Equal(t, []int{4, 16}, []int{route.InFlight, route.Queued})
	})
}

func TestTenantsOfAllHostsShareOneBound(t *testing.T) {
	short.Skip(t, "calls as 20,000 tenants")
	rt := resilienthttp.New(stub.Status(204), resilienthttp.WithDefault(byTenant))
	for i := range 20_000 {
		stub.Get(t.Context(), rt, "http://h"+strconv.Itoa(i%20)+".test/", "X-Tenant", strconv.Itoa(i))
	}
	var remembered int
	for _, h := range rt.Hosts() {
		remembered += h.Partitions
	}
	assert.Equal(t, 16_384, remembered)
}

func TestATenantsCallsAreCoalescedWhateverOtherRoutesItCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(time.Second, stub.Reply(200, "page", "Cache-Control", "public")))
		opts := []resilienthttp.Option{onHost(byTenant), onHost(func(p *policy) { p.Coalesce.Enabled = true })}
		for i := range 20 {
			opts = append(opts, onRoute("/"+strconv.Itoa(i), total(time.Minute)))
		}
		rt := resilienthttp.New(host, opts...)
		stub.Paced(100, time.Millisecond, func(i int) stub.Result {
			return stub.Get(t.Context(), rt, "http://api.test/"+strconv.Itoa(i%20), "X-Tenant", "ann")
		})
		assert.Equal(t, 20, host.Count())
	})
}
