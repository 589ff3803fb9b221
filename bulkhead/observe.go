package bulkhead

import (
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// unenforced is one call's view of a limit under ObserveOnly. A call that finds no room goes at once and
// takes no slot, so it keeps none from a call that really waits. Until it ends, it counts as one in the queue.
type unenforced struct {
	limit
	queue  *atomic.Int64
	queued bool
}

// unenforce returns limitOf as it is under ObserveOnly.
func unenforce(limitOf limitFunc, queue *atomic.Int64) limitFunc {
	return func(t *stack.Tenant) limit { return &unenforced{limit: limitOf(t), queue: queue} }
}

func (u *unenforced) acquire(c *stack.Call, places int, _ mono.Time) (got, waited bool) {
	if u.queue.Add(1) > int64(places) {
		u.queue.Add(-1)
		return false, false
	}
	defer func() {
		if !u.queued { // an observer has panicked
			u.queue.Add(-1)
		}
	}()
	c.WouldWait(transport.ReasonBulkheadFull, u.rule(), 0)
	u.queued = true
	return true, false
}

func (u *unenforced) release() {
	if u.queued {
		u.queue.Add(-1)
	} else {
		u.limit.release()
	}
}
