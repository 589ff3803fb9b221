// Package evidence is the record of how a host has answered: how fast, by kind
// of request, and whether it is failing. The send step of the stack adds each
// attempt to it, and every layer may read it.
package evidence

import (
	"cmp"
	"net/http"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	// ShedLasts is how long a 503 counts as recent.
	ShedLasts = 10 * time.Second
	// strain is how many times slower than before an overloaded host answers.
	strain = 3
	// UsualAnswers is about how many answers a usual latency covers.
	UsualAnswers = 8
	// baselineAnswers is about how many answers the baseline latency covers.
	baselineAnswers = 32
)

// Record is the evidence about one host. The zero value is empty. It is safe for
// concurrent use.
type Record struct {
	mu    sync.Mutex
	host  Host
	kinds tree
	// firstShed and lastShed are the ends of the latest run of 503s.
	firstShed, lastShed mono.Time
	usual               Mean // behind host.Latency
	baseline            Mean // over all kinds, for a kind that has no baseline of its own
}

// Host is what is known of a host as a whole.
type Host struct {
	// Latency is the recent time from sending to response headers, over successful
	// attempts. It is 0 until there has been one.
	Latency time.Duration
	// Streak is the number of attempts that have failed or been throttled since the
	// last success. It leaves out plain 500s, which usually concern one request.
	Streak int
	// Failures is like Streak, but counts plain 500s too.
	Failures int
	// NewestSuccess is when the newest successful attempt was sent, or zero. So a slow
	// answer to a request from before an outage does not pass for a sign of recovery.
	NewestSuccess mono.Time
}

// Sample is the result of one attempt.
type Sample struct {
	Class  transport.Class
	Status int // 0 if there was no response
	Ended  mono.Time
	Took   time.Duration
}

func (s Sample) sent() mono.Time { return s.Ended.Add(-s.Took) }

// Add takes in one attempt. Its kind is nil if its latency says nothing of the
// host, as that of a long poll does.
//
// It reports whether the attempt shows overload: it was sent amid 503s, and its answer
// took several times as long as those of its kind did before them.
func (r *Record) Add(kind *Kind, s Sample) (strained bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	calm := s.Ended.Sub(r.lastShed) > ShedLasts
	if s.Status == http.StatusServiceUnavailable {
		r.lastShed = s.Ended
		if calm {
			r.firstShed = s.Ended
		}
	}
	if kind != nil {
		r.addLatency(kind, s, calm)
		before := cmp.Or(kind.baseline.Value, r.baseline.Value)
		strained = !calm && s.sent() > r.firstShed && before > 0 && s.Took > strain*before
	}
	switch h := &r.host; {
	case s.Class == transport.Success:
		h.Streak, h.Failures = 0, 0
		h.NewestSuccess = max(h.NewestSuccess, s.sent())
	case s.Class == transport.Transient && s.Status == http.StatusInternalServerError:
		h.Failures++
	case s.Class == transport.Transient, s.Class == transport.Throttled:
		h.Streak++
		h.Failures++
	}
	return strained
}

func (r *Record) addLatency(kind *Kind, s Sample, calm bool) {
	if s.Class != transport.Success || s.Status == 0 {
		return
	}
	r.host.Latency = r.usual.Add(s.Took, UsualAnswers)
	if s.Status >= http.StatusBadRequest { // a quick refusal says nothing of how long the work takes
		return
	}
	kind.add(s.Took)
	if calm {
		kind.baseline.Add(s.Took, baselineAnswers)
		r.baseline.Add(s.Took, baselineAnswers)
	}
}

// Host returns what is known of the host now.
func (r *Record) Host() Host {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.host
}

// Latency returns what is known of a kind now. A nil kind has no record.
func (r *Record) Latency(kind *Kind) Latency {
	if kind == nil {
		return Latency{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return kind.latency
}

// Mean is the mean of recent durations, and the one way in which a latency is estimated. The
// first few samples count equally, and it then becomes a moving average. The zero Mean has no samples.
type Mean struct {
	Value   time.Duration // 0 with no samples, and otherwise at least 1
	samples time.Duration
}

// Add takes in a sample, so that Value covers about the last most of them. It returns Value.
func (m *Mean) Add(sample time.Duration, most int) time.Duration {
	m.samples = min(m.samples+1, time.Duration(most))
	m.Value = max(m.Value+(sample-m.Value)/m.samples, 1)
	return m.Value
}
