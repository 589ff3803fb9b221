package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
)

const (
	// MaxAhead is the furthest ahead that a turn is booked.
	MaxAhead = time.Minute
	// A booking may take storeTimeout, or strictTimeout where giving up refuses calls. It
	// gets perBooking more for each booking that it may queue behind, up to longestBooking.
	storeTimeout, strictTimeout = 50 * time.Millisecond, 500 * time.Millisecond
	perBooking, longestBooking  = 2 * time.Millisecond, 2 * time.Second
	// maxBatch is the most turns that one booking asks for.
	maxBatch = 256
	// An outage shorter than briefOutage may have been this replica's alone, while the
	// others used the whole rate. After a longer one, the bucket is owed one burst at most.
	briefOutage = time.Second
)

// ErrDenied marks a store's error as a matter of credentials, and not an outage.
var ErrDenied = errors.New("limiter: the store denied access")

// A Store books turns. It returns the time until each, and until the next turn that
// is still free. A Store runs the user's code, so it is called under no lock.
type Store func(ctx context.Context, b Booking) (turns []time.Duration, next time.Duration, err error)

// Booking asks for up to Count of Name's turns, none further off than Within.
type Booking struct {
	Name    string
	Limits  pace.Limits
	Count   int
	Within  time.Duration
	Tallies []Tally
}

// Tally is limiter.Tally.
type Tally struct {
	Per               time.Duration
	Unbooked, AtLeast int
	Filled            bool
	Used              int
	Reset             time.Duration
	Freed             int
}

// fetch books turns for the waiting attempts, if they have none and a booking is
// due. It reports whether the store was asked.
func (s *State) fetch(store Store, c stack.Call) bool {
	s.gate.Lock()
	now, within := time.Now(), max(mono.Until(s.gate.Attempts.LatestCutoff()), 0)
	count := s.booked.wanted(now, s.gate.Attempts.Waiting(), within)
	for count > 0 && s.settling(now, count) > 0 { // or turns would be used long after their time
		count /= 2
	}
	working := s.health.fault == ""
	s.gate.Unlock()
	if working && count > 0 {
		s.book(store, c, count, within)
		return true
	}
	return s.probe(store, c)
}

// probe tries a failing store again if that is due, and reports whether it did.
func (s *State) probe(store Store, c stack.Call) bool {
	s.gate.Lock()
	due := c.Req.Context().Err() == nil && s.health.startProbe()
	s.gate.Unlock()
	// The probe itself reports nothing, since a frozen store would count every probe when it wakes.
	if due && s.book(store, c, 1, 0) && s.owing() {
		s.book(store, c, 0, 0)
	}
	return due
}

func (s *State) owing() bool {
	s.gate.Lock()
	defer s.gate.Unlock()
	return s.share.tokens > 0
}

// book makes one booking for all waiters, and reports whether the store answered.
func (s *State) book(store Store, c stack.Call, count int, within time.Duration) bool {
	b := Booking{Name: c.Service.NameFor(c.Req), Count: count, Within: min(within, MaxAhead)}
	return s.ask(c.Req.Context(), store, b, mono.Until(c.Deadline), func(now time.Time, turns []time.Duration, next time.Duration) {
		if count > 0 {
			s.booked.add(now, turns, next)
		}
	})
}

// ask makes a round trip for a caller who has so much time left. Others depend on
// the result, so cancelling ctx does not end it. If the store answers, ask calls
// use under the lock, and reports true.
func (s *State) ask(ctx context.Context, store Store, b Booking, timeLeft time.Duration, use func(now time.Time, turns []time.Duration, next time.Duration)) bool {
	s.gate.Lock()
	began, version, timeout := time.Now(), s.version, storeTimeout
	settling := began.Before(s.health.settledAt) && !s.strict
	report := s.health.fault == "" && s.share.tokens > 0 && !s.reporting
	b.Limits, b.Tallies, s.reporting = s.share.limits, s.share.tallies(began, report, settling), s.reporting || report
	if s.strict {
		timeout = strictTimeout
	}
	s.gate.Unlock()
	if report {
		defer s.endReport() // also if the store panics
	}

	timeout += time.Duration(s.underWay.Add(1)-1) * perBooking
	defer s.underWay.Add(-1)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), max(min(timeout, longestBooking, timeLeft), storeTimeout))
	defer cancel()
	turns, next, err := store(ctx, b)
	fault := faultOf(err)

	s.gate.Lock()
	defer s.gate.Unlock()
	defer s.gate.Wake()
	now, was := time.Now(), s.health
	s.health.record(now, fault)
	if err != nil {
		if s.booked.turns = nil; was.fault == "" && now.After(was.settledAt) {
			s.share.begin(began)
		}
		return false
	}
	if was.fault != "" && now.Sub(was.failedAt) >= briefOutage {
		s.share.tokens = min(s.share.tokens, s.share.partOf(b.Limits.Burst))
	}
	if report {
		s.share.reported(now)
		s.booked.owe(b.Tallies)
	}
	s.share.latest = counts{began, next, b.Tallies}
	if use(now, turns, next); version != s.version { // the store answered for limits that have since been replaced
		s.booked.forecast = forecast{}
	}
	return true
}

func (s *State) endReport() {
	s.gate.Lock()
	defer s.gate.Unlock()
	s.reporting = false
}
