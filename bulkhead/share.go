package bulkhead

import (
	"sync"

	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// Shared is a State whose slots are shared among partitions, or the State of one
// partition. Package resilienthttp keeps them for Policy.Partition.
type Shared struct {
	State

	mu      sync.Mutex // only the whole's is used, and it guards the partitions too
	demand  int        // a partition's calls that await their headers or a slot
	claimed int        // the slots that a partition is using or about to use; in the whole, the sum over its partitions
}

// Share returns the layer that keeps one partition to its share of the slots that whole has under cfg.
//
// A partition may hold four fifths of the slots that the others leave, and always one.
// Of 20 slots, one flood gets 16 and two get about 9 each, so a newcomer finds room.
func Share(cfg Config, whole, own *Shared) stack.CallLayer {
	if cfg.Disabled {
		return nil
	}
	own.pool.mu.Lock()
	own.pool.isShare = true
	own.pool.mu.Unlock()
	resize := func(arrivals int) {
		whole.mu.Lock()
		defer whole.mu.Unlock()
		// Claims cover the calls on their way to a slot, and InFlight the response bodies that hold one.
		others := max(whole.claimed-own.claimed, whole.Stats().InFlight-own.Stats().InFlight)
		share := max(int(0.8*float64(whole.shareable()-others)), 1)
		own.pool.configure(Config{MaxConcurrent: share, MaxQueue: cfg.MaxQueue})
		own.demand += arrivals
		claim := min(own.demand, max(share, own.Stats().InFlight))
		whole.claimed, own.claimed = whole.claimed+claim-own.claimed, claim
	}
	return func(next stack.Caller) stack.Caller {
		next = own.occupy(cfg)(next)
		return func(c stack.Call) stack.Result {
			resize(+1)
			defer resize(-1)
			return next(c)
		}
	}
}

// shareable returns how many slots there are to share. A proven limit is overstated, 40 as 52, so that one
// partition's four fifths can still fill it: the controller drops a limit that demand never reaches.
func (s *State) shareable() int {
	p := &s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.control.proven() {
		return min(p.control.limit*5/4+2, p.most)
	}
	return p.most
}
