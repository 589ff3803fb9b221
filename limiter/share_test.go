package limiter_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
)

// byTenant partitions a host by the header that callsAs sets, under these limits.
func byTenant(edits ...func(*limiter.Config)) resilienthttp.Option {
	return resilienthttp.WithDefault(func(p *policy) {
		p.Partition = func(r *http.Request) string { return r.Header.Get("X-Tenant") }
		p.Fallback.Disabled, p.Bulkhead.Disabled = true, true
		for _, edit := range edits {
			edit(&p.Limiter)
		}
	})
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
		rt := resilienthttp.New(stub.Status(200), byTenant(rate(1, 1)))
		callAs(rt, "a")
		time.Sleep(500 * ms)
		callAs(rt, "b")
		time.Sleep(ms)
		callAs(rt, "a")
		callAs(rt, "b")
		for _, tenant := range []string{"a", "b", "a"} {
			assert.Less(t, callAs(rt, tenant).Took, 2*time.Second)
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
