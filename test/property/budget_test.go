package property_test

import (
	"cmp"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// Promise 5: retries are budgeted for each host, and retries that do not help stop.
//
// The budget is 100 to start with, 0.2 for each success and 1 a second. A retry is free if it succeeds,
// or if the host asked for a wait of a second or more. Where retries keep failing with a 429, or beside
// calls that succeed, about one call in twenty is retried.
func TestRetriesAreBudgetedAndStopIfTheyDoNotHelp(t *testing.T) {
	byDefault.check(t, judgeBudget, "a retry that succeeded", "a retry after a wait that was asked for")
	busy := &repertory{name: "many failures", draw: drawBusyScene, oneIn: 6}
	busy.check(t, judgeBudget, "a budget nearly spent")
	futile := &repertory{name: "futile retries", draw: drawFutileScene, oneIn: 6}
	futile.check(t, judgeFutility, "nothing but 429s", "failures beside successes", "a Retry-After", "a late retry")

	t.Run("another host keeps its budget", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			host := stub.NewHost(stub.After(ms, stub.Status(http.StatusBadGateway)))
			rt := resilienthttp.New(host)
			stub.Together(200, func(int) stub.Result { return stub.Get(t.Context(), rt, "https://one.test") })
			spent := host.Count()
			assert.InDelta(t, 300, spent, 2)
			stub.Get(t.Context(), rt, "https://two.test")
			assert.Equal(t, spent+3, host.Count())
		})
	})
}

// drawBusyScene returns a scene in which many reads fail within a few seconds.
func drawBusyScene(seed uint64) scene {
	s, d := drawScene(seed), newDice(seed, 1)
	s.span = between(d, 2*time.Second, 20*time.Second)
	s.endpoints = append(s.endpoints, endpoint{method: http.MethodGet, url: "/items/{n}", latency: 10 * ms})
	for i := range s.phases {
		s.phases[i].trouble, s.phases[i].share = pick(d, "outage", "some requests"), between(d, 0.6, 0.95)
	}
	s.callers = []caller{d.caller(s.span, 10*ms)}
	s.callers[0].calls = 500
	return s
}

func judgeBudget(s *stage, v *verdict) {
	type entry struct {
		at     time.Duration
		amount float64
	}
	var entries []entry
	for _, c := range s.stories {
		for i, request := range c.visits {
			if !request.failed() {
				entries = append(entries, entry{request.answered, 0.2})
			}
			switch {
			case i == 0:
			case !request.failed():
				v.saw("a retry that succeeded", true)
			case c.visits[i-1].asked >= time.Second:
				v.saw("a retry after a wait that was asked for", true)
			default:
				entries = append(entries, entry{request.sent, -1})
			}
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(b.amount, a.amount)) })
	balance := 100.0
	for _, e := range entries {
		balance += e.amount
		left := balance + (e.at - entries[0].at).Seconds()
		v.require(left > -1, "at %v the budget was overdrawn by %.1f", e.at, -left)
		v.saw("a budget nearly spent", left < 10)
	}
}

// drawFutileScene returns steady traffic, in which a call that fails once fails every time.
func drawFutileScene(seed uint64) scene {
	d := newDice(seed, 0)
	e := d.endpoint(between(d, ms, time.Second))
	e.url, e.slowShare = pick(d, "/rpc", "/items/{n}", "/search?q={n}"), 0
	if !e.reads() {
		e.key, e.body = "Idempotency-Key", "replayable"
	}
	f := failure{how: "status", status: http.StatusTooManyRequests, retryAfter: pick(d, "", "0", "1", "3"), takes: pick(d, 0, ms)}
	p, calls := phase{trouble: "outage"}, 300
	if d.IntN(3) > 0 {
		p, calls = phase{trouble: "some items", share: between(d, 0.15, 0.4)}, 600
		f.how, f.status = pick(d, "status", "status", "status", "reset"), pick(d, 408, 429, 500, 502, 503, 504)
	}
	p.failures = []failure{f}
	return scene{
		seed: seed, span: between(d, time.Minute, 10*time.Minute),
		endpoints: []endpoint{e}, phases: []phase{p}, callers: []caller{{manner: "open loop", calls: calls}},
	}
}

// judgeFutility looks at the second half of a scene, by when the client has had time to learn.
func judgeFutility(s *stage, v *verdict) {
	var failed, retried, succeeded int
	for _, c := range s.stories {
		switch {
		case c.start < s.span/2 || len(c.visits) == 0:
		case !c.visits[0].failed():
			succeeded++
		default:
			failed++
			retried += min(len(c.visits)-1, 1)
			v.saw("a Retry-After", c.visits[0].asked > 0)
		}
	}
	v.require(retried <= failed/20+2, "%d of %d failed calls were retried", retried, failed)
	least := failed/20 - 2
	if succeeded == 0 { // trials are then up to four times rarer
		least = failed / 80
	}
	v.require(retried >= least, "only %d of %d failed calls were retried", retried, failed)
	v.saw("a late retry", retried > 0)
	v.saw("nothing but 429s", failed > 100 && succeeded == 0)
	v.saw("failures beside successes", failed > 40 && succeeded > failed)
}
