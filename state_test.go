package resilienthttp_test

import (
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

func isDown(rt *resilienthttp.Transport) bool { return len(slices.Collect(rt.Down())) > 0 }

func TestHostIsDownWhenItFailsForEveryTenantThatCalls(t *testing.T) {
	short.Skip(t, "makes 19,000 calls")
	classic := func(p *policy) { p.Breaker.Failures, p.Breaker.Cooldown = 5, time.Second }
	for name, edit := range map[string]resilienthttp.Option{"automatic": onHost(nil), "classic": onHost(classic), "on a route": onRoute("/items", classic)} {
		inBubble(t, name, func(t *testing.T) {
			var failing int // the tenants below this number
			rt := resilienthttp.New(stub.Func(func(r *http.Request) (*http.Response, error) {
				if tenant, _ := strconv.Atoi(r.Header.Get("X-Tenant")); tenant < failing {
					return unavailable(r)
				}
				return ok(r)
			}), onHost(byTenant), onHost(func(p *policy) { p.Retry.Disabled = true }), edit)
			callAsFirst := func(tenants int) transport.BreakerState {
				for range 200 {
					time.Sleep(20 * time.Millisecond)
					for tenant := range tenants {
						getAs(rt, strconv.Itoa(tenant))
					}
				}
				return rt.Hosts()[0].WorstBreaker
			}
			callAsFirst(20)

			failing = 1
			assert.Equal(t, transport.BreakerClosed, callAsFirst(1), "one tenant fails, and the others are idle")
			assert.False(t, isDown(rt))
			failing = 3
			assert.Equal(t, transport.BreakerClosed, callAsFirst(5), "three fail, and two succeed")
			assert.False(t, isDown(rt))
			failing = 20
			assert.Equal(t, transport.BreakerOpen, callAsFirst(5), "all five that call fail")
			assert.True(t, isDown(rt))
			assert.Equal(t, degrade.Degraded, rt.Level())

			time.Sleep(time.Minute)
			assert.False(t, isDown(rt), "probes are due, so an unready pod gets calls again")
			failing = 0
			assert.Equal(t, transport.BreakerClosed, callAsFirst(1), "one success is enough, though four idle breakers are open")
		})
	}
}

func TestRouteWithAnOpenBreakerMakesItsHostDown(t *testing.T) {
	for priority, down := range map[degrade.Priority]bool{degrade.Standard: true, degrade.Optional: false} {
		inBubble(t, priority.String(), func(t *testing.T) {
			rt := resilienthttp.New(stub.NewHost(unavailable, ok), onRoute("/export", func(p *policy) {
				hairTrigger(p)
				p.Priority = priority
			}))
			getPath(rt, "/export")
			getPath(rt, "/items")
			assert.Equal(t, transport.BreakerClosed, rt.Hosts()[0].Breaker)
			assert.Equal(t, transport.BreakerOpen, rt.Hosts()[0].WorstBreaker)
			assert.Equal(t, down, isDown(rt))
			assert.Equal(t, down, rt.Level() == degrade.Degraded)

			time.Sleep(time.Hour + time.Minute)
			assert.Equal(t, transport.BreakerClosed, rt.Hosts()[0].WorstBreaker, "nobody calls the route")
			assert.Equal(t, degrade.Normal, rt.Level())
		})
	}
}
