package sim

import (
	"context"
	"math"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// hangLimit is when a hung connection is reset, so that a call with no deadline
// ends. Linux gives up on a silent peer after about this long.
const hangLimit = 16 * time.Minute

// A server plays a serverPlan.
type server struct {
	serverPlan
	running  context.Context // ends with the world, and with it any work that is left
	busy     chan struct{}   // holds a token for each busy worker; its senders are the queue
	admitted atomic.Int64    // requests at a worker or in the queue of a shedding server
}

func newServer(running context.Context, plan serverPlan) *server {
	return &server{serverPlan: plan, running: running, busy: make(chan struct{}, plan.workers)}
}

// A fate is what is in store for one attempt.
type fate struct {
	symptom symptom       // empty if the attempt is to be served
	takes   time.Duration // to serve it, or to fail it
	refusal time.Duration // to turn it away, if the server is full
}

func (s *server) fate(r route, now time.Duration, luck *rand.Rand) fate {
	// Latencies are log-normal, around a mean of r.latency.
	f := fate{
		takes:   scale(r.latency, math.Exp(s.jitter*(luck.NormFloat64()-s.jitter/2))),
		refusal: scale(2*ms, 0.5+luck.Float64()),
	}
	if r.longPoll { // an event comes early for about a third of them
		f.takes = min(scale(r.latency, 3*luck.Float64()), r.latency-f.refusal)
	}
	tr := s.trouble
	if now < tr.from || now >= tr.to || !strings.HasPrefix(r.path, tr.under) {
		return f
	}
	if tr.slowdown > 0 && !r.longPoll {
		f.takes = scale(f.takes, tr.slowdown)
	}
	if luck.Float64() < tr.share {
		f.symptom = tr.symptom
	}
	// A 503 and a refused dial come at once, and a 500 after the work has been tried.
	switch f.symptom {
	case answers503, refusesDial:
		f.takes = f.refusal
	case hangs:
		f.takes = hangLimit
	}
	return f
}

// serve returns the status of the answer, or zero if the connection is reset. It
// returns early if ctx ends, and the status then means nothing.
func (s *server) serve(ctx context.Context, e *errand, f fate) int {
	switch {
	case f.symptom != "":
		stub.Sleep(ctx, f.takes)
		return symptomStatus[f.symptom]
	case s.capacity == ample || e.longPoll:
		stub.Sleep(ctx, f.takes)
	case !s.admit(ctx, f.takes):
		stub.Sleep(ctx, f.refusal)
		return http.StatusServiceUnavailable
	}
	if calledBack := e.inner != nil && !e.streamed; calledBack && ctx.Err() == nil {
		succeeded := make(chan bool, 1)
		go func() { succeeded <- e.inner() }()
		if !await(ctx, succeeded) {
			return http.StatusInternalServerError
		}
	}
	return http.StatusOK
}

var symptomStatus = map[symptom]int{answers503: http.StatusServiceUnavailable, answers500: http.StatusInternalServerError}

// admit has a worker do a job, unless the server sheds it.
func (s *server) admit(ctx context.Context, job time.Duration) bool {
	switch s.capacity {
	case backlogged:
		done := make(chan bool, 1)
		go func() { done <- s.work(s.running, job) }()
		await(ctx, done)
		return true
	case shedding:
		defer s.admitted.Add(-1)
		if s.admitted.Add(1) > int64(2*s.workers) {
			return false
		}
	}
	s.work(ctx, job)
	return true
}

// work queues for a worker and does the job. It reports whether that was before ctx ended.
func (s *server) work(ctx context.Context, job time.Duration) bool {
	select {
	case s.busy <- struct{}{}:
		defer func() { <-s.busy }()
		return stub.Sleep(ctx, job)
	case <-ctx.Done():
		return false
	}
}

// await returns the result, or false if ctx ends first.
func await(ctx context.Context, result <-chan bool) bool {
	select {
	case ok := <-result:
		return ok
	case <-ctx.Done():
		return false
	}
}
