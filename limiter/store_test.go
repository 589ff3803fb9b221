package limiter_test

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/limiter"
)

// store keeps one host's limits in virtual time, which a real server cannot. Package
// redislimit tests the same promises against one.
type store struct {
	latency time.Duration
	trips   atomic.Int64

	mu    sync.Mutex
	fault func(context.Context) error
	full  time.Time
	taken map[time.Duration][]time.Time // by Per, in order
}

func hangs(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func fails(err error) func(context.Context) error { return func(context.Context) error { return err } }

func (s *store) set(fault func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

func (s *store) failing() func(context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fault
}

// held is how long a window holds a place, as in package redislimit.
func held(per time.Duration) time.Duration { return per + min(per/60, 50*ms) }

func (s *store) Book(ctx context.Context, b limiter.Booking) (turns []time.Duration, next time.Duration, err error) {
	s.trips.Add(1)
	time.Sleep(s.latency / 2)
	defer time.Sleep(s.latency / 2)
	if fault := s.failing(); fault != nil {
		return nil, 0, fault(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken == nil {
		s.taken = map[time.Duration][]time.Time{}
	}
	now, full, interval := time.Now(), max(time.Until(s.full), 0), time.Duration(0)
	if b.Rate > 0 {
		interval = time.Duration(float64(time.Second) / b.Rate)
		full = max(full, time.Duration(b.Tallies[0].AtLeast)*interval) + time.Duration(b.Tallies[0].Unbooked)*interval
	}
	tallies := b.Tallies[len(b.Tallies)-len(b.Windows):]
	for _, t := range tallies {
		live := slices.DeleteFunc(s.taken[t.Per], func(at time.Time) bool { return now.Sub(at) >= held(t.Per) })
		s.taken[t.Per] = append(live, slices.Repeat([]time.Time{now}, max(t.AtLeast-len(live), 0)+t.Unbooked)...)
		slices.SortFunc(s.taken[t.Per], time.Time.Compare)
	}
	for {
		next = max(next, full-time.Duration(b.Burst-1)*interval)
		for _, w := range b.Windows {
			if taken := s.taken[w.Per]; len(taken) >= w.Count {
				next = max(next, taken[len(taken)-w.Count].Add(held(w.Per)).Sub(now))
			}
		}
		if len(turns) == b.Count || next > b.Within || len(turns) > 0 && next > min(turns[0]+50*ms, max(turns[0], time.Second)) {
			break
		}
		if turns = append(turns, next); b.Rate > 0 {
			full = max(full, next) + interval
		}
		for _, w := range b.Windows {
			s.taken[w.Per] = append(s.taken[w.Per], now.Add(next))
		}
	}
	if s.full = now.Add(full); b.Rate > 0 {
		b.Tallies[0].Filled, b.Tallies[0].Used = true, int(math.Ceil(float64(full)/float64(interval)))
		b.Tallies[0].Reset = full - time.Duration(max(b.Tallies[0].Used-1, 0))*interval
	}
	for i, t := range tallies {
		if taken := s.taken[t.Per]; len(taken) > 0 {
			tallies[i].Used, tallies[i].Reset, tallies[i].Freed = len(taken), taken[0].Add(held(t.Per)).Sub(now), 1
		}
		tallies[i].Filled = true
	}
	return turns, next, nil
}

type storeFunc func(context.Context, limiter.Booking) ([]time.Duration, time.Duration, error)

func (f storeFunc) Book(ctx context.Context, b limiter.Booking) ([]time.Duration, time.Duration, error) {
	return f(ctx, b)
}
