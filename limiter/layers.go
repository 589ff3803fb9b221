package limiter

import (
	"sync/atomic"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter/internal/fleet"
	"github.com/resilienthttp/resilienthttp/limiter/internal/follow"
	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
)

// Shared is what the limiters of one client's hosts have in common. Package
// resilienthttp keeps one; a program uses [New]. The zero value is ready for use.
type Shared struct {
	quotas   follow.Table
	bookings atomic.Int64 // under way
}

// State is what one host's limiter has spent and learned, which outlasts any Config.
// Package resilienthttp keeps one for each host; a program uses [New]. The zero value
// is ready for [Layers].
type State struct {
	// Shared may be set before the first call of Layers. If it is nil, the host shares nothing.
	Shared *Shared

	// Each part is made when a Config first needs it, and stays while later Configs
	// do not, so switching a limit off and on refunds nothing.
	local  *pace.State
	fleet  *fleet.State
	follow *follow.State
	share  *share // of a partition
	used   *usage // by all the partitions of a host
}

// Limit is one of the limits that each attempt must pass. Package resilienthttp gives them to [Attempts].
type Limit = pace.Limit

// Attempts returns the layer that keeps attempts within all of limits at the moment
// when they leave, or nil if there are none. A route's limits must come before its host's.
func Attempts(limits ...Limit) stack.AttemptLayer { return pace.Attempts(limits...) }

// Layers makes s adopt cfg, and returns its call layer and its limits on attempts. Both
// are nil if cfg limits nothing.
//
// Layers built earlier over s may still be in use. They keep their MaxWait, QuotaKey
// and Store, but their requests are counted against cfg's limits from now on. So a
// state serves one set of limits at a time. Do not call this function concurrently for one state.
func Layers(cfg Config, s *State) (calls stack.CallLayer, attempts []Limit) {
	if cfg.Disabled {
		return nil, nil
	}
	add := func(layer stack.CallLayer, limit Limit) {
		calls, attempts = stack.Nest(calls, layer), append(attempts, limit)
	}
	if cfg.FollowServer { // first, so that a call whose quota is empty spends nothing of the host's limits
		if s.follow == nil {
			s.follow = follow.NewState(&s.shared().quotas)
		}
		add(follow.Layers(cfg.QuotaKey, cfg.MaxWait, s.follow))
	}
	switch {
	case cfg.Rate == 0 && len(cfg.Windows) == 0:
	case cfg.Fleet.Store != nil:
		if s.fleet == nil {
			s.fleet = fleet.NewState(&s.shared().bookings)
		}
		add(fleet.Layers(cfg.fleet(), s.fleet))
	default:
		if s.local == nil {
			s.local = pace.NewState(nil)
		}
		add(pace.Layers(cfg.limits(), cfg.MaxWait, s.local))
	}
	return calls, attempts
}

func (s *State) shared() *Shared {
	if s.Shared == nil {
		s.Shared = new(Shared)
	}
	return s.Shared
}
