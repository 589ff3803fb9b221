package balance_test

import (
	"errors"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/balance"
	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// pinning stands for our base in virtual time. It answers with the address that it was asked to use.
type pinning struct {
	mu      sync.Mutex
	addrs   []string // with none, a lookup fails after 20 s
	lookups int
}

func (p *pinning) RoundTrip(req *http.Request) (*http.Response, error) {
	addr := dial.PathOf(req.Context()).Pin.Addr
	if addr == "dead" {
		return down(req)
	}
	return stub.Reply(200, addr)(req)
}

func (p *pinning) set(addrs ...string) (lookups int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.addrs = addrs
	return p.lookups
}

func (p *pinning) Pins(*http.Request) (pins []dial.Pin, err error) {
	p.mu.Lock()
	p.lookups++
	for _, addr := range p.addrs {
		pins = append(pins, dial.Pin{Addr: addr})
	}
	p.mu.Unlock()
	if pins == nil {
		time.Sleep(20 * time.Second)
		err = errors.New("no name server answers")
	}
	return pins, err
}

func TestNamesAreResolvedAgainLazily(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := &pinning{addrs: []string{"a", "b"}}
		rt := balance.New(base, func(c *balance.Config) { c.Spread = true })
		used := func() map[string]bool {
			seen := map[string]bool{}
			for range 60 {
				got := stub.Get(t.Context(), rt, stub.URL)
				assert.Zero(t, got.Took, "no call waits for a lookup")
				seen[got.Content] = true
			}
			time.Sleep(time.Hour)
			return seen
		}
		assert.Equal(t, map[string]bool{"a": true, "b": true}, used())
		assert.Equal(t, 1, base.set(), "an idle client looks nothing up")
		assert.Equal(t, map[string]bool{"a": true, "b": true}, used(), "during a failing lookup")
		assert.Equal(t, map[string]bool{"a": true, "b": true}, used(), "after it")
		base.set("b", "c")
		used()
		assert.Equal(t, map[string]bool{"b": true, "c": true}, used())
	})
}

func TestFailingAddressBringsTheNextLookupForward(t *testing.T) {
	for addr, lookups := range map[string]int{"b": 1, "dead": 2} {
		synctest.Test(t, func(t *testing.T) {
			base := &pinning{addrs: []string{"a", addr}}
			rt := balance.New(base, func(c *balance.Config) { c.Spread = true })
			for range 150 {
				stub.Get(t.Context(), rt, stub.URL)
				time.Sleep(10 * ms)
			}
			assert.Equal(t, lookups, base.set())
		})
	}
}

func TestWaitForSeveralNamesIsOneShortWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := balance.New(new(pinning), func(c *balance.Config) { c.Spread, c.Endpoints = true, []string{"http://a.test", "http://b.test"} })
		ctx, why := resilienthttp.Explain(t.Context())
		stub.Get(ctx, rt, stub.URL)
		assert.Equal(t, "waited 250ms for the host's addresses", why.Calls()[0].Steps[0].String())
		assert.Equal(t, transport.KindAttempt, why.Calls()[0].Steps[1].Kind)
		time.Sleep(time.Minute) // for the lookups to fail
	})
}

func over(state stack.Balancer[balance.Config], cfg balance.Config, base http.RoundTripper) http.RoundTripper {
	ch := &stack.Chain{Base: base, Classify: transport.Classify}
	state.Configure(cfg, base)
	state.Join(cfg, ch)
	return stack.NewRoute(new(stack.Service), ch)
}

func TestHealthOutlastsAConfig(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		state := stack.NewLayer[stack.Balancer[balance.Config]]()
		base := stub.Func(func(req *http.Request) (*http.Response, error) {
			return stub.Status(map[bool]int{true: 503, false: 200}[req.URL.Host == "a"])(req)
		})
		route := over(state, balance.Config{Endpoints: []string{"http://a", "http://b"}}, base)
		for range 60 {
			stub.Get(t.Context(), route, stub.URL)
		}
		state.Configure(balance.Config{Endpoints: []string{"http://c", "http://a", "http://A/"}}, base)
		assert.Equal(t, []transport.EndpointStatus{{Endpoint: "http://c"}, {Endpoint: "http://a", Resting: true}}, state.Status(""))
	})
}

func TestHealthOutlastsALookup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		state := stack.NewLayer[stack.Balancer[balance.Config]]()
		base := &pinning{addrs: []string{"a", "dead"}}
		cfg := balance.Config{Spread: true, Endpoints: []string{"http://a.test"}}
		route := over(state, cfg, base)
		for range 60 {
			stub.Get(t.Context(), route, stub.URL)
		}
		time.Sleep(2 * time.Second)
		stub.Do(route, stub.Request(t.Context(), "POST", stub.URL, ""))
		synctest.Wait()
		assert.Equal(t, 2, base.set())
		assert.Equal(t, []transport.EndpointStatus{{Endpoint: "a"}, {Endpoint: "dead", Resting: true}}, state.Status(""))

		cfg.Spread = false
		state.Configure(cfg, base)
		assert.Equal(t, []transport.EndpointStatus{{Endpoint: "http://a.test"}}, state.Status(""), "the addresses go with Spread")
	})
}

func TestEndpointCanBecomeABackup(t *testing.T) {
	state := stack.NewLayer[stack.Balancer[balance.Config]]()
	state.Configure(balance.Config{Endpoints: urls("a"), Backup: urls("b")}, well)
	state.Configure(balance.Config{Endpoints: urls("b"), Backup: urls("a")}, well)
	assert.Equal(t, []transport.EndpointStatus{{Endpoint: "http://b"}, {Endpoint: "http://a", Backup: true}}, state.Status(""))
}

func TestBackupIsLookedUpAloneAndNotWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := new(pinning)
		rt := balance.New(base, func(c *balance.Config) {
			c.Spread, c.Endpoints, c.Backup = true, []string{"http://192.0.2.1"}, []string{"http://z.test"}
		})
		for range 2 {
			assert.Zero(t, stub.Get(t.Context(), rt, stub.URL).Took)
			time.Sleep(12 * time.Second)
		}
		assert.Equal(t, 1, base.set(), "none for an address, and none beside one that is running")
		time.Sleep(time.Minute) // for the lookup to fail
	})
}
