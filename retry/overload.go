package retry

import (
	"github.com/resilienthttp/resilienthttp/internal/evidence"
	"github.com/resilienthttp/resilienthttp/internal/mono"
)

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
