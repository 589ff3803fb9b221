package limiter_test

import (
	"context"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
)

// byTenant partitions a host by the header that callAs sets, under these limits.
func byTenant(edits ...func(*limiter.Config)) resilienthttp.Option {
	return resilienthttp.WithOptions(limited(edits...), resilienthttp.WithDefault(func(p *policy) {
		p.Partition = func(r *http.Request) string { return r.Header.Get("X-Tenant") }
		p.Bulkhead.Disabled = true
	}))
}

func callAs(rt http.RoundTripper, tenant string) stub.Result {
	return stub.Get(context.Background(), rt, stub.URL, "X-Tenant", tenant)
}

// callsAs makes n calls at once, and counts those that are answered.
func callsAs(rt http.RoundTripper, tenant string, n int) int {
	return count(stub.Together(n, func(int) stub.Result { return callAs(rt, tenant) }), answered)
}

func TestOneRequestOfAnotherTenantLeavesRoomAtALowRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := resilienthttp.New(stub.Status(200), byTenant(rate(1, 1), maxWait(3*time.Second)))
		callAs(rt, "a")
		time.Sleep(500 * ms)
		callAs(rt, "b")
		time.Sleep(ms)
		callAs(rt, "a")
		callAs(rt, "b")
		for _, tenant := range []string{"a", "b", "a"} {
			assert.NoError(t, callAs(rt, tenant).Err)
		}
	})
}

func TestWaitingTenantGetsWhatOthersStopUsing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := resilienthttp.New(stub.Status(200), byTenant(windows(per(100, 20*time.Second)...)))
		require.Equal(t, 75, callsAs(rt, "a", 75))
		time.Sleep(15 * time.Second)
		require.Equal(t, 20, callsAs(rt, "b", 20))
		assert.InDelta(t, 5, callAs(rt, "b").Took.Seconds(), 0.1, "when a's requests leave the window")
	})
}

func TestTenantsShareARouteThatAReloadHasPutBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		route := resilienthttp.WithRoute("api.test", "/", func(p *policy) { p.Limiter.Windows = hourly(100) })
		rt := resilienthttp.New(stub.Status(200), byTenant(), route)
		callAs(rt, "old")
		require.NoError(t, rt.Reload(byTenant()))
		require.NoError(t, rt.Reload(byTenant(), route))
		assert.Equal(t, 80, callsAs(rt, "old", 100))
		assert.InDelta(t, 16, callsAs(rt, "new", 100), 1)
	})
}

// In each row, tenant a makes its calls, and after a pause tenant b makes 100 at once.
func TestTenantGetsFourFifthsOfWhatOthersLeave(t *testing.T) {
	both := func(c *limiter.Config) { c.Rate, c.Burst, c.Windows = 100, 100, hourly(1000) }
	for name, tc := range map[string]struct {
		limit func(*limiter.Config)
		first int
		pause time.Duration
		want  int
	}{
		"of a window":                      {windows(hourly(100)...), 50, 0, 40},
		"of a bucket":                      {rate(100, 100), 50, 0, 40},
		"of a bucket that is slow to fill": {rate(1, 100), 50, 5 * time.Second, 42},
		"of a bucket that has refilled":    {rate(100, 100), 50, 10 * time.Second, 80},
		"of the limit that they use most":  {both, 50, 0, 40},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rt := resilienthttp.New(stub.Status(200), byTenant(tc.limit, maxWait(0)))
				require.Equal(t, tc.first, callsAs(rt, "a", tc.first))
				time.Sleep(tc.pause)
				assert.InDelta(t, tc.want, callsAs(rt, "b", 100), 1)
			})
		})
	}
}

func TestEachTenantGetsATurnWhileTheHostHasOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := resilienthttp.New(stub.Status(200), byTenant(windows(hourly(100)...)))
		var got []int
		for _, tenant := range []string{"a", "b", "c", "d", "e"} {
			got = append(got, callsAs(rt, tenant, 100))
		}
		assert.Equal(t, []int{80, 16, 3, 1, 0}, got)
	})
}

func TestManyTenantsUseTheWholeRate(t *testing.T) {
	for _, tenants := range []int{10, 100} {
		synctest.Test(t, func(t *testing.T) {
			host, start := stub.NewHost(stub.Status(200)), time.Now()
			rt := resilienthttp.New(host, byTenant(rate(100, 0)))
			results := stub.Together(500, func(i int) stub.Result { return callAs(rt, strconv.Itoa(i*tenants/500)) })
			assert.Equal(t, 500, count(results, answered))
			assert.InDelta(t, 4, time.Since(start).Seconds(), 0.5, "100 go at once, and then 100 a second")
			assertWithinRate(t, host.Seen(), 100, 100)
		})
	}
}

func TestShareOfARateWidensWhenAnotherTenantLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, start := stub.NewHost(stub.Status(200)), time.Now()
		rt := resilienthttp.New(host, byTenant(rate(100, 0)))
		go callsAs(rt, "leaves", 250)
		require.Equal(t, 1000, callsAs(rt, "stays", 1000))
		sentIn := func(second time.Duration) int {
			return len(only(host.Seen(), func(s stub.Seen) bool {
				return s.Header.Get("X-Tenant") == "stays" && s.At.Sub(start)/time.Second == second
			}))
		}
		assert.InDelta(t, 44, sentIn(3), 5)
		assert.InDelta(t, 80, sentIn(10), 2)
	})
}

func TestTenantThatWaitsForASlotKeepsNoTokenFromOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := stub.After(20*time.Second, stub.Status(200))
		host := stub.NewHost(slow, slow, slow, slow, stub.Status(200))
		rt := resilienthttp.New(host, byTenant(rate(10, 1)), resilienthttp.WithDefault(func(p *policy) {
			p.Bulkhead.Disabled, p.Bulkhead.MaxConcurrent = false, 5
		}))
		go callsAs(rt, "a", 10) // four get a slot, and the fifth waits with the only token
		time.Sleep(2 * time.Second)
		assert.Zero(t, callAs(rt, "b").Took)
		time.Sleep(time.Minute)
	})
}

func TestWaitingTenantGetsTheRoomThatAReloadAdds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		allow := func(n int) resilienthttp.Option { return byTenant(windows(per(n, 20*time.Second)...)) }
		rt, start := resilienthttp.New(stub.Status(200), allow(5)), time.Now()
		time.AfterFunc(time.Second, func() { assert.NoError(t, rt.Reload(allow(10))) })
		assert.Equal(t, 8, callsAs(rt, "a", 8))
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestSmallBurstDoesNotMakeAShareJump(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := resilienthttp.New(stub.Status(200), byTenant(rate(1000, 20), maxWait(0)))
		require.Equal(t, 10, callsAs(rt, "a", 10))
		assert.Equal(t, 10, callsAs(rt, "b", 10), "a has used a hundredth of this second")
	})
}

func TestTenantsRetriesKeepToItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Status(429))
		callsAs(resilienthttp.New(host, byTenant(windows(hourly(10)...))), "a", 5)
		assert.Equal(t, 8, host.Count())
	})
}

func TestSharesFollowAReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := resilienthttp.New(stub.Status(200), byTenant(rate(100, 100), maxWait(0)))
		require.Equal(t, 50, callsAs(rt, "a", 50))
		require.NoError(t, rt.Reload(byTenant(windows(hourly(100)...))))
		assert.Equal(t, 80, callsAs(rt, "b", 100), "the rate that a has used is gone")
		require.NoError(t, rt.Reload(byTenant(windows(hourly(100)...), func(c *limiter.Config) { c.Disabled = true })))
		assert.Equal(t, 100, callsAs(rt, "b", 100))
	})
}

func TestRequestThatTheFleetRefusesSpendsNoShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &store{fault: hangs}
		rt := resilienthttp.New(stub.Status(200), byTenant(windows(hourly(100)...), shared(s), strict))
		require.Zero(t, callsAs(rt, "a", 80))
		s.set(nil)
		time.Sleep(2 * time.Second)
		require.Equal(t, 1, callsAs(rt, "b", 1)) // the probe: calls that came beside it would be refused
		assert.Equal(t, 79, callsAs(rt, "b", 100))
		assert.InDelta(t, 16, callsAs(rt, "a", 100), 1)
	})
}

func TestTenantGoesOnWaitingWhileAReloadChangesTheWindows(t *testing.T) {
	short := limiter.Window{Count: 10, Per: 10 * time.Second}
	one, two := windows(short), windows(short, hourly(1000)[0])
	for _, limits := range [][2]func(*limiter.Config){{one, two}, {two, one}} {
		synctest.Test(t, func(t *testing.T) {
			rt := resilienthttp.New(stub.Status(200), byTenant(limits[0]))
			time.AfterFunc(time.Second, func() {
				assert.NoError(t, rt.Reload(byTenant(limits[1])))
				callAs(rt, "b")
			})
			assert.Equal(t, 9, callsAs(rt, "a", 9))
		})
	}
}
