package resilienthttp

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
)

// swap compiles every known host again under edit, over its living state.
func swap(t *testing.T, rt *Transport, edit func(*Policy)) {
	rules, err := newRules(collect([]Option{WithDefault(edit)}))
	require.NoError(t, err)
	rules[0].bind(rt.base)
	for _, e := range rt.hosts.All() {
		rt.compile(e.Value, rules[0])
	}
}

func TestPolicyCanBeSwappedOverLivingState(t *testing.T) {
	get := func(rt *Transport) stub.Result { return stub.Get(context.Background(), rt, stub.URL) }
	for name, test := range map[string]func(*testing.T){
		"an open breaker stays open, and stale answers stay": func(t *testing.T) {
			host := stub.NewHost(stub.Reply(200, "old"), stub.Status(503))
			edit := func(p *Policy) {
				p.Breaker.Failures, p.Breaker.Cooldown, p.Fallback.MaxStale = 1, time.Hour, time.Minute
			}
			rt := New(host, WithDefault(edit))
			get(rt)
			get(rt)
			sent := host.Count()
			swap(t, rt, func(p *Policy) { edit(p); p.Breaker.Failures = 5 })
			assert.Equal(t, "old", get(rt).Content)
			assert.Equal(t, sent, host.Count())
			assert.Equal(t, 5, rt.Hosts()[0].Policy.Breaker.Failures)
		},
		"slots in use stay in use": func(t *testing.T) {
			slots := func(n int) func(*Policy) {
				return func(p *Policy) { p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = n, 0 }
			}
			rt := New(stub.After(time.Second, stub.Status(204)), WithDefault(slots(2)))
			go get(rt)
			go get(rt)
			synctest.Wait()
			swap(t, rt, slots(3))
			go get(rt)
			synctest.Wait()
			assert.ErrorIs(t, get(rt).Err, bulkhead.ErrFull)
			assert.Equal(t, 3, rt.Hosts()[0].InFlight)
			time.Sleep(time.Minute)
			assert.Zero(t, rt.Hosts()[0].InFlight)
		},
		"spent tokens stay spent": func(t *testing.T) {
			edit := func(p *Policy) { p.Limiter.Rate, p.Limiter.MaxWait = 0.01, 0 }
			rt := New(stub.Status(204), WithDefault(edit))
			get(rt)
			swap(t, rt, edit)
			assert.ErrorIs(t, get(rt).Err, limiter.ErrLimited)
		},
		"a call in flight ends under its own policy": func(t *testing.T) {
			rt := New(stub.Hang(), WithDefault(func(p *Policy) { p.Timeout.Total = 5 * time.Second }))
			time.AfterFunc(time.Second, func() { swap(t, rt, func(p *Policy) { p.Timeout.Total = 2 * time.Second }) })
			assert.Equal(t, 5*time.Second, get(rt).Took)
			assert.Equal(t, 2*time.Second, get(rt).Took)
		},
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
	}
}
