package bulkhead

import (
	"sync"
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// shareOf returns the limit that keeps a tenant to its fair share of the slots, which is at least one.
// Of 20 slots, one flood gets 16 and two get about 9 each, so a newcomer finds room.
func (s *state) shareOf(tenant *stack.Tenant) limit {
	return s.tenants.shares.Of(tenant, func() *share { return &share{tenants: &s.tenants} })
}

// tenants is the shares of one bulkhead. Its lock guards them too, and is taken before that of any slots or automatic.
type tenants struct {
	whole    *state
	anyWaits atomic.Bool // so that a bulkhead with no tenants takes no lock
	shares   stack.PerTenant[*share]

	mu      sync.Mutex
	claimed int            // the sum over the shares
	waiting map[*share]int // how many calls wait for each share that is full
}

// queued returns how many calls wait for their tenant's share.
func (t *tenants) queued() (calls int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for s := range t.waiting {
		calls += s.stats().Queued
	}
	return calls
}

// widen offers the slots that have come free to the tenants that wait.
func (t *tenants) widen() {
	if !t.anyWaits.Load() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for s := range t.waiting {
		if t.unclaimed() < 2 { // four fifths of one slot is none
			return
		}
		s.fit()
	}
}

// unclaimed returns how many slots are left to share. Claims cover the calls that are on their way to a
// slot, and the slots in flight cover hedges and the routes that have no tenants. The lock must be held.
func (t *tenants) unclaimed() int {
	hard := t.whole.slots.stats()
	shareable := hard.Slots
	if lowered := t.whole.automatic.stats(); lowered.Slots < shareable {
		// The automatic limit is dropped if calls never reach it, and a lone tenant gets only four fifths of what
		// is shared. So share a little over five fourths of that limit: for 40, share 52, of which one tenant gets 41.
		exempt := max(hard.InFlight-lowered.InFlight, 0) // long polls and bodies, which that limit does not count
		shareable = min((lowered.Slots+exempt)*5/4+2, shareable)
	}
	return shareable - max(t.claimed, hard.InFlight)
}

// share is one tenant's slots, whose number follows what the other tenants use.
type share struct {
	slots
	tenants *tenants
	claimed int // how many of them are in use
}

func (s *share) tryAcquire() bool {
	s.tenants.whole.leases.sweep() // another tenant's abandoned bodies must not narrow the share
	s.tenants.mu.Lock()
	defer s.tenants.mu.Unlock()
	defer s.recount()
	s.fit()
	return s.slots.tryAcquire()
}

func (s *share) acquire(c *stack.Call, places int, until mono.Time) (got, waited bool) {
	s.addWaiters(+1)
	got, waited = s.slots.acquire(c, places, until)
	s.addWaiters(-1)
	if waited && !got { // the call may have been given a slot as it left, which other tenants can now have
		s.tenants.widen()
	}
	return got, waited
}

func (s *share) addWaiters(n int) {
	t := s.tenants
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waiting[s] += n; t.waiting[s] == 0 {
		delete(t.waiting, s)
	}
	t.anyWaits.Store(len(t.waiting) > 0)
	s.fit()
}

func (s *share) release() {
	defer s.tenants.widen()
	s.tenants.mu.Lock()
	defer s.tenants.mu.Unlock()
	s.fit() // first, or the slot could go to a waiter although the share has narrowed
	s.slots.release()
	s.recount()
}

// The methods below need the lock of the tenants.

// fit sets the share to four fifths of what the other tenants leave.
func (s *share) fit() {
	left := s.tenants.unclaimed() + s.claimed
	s.resize(max(int(stack.FairShare(float64(left))), 1), transport.RuleShare)
	s.recount()
}

func (s *share) recount() {
	inUse := s.stats().InFlight
	s.tenants.claimed += inUse - s.claimed
	s.claimed = inUse
}
