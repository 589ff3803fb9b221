package retry_test

import (
	"context"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/retry"
)

// warmed returns a retrying transport that has seen an answer which took each, and its host.
func warmed(each time.Duration, edits ...func(*retry.Config)) (http.RoundTripper, *stub.Host) {
	host := stub.NewHost(stub.After(each, ok))
	rt := retry.New(host, edits...)
	stub.Get(context.Background(), rt, stub.URL)
	return rt, host
}

func TestRescue(t *testing.T) {
	late := stub.After(15*s, stub.Reply(200, "first"))
	second := stub.Reply(200, "second")
	for name, tc := range map[string]struct {
		usual, deadline time.Duration
		script          []stub.Func
		got             string
		took            time.Duration
		sends           int
	}{
		"answers for a hung attempt":          {10 * ms, 19 * s, []stub.Func{stub.Hang(), second}, "second", s, 2},
		"comes sooner for a caller in haste":  {10 * ms, 900 * ms, []stub.Func{stub.Hang(), second}, "second", 300 * ms, 2},
		"waits for twice the slowest answer":  {3 * s, time.Minute, []stub.Func{stub.Hang(), second}, "second", 6 * s, 2},
		"is not sent too late to be answered": {6 * s, 16 * s, []stub.Func{late, second}, "first", 15 * s, 1},
		"does not end the first by failing":   {10 * ms, time.Minute, []stub.Func{late, unavailable}, "first", 15 * s, 2},
		"does not end the first by a 409":     {10 * ms, time.Minute, []stub.Func{late, stub.Status(409)}, "first", 15 * s, 2},
		"is waited for when the first fails":  {10 * ms, time.Minute, []stub.Func{stub.After(2*s, unavailable), stub.After(2*s, second)}, "second", 3 * s, 2},
		"counts against MaxAttempts":          {10 * ms, time.Minute, []stub.Func{stub.After(2*s, unavailable), unavailable}, "Service Unavailable", 2 * s, 3},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rt, host := warmed(tc.usual, noDelay)
				host.Play(tc.script...)
				got := stub.GetWithin(tc.deadline, rt, stub.URL)
				assert.Equal(t, tc.got, got.Content)
				assert.Equal(t, tc.took, got.Took)
				assert.Equal(t, tc.sends, host.Count()-1)
			})
		})
	}
}

func TestRescueWaitsTenSecondsWithNoRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, host := warmed(10 * ms)
		host.Play(stub.Hang(), ok)
		assert.Equal(t, 10*s, stub.Get(t.Context(), rt, "https://api.test/another").Took)
	})
}

func TestWhatGetsNoRescue(t *testing.T) {
	for name, tc := range map[string]struct {
		method, query string
		header        []string
		edit          func(*resilienthttp.Policy)
	}{
		"a keyed write":           {"POST", "", []string{"Idempotency-Key", "k"}, nil},
		"a long poll":             {"GET", "?wait=60s", nil, nil},
		"an upgrade":              {"GET", "", []string{"Upgrade", "websocket"}, nil},
		"the last attempt":        {"GET", "", nil, func(p *resilienthttp.Policy) { p.Retry.MaxAttempts = 1 }},
		"one with an Attempt set": {"GET", "", nil, func(p *resilienthttp.Policy) { p.Timeout.Attempt = time.Minute }},
		"one with no slot free":   {"GET", "", nil, func(p *resilienthttp.Policy) { p.Bulkhead.MaxConcurrent = 1 }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host := stub.NewHost(stub.After(15*s, ok))
				rt := resilienthttp.New(host, resilienthttp.WithDefault(tc.edit))
				assert.Equal(t, 200, stub.Do(rt, stub.Request(t.Context(), tc.method, stub.URL+tc.query, "", tc.header...)).Status)
				assert.Equal(t, 1, host.Count())
			})
		})
	}
}

func TestOneRescueScoutsForAllWhileNothingNewerIsAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, host := warmed(10 * ms)
		host.Play(stub.After(1900*ms, ok))
		stub.Together(50, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) })
		assert.Equal(t, 1+50+1, host.Count(), "a host that is slow for all gets one more request")

		rt, host = warmed(10 * ms)
		host.Play(append(slices.Repeat([]stub.Func{stub.Hang()}, 50), ok)...)
		for _, got := range stub.Together(50, func(int) stub.Result { return stub.GetWithin(5*s, rt, stub.URL) }) {
			assert.Equal(t, 200, got.Status, "once the scout is answered, all are rescued")
		}
	})
}

func TestRescuesKeepToTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, host := warmed(10 * ms)
		host.Play(stub.Hang())
		time.AfterFunc(ms, func() {
			host.Play(ok, stub.Hang())
			stub.Get(t.Context(), rt, stub.URL)
		})
		stub.Together(300, func(int) stub.Result { return stub.GetWithin(3*s, rt, stub.URL) })
		assert.InDelta(t, 2+300+100, host.Count(), 3)
	})
}

func TestAnswersOfAnotherKindDoNotShowThatARequestIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(10*time.Millisecond, stub.Status(200)))
		rt := retry.New(host)
		stub.Get(t.Context(), rt, stub.URL)
		host.Play(append(slices.Repeat([]stub.Func{stub.After(1900*time.Millisecond, stub.Status(200))}, 20), stub.Status(200))...)
		time.AfterFunc(time.Millisecond, func() { stub.Get(t.Context(), rt, "https://api.test/other") })
		time.AfterFunc(2*time.Millisecond, func() { host.Play(stub.Hang()) })
		stub.Together(20, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) })
		assert.Equal(t, 1+20+1+1, host.Count(), "only a scout")
	})
}

func TestSomeCallsRetryLateOnceTheBudgetIsSpent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(time.Millisecond, stub.Status(502)))
		rt := retry.New(host, func(c *retry.Config) { c.MaxAttempts = 2 })
		late := 0
		for _, got := range stub.Together(1000, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) }) {
			if got.Took > time.Second {
				late++
			}
		}
		assert.Equal(t, 1000+100+512, host.Count())
		assert.GreaterOrEqual(t, late, 512)
	})
}

func TestWhichSlowAnswerIsASignOfOverload(t *testing.T) {
	for name, tc := range map[string]struct {
		slowPath string
		early    bool // the slow answer is asked for before the first 503
		retried  bool
	}{
		"a quick route that has slowed is one":       {"/items", false, false},
		"a route that was always slow is not":        {"/reports", false, true},
		"an answer asked for before the 503s is not": {"/items", true, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				quick, slow := stub.After(10*time.Millisecond, stub.Status(200)), stub.After(900*time.Millisecond, stub.Status(200))
				host := stub.NewHost(slow, quick)
				rt := retry.New(host)
				get := func(path string) { stub.Get(t.Context(), rt, "https://api.test"+path) }
				shed := func() {
					host.Play(stub.Status(503))
					stub.Together(4, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) })
				}
				get("/reports")
				for range 20 {
					get("/items")
				}
				if !tc.early {
					shed()
				}
				host.Play(slow)
				go get(tc.slowPath)
				if time.Sleep(time.Millisecond); tc.early {
					shed()
				}
				time.Sleep(time.Second)

				before := host.Count()
				shed()
				assert.Equal(t, tc.retried, host.Count()-before > 4)
			})
		})
	}
}
