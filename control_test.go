package resilienthttp_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

func priority(pattern string, of degrade.Priority) resilienthttp.Option {
	return resilienthttp.WithHost(pattern, func(p *policy) { p.Priority = of })
}

func TestHostsShowsEachNameAndPort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(40*ms, ok), unavailable, stub.Hang())
		rt := resilienthttp.New(host, resilienthttp.WithHost("b.test", nil), resilienthttp.WithDefault(func(p *policy) {
			p.Bulkhead.MaxConcurrent, p.Retry.MaxAttempts, p.Breaker.Failures, p.Breaker.Cooldown = 2, 1, 1, 30*s
		}))
		stub.Get(t.Context(), rt, "https://b.test")
		stub.Get(t.Context(), rt, "https://a.test:8443")
		for range 3 {
			go stub.Get(t.Context(), rt, "https://b.test")
		}
		synctest.Wait()

		hosts := rt.Hosts()
		require.Len(t, hosts, 2)
		slots, opened := transport.Rule{Name: transport.RuleMaxConcurrent, Count: 2}, transport.Rule{Name: transport.RuleFailures, Count: 1}
		assert.Equal(t, transport.HostStatus{Host: "a.test:8443", Breaker: "open", WorstBreaker: "open", BreakerRule: opened, SlotsRule: slots, NextProbe: time.Now().Add(30 * s), Slots: 2}, hosts[0].HostStatus)
		assert.Equal(t, transport.HostStatus{Host: "b.test", Named: true, Breaker: "closed", WorstBreaker: "closed", InFlight: 2, Queued: 1, Slots: 2, SlotsRule: slots, Latency: 40 * ms}, hosts[1].HostStatus)
		assert.Equal(t, 443, hosts[1].Port)
		assert.Equal(t, 30*s, hosts[1].Policy.Breaker.Cooldown)
		assert.Equal(t, 30*s, rt.Policies()[""].Breaker.Cooldown)
		assert.Contains(t, rt.Policies(), "b.test")
	})
}

func TestHostTableEvictsOnlyIdleUnnamedHosts(t *testing.T) {
	short.Skip(t, "calls 25,000 hosts")
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Hang(), ok)
		rt := resilienthttp.New(host, resilienthttp.WithHost("named.test", nil), resilienthttp.WithDefault(withoutCache))
		go stub.Get(t.Context(), rt, "https://waiting.test")
		synctest.Wait()
		resp, err := rt.RoundTrip(stub.Request(t.Context(), "GET", "https://reading.test", ""))
		require.NoError(t, err)
		defer resp.Body.Close()
		stub.Get(t.Context(), rt, "https://named.test")
		stub.Get(t.Context(), rt, "https://idle.test")
		require.NoError(t, rt.SetBreaker("forced.test", breaker.ForcedOpen))
		stub.Get(t.Context(), rt, "https://forced.test")

		for i := range 25_000 {
			stub.Get(t.Context(), rt, fmt.Sprintf("https://%d.test", i))
		}
		known := map[string]bool{}
		for _, h := range rt.Hosts() {
			known[h.Host] = true
		}
		assert.Len(t, known, 10_001)
		for name, kept := range map[string]bool{"waiting.test": true, "reading.test": true, "named.test": true, "idle.test": false} {
			assert.Equal(t, kept, known[name], name)
		}
		assert.ErrorIs(t, stub.Get(t.Context(), rt, "https://forced.test").Err, breaker.ErrOpen, "forcing outlives eviction")
	})
}

func TestLevelFollowsTheBreakersThatMatter(t *testing.T) {
	host := stub.NewHost(ok)
	rt := resilienthttp.New(host,
		resilienthttp.WithDefault(func(p *policy) { p.Breaker.Failures, p.Breaker.Cooldown, p.Retry.Disabled = 1, time.Hour, true }),
		priority("ads.test", degrade.Optional), priority("mail.test", degrade.Standard), priority("*.pay.test", degrade.Critical),
		resilienthttp.WithHost("trial.test", func(p *policy) { p.Priority, p.Breaker.ObserveOnly = degrade.Critical, true }))
	fail := func(name string) degrade.Level {
		host.Play(unavailable, ok)
		stub.Get(t.Context(), rt, "https://"+name)
		return rt.Level()
	}
	assert.Equal(t, degrade.Normal, fail("unnamed.test"))
	assert.Equal(t, degrade.Normal, fail("trial.test"))
	assert.Equal(t, degrade.Degraded, fail("mail.test"))
	assert.Equal(t, degrade.Minimal, fail("eu.pay.test"))
	assert.Len(t, slices.Collect(rt.Down()), 2)
	assert.Equal(t, 200, stub.Get(t.Context(), rt, "https://ads.test").Status, "one host's failure sheds no other's calls")
}

func TestLevelSetByAnOperatorSheds(t *testing.T) {
	rt := resilienthttp.New(ok, resilienthttp.WithDefault(withoutCache),
		priority("optional.test", degrade.Optional), priority("critical.test", degrade.Critical))
	for level, want := range map[degrade.Level][]string{
		degrade.Normal: {"optional", "standard", "critical"}, degrade.Degraded: {"standard", "critical"},
		degrade.Minimal: {"critical"}, degrade.Maintenance: nil,
	} {
		rt.SetLevel(level)
		assert.Equal(t, level, rt.Level())
		var byHost, byRequest []string
		for p := degrade.Optional; p <= degrade.Critical; p++ {
			if err := stub.Get(t.Context(), rt, "https://"+p.String()+".test").Err; err == nil {
				byHost = append(byHost, p.String())
			} else {
				assert.ErrorIs(t, err, degrade.ErrShed)
			}
			if stub.Get(resilienthttp.WithPriority(t.Context(), p), rt, "https://optional.test").Err == nil {
				byRequest = append(byRequest, p.String())
			}
		}
		assert.Equal(t, want, byHost, level)
		assert.Equal(t, want, byRequest, level)
	}
}

func TestShedCallGoesToItsFallback(t *testing.T) {
	r := newRig(nil, ok)
	r.get()
	r.SetLevel(degrade.Maintenance)
	assert.True(t, fallback.IsStale(r.get().Resp))
	assert.Equal(t, 1, r.host.Count())
}

func TestSetBreaker(t *testing.T) {
	events := new(stub.Events)
	rt := resilienthttp.New(ok, resilienthttp.WithDefault(withoutCache), resilienthttp.WithObserver(events),
		resilienthttp.WithHost("bare.test", func(p *policy) { p.Breaker.Disabled = true }))
	passes := func(name string) bool { return stub.Get(t.Context(), rt, "https://"+name).Err == nil }
	assert.True(t, passes("old.shop.test"))

	require.NoError(t, rt.SetBreaker("*.Shop.test", breaker.ForcedOpen))
	require.NoError(t, rt.SetBreaker("spared.shop.test", breaker.ForcedClosed))
	assert.Equal(t, []bool{false, false, true, true},
		[]bool{passes("old.shop.test"), passes("new.shop.test:8443"), passes("spared.shop.test"), passes("other.test")})
	assert.Equal(t, transport.Event{Kind: transport.KindBreaker, Host: "old.shop.test", From: "closed", To: "open", Rule: transport.Rule{Name: transport.RuleOperator}},
		events.Of(transport.KindBreaker)[0])

	require.NoError(t, rt.SetBreaker("spared.shop.test", breaker.Automatic))
	assert.False(t, passes("spared.shop.test"), "the wider pattern holds again")
	require.NoError(t, rt.SetBreaker("*.shop.test", breaker.Automatic))
	assert.True(t, passes("old.shop.test"))

	assert.ErrorContains(t, rt.SetBreaker("bare.test", breaker.ForcedOpen), "Breaker.Disabled")
	assert.ErrorContains(t, rt.SetBreaker("a.test/path", breaker.ForcedOpen), "has a path")
	assert.ErrorContains(t, rt.SetBreaker("a.test", 9), "must be Automatic")
	assert.ErrorContains(t, rt.SetBreaker("a.test", -1), "must be Automatic")
}

func TestHostsListsOnlyThoseCalledOrForcedOpenByName(t *testing.T) {
	rt := resilienthttp.New(ok)
	stub.Get(t.Context(), rt, "http://called.test:8080")
	assert.NoError(t, stub.Get(t.Context(), rt, "file:///no/host").Err)
	for pattern, mode := range map[string]breaker.Mode{
		"called.test": breaker.ForcedOpen, "open.test": breaker.ForcedOpen, "*.wide.test": breaker.ForcedOpen, "closed.test": breaker.ForcedClosed,
	} {
		require.NoError(t, rt.SetBreaker(pattern, mode))
	}
	var names []string
	for _, h := range rt.Hosts() {
		names = append(names, h.Host)
	}
	assert.Equal(t, []string{"called.test:8080", "open.test"}, names)
}
