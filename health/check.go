package health

import (
	"cmp"
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/degrade"
)

// defaultTimeout is below the second that Kubernetes gives a probe by default.
const defaultTimeout = 800 * time.Millisecond

// Check is a condition of readiness, such as a database that answers a ping.
type Check struct {
	// Name stands for the check in the answer. The text of its error does not
	// appear there, since that may hold an address or a password.
	Name string

	// Run returns nil if the condition holds. It runs at most once at a time:
	// probes that arrive meanwhile share its result. If it panics, so do they.
	//
	// HTTP calls that it makes with ctx are never answered by a fallback, and
	// are shed only at the level Maintenance.
	Run func(ctx context.Context) error

	// Timeout is when ctx ends and the check has failed, whether or not Run
	// returns. Zero is 800 ms.
	Timeout time.Duration
}

// checker keeps a Check to one run at a time.
type checker struct {
	Check
	mu      sync.Mutex
	current *run // nil between runs
}

// run is one call of Check.Run.
type run struct {
	deadline time.Time
	done     chan struct{}
	// These may be read once done is closed.
	failure  string // empty if it passed
	panicked error
}

// failing runs checks side by side, and returns why each that fails does so, by its name.
func failing(checks []*checker) map[string]string {
	runs := make([]*run, len(checks))
	for i, c := range checks {
		runs[i] = c.join()
	}
	reasons := map[string]string{}
	for i, r := range runs {
		if why := r.await(); why != "" {
			reasons[checks[i].Name] = why
		}
	}
	return reasons
}

// join returns the run under way, and starts one if there is none.
func (c *checker) join() *run {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current == nil {
		c.current = &run{deadline: time.Now().Add(cmp.Or(c.Timeout, defaultTimeout)), done: make(chan struct{})}
		go c.perform(c.current)
	}
	return c.current
}

// perform calls Run. It does not use a probe's context, since one prober that disconnects must not fail the others.
func (c *checker) perform(r *run) {
	ctx, cancel := context.WithDeadline(context.Background(), r.deadline)
	defer cancel()
	defer func() {
		if value := recover(); value != nil { // a panic on this goroutine would end the process, so the probes raise it
			r.panicked = fmt.Errorf("health: check %q panicked: %v\n%s", c.Name, value, debug.Stack())
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.current = nil
		close(r.done)
	}()
	err := c.Run(resilienthttp.WithPriority(resilienthttp.WithoutFallback(ctx), degrade.Critical))
	if time.Until(r.deadline) <= 0 {
		r.failure = timedOut
	} else if err != nil {
		r.failure = "failed"
	}
}

// await returns why r failed, or "" if it passed.
func (r *run) await() string {
	select {
	case <-r.done:
	case <-time.After(time.Until(r.deadline)):
	}
	select {
	case <-r.done: // it may have ended in time while the probe waited for another check
		if r.panicked != nil {
			panic(r.panicked)
		}
		return r.failure
	default:
		return timedOut
	}
}

const timedOut = "timed out"
