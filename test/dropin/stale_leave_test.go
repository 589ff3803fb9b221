package dropin_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// obstacle is something that keeps a GET from a fresh answer.
type obstacle struct {
	hostFails bool
	edit      func(*policy)
	arrange   func(*testing.T, *resilienthttp.Transport, *stub.Host)
}

func obstacles() map[string]obstacle {
	answers := func(reply stub.Func) func(*testing.T, *resilienthttp.Transport, *stub.Host) {
		return func(_ *testing.T, _ *resilienthttp.Transport, host *stub.Host) { host.Play(reply) }
	}
	return map[string]obstacle{
		"a 429":       {arrange: answers(stub.Status(429))},
		"our limiter": {edit: func(p *policy) { p.Limiter.Rate = 0.001 }, arrange: answers(quick)},
		"a full bulkhead": {
			edit: func(p *policy) { p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 1, 0 },
			arrange: func(t *testing.T, rt *resilienthttp.Transport, host *stub.Host) {
				host.Play(stub.Hang())
				go get(t, rt, "https://api.test/other")
				synctest.Wait()
			},
		},
		"shedding": {
			edit:    func(p *policy) { p.Priority = degrade.Optional },
			arrange: func(_ *testing.T, rt *resilienthttp.Transport, _ *stub.Host) { rt.SetLevel(degrade.Maintenance) },
		},
		"a 503":          {hostFails: true, arrange: answers(stub.Status(503))},
		"a refused dial": {hostFails: true, arrange: answers(refusedDial)},
		"an open breaker": {
			hostFails: true,
			edit:      func(p *policy) { p.Breaker.Failures, p.Breaker.Cooldown = 1, time.Minute },
			arrange: func(t *testing.T, rt *resilienthttp.Transport, host *stub.Host) {
				host.Play(stub.Status(503))
				get(t, rt, "https://api.test/other")
				require.Equal(t, transport.BreakerOpen, stateOf(t, rt).Breaker)
			},
		},
	}
}

// RFC 9111 allows an answer past its lifetime only if the host fails or cannot be reached, or with leave.
func TestAnswerPastItsMaxAgeNeedsAFailingHostOrLeave(t *testing.T) {
	for about, stored := range map[string]struct {
		cacheControl string
		age          time.Duration
		edit         func(*policy)
		always       bool
	}{
		"past its max-age":    {"public, max-age=60", 90 * time.Second, nil, false},
		"within its max-age":  {"public, max-age=60", 30 * time.Second, nil, true},
		"with stale-if-error": {"public, max-age=60, stale-if-error=60", 90 * time.Second, nil, true},
		"with MaxStale":       {"public, max-age=60", 90 * time.Second, maxStale, true},
	} {
		for name, o := range obstacles() {
			bubble(t, about+" and "+name, func(t *testing.T) {
				host := stub.NewHost(stub.Reply(200, "old", "Cache-Control", stored.cacheControl))
				rt := tuned(host, o.edit, resilienthttp.WithDefault(stored.edit))
				get(t, rt, order)
				time.Sleep(stored.age)
				o.arrange(t, rt, host)
				got := get(t, rt, order)
				assert.Equal(t, stored.always || o.hostFails, fallback.IsStale(got.Resp))
				assert.Equal(t, fallback.IsStale(got.Resp), got.Status == 200)
			})
		}
	}
}

func TestSharedMaxAgeDoesNotLengthenAPrivateAnswer(t *testing.T) {
	for cacheControl, age := range map[string]time.Duration{
		"private, max-age=0, s-maxage=86400":  time.Second,
		"private, s-maxage=86400":             time.Second,
		"s-maxage=86400, Private, max-age=60": 23 * time.Hour,
	} {
		bothGet(t, 503, func(t *testing.T, over wrapper) int {
			s := serve(t, http1, reply(200, "old", "Cache-Control", cacheControl), reply(503, "down")) // over a stub, only a public answer is kept
			rt := over(s.plain)
			get(t, rt, s.url)
			time.Sleep(age)
			return get(t, rt, s.url).Status
		})
	}
}
