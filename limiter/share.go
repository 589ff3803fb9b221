package limiter

import (
	"math"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// tenants shares the limits of a host or a route between its tenants.
type tenants struct {
	mu     sync.Mutex // the lock of all the shares' gates
	all    usage
	shares stack.PerTenant[*share]
}

// set adopts limits, also for the requests that are already waiting.
func (t *tenants) set(limits limitSet) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.all.set(time.Now(), limits)
	// What was sent under a higher Rate, or under none, is no debt. At most it fills the new Rate.
	excess := max(t.all.recent/t.all.capacity(), 1)
	t.all.recent /= excess
	for _, s := range t.shares.All() {
		s.own.recent /= excess
		s.resize()
	}
}

// gateOf returns the gate of the tenant's share.
func (t *tenants) gateOf(tenant *stack.Tenant) *gate {
	t.mu.Lock()
	defer t.mu.Unlock()
	return &t.shares.Of(tenant, func() *share {
		s := &share{all: &t.all}
		s.gate = newGate(s, transport.ReasonRateLimited)
		s.mu, s.forfeit = &t.mu, s.own.takeToken
		s.resize()
		return s
	}).gate
}

// share is the [meter] that keeps one tenant to its [stack.FairShare] of each limit.
type share struct {
	gate
	own usage // its limits are the share of a tenant that is alone
	all *usage
}

func (s *share) resize() {
	s.own.set(time.Now(), s.all.part(stack.FairShare(1)))
	s.lifted = false
	s.wake()
}

// wait implements [meter]. Nobody knows what the other tenants will send, so it supposes that they
// send nothing. A share therefore widens as their requests grow old, and no call is refused on a guess.
func (s *share) wait(now time.Time, nth int) time.Duration {
	// excess returns how many requests too many the tenant would have. It may always have one.
	excess := func(limit, all, own float64) int {
		return int(own) + nth - int(max(stack.FairShare(limit-math.Round(all-own)), 1))
	}
	wait := s.own.wait(now, nth)
	if s.all.Rate > 0 {
		s.fade(now)
		if n := excess(s.all.capacity(), s.all.recent, s.own.recent); n > 0 {
			wait = max(wait, s.own.refill(float64(n)), minShareWait)
		}
	}
	for i := range s.all.windows {
		all, own := &s.all.windows[i], &s.own.windows[i]
		if n := excess(float64(all.Count), float64(all.count(now)), float64(own.count(now))); n > 0 {
			wait = max(wait, all.wait(now, max(all.Count-all.used, 0)+n)) // until n requests have left the window
		}
	}
	return wait
}

// take implements [meter].
func (s *share) take(now time.Time) {
	s.fade(now)
	for _, u := range []*usage{&s.own, s.all} {
		u.take(now)
		u.recent++
	}
}

// fade brings the counts of recent requests up to now.
func (s *share) fade(now time.Time) {
	for _, u := range []*usage{&s.own, s.all} {
		u.recent *= math.Exp(-now.Sub(u.faded).Seconds() * s.all.Rate / s.all.capacity())
		u.faded = now
	}
}

const (
	// minCapacity keeps one request from looking like a flood: at 1 a second, it is a tenth of the Rate and not all of it.
	minCapacity = 10
	// minShareWait keeps many waiting tenants from each waking for every token.
	minShareWait = 10 * time.Millisecond
)

// usage is what one tenant has spent of some limits, or what all have.
type usage struct {
	meters
	// recent is a count of requests that fades with time. It settles at capacity if the whole Rate is in use.
	recent float64
	faded  time.Time
}

// capacity returns the number of recent requests that stands for the whole Rate.
func (u *usage) capacity() float64 { return max(float64(u.Burst), u.Rate, minCapacity) }
