package bulkhead

import (
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// Share returns slots, the call layer of whole under cfg, behind a bulkhead for one
// partition of its calls. Package resilienthttp uses it for Policy.Partition.
//
// A partition may hold four fifths of the slots that the others leave, and always one.
// Of 20 slots, one flood gets 16 and two get about 9 each, so a newcomer finds room.
func Share(cfg Config, whole, own *State, slots stack.CallLayer) stack.CallLayer {
	if cfg.Disabled {
		return nil
	}
	share := func() Config {
		all := whole.Stats()
		others := max(all.InFlight+all.Queued-own.Stats().InFlight, 0)
		return Config{MaxConcurrent: max(int(0.8*float64(whole.shareable()-others)), 1), MaxQueue: cfg.MaxQueue}
	}
	resize := func(next stack.Caller) stack.Caller {
		return func(c stack.Call) stack.Result {
			own.pool.configure(share())
			return next(c)
		}
	}
	ownSlots, _ := Layers(share(), own)
	// The share is worked out again as each slot turns over, for the calls that are queued.
	return func(next stack.Caller) stack.Caller { return stack.Wrap(next, resize, ownSlots, slots, resize) }
}

// shareable returns how many slots there are to share. A proven limit is overstated by
// a quarter, since its controller must see a short queue to know that it is needed.
func (s *State) shareable() int {
	p := &s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.control.proven() {
		return min(p.control.limit*5/4+2, p.most)
	}
	return p.most
}
