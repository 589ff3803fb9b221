package bulkhead_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

func byTenant(p *resilienthttp.Policy) {
	p.Partition = func(r *http.Request) string { return r.Header.Get("X-Tenant") }
}

// start begins n calls of a tenant, in order. Each takes so long once it is sent.
func start(ctx context.Context, rt http.RoundTripper, n int, tenant, takes string) {
	for range n {
		go stub.Get(ctx, rt, stub.URL, "X-Tenant", tenant, "Takes", takes)
		synctest.Wait()
	}
}

func TestShareWidensWhenAnotherTenantCancelsItsCallsAndItsQueue(t *testing.T) {
	for range short.Or(100, 2) { // the cancelled calls leave in any order
		synctest.Test(t, func(t *testing.T) {
			rt := resilienthttp.New(stub.Func(takesAsAsked), limitTo(20)...)
			batch, cancel := context.WithCancel(t.Context())
			start(batch, rt, 40, "a", "20s")
			start(t.Context(), rt, 16, "b", "20s")
			cancel()
			synctest.Wait()
			assert.Equal(t, 16, rt.Hosts()[0].InFlight)
		})
	}
}

func TestShareWidensWhenTheAutomaticLimitIsLifted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Hang())
		rt := resilienthttp.New(host, resilienthttp.WithDefault(byTenant), resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
			p.Retry.Disabled, p.Breaker.Disabled = true, true
		}))
		ahead, cancel := context.WithCancel(t.Context())
		start(ahead, rt, 10, "a", "")
		host.Play(unavailable)
		start(t.Context(), rt, 12, "a", "")
		cancel()
		synctest.Wait()
		require.Equal(t, 10, rt.Hosts()[0].Slots)

		host.Play(stub.Hang())
		start(t.Context(), rt, 30, "a", "")
		time.Sleep(s) // the limit stalls, and is lifted
		require.Equal(t, ceiling, rt.Hosts()[0].Slots)
		assert.Equal(t, 30, rt.Hosts()[0].InFlight)
	})
}

func TestRouteThatAReloadPutsBackLosesNoSlotsToItsEarlierCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tenants := resilienthttp.WithHost("api.test", byTenant)
		route := resilienthttp.WithRoute("api.test", "/items", func(p *resilienthttp.Policy) { p.Bulkhead.MaxConcurrent = 20 })
		rt := resilienthttp.New(stub.Func(takesAsAsked), tenants, route)
		start(t.Context(), rt, 12, "a", "10s")
		require.NoError(t, rt.Reload(tenants))
		require.NoError(t, rt.Reload(tenants, route))
		start(t.Context(), rt, 1, "a", "1s")
		time.Sleep(time.Minute)

		start(t.Context(), rt, 16, "b", "1s")
		assert.Equal(t, 16, rt.Hosts()[0].InFlight)
	})
}

func TestLongPollsLeaveATenantItsShareOfALoweredLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Hang())
		rt := resilienthttp.New(host, resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
			p.Retry.Disabled, p.Breaker.Disabled = true, true
			byTenant(p)
		}))
		ahead, cancel := context.WithCancel(t.Context())
		start(ahead, rt, 10, "a", "")
		host.Play(unavailable)
		start(t.Context(), rt, 12, "a", "")
		cancel()
		require.Equal(t, 10, rt.Hosts()[0].Slots)

		host.Play(stub.Hang())
		for range 60 {
			go stub.Get(t.Context(), rt, pollURL, "X-Tenant", "a")
			synctest.Wait()
		}
		host.Play(ok)
		got := stub.Get(t.Context(), rt, stub.URL, "X-Tenant", "a")
		assert.Equal(t, 200, got.Status)
		assert.Zero(t, got.Took)
	})
}
