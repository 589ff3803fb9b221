package patience_test

import (
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

var features = map[string]edit{
	"Coalesce":        func(p *policy) { p.Coalesce.Enabled = true },
	"hedging":         func(p *policy) { p.Retry.Hedge.Enabled, p.Retry.Hedge.Delay = true, latency/2 },
	"Balance":         func(p *policy) { p.Balance.Endpoints = []string{"https://one.test", "https://two.test"} },
	"Partition":       func(p *policy) { p.Partition = func(r *http.Request) string { return strconv.Itoa(itemOf(r) % 3) } },
	"FollowServer":    func(p *policy) { p.Limiter.FollowServer = true },
	"Adaptive":        func(p *policy) { p.Bulkhead.Adaptive = true },
	"Timeout.Attempt": func(p *policy) { p.Timeout.Attempt = time.Second },
	"no breaker":      func(p *policy) { p.Breaker.Disabled = true },
}

func TestCallsOutlastAnOutageWithEachFeature(t *testing.T) {
	for name, fault := range short.Rows(map[string]stub.Func{"503": unavailable, "refused": refused, "hang": stub.Hang()}, "503") {
		t.Run(name, func(t *testing.T) {
			eachCase(t, features, func(t *testing.T, feature edit) {
				host := stub.NewHost(ok)
				rt := patient(host, feature)
				getItems(t.Context(), rt, 40)
				host.Play(downFor(time.Minute, fault))
				results := stub.Together(60, func(i int) stub.Result { return stub.Get(t.Context(), rt, item(i%20)) })
				allSucceed(t, time.Minute, 200*time.Second, results...)
				assert.Less(t, host.Count(), 1000)
			})
		})
	}
}

func TestCoalescedCallsKeepTheirOwnPatience(t *testing.T) {
	eachCase(t, obstacles, func(t *testing.T, blocked obstacle) {
		rt := blocked(t, 11*time.Minute, features["Coalesce"])
		starts := []time.Duration{0, time.Second, 5 * time.Minute}
		results := stub.Together(3, func(i int) stub.Result {
			if time.Sleep(starts[i]); i == 1 {
				return stub.Get(hasty(t.Context()), rt, stub.URL)
			}
			return stub.Get(t.Context(), rt, stub.URL)
		})
		within(t, patience, patience+time.Second, results[0].Took)
		within(t, 0, 30*time.Second, results[1].Took)
		allSucceed(t, 6*time.Minute, 7*time.Minute, results[2])
	})
}

func TestACoalescedCallOutlastsTheDeadlineOfTheFirst(t *testing.T) {
	eachCase(t, obstacles, func(t *testing.T, blocked obstacle) {
		rt := blocked(t, time.Minute, features["Coalesce"])
		go stub.GetWithin(5*time.Second, rt, item(1))
		synctest.Wait()
		allSucceed(t, time.Minute, 2*time.Minute, stub.Get(t.Context(), rt, item(1)))
	})
}

func TestACoalescedCallWithNoDeadlineOutlastsAHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := patient(stub.NewHost(stub.Hang(), ok), features["Coalesce"])
		results := stub.Together(2, func(i int) stub.Result {
			if i == 0 {
				return stub.GetWithin(time.Second, rt, stub.URL)
			}
			time.Sleep(ms)
			return stub.Get(t.Context(), rt, stub.URL)
		})
		allSucceed(t, 0, time.Minute, results[1])
	})
}

func TestAPatientCallIsStillHedged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(ok)
		rt := patient(host, features["hedging"], func(p *policy) { p.Retry.Hedge.Delay = time.Second })
		getItems(t.Context(), rt, 40)
		host.Play(stub.Hang(), ok)
		allSucceed(t, time.Second, time.Second+latency, stub.Get(t.Context(), rt, item(1)))
	})
}

func TestAPatientCallStillFailsOverAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := patient(stub.Func(func(req *http.Request) (*http.Response, error) {
			if req.URL.Host == "one.test" {
				return refused(req)
			}
			return ok(req)
		}), features["Balance"])
		allSucceed(t, latency, latency+ms, work(1, 20, func(int) stub.Result { return post(t.Context(), rt, "order") })...)
	})
}

func TestATenantThatWaitsHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		down := downFor(time.Minute, unavailable)
		rt := patient(stub.Func(func(req *http.Request) (*http.Response, error) {
			if itemOf(req)%3 == 0 {
				return down(req)
			}
			return ok(req)
		}), features["Partition"], func(p *policy) { p.Bulkhead.MaxConcurrent = 5 })
		time.AfterFunc(30*time.Second, func() {
			allSucceed(t, latency, 2*latency, stub.Get(hasty(t.Context()), rt, item(1)))
		})
		results := stub.Together(20, func(i int) stub.Result { return stub.Get(t.Context(), rt, item(3*i)) })
		allSucceed(t, time.Minute, 65*time.Second, results...)
	})
}
