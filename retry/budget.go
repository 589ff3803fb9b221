package retry

import (
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/window"
)

const (
	budgetStart      = 100.0 // also the least that it can hold
	earnedPerSuccess = 0.2
	earnedPerSecond  = 1.0
	earningsHeld     = 10 * time.Second
)

// budget bounds the retries to one host, so that they cannot multiply the load
// on a host that is already failing.
type budget struct {
	mu        sync.Mutex
	balance   float64 // may be over the cap until the next spend
	settled   mono.Time
	successes window.Counter
}

func (b *budget) init() {
	b.balance, b.settled, b.successes = budgetStart, mono.Now(), window.New(earningsHeld)
}

func (b *budget) earn(now mono.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.balance += earnedPerSuccess
	b.successes.Add(now)
}

// spend pays for one retry, if it can.
func (b *budget) spend() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := mono.Now()
	recent := earnedPerSuccess*float64(b.successes.Sum(now)) + earnedPerSecond*earningsHeld.Seconds()
	b.balance = min(b.balance+earnedPerSecond*max(now.Sub(b.settled), 0).Seconds(), max(budgetStart, recent))
	b.settled = now
	if b.balance < 1 {
		return false
	}
	b.balance--
	return true
}

func (b *budget) refund() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.balance++
}
