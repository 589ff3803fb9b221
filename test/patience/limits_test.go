package patience_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
)

func TestCallsWaitForARateLimit(t *testing.T) {
	eachCase(t, map[string]edit{
		"Rate":    func(p *policy) { p.Limiter.Rate = 0.5 },
		"Windows": func(p *policy) { p.Limiter.Windows = []limiter.Window{{Count: 25, Per: time.Minute}} },
		"Fleet":   func(p *policy) { p.Limiter.Rate, p.Limiter.Fleet.Store = 0.5, new(store) },
	}, func(t *testing.T, limit edit) {
		allSucceed(t, 3*time.Minute, 200*time.Second, getItems(t.Context(), patient(ok, limit), 100)...)
	})
}

func TestEachRetryPaysTheRateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(downFor(2*time.Minute, unavailable))
		rt := patient(host, func(p *policy) { p.Limiter.Rate = 0.5 })
		allSucceed(t, 2*time.Minute, 3*time.Minute, getItems(t.Context(), rt, 20)...)
		for i, seen := range host.Seen()[1:] {
			assert.GreaterOrEqual(t, seen.At.Sub(host.Seen()[i].At), 2*time.Second-ms)
		}
	})
}

// quota is a host that gives so many answers in each period, and a 429 beyond that.
type quota struct {
	count  int
	per    time.Duration
	states string // "Retry-After", "RateLimit" beside that, or nothing

	mu              sync.Mutex
	resets          time.Time
	used, throttled int
}

// take counts a request. It returns the headers of the response, and whether the quota allows the request.
func (q *quota) take() (header []string, allowed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !time.Now().Before(q.resets) {
		q.resets, q.used = time.Now().Add(q.per), 0
	}
	q.used++
	seconds := int(math.Ceil(time.Until(q.resets).Seconds()))
	if q.states == "RateLimit" {
		header = []string{"RateLimit", fmt.Sprintf(`"all";r=%d;t=%d`, max(q.count-q.used, 0), seconds)}
	}
	if q.used <= q.count {
		return header, true
	}
	if q.throttled++; q.states != "" {
		header = append(header, "Retry-After", strconv.Itoa(seconds))
	}
	return header, false
}

func (q *quota) RoundTrip(req *http.Request) (*http.Response, error) {
	header, allowed := q.take()
	if !allowed {
		return answer(http.StatusTooManyRequests, header...)(req)
	}
	return answer(http.StatusOK, header...)(req)
}

func TestCallsWaitForTheQuotaThatTheServerStates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := &quota{count: 10, per: 2 * time.Minute, states: "RateLimit"}
		rt := patient(host, func(p *policy) { p.Limiter.FollowServer = true })
		stub.Get(t.Context(), rt, stub.URL)
		allSucceed(t, 6*time.Minute, 7*time.Minute, postAll(t.Context(), rt, 35, false)...)
		assert.Zero(t, host.throttled)
	})
}

func TestACallWaitsOutALongRetryAfter(t *testing.T) {
	eachCase(t, map[string]int{"429": http.StatusTooManyRequests, "503": http.StatusServiceUnavailable}, func(t *testing.T, status int) {
		host := stub.NewHost(answer(status, "Retry-After", "300"), ok)
		allSucceed(t, 5*time.Minute, 5*time.Minute+time.Second, stub.Get(t.Context(), patient(host), stub.URL))
		assert.Equal(t, 2, host.Count())

		host.Play(answer(status, "Retry-After", "601"))
		r := stub.Get(t.Context(), patient(host), stub.URL)
		assert.Equal(t, status, r.Status)
		assert.Equal(t, latency, r.Took, "a wait that would outlast the patience is not begun")
	})
}

// store is a fleet's store that spaces turns evenly. Until back, it does as fault.
type store struct {
	back  time.Time
	fault func(context.Context) error
	asked atomic.Int32 // while it was failing

	mu   sync.Mutex
	next time.Time
}

func (s *store) Book(ctx context.Context, b limiter.Booking) (turns []time.Duration, next time.Duration, err error) {
	if time.Now().Before(s.back) {
		s.asked.Add(1)
		return nil, 0, s.fault(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for next = max(time.Until(s.next), 0); len(turns) < b.Count && next <= b.Within; next += time.Duration(float64(time.Second) / b.Rate) {
		turns = append(turns, next)
	}
	s.next = time.Now().Add(next)
	return turns, next, nil
}

func storeFails(context.Context) error { return errors.New("out of memory") }

func strictFleet(s *store) edit {
	return func(p *policy) { p.Limiter.Rate, p.Limiter.Fleet.Store, p.Limiter.Fleet.Strict = 10, s, true }
}

func TestCallsWaitForTheStoreOfAStrictFleet(t *testing.T) {
	eachCase(t, map[string]func(context.Context) error{
		"it fails": storeFails,
		"it hangs": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	}, func(t *testing.T, fault func(context.Context) error) {
		host, s := stub.NewHost(ok), &store{back: time.Now().Add(2 * time.Minute), fault: fault}
		allSucceed(t, 2*time.Minute, 3*time.Minute, getItems(t.Context(), patient(host, strictFleet(s)), 100)...)
		seen := host.Seen()
		assert.False(t, seen[0].At.Before(s.back), "a request went without a turn")
		assert.GreaterOrEqual(t, seen[99].At.Sub(seen[0].At), 9*time.Second, "the backlog kept to the rate")
		assert.Less(t, s.asked.Load(), int32(150))
	})
}
