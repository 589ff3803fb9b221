package limiter

import (
	"math"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
)

// shareLayers returns what keeps each tenant to its fair share of the limits, which is at least a hundredth.
func (s *state) shareLayers(maxWait time.Duration) (stack.CallLayer, pace.Limit) {
	of := func(tenant *stack.Tenant) *share {
		return s.shares.Of(tenant, func() *share {
			own := &share{whole: s.used}
			own.meters = pace.NewState(own.refresh)
			s.used.mu.Lock()
			limits := s.used.limits
			s.used.mu.Unlock()
			own.set(limits)
			return own
		})
	}
	calls := func(next stack.Caller) stack.Caller {
		return func(c stack.Call) stack.Result {
			own := of(c.Tenant)
			layer, _ := pace.Layers(maxWait, own.meters)
			return own.resize(layer(next))(c)
		}
	}
	await := func(a stack.Attempt, waited time.Duration) (*pace.Holds, time.Duration, *stack.Result) {
		_, limit := pace.Layers(maxWait, of(a.Tenant).meters)
		return limit.Await(a, waited)
	}
	sending := func(next stack.Sender) stack.Sender {
		return func(a stack.Attempt) stack.Result { return of(a.Tenant).measure(next)(a) }
	}
	return calls, pace.Limit{Await: await, Sending: sending, Narrow: true}
}

func (s *share) set(limits pace.Limits) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limits = limits
	s.used.set(limits)
	s.meters.Set(limits.Part(s.fraction))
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
	return max(stack.FairShare(1-others), 0.01)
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
