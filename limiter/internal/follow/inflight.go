package follow

import (
	"sort"
	"time"
)

// inFlight is when each of an account's unanswered requests was admitted, in order.
type inFlight []time.Time

// since counts the requests that were not admitted before t.
func (f inFlight) since(t time.Time) float64 {
	return float64(len(f) - sort.Search(len(f), func(i int) bool { return !f[i].Before(t) }))
}

// without returns f less the last request that was admitted by the time sent, if there is one.
func (f inFlight) without(sent time.Time) inFlight {
	if i := len(f) - int(f.since(sent.Add(1))); i > 0 {
		return append(f[:i-1], f[i:]...)
	}
	return f
}
