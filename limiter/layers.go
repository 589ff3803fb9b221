package limiter

import (
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter/internal/fleet"
	"github.com/resilienthttp/resilienthttp/limiter/internal/follow"
	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
)

// shared is what the limiters of one client's hosts have in common.
type shared struct {
	quotas   follow.Table
	bookings atomic.Int64 // under way
}

// state is what the limiter of one host or route has spent and learned, and the package's [stack.Limiter].
type state struct {
	shared *shared

	// Each part is made when a Config first needs it, and stays while later Configs
	// do not, so switching a limit off and on refunds nothing.
	local  *pace.State
	fleet  *fleet.State
	follow *follow.State
	used   *usage // by all the tenants
	shares stack.PerTenant[*share]
}

func init() { stack.Provide(func() stack.Limiter[Config] { return &state{shared: new(shared)} }) }

func (s *state) Sibling() stack.Limiter[Config] { return &state{shared: s.shared} }

// Configure adopts cfg. Chains that were joined earlier keep their MaxWait, QuotaKey
// and Store, but their requests are counted against cfg's limits from now on.
func (s *state) Configure(cfg Config) {
	if cfg.Disabled {
		return
	}
	if cfg.FollowServer && s.follow == nil {
		s.follow = follow.NewState(&s.shared.quotas)
	}
	switch {
	case cfg.Rate == 0 && len(cfg.Windows) == 0:
		return
	case cfg.Fleet.Store != nil:
		if s.fleet == nil {
			s.fleet = fleet.NewState(&s.shared.bookings)
		}
		s.fleet.Set(cfg.fleet())
	default:
		if s.local == nil {
			s.local = pace.NewState(nil)
		}
		s.local.Set(cfg.limits())
	}
	if s.used == nil {
		s.used = new(usage)
	}
	s.used.set(cfg.limits())
	for _, own := range s.shares.All() {
		own.set(cfg.limits())
	}
}

// Join adds a call layer for each of cfg's limits, and adds that limit to those on attempts.
func (s *state) Join(cfg Config, ch *stack.Chain) {
	if cfg.Disabled {
		return
	}
	if cfg.MaxWait > pace.DefaultMaxWait {
		ch.LongestWait = max(ch.LongestWait, cfg.MaxWait)
	}
	add := func(layer stack.CallLayer, limit pace.Limit) {
		ch.AddCall(stack.AtQueues, layer)
		all, ok := ch.Rates.(*rates)
		if !ok {
			all = new(rates)
			ch.Rates = all
			ch.AddAttempt(stack.AtPaceAttempts, all.Pace)
		}
		*all = append(*all, limit)
	}
	limited := cfg.Rate != 0 || len(cfg.Windows) > 0
	if limited && ch.Partition != nil {
		add(s.shareLayers(cfg.MaxWait))
	}
	if cfg.FollowServer { // before the host's limits, so that a call whose quota is empty spends nothing of them
		add(follow.Layers(cfg.QuotaKey, cfg.MaxWait, s.follow))
	}
	switch {
	case !limited:
	case cfg.Fleet.Store != nil:
		add(fleet.Layers(cfg.fleet(), s.fleet))
	default:
		add(pace.Layers(cfg.MaxWait, s.local))
	}
}

// rates is the limits that each attempt of a chain must pass, those of a route before those of its host.
type rates []pace.Limit

func (all *rates) Pace(next stack.Sender) stack.Sender { return pace.Attempts(*all...)(next) }
