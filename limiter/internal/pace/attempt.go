package pace

import (
	"slices"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// A Limit is one of the limits that each attempt must pass.
type Limit struct {
	// Await blocks until a has its turn, and returns where that turn is held and how long the limit
	// delayed a. A fleet's turn is spent once it is booked, so a fleet returns no Holds.
	// If a has lost a turn and started over, waited is the part of MaxWait that it has already used.
	Await func(a stack.Attempt, waited time.Duration) (held *Holds, delay time.Duration, refusal *stack.Result)
	// Sending, if set, runs around the sending of an attempt that has been charged.
	Sending stack.AttemptLayer
	// Narrow says that the limit is for only some of the callers, as a tenant's share is. Attempts wait
	// at narrow limits first, so that they hold no turn meanwhile which another caller could use. The
	// price is that an attempt which waits for a slow route keeps a turn from its own tenant's other routes.
	Narrow bool
}

// Attempts returns the layer that keeps attempts within all of limits, or nil if there are none.
//
// An attempt waits at each limit in order and holds its turn there. It is charged to them all as
// it leaves. If each charged it at once, a route of 1 a second could admit requests at 0 s and 1 s,
// the host's limit could delay the first until 0.9 s, and the two would leave 0.1 s apart.
func Attempts(limits ...Limit) stack.AttemptLayer {
	if len(limits) == 0 {
		return nil
	}
	var narrow, wide []Limit
	var sending stack.AttemptLayer
	for _, l := range limits {
		if sending = stack.Nest(sending, l.Sending); l.Narrow {
			narrow = append(narrow, l)
		} else {
			wide = append(wide, l)
		}
	}
	limits = slices.Concat(narrow, wide)
	return func(next stack.Sender) stack.Sender {
		next = sending(next)
		return func(a stack.Attempt) stack.Result {
			began := mono.Now()
			for waited := time.Duration(0); ; waited = mono.Now().Sub(began) {
				switch charged, refusal := pass(a, limits, waited); {
				case refusal != nil:
					return *refusal
				case charged:
					return next(a)
				}
			}
		}
	}
}

// pass waits for a turn at each limit, and then charges a to all of them or to none.
func pass(a stack.Attempt, limits []Limit, waited time.Duration) (charged bool, refusal *stack.Result) {
	turns := make([]*Holds, 0, 5) // room for a quota, a route, a host and a share of both
	defer func() {
		if !charged { // also after an observer's panic
			for _, h := range turns {
				h.release()
			}
		}
	}()
	for _, l := range limits {
		held, delay, refusal := l.Await(a, waited)
		if refusal != nil {
			return false, refusal
		}
		if held != nil {
			turns = append(turns, held)
			held.Queue.Report(a.Call, delay)
		}
	}
	return charge(turns), nil
}

// charge spends the turns in one step. It spends none, and reports false, if a
// revocable turn is gone, as when the server has asked for a pause since the turn was held.
// All attempts meet their limits in the same order, so the locks cannot deadlock.
func charge(turns []*Holds) bool {
	for _, h := range turns {
		h.Queue.mu.Lock()
	}
	now := time.Now()
	room := !slices.ContainsFunc(turns, func(h *Holds) bool { return h.Revocable && h.Limit.Wait(now, 1) > 0 })
	for _, h := range turns {
		if room {
			h.count--
			h.Limit.Take(now)
		}
		h.Queue.mu.Unlock()
	}
	return room
}
