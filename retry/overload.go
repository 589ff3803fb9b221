package retry

import (
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
)

// A host that mixes 503s with answers overloadSlowdown times slower than before is
// overloaded. It then gets two retries after a 503 for every five answers.
const (
	overloadSlowdown = 3
	shedPerAnswer    = 0.4
	mostShedDebt     = 3
	// overloadLasts is how long a 503 or an answer counts as recent.
	overloadLasts = 10 * time.Second
)

// overload holds back retries from an overloaded host. They add nothing to what it can
// do, and many small clients, each within its budget, would be a storm.
type overload struct {
	calm    time.Duration // the average answer while there were no 503s
	answers time.Duration // how many that is an average of

	lastShed, lastAnswer mono.Time
	retries              float64 // after 503s, since the last answer
	debt                 float64 // such retries that answers have not yet paid for
}

func (o *overload) answered(now mono.Time, took time.Duration) {
	switch {
	case now.Sub(o.lastShed) > overloadLasts:
		o.answers = min(o.answers+1, 32)
		o.calm += (took - o.calm) / o.answers
	case o.calm > 0 && took > overloadSlowdown*o.calm:
		o.debt = min(o.debt+o.retries, 2*mostShedDebt)
	}
	o.debt, o.retries, o.lastAnswer = max(o.debt-shedPerAnswer, 0), 0, now
}

// allow takes in a 503, and reports whether it may be retried.
func (o *overload) allow(now mono.Time) bool {
	if o.lastShed = now; o.debt > mostShedDebt && now.Sub(o.lastAnswer) < overloadLasts {
		return false
	}
	o.retries++
	return true
}
