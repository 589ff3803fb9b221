package retry

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/window"
)

// A retry costs 1. The balance is capped at what the last earningsHeld has earned, or at
// budgetStart if that is more: after 1,000 successes in 10 s, the cap is 210.
const (
	budgetStart      = 100.0
	earnedPerSuccess = 0.2
	earnedPerSecond  = 1.0
	earningsHeld     = 10 * time.Second
)

// When the budget is spent, up to mostLate calls at a time may still retry, after
// lateDelay or up to twice that.
const (
	mostLate  = 512
	lateDelay = time.Second
)

// budget bounds the retries to one host, so that they cannot multiply the load
// on a host that is already failing. The zero budget holds budgetStart.
type budget struct {
	mu        sync.Mutex
	spent     float64   // budgetStart less the balance, which may be over the cap until the next spend
	settled   mono.Time // when the balance last took in what time earns
	successes window.Counter
	late      atomic.Int32 // late retries that are waiting; they cost nothing
	overload  overload
}

// earn takes in a success.
func (b *budget) earn(now mono.Time, strained bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.start(now)
	b.spent -= earnedPerSuccess
	b.successes.Add(now)
	b.overload.answered(now, strained)
}

// allowShed reports whether a 503 may be retried.
func (b *budget) allowShed() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.overload.allow(mono.Now())
}

// spend pays for one retry, if it can.
func (b *budget) spend() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := mono.Now()
	b.start(now)
	recent := earnedPerSuccess*float64(b.successes.Sum(now)) + earnedPerSecond*earningsHeld.Seconds()
	b.spent = max(b.spent-earnedPerSecond*max(now.Sub(b.settled), 0).Seconds(), min(0, budgetStart-recent))
	b.settled = now
	if b.spent+1 > budgetStart {
		return false
	}
	b.spent++
	return true
}

func (b *budget) refund() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spent--
}

func (b *budget) start(now mono.Time) {
	if b.settled == 0 {
		b.settled, b.successes = now, window.New(earningsHeld)
	}
}

// pay settles what the next retry costs, given the wait that the host asked for. It
// returns the least delay that the retry must then keep.
func (s *series) pay(asked, timeLeft time.Duration) (least time.Duration, affordable bool) {
	if asked >= time.Second { // the host is pacing its clients itself
		return 0, true
	}
	if s.latest.Status() == http.StatusServiceUnavailable && !s.budget.allowShed() {
		return 0, false
	}
	s.paid = s.budget.spend()
	if s.paid {
		return 0, true
	}
	// A late retry adds little load, and keeps a loop of workers from racing through
	// its list on quick failures. Delays that the user has set are not lengthened.
	least = min(lateDelay+jitter(lateDelay), timeLeft/2)
	defaults := DefaultConfig()
	return least, s.cfg.BaseDelay == defaults.BaseDelay && s.cfg.MaxDelay == defaults.MaxDelay && s.budget.reserveLate(least)
}

// reserveLate takes a place among the late retries for the time d, if a place is free. It does not block.
func (b *budget) reserveLate(d time.Duration) bool {
	if b.late.Add(1) > mostLate {
		b.late.Add(-1)
		return false
	}
	time.AfterFunc(d, func() { b.late.Add(-1) })
	return true
}
