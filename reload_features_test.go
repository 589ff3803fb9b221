package resilienthttp_test

import (
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
)

func endpoints(urls ...string) func(*policy) {
	return func(p *policy) { p.Balance.Endpoints = urls }
}

func TestReloadMeetsTheOtherFeatures(t *testing.T) {
	inBubble(t, "a route keeps its state when one under it loses its edit", func(t *testing.T) {
		for range 50 { // in whatever order the routes are taken over
			wide := onRoute("/a/", perHour(1))
			rt := resilienthttp.New(stub.Status(204), wide, onRoute("/a/b", total(time.Second)))
			getPath(rt, "/a/b")
			getPath(rt, "/a/c")
			require.NoError(t, rt.Reload(wide, onRoute("/a/b", nil)))
			require.ErrorIs(t, getPath(rt, "/a/c").Err, limiter.ErrLimited)
		}
	})
	inBubble(t, "calls that it lets go while it is under way still pass the new limits", func(t *testing.T) {
		routes := []resilienthttp.Option{onRoute("/items", slots(4, 100))}
		for i := range 300 { // these make the reload take a while
			routes = append(routes, onRoute("/"+strconv.Itoa(i), total(time.Second)))
		}
		host := stub.NewHost(stub.Status(204))
		rt := resilienthttp.New(host, onHost(slots(4, 100)), resilienthttp.WithOptions(routes...))
		for i := range 300 {
			getPath(rt, "/"+strconv.Itoa(i))
		}
		host.Play(stub.After(time.Second, stub.Status(204)))
		var calls sync.WaitGroup
		for range 50 {
			calls.Go(func() { assert.Equal(t, 204, getPath(rt, "/items").Status) })
		}
		synctest.Wait()
		require.NoError(t, rt.Reload(onHost(slots(100, 100)), resilienthttp.WithOptions(routes...)))
		calls.Wait()
		assert.Equal(t, 4, host.Peak())
	})
	inBubble(t, "calls that share a queued request move to the new endpoint together", func(t *testing.T) {
		shared := onHost(func(p *policy) { p.Coalesce.Enabled, p.Fallback.MaxStale = true, time.Minute })
		host := stub.NewHost(stub.After(time.Second, stub.Reply(200, "ok")))
		rt := resilienthttp.New(host, shared, onHost(slots(1, 1)), onHost(endpoints("http://old.test")))
		go getPath(rt, "/other")
		synctest.Wait()
		time.AfterFunc(time.Second/2, func() {
			assert.NoError(t, rt.Reload(shared, onHost(slots(1, 1)), onHost(endpoints("http://new.test"))))
		})
		assert.Equal(t, 200, answered(200, func() stub.Result { return getPath(rt, "/items") }))
		require.Equal(t, 2, host.Count())
		assert.Equal(t, "new.test", host.Seen()[1].URL.Host)
	})
	for name, edit := range map[string]func(*policy){"another edit": total(time.Minute), "no edit": nil} {
		inBubble(t, "a retry goes to an endpoint although its route has lost its own, to "+name, func(t *testing.T) {
			host := stub.NewHost(stub.After(time.Second, stub.Status(503)), stub.Status(204))
			main := onHost(endpoints("http://main.test"))
			rt := resilienthttp.New(host, main, onRoute("/items", endpoints("http://own.test")))
			time.AfterFunc(time.Second/2, func() { assert.NoError(t, rt.Reload(main, onRoute("/items", edit))) })
			assert.Equal(t, 204, getPath(rt, "/items").Status)
			assert.Contains(t, []string{"own.test", "main.test"}, host.Seen()[1].URL.Host)
			assert.Len(t, rt.Hosts()[0].Endpoints, 1)
		})
	}
	inBubble(t, "the same endpoints in another order leave the breaker open", func(t *testing.T) {
		rt := resilienthttp.New(stub.Status(503), onHost(hairTrigger), onHost(endpoints("http://a.test", "http://b.test")))
		getPath(rt, "/")
		require.NoError(t, rt.Reload(onHost(hairTrigger), onHost(endpoints("http://b.test", "http://a.test"))))
		assert.ErrorIs(t, getPath(rt, "/").Err, breaker.ErrOpen)
	})
	rate := func(n float64) func(*policy) { return func(p *policy) { p.Limiter.Rate = n } }
	inBubble(t, "calls that wait for a route's rate then queue for the slots that it has gained", func(t *testing.T) {
		paced := onRoute("/items", rate(1))
		rt := resilienthttp.New(stub.After(3*time.Second, stub.Status(204)), onHost(slots(1, 10)), paced)
		time.AfterFunc(time.Second/2, func() { assert.NoError(t, rt.Reload(onHost(slots(100, 10)), paced, onRoute("/items", slots(1, 10)))) })
		assert.Equal(t, 5, answered(5, func() stub.Result { return getPath(rt, "/items") }))
	})
	for name, before := range map[string]func(*policy){"a window": perHour(1_000_000), "a higher rate": rate(1000)} {
		inBubble(t, "a tenant's requests under "+name+" are no debt under a new rate", func(t *testing.T) {
			rt := resilienthttp.New(stub.Status(204), onHost(byTenant), onHost(before))
			for range 2000 {
				getAs(rt, "ann")
			}
			require.NoError(t, rt.Reload(onHost(byTenant), onHost(rate(10))))
			got := getAs(rt, "ann")
			require.NoError(t, got.Err)
			assert.Less(t, got.Took, time.Second)
		})
	}
}
