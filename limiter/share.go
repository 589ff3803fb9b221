package limiter

import (
	"math"
	"sync"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
)

// Share returns the layers that keep one partition to its share of the limits which
// whole has under cfg. Package resilienthttp uses it for Policy.Partition. Do not
// call it concurrently for one state.
//
// A partition may use four fifths of what the others leave, and always a hundredth.
// Of 100 requests a second, one flood gets 80 and two get 44 each, so a newcomer finds room.
func Share(cfg Config, whole, own *State) (stack.CallLayer, stack.AttemptLayer) {
	if cfg.Disabled || cfg.Rate == 0 && len(cfg.Windows) == 0 {
		return nil, nil
	}
	if whole.usage == nil {
		whole.usage = new(usage)
	}
	if own.usage == nil {
		own.usage, own.local = new(usage), pace.NewState()
	}
	s := &share{limits: cfg.limits(), whole: whole, own: own}
	for _, w := range s.limits.Each() { // usage is measured against the limit that is tightest in the long run
		count, span := float64(w.Count), w.Per.Seconds()
		if span == 0 {
			span = max(count/cfg.Rate, 1)
			count = cfg.Rate * span
		}
		if s.span == 0 || count/span < s.count/s.span {
			s.count, s.span = count, span
		}
	}
	s.fraction = s.fair()
	calls, attempts := pace.Layers(s.scaled(), cfg.MaxWait, own.local)
	return stack.Nest(stack.CallLayer(s.resize), calls), stack.Nest(attempts, s.measure)
}

// share is one partition's part of the limits of one Config.
type share struct {
	limits      pace.Limits
	count, span float64 // the tightest limit allows count requests in span seconds
	whole, own  *State

	mu       sync.Mutex
	fraction float64 // of the limits, as last given to the partition's meters
}

func (s *share) fair() float64 {
	others := s.whole.usage.add(0, s.span) - s.own.usage.add(0, s.span)
	return min(max(0.8*(1-others/s.count), 0.01), 0.8)
}

func (s *share) scaled() pace.Limits {
	part := func(n int) int { return max(int(float64(n)*s.fraction), 1) }
	own := pace.Limits{Rate: s.limits.Rate * s.fraction, Burst: part(s.limits.Burst)}
	for _, w := range s.limits.Windows {
		own.Windows = append(own.Windows, pace.Window{Count: part(w.Count), Per: w.Per})
	}
	return own
}

// follow gives the partition's meters its share, if that has moved by a twentieth.
func (s *share) follow() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if fair := s.fair(); math.Abs(fair-s.fraction) > s.fraction/20 {
		s.fraction = fair
		s.own.local.Set(s.scaled())
	}
}

func (s *share) resize(next stack.Caller) stack.Caller {
	return func(c stack.Call) stack.Result {
		s.follow()
		return next(c)
	}
}

func (s *share) measure(next stack.Sender) stack.Sender {
	return func(a stack.Attempt) stack.Result {
		s.whole.usage.add(1, s.span)
		s.own.usage.add(1, s.span)
		s.follow() // for the calls that are queued
		return next(a)
	}
}

// usage counts recent requests. Each one fades, so that a steady rate counts as what it sends in a span.
type usage struct {
	mu    sync.Mutex
	count float64
	at    mono.Time
}

func (u *usage) add(requests, span float64) float64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	now := mono.Now()
	u.count, u.at = u.count*math.Exp(-max(now.Sub(u.at), 0).Seconds()/span)+requests, now
	return u.count
}
