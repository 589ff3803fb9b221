package bulkhead

import (
	"context"
	"math"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// slots is a hard limit: MaxConcurrent, the ceiling or a tenant's share. Calls get its slots in the order of their arrival.
//
// A semaphore's size is fixed, so this one is huge, and slots itself holds all the tokens that are not meant
// to be in use. If a limit is cut from 20 to 5 with 8 calls in flight, it takes back 12 tokens at once.
// The other 3 are a debt, which the next 3 releases pay.
type slots struct {
	mu     sync.Mutex
	tokens *semaphore.Weighted
	name   transport.RuleName
	limit  int
	debt   int
	users  int    // calls that hold a slot or wait for one
	freed  func() // if set, it is called with no lock held whenever there may be more room
}

// resize sets the limit, and the name by which refusals call it. It must be the first method called.
func (s *slots) resize(limit int, name transport.RuleName) {
	s.mu.Lock()
	defer s.unlockAndTell()
	if s.tokens == nil {
		s.tokens = semaphore.NewWeighted(math.MaxInt)
		s.tokens.TryAcquire(math.MaxInt)
	}
	s.name = name
	s.setLimit(limit)
}

// setLimit hands out or takes back tokens. Those in use stay in use. The lock must be held.
func (s *slots) setLimit(limit int) {
	size := s.size()
	wanted := max(limit, min(size, s.users))
	if wanted >= size {
		s.tokens.Release(int64(wanted - size))
	} else if !s.tokens.TryAcquire(int64(size - wanted)) {
		wanted = size
	}
	s.limit, s.debt = limit, wanted-limit
}

// size returns how many tokens are in use or free. The lock must be held.
func (s *slots) size() int { return s.limit + s.debt }

func (s *slots) tryAcquire() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users >= s.size() || !s.tokens.TryAcquire(1) {
		return false
	}
	s.users++
	return true
}

func (s *slots) acquire(c *stack.Call, places int, until mono.Time) (got, waited bool) {
	if got = s.tryAcquire(); got || !s.join(places) {
		return got, false
	}
	ctx, cancel := context.WithTimeout(c.Req.Context(), mono.Until(withPatience(c, until)))
	defer cancel()
	if s.tokens.Acquire(ctx, 1) != nil {
		s.leave()
		return false, true
	}
	return true, true
}

// join takes one of so many places in the queue, if there is one left.
func (s *slots) join(places int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users-s.size() >= places {
		return false
	}
	s.users++
	return true
}

// leave gives up a place in the queue.
func (s *slots) leave() {
	s.mu.Lock()
	defer s.unlockAndTell()
	s.users--
	s.setLimit(s.limit) // the call may have been given a token as it left, which can pay a debt
}

func (s *slots) release() {
	s.mu.Lock()
	defer s.unlockAndTell()
	s.users--
	if s.debt > 0 {
		s.debt--
	} else {
		s.tokens.Release(1)
	}
}

func (s *slots) unlockAndTell() {
	s.mu.Unlock()
	if s.freed != nil {
		s.freed()
	}
}

// stats counts a waiter as in flight from the moment when it is given a slot, although it may not have woken yet.
func (s *slots) stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	inFlight := min(s.users, s.size())
	return Stats{Slots: s.limit, InFlight: inFlight, Queued: s.users - inFlight}
}

func (s *slots) rule() transport.Rule {
	s.mu.Lock()
	defer s.mu.Unlock()
	return transport.Rule{Name: s.name, Count: s.limit}
}
