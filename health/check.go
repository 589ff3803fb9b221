package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/degrade"
	"github.com/resilienthttp/resilienthttp/internal/stack"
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

// How a run of a check ends, unless it times out or panics.
var (
	errPassed = errors.New("health: the check has passed")
	errFailed = errors.New("health: the check has failed")
)

// checker keeps a Check to one run at a time. A run is a context, which ends when
// Run returns or its time is up. The context's cause is the result.
type checker struct {
	Check
	mu  sync.Mutex
	run context.Context // nil unless Run is under way
}

// failing runs checks side by side, and returns why each that fails does so, by its name.
func failing(checks []*checker) map[string]string {
	runs := map[string]context.Context{}
	for _, c := range checks {
		runs[c.Name] = c.join()
	}
	reasons := map[string]string{}
	for name, run := range runs {
		<-run.Done()
		switch result := context.Cause(run); {
		case errors.Is(result, errFailed):
			reasons[name] = "failed"
		case errors.Is(result, context.DeadlineExceeded):
			reasons[name] = "timed out"
		case !errors.Is(result, errPassed):
			panic(result)
		}
	}
	return reasons
}

// join returns the run under way, and starts one if there is none. A run does not
// use a probe's context, since one prober that disconnects must not fail the others.
func (c *checker) join() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.run == nil {
		limited, stop := context.WithTimeout(context.Background(), cmp.Or(c.Timeout, defaultTimeout))
		run, end := context.WithCancelCause(limited)
		c.run = run
		go c.perform(run, func(result error) {
			end(result)
			stop()
		})
	}
	return c.run
}

// perform calls Run, and gives end the result.
func (c *checker) perform(run context.Context, end func(result error)) {
	result := errFailed
	defer func() {
		if value := recover(); value != nil { // a panic on this goroutine would end the process, so the probes raise it
			result = fmt.Errorf("health: check %q panicked: %v\n%s", c.Name, value, debug.Stack())
		}
		c.mu.Lock()
		c.run = nil
		c.mu.Unlock()
		end(result)
	}()
	err := c.Run(resilienthttp.WithPriority(resilienthttp.WithoutFallback(run), degrade.Critical))
	if stack.Expired(run) {
		result = context.DeadlineExceeded
	} else if err == nil {
		result = errPassed
	}
}
