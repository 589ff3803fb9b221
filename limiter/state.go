package limiter

import (
	"context"
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/internal/table"
	"github.com/resilienthttp/resilienthttp/transport"
)

// shared is what the limiters of one client's hosts have in common. Its tables hold hashes, and no credential or path.
type shared struct {
	accounts table.Table[accountKey, *account]
	scopes   table.Table[uint64, *atomic.Pointer[quotaScope]] // by route
	bookings atomic.Int64                                     // under way
}

// remembered is the capacity of each table.
const remembered = 4096

// state is what the limiter of one host or route has spent and learned, and the package's [stack.Limiter].
type state struct {
	*shared
	// rate is the gate of local or of fleet, whichever is in force, or nil if there is no Rate and no window.
	rate atomic.Pointer[gate]

	// Each part is made when a Config first needs it, and stays while later Configs
	// do not, so switching a limit off and on refunds nothing.
	local    *local
	fleet    *fleet
	follower *follower
	tenants  *tenants
	dryRun   *timetable // for ObserveOnly
}

func init() { stack.Provide(func() stack.Limiter[Config] { return newState() }) }

func newState() *state {
	s := &state{shared: new(shared)}
	s.accounts.Capacity, s.scopes.Capacity = remembered, remembered
	return s
}

// Sibling implements [stack.Limiter].
func (s *state) Sibling() stack.Limiter[Config] { return &state{shared: s.shared} }

// Configure adopts cfg. Chains that were joined earlier keep their MaxWait and
// QuotaKey, but their requests are counted against cfg's limits from now on.
func (s *state) Configure(cfg Config) {
	if cfg.follows() && s.follower == nil {
		s.follower = &follower{shared: s.shared, seed: maphash.MakeSeed()}
		s.follower.cold, s.follower.answered = context.WithCancel(context.Background())
	}
	var rate *gate
	if cfg.hasLimits() {
		rate = s.adopt(cfg.limits(), cfg.Fleet)
	}
	old := s.rate.Swap(rate)
	if old == nil || old == rate {
		return
	}
	old.lift()
	if rate == nil {
		for _, share := range s.tenants.shares.All() {
			share.lift()
		}
	}
}

// adopt gives limits to the parts that count them, and returns the gate that keeps to them.
func (s *state) adopt(limits limitSet, cfg Fleet) *gate {
	if s.local == nil {
		s.local, s.fleet, s.tenants = newLocal(), newFleet(&s.bookings), new(tenants)
		s.dryRun = new(timetable)
	}
	s.dryRun.set(limits)
	s.tenants.set(limits)
	if cfg.Store != nil {
		s.fleet.set(limits, cfg)
		return &s.fleet.gate
	}
	s.local.set(limits)
	return &s.local.gate
}

// Join implements [stack.Layer]. Even if cfg limits nothing, attempts look
// whether a reload has set a limit since, so that it holds for their retries too.
func (s *state) Join(cfg Config, ch *stack.Chain) {
	if cfg.Disabled {
		return
	}
	if cfg.MaxWait > defaultMaxWait {
		ch.LongestWait = max(ch.LongestWait, cfg.MaxWait)
	}
	l := &layer{state: s, maxWait: cfg.MaxWait, quotaKey: cfg.QuotaKey, follows: cfg.follows()}
	if ch.ObserveOnly {
		if cfg.hasLimits() {
			ch.AddCall(stack.AtQueues, l.foresee)
		}
		return
	}
	if cfg.follows() || cfg.hasLimits() {
		ch.AddCall(stack.AtQueues, l.reserve)
	}
	all, ok := ch.Rates.(*layers)
	if !ok {
		all = new(layers)
		ch.Rates = all
		ch.AddAttempt(stack.AtPaceAttempts, all.Pace)
	}
	*all = append(*all, l)
}

// local is limits that this process alone counts.
type local struct {
	gate
	meters meters
}

func newLocal() *local {
	l := new(local)
	l.gate = newGate(&l.meters, transport.ReasonRateLimited)
	l.forfeit = l.meters.takeToken
	return l
}

// set adopts limits, also for the requests that are already waiting.
func (l *local) set(limits limitSet) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.meters.set(time.Now(), limits)
	// A call that is stuck in a bulkhead's queue must not keep its token from the callers who have a free slot.
	l.lapse = limits.refill(float64(limits.Burst))
	l.lifted = false
	l.wake()
}
