package retry

import (
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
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

// budget bounds the retries to one host, so that they cannot multiply the load
// on a host that is already failing. The zero budget holds budgetStart.
type budget struct {
	mu        sync.Mutex
	spent     float64   // budgetStart less the balance, which may be over the cap until the next spend
	settled   mono.Time // when the balance last took in what time earns
	successes window.Counter
	overload  overload
	line      stack.Line // of the calls with patience that wait for the budget; nil until there is one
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

// spend pays for one retry, if that leaves a balance of at least reserve.
func (b *budget) spend(reserve float64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := mono.Now()
	b.start(now)
	recent := earnedPerSuccess*float64(b.successes.Sum(now)) + earnedPerSecond*earningsHeld.Seconds()
	b.spent = max(b.spent-earnedPerSecond*max(now.Sub(b.settled), 0).Seconds(), min(0, budgetStart-recent))
	b.settled = now
	if b.spent+1+reserve > budgetStart {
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

func (b *budget) waiting() stack.Line {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.line == nil {
		b.line = stack.NewLine()
	}
	return b.line
}
