package retry

import (
	"cmp"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/evidence"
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
// on a host that is already failing.
type budget struct {
	mu        sync.Mutex
	spent     float64   // budgetStart less the balance, which may be over the cap until the next spend
	settled   mono.Time // when the balance last took in what time earns
	successes window.Counter
	overload  overload
	line      stack.Line // of the calls with patience that wait for the budget; nil until one has
}

func newBudget() *budget { return &budget{successes: window.New(earningsHeld)} }

// waiters returns the line in which calls wait for the budget.
func (b *budget) waiters() stack.Line {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.line == nil {
		b.line = stack.NewLine()
	}
	return b.line
}

// earn takes in a success.
func (b *budget) earn(now mono.Time, strained bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.settled = cmp.Or(b.settled, now)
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
	recent := earnedPerSuccess*float64(b.successes.Sum(now)) + earnedPerSecond*earningsHeld.Seconds()
	b.spent = max(b.spent-earnedPerSecond*now.Sub(cmp.Or(b.settled, now)).Seconds(), min(0, budgetStart-recent))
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

// Each success pays off shedPerAnswer of the debt, so an overloaded host gets two retries
// of a 503 for every five successes. No 503 is retried while the debt is over mostShedDebt.
const (
	shedPerAnswer = 0.4
	mostShedDebt  = 3
)

// overload withholds retries from a host that mixes 503s with very slow answers. Retries add
// nothing to what that host can do, and many small clients, each within its budget, would be a storm.
//
// Retries become debt only if the next success is strained, that is, very slow. Four retries and then
// a strained success leave a debt of 3.6, so 503s are not retried until two more successes have come.
type overload struct {
	lastAnswer mono.Time // the latest success
	retries    float64   // of 503s, since then
	debt       float64   // earlier retries that successes have not yet paid for
}

// answered takes in a success. The debt is capped, so that retries resume soon after the overload.
func (o *overload) answered(now mono.Time, strained bool) {
	if strained {
		o.debt = min(o.debt+o.retries, 2*mostShedDebt)
	}
	o.debt = max(o.debt-shedPerAnswer, 0)
	o.retries, o.lastAnswer = 0, now
}

// allow takes in a 503, and reports whether it may be retried. The debt is ignored
// if nothing has succeeded lately: the host then looks down rather than overloaded.
func (o *overload) allow(now mono.Time) bool {
	if o.debt > mostShedDebt && now.Sub(o.lastAnswer) < evidence.ShedLasts {
		return false
	}
	o.retries++
	return true
}
