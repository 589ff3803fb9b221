package balance_test

import (
	"errors"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/balance"
	"github.com/resilienthttp/resilienthttp/internal/dial"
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
		used := func(pause, mostWait time.Duration) map[string]bool {
			time.Sleep(pause)
			seen := map[string]bool{}
			for range 60 {
				got := stub.GetWithin(time.Minute, rt, stub.URL)
				assert.LessOrEqual(t, got.Took, mostWait)
				seen[got.Content] = true
			}
			return seen
		}
		assert.Equal(t, map[string]bool{"a": true, "b": true}, used(0, 0))
		time.Sleep(11 * time.Second)
		assert.Equal(t, 1, base.set(), "an idle client looks nothing up")
		assert.Equal(t, map[string]bool{"a": true, "b": true}, used(0, 0), "during a failing lookup")
		assert.Equal(t, map[string]bool{"a": true, "b": true}, used(time.Hour, 20*time.Second), "after one")
		base.set("b", "c")
		assert.Equal(t, map[string]bool{"b": true, "c": true}, used(time.Hour, 0), "no request goes by an old list")
	})
}

func TestCallThatCannotWaitForALookupGoesToTheNameAndNotToAnOldAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := &pinning{addrs: []string{"a", "b"}}
		rt := balance.New(base, func(c *balance.Config) { c.Spread = true })
		stub.Get(t.Context(), rt, stub.URL)
		base.set()
		time.Sleep(time.Hour)
		got := stub.GetWithin(2*time.Second, rt, stub.URL)
		assert.Equal(t, []any{200, "", time.Second}, []any{got.Status, got.Content, got.Took})
		time.Sleep(time.Minute) // for the lookup to fail
	})
}

// slowPinning takes 100 ms for a lookup.
type slowPinning struct{ pinning }

func (p *slowPinning) Pins(req *http.Request) ([]dial.Pin, error) {
	time.Sleep(100 * ms)
	return p.pinning.Pins(req)
}

func TestReloadDuringALookupKeepsItsAddresses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spread := resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Balance.Spread = true })
		rt := resilienthttp.New(&slowPinning{pinning{addrs: []string{"a", "b"}}}, spread)
		time.AfterFunc(50*ms, func() { assert.NoError(t, rt.Reload(spread)) })
		seen := map[string]int{}
		for range 20 {
			seen[stub.Get(t.Context(), rt, stub.URL).Content]++
		}
		assert.InDeltaMapValues(t, map[string]int{"a": 10, "b": 10}, seen, 1)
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

// shown returns the endpoints of a client's first host, with their states.
func shown(rt *resilienthttp.Transport) (all []string) {
	for _, e := range rt.Hosts()[0].Endpoints {
		all = append(all, e.Endpoint+map[bool]string{true: " resting"}[e.Resting]+map[bool]string{true: " backup"}[e.Backup])
	}
	return all
}

func balanced(cfg balance.Config) resilienthttp.Option {
	return resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Balance = cfg })
}

func TestHealthOutlastsAReload(t *testing.T) {
	withSome(t, "of an endpoint that stays", "ab", "", func(t *testing.T, f *fleet) {
		f.putToRest(f.a, down)
		require.NoError(t, f.Reload(balanced(balance.Config{Endpoints: []string{"http://c", "http://a", "http://A/", "http://a:80"}})))
		assert.Equal(t, []string{"http://c", "http://a resting"}, shown(f.Transport))
	})
	withSome(t, "but an endpoint can become a backup", "a", "b", func(t *testing.T, f *fleet) {
		require.NoError(t, f.Reload(balanced(balance.Config{Endpoints: urls("b"), Backup: urls("a")})))
		assert.Equal(t, []string{"http://b", "http://a backup"}, shown(f.Transport))
	})
}

func TestHealthOutlastsALookup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := &pinning{addrs: []string{"a", "dead"}}
		cfg := balance.Config{Spread: true, Endpoints: []string{"http://a.test"}}
		rt := resilienthttp.New(base, balanced(cfg))
		for range 60 {
			stub.Get(t.Context(), rt, stub.URL)
		}
		time.Sleep(2 * time.Second)
		stub.Do(rt, stub.Request(t.Context(), "POST", stub.URL, ""))
		synctest.Wait()
		assert.Equal(t, 2, base.set())
		assert.Equal(t, []string{"a", "dead resting"}, shown(rt))

		cfg.Spread = false
		require.NoError(t, rt.Reload(balanced(cfg)))
		assert.Equal(t, []string{"http://a.test"}, shown(rt), "the addresses go with Spread")
	})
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
