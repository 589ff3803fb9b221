package systems

import (
	"container/list"
	"context"
	"fmt"
	"math"
	"net/http"
	"sync"
	"time"
)

// reply is an HTTP status, or one of the values below.
type reply struct {
	status     int
	retryAfter time.Duration
}

var (
	letIn       = reply{}
	refused     = reply{status: -1} // the connection is refused
	hangs       = reply{status: -2}
	ok          = reply{status: http.StatusOK}
	throttled   = reply{status: http.StatusTooManyRequests}
	broken      = reply{status: http.StatusInternalServerError}
	badGateway  = reply{status: http.StatusBadGateway}
	unavailable = reply{status: http.StatusServiceUnavailable}
)

func (r reply) String() string {
	switch {
	case r == letIn:
		return "keeps requests waiting"
	case r == refused:
		return "refused"
	case r == hangs:
		return "hangs"
	case r.retryAfter > 0:
		return fmt.Sprintf("%d with Retry-After", r.status)
	}
	return fmt.Sprint(r.status)
}

// capacity is how a host copes with load.
type capacity struct {
	workers  int  // 0 is no limit
	backlog  int  // requests that may wait, beyond which it answers 503; 0 is no limit
	finishes bool // it goes on working for callers who have left
}

func (c capacity) String() string {
	text := fmt.Sprint(c.workers, " workers")
	if c.workers == 0 {
		text = "ample"
	}
	if c.backlog > 0 {
		text += fmt.Sprint(", backlog ", c.backlog)
	}
	if c.finishes {
		text += ", never cancels"
	}
	return text
}

// drawCapacity draws what happens around a pool of the given size.
func drawCapacity(d dice, workers int) capacity {
	return capacity{workers, pick(d, 0, workers, 4*workers, 128), d.chance(.5)}
}

// host is one server.
type host struct {
	capacity
	door    func(visit) reply // if set, may turn a request away before it takes a worker
	handle  func(context.Context, visit) reply
	watched bool // its requests and work are scored

	pool  pool
	mu    sync.Mutex // held for the fields below, and around door
	tries map[int]uint64
	spent effort
}

// effort is what a host has been put to.
type effort struct {
	requests int
	work     time.Duration // for which workers were busy
}

// visit is one request at one host.
type visit struct {
	job    int
	at     time.Duration
	origin uint64 // stands for the world and the host
	try    uint64 // counts the requests for this job at this host
}

// chance is drawn afresh for each try, and fate is the same for every try of a job.
func (v visit) chance(what uint64) float64 { return luck(v.origin, uint64(v.job), v.try, what) }
func (v visit) fate(what uint64) float64   { return luck(v.origin, uint64(v.job), what) }

// about returns a log-normal time with the given mean.
func (v visit) about(mean time.Duration) time.Duration {
	const sigma = .35
	return times(mean, math.Exp(sigma*math.Sqrt2*math.Erfinv(2*v.chance(0)-1)-sigma*sigma/2))
}

// works returns a handler that only takes time.
func works(mean time.Duration) func(context.Context, visit) reply {
	return func(ctx context.Context, v visit) reply { return worked(ctx, v.about(mean)) }
}

func worked(ctx context.Context, d time.Duration) reply {
	pause(ctx, d)
	return ok
}

// arrive counts a request, and returns what the door makes of it.
func (h *host) arrive(v *visit) reply {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tries[v.job]++
	v.try = h.tries[v.job]
	h.spent.requests++
	if h.door == nil {
		return letIn
	}
	return h.door(*v)
}

// serve returns when there is a reply, or the caller has left. As in net/http,
// the handler's context has none of the caller's values, nor its deadline.
func (h *host) serve(caller context.Context, v visit) reply {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan reply, 1)
	go func() {
		defer cancel()
		done <- h.work(ctx, v)
	}()
	select {
	case r := <-done:
		return r
	case <-caller.Done():
		if !h.finishes {
			cancel()
		}
		return hangs
	}
}

func (h *host) work(ctx context.Context, v visit) reply {
	if !h.pool.enter(ctx, h.workers, h.backlog) {
		return unavailable
	}
	defer h.pool.leave()
	began := time.Now()
	r := h.handle(ctx, v)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.spent.work += time.Since(began)
	return r
}

// pause reports whether the whole time has passed.
func pause(ctx context.Context, d time.Duration) bool {
	if ctx.Err() != nil {
		return false
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// pool is a host's workers and the queue in front of them, oldest first.
type pool struct {
	mu      sync.Mutex
	busy    int
	waiting list.List // of chan struct{}
}

// workersFor sizes a pool at headroom times what the load keeps busy.
func workersFor(rate float64, each time.Duration, headroom float64) int {
	return max(2, int(math.Ceil(rate*each.Seconds()*headroom)))
}

// enter waits for a worker. It fails if the backlog is full or ctx ends. A limit of 0 is none.
func (p *pool) enter(ctx context.Context, workers, backlog int) bool {
	p.mu.Lock()
	if workers == 0 || p.busy < workers {
		p.busy++
		p.mu.Unlock()
		return true
	}
	if backlog > 0 && p.waiting.Len() >= backlog {
		p.mu.Unlock()
		return false
	}
	turn := make(chan struct{})
	place := p.waiting.PushBack(turn)
	p.mu.Unlock()

	select {
	case <-turn:
		return true
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-turn:
		return true
	default:
		p.waiting.Remove(place)
		return false
	}
}

func (p *pool) leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if next := p.waiting.Front(); next != nil {
		close(p.waiting.Remove(next).(chan struct{}))
	} else {
		p.busy--
	}
}
