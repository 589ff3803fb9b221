package patience_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// outages are the ways in which a host is down and says so quickly.
var outages = map[string]stub.Func{
	"503":     unavailable,
	"502":     answer(http.StatusBadGateway),
	"refused": refused,
	"reset":   stub.After(latency, stub.Reset()),
}

func TestALoneCallOutlastsAnOutage(t *testing.T) {
	eachCase(t, outages, func(t *testing.T, fault stub.Func) {
		host := stub.NewHost(downFor(5*time.Minute, fault))
		allSucceed(t, 5*time.Minute, 5*time.Minute+10*time.Second, stub.Get(t.Context(), patient(host), stub.URL))
		assert.Less(t, host.Count(), 250)
	})
}

func TestAHostThatIsDownGetsOnlyTheBudgetAndTheProbes(t *testing.T) {
	eachCase(t, short.Rows(outages, "reset"), func(t *testing.T, fault stub.Func) {
		host := stub.NewHost(downFor(5*time.Minute, fault))
		allSucceed(t, 5*time.Minute, 5*time.Minute+15*time.Second, getItems(t.Context(), patient(host), 500)...)
		const firstAndLast, budget, probes = 2 * 500, 100, 300
		assert.Less(t, host.Count(), firstAndLast+budget+probes)
	})
}

func TestAHostThatThrottlesGetsOnlyTheBudget(t *testing.T) {
	eachCase(t, map[string]string{"no Retry-After": "", "Retry-After 0": "0", "Retry-After 1": "1"}, func(t *testing.T, retryAfter string) {
		var free int
		if retryAfter == "1" { // the two usual retries of each call follow a wait that the host asked for
			free = 2 * 200
		}
		host := stub.NewHost(downFor(5*time.Minute, answer(http.StatusTooManyRequests, "Retry-After", retryAfter)))
		allSucceed(t, 5*time.Minute, 5*time.Minute+15*time.Second, getItems(t.Context(), patient(host), 200)...)
		const firstAndLast, budget = 2 * 200, 100 + 301
		assert.LessOrEqual(t, host.Count(), firstAndLast+budget+free)
	})
}

func TestAHungAttemptIsCutAtItsUsualLimitAndResent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Hang(), ok)
		allSucceed(t, 30*time.Second, 31*time.Second, stub.Get(t.Context(), patient(host), stub.URL))
		assert.Equal(t, 2, host.Count())
	})
}

func TestALoneCallOutlastsAHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := patient(downFor(3*time.Minute, stub.Hang()))
		allSucceed(t, 3*time.Minute, patience, stub.Get(t.Context(), rt, stub.URL))
	})
}

func TestAHangEndsACallWithinItsPatienceAndItsUsualLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, r := range getItems(t.Context(), patient(stub.Hang(), func(p *policy) { p.Patience = 3 * time.Minute }), 3) {
			assert.Error(t, r.Err)
			within(t, 3*time.Minute, 5*time.Minute+time.Second, r.Took)
		}
	})
}

// The host's answers in between say nothing of the call, which was never sent while the host was up.
func TestACallOutlastsAHangAndTheOutageThatFollows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Hang())
		rt := patient(host)
		time.AfterFunc(45*time.Second, func() {
			host.Play(ok)
			stub.Get(t.Context(), rt, item(2))
			host.Play(downFor(3*time.Minute, unavailable))
		})
		allSucceed(t, 225*time.Second, 235*time.Second, stub.Get(t.Context(), rt, item(1)))
	})
}
