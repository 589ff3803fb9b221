package resilienthttp

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// An Explanation keeps the latest maxExplained calls, and maxSteps steps of each.
const (
	maxExplained = 32
	maxSteps     = 48
)

// Explain returns a context whose calls are recorded in the [Explanation]. That works
// with any client of this module and with a lone decorator, and needs no observer.
func Explain(ctx context.Context) (context.Context, *Explanation) {
	x := new(Explanation)
	return stack.WithOptions(ctx, func(o *stack.Options) { o.Followers = append(slices.Clip(o.Followers), (*explainer)(x)) }), x
}

// Explanation is what happened to the latest 32 calls made with one context. It
// holds only what a [transport.Event] does, and so no path, query, header or error
// text. It is safe for concurrent use, and may be read while calls are in flight.
type Explanation struct {
	mu    sync.Mutex
	calls []*Timeline
}

// Timeline is the steps of one call, in order: each wait, attempt and decision. A
// [transport.KindCall] step is what the caller got, and any after it concern the body.
type Timeline struct {
	Start               time.Time
	Method, Host, Route string
	// Steps holds at most 48. Omitted counts those left out from the middle.
	Steps   []Step
	Omitted int
}

// Step is one event of a call.
type Step struct {
	transport.Event
	// At is the time since the call began. For a wait or an attempt, that is when it ended.
	At time.Duration
}

// Add appends a step, unless the waits and attempts say as much. Past 48 steps, it drops one from the middle.
func (t *Timeline) Add(step Step) {
	if step.Kind == transport.KindPaced || step.Kind == transport.KindRetry {
		return
	}
	if len(t.Steps) == maxSteps {
		t.Steps, t.Omitted = slices.Delete(t.Steps, maxSteps/2, maxSteps/2+1), t.Omitted+1
	}
	t.Steps = append(t.Steps, step)
}

// Calls returns a copy of the calls so far, oldest first.
func (x *Explanation) Calls() []Timeline {
	x.mu.Lock()
	defer x.mu.Unlock()
	calls := make([]Timeline, len(x.calls))
	for i, call := range x.calls {
		calls[i] = *call
		calls[i].Steps = slices.Clone(call.Steps)
	}
	return calls
}

// String returns the calls as text for people, with a line for each step. Its wording may change.
func (x *Explanation) String() string {
	var text strings.Builder
	for _, call := range x.Calls() {
		text.WriteString(call.String())
	}
	return text.String()
}

// String returns the call as [Explanation.String] does.
func (t Timeline) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s %q", t.Method, t.Host)
	if t.Route != "" {
		fmt.Fprintf(&text, ", route %q", t.Route)
	}
	for i, step := range t.Steps {
		if t.Omitted > 0 && i == maxSteps/2 {
			fmt.Fprintf(&text, "\n%9s  %d more steps", "", t.Omitted)
		}
		fmt.Fprintf(&text, "\n%8.3fs  %v", step.At.Seconds(), step.Event)
	}
	return text.String() + "\n"
}

// explainer is an Explanation as a [transport.CallObserver]. It is also the key
// under which a call's context holds its Timeline.
type explainer Explanation

func (x *explainer) BeginCall(req *http.Request, e transport.Event) *http.Request {
	call := &Timeline{Start: time.Now(), Method: e.Method, Host: e.Host, Route: e.Route}
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(x.calls) == maxExplained {
		x.calls = slices.Delete(x.calls, 0, 1)
	}
	x.calls = append(x.calls, call)
	return req.WithContext(context.WithValue(req.Context(), x, call))
}

func (*explainer) BeginAttempt(req *http.Request, _ transport.Event) *http.Request { return req }

func (*explainer) Observe(transport.Event) {}

func (x *explainer) ObserveContext(ctx context.Context, e transport.Event) {
	if call, ok := ctx.Value(x).(*Timeline); ok {
		x.mu.Lock()
		defer x.mu.Unlock()
		call.Add(Step{e, time.Since(call.Start)})
	}
}
