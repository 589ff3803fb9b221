// Package evidence is the record of how a host has answered: how fast, by kind
// of request, and whether it is failing. The send step of the stack is its only
// writer, and every layer may read it.
package evidence

import (
	"net/http"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/transport"
)

// Record is the evidence about one host. The zero value is empty. It is safe for
// concurrent use.
type Record struct {
	mu    sync.Mutex
	host  Host
	kinds tree
}

// Host is what is known of a host as a whole.
type Host struct {
	// Latency is the recent time from sending to response headers, over successful
	// attempts. It is 0 until there has been one.
	Latency time.Duration
	// Streak is the number of attempts that have failed or been throttled since the
	// last success. It leaves out plain 500s, which usually concern one request.
	Streak int
}

// Sample is the result of one attempt.
type Sample struct {
	Class  transport.Class
	Status int // 0 if there was no response
	Took   time.Duration
}

// Add takes in one attempt of the given kind.
func (r *Record) Add(kind *Kind, s Sample) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch s.Class {
	case transport.Success:
		r.host.Streak = 0
		if s.Status != 0 {
			r.host.Latency = average(r.host.Latency, s.Took)
			kind.latency = average(kind.latency, s.Took)
		}
	case transport.Transient, transport.Throttled:
		if s.Status != http.StatusInternalServerError {
			r.host.Streak++
		}
	}
}

// Host returns what is known of the host now.
func (r *Record) Host() Host {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.host
}

// average returns a moving average in which each new sample weighs an eighth. An
// old average of 0 means no samples, so the result is at least 1.
func average(old, sample time.Duration) time.Duration {
	if old != 0 {
		sample = old + (sample-old)/8
	}
	return max(sample, 1)
}
