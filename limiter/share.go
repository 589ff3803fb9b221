package limiter

import (
	"math"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
)

// Share returns what keeps one partition to its share of the limits which
// whole has under cfg. Package resilienthttp uses it for Policy.Partition. Do not
// call it concurrently for one state.
//
// A partition may use four fifths of what the others leave, and always a hundredth.
// Of 100 requests a second, one flood gets 80 and two get 44 each, so a newcomer finds room.
func Share(cfg Config, whole, own *State) (stack.CallLayer, []Limit) {
	if cfg.Disabled || cfg.Rate == 0 && len(cfg.Windows) == 0 {
		return nil, nil
	}
	if whole.used == nil {
		whole.used = new(usage)
	}
	if own.share == nil || own.share.whole != whole.used { // a route that a reload has put back starts afresh
		own.share = &share{whole: whole.used}
		own.share.meters = pace.NewState(own.share.refresh)
	}
	s := own.share
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limits = cfg.limits()
	s.whole.set(s.limits)
	s.used.set(s.limits)
	calls, attempts := pace.Layers(s.limits.Part(s.fraction), cfg.MaxWait, s.meters)
	attempts.Sending, attempts.Narrow = s.measure, true
	return stack.Nest(s.resize, calls), []Limit{attempts}
}

// share is one partition's part of some limits.
type share struct {
	used   usage
	whole  *usage
	meters *pace.State

	mu       sync.Mutex
	limits   pace.Limits // of the whole
	fraction float64     // of the limits, as last given to the meters; 0 until the first call
}

// fair returns the part of the limits that the partition may use now.
func (s *share) fair() float64 {
	var others float64
	all, own := s.whole.spent(), s.used.spent()
	for i := range min(len(all), len(own)) { // they differ for a moment after a reload
		others = max(others, all[i]-own[i])
	}
	return max(0.8*(1-others), 0.01)
}

// refresh gives the partition's meters its share if that has moved by a twentieth, and reports whether it has.
func (s *share) refresh() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	fair := s.fair()
	moved := math.Abs(fair-s.fraction) > s.fraction/20
	if moved {
		s.fraction = fair
		s.meters.Set(s.limits.Part(fair))
	}
	return moved
}

func (s *share) resize(next stack.Caller) stack.Caller {
	return func(c stack.Call) stack.Result {
		s.refresh()
		return next(c)
	}
}

func (s *share) measure(next stack.Sender) stack.Sender {
	return func(a stack.Attempt) stack.Result {
		s.mu.Lock() // or fair could see a request in one count only, and take it for another partition's
		s.whole.add()
		s.used.add()
		s.mu.Unlock()
		return next(a)
	}
}

// minSample keeps one request from looking like a flood: at 1 a second, it is a tenth of the Rate and not all of it.
const minSample = 10

// usage counts recent requests against a set of limits.
type usage struct {
	mu      sync.Mutex
	limits  pace.Limits
	windows pace.Meters
	// fading is the part of the Rate in use: a moving average over the longest of a second,
	// the time in which the bucket fills, and the time for minSample requests.
	fading float64
	faded  time.Time
}

func (u *usage) set(limits pace.Limits) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.limits = limits
	u.windows.Set(time.Now(), pace.Limits{Windows: limits.Windows})
}

// add counts a request.
func (u *usage) add() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.windows.Record(u.fade(1))
}

// spent returns the part of the Rate that is in use, and then of each window.
func (u *usage) spent() []float64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	now := u.fade(0)
	parts := []float64{u.fading}
	for i, w := range u.windows.Usage(now) {
		parts = append(parts, float64(w.Used)/float64(u.limits.Windows[i].Count))
	}
	return parts
}

// fade brings fading up to now, and adds so many requests.
func (u *usage) fade(requests float64) (now time.Time) {
	now = time.Now()
	if rate := u.limits.Rate; rate > 0 {
		full := max(float64(u.limits.Burst), rate, minSample)
		u.fading, u.faded = u.fading*math.Exp(-now.Sub(u.faded).Seconds()*rate/full)+requests/full, now
	} else {
		u.fading = 0
	}
	return now
}
