package retry

import (
	"github.com/resilienthttp/resilienthttp/internal/evidence"
	"github.com/resilienthttp/resilienthttp/internal/mono"
)

// An overloaded host gets two retries after a 503 for every five answers.
const (
	shedPerAnswer = 0.4
	mostShedDebt  = 3
)

// overload holds back retries from a host that mixes 503s with very slow answers. They add
// nothing to what it can do, and many small clients, each within its budget, would be a storm.
type overload struct {
	lastAnswer mono.Time
	retries    float64 // after 503s, since the last answer
	debt       float64 // such retries that answers have not yet paid for
}

func (o *overload) answered(now mono.Time, strained bool) {
	if strained {
		o.debt = min(o.debt+o.retries, 2*mostShedDebt)
	}
	o.debt, o.retries, o.lastAnswer = max(o.debt-shedPerAnswer, 0), 0, now
}

// allow takes in a 503, and reports whether it may be retried.
func (o *overload) allow(now mono.Time) bool {
	if o.debt > mostShedDebt && now.Sub(o.lastAnswer) < evidence.ShedLasts {
		return false
	}
	o.retries++
	return true
}
