package pace

import "time"

// Holds is a [Meter] that keeps turns for requests which are yet to leave. Nobody
// else can have a held turn, but Limit does not count it until its request is charged.
type Holds struct {
	Limit Meter
	Queue *Queue // where requests wait to hold a turn; its lock guards the Holds
	Wake  func() // tells those that wait for Limit to look again; called with the lock held
	// Overbook is how many turns may be held even while Limit has no room.
	Overbook int
	// Revocable says that a held turn is lost if Limit has no room when the request is charged, as
	// with a server's quota. Other turns stand even if Limit is lowered, as a tenant's share often
	// is, because the request may meanwhile have spent a fleet's turn.
	Revocable bool

	count int
}

// Wait implements [Meter].
func (h *Holds) Wait(now time.Time, nth int) time.Duration {
	if nth += h.count; nth > h.Overbook {
		return h.Limit.Wait(now, nth)
	}
	return 0
}

// Take implements [Meter]. It holds the turn.
func (h *Holds) Take(time.Time) bool {
	h.count++
	return true
}

// release gives up a turn that will not be used.
func (h *Holds) release() {
	h.Queue.mu.Lock()
	defer h.Queue.mu.Unlock()
	h.releaseLocked()
}

func (h *Holds) releaseLocked() {
	h.count--
	h.Wake()
}
