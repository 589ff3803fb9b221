package timeout

import (
	"cmp"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/internal/timelimit"
	"github.com/resilienthttp/resilienthttp/transport"
)

// stateless is the package's [stack.Layer]. It keeps nothing, and goes by the host's evidence.
type stateless struct{}

func init() { stack.Provide(func() stack.Layer[Config] { return stateless{} }) }

func (stateless) Join(cfg Config, ch *stack.Chain) {
	if cfg.Disabled {
		return
	}
	l := &layers{cfg: cfg, cutter: enforcer{}}
	attempts := l.limitAttempt
	if ch.ObserveOnly {
		l.cfg.Connect, l.cutter, attempts = dial.DefaultTimeout, observer{}, l.foresee(ch.Classify)
	}
	ch.AddCall(stack.AtTotalTimeout, func(next stack.Caller) stack.Caller {
		l.longestWait = ch.LongestWait // known only now that the layers below have joined
		return l.limitCall(next)
	})
	ch.AddAttempt(stack.AtAttemptTimeout, attempts)
}

type layers struct {
	cfg         Config
	cutter      cutter
	longestWait time.Duration // for which the automatic total leaves room
}

// limitCall only sets the limits. Layers that wait keep to the deadline, and
// limitAttempt enforces it on the wire, so a call needs one timer.
func (l *layers) limitCall(next stack.Caller) stack.Caller {
	return func(c stack.Call) stack.Result {
		c.PerAttempt = cmp.Or(c.Options.Attempt, l.cfg.Attempt)
		total := cmp.Or(c.Options.Total, l.cfg.Total)
		if total == 0 && c.Deadline == mono.Never && !body.IsRPC(c.Req) {
			c.Automatic = max(automaticTotal(&c), timelimit.Least(c.PerAttempt, l.longestWait))
			total = timelimit.Patient(c.Automatic, c.Patience)
		}
		if deadline := c.Start.Add(total); total > 0 && deadline < c.Deadline {
			c.Deadline, c.Total = deadline, total
		}
		if end := c.Resumes.Add(l.cfg.Body); c.Resumes != 0 && l.cfg.Body > 0 && end < c.Deadline {
			c.Deadline, c.Total, c.Automatic = end, max(end.Sub(c.Start), 1), 0
		}
		if l.cfg.Connect != dial.DefaultTimeout {
			c.Req = c.Req.WithContext(dial.WithTimeout(c.Req.Context(), l.cfg.Connect))
		}
		return next(c)
	}
}

func automaticTotal(c *stack.Call) time.Duration {
	limit := timelimit.Read(c.Expected)
	if c.Polls {
		limit = timelimit.Poll(c.PollsFor)
	}
	if !c.OnlyReads {
		limit = max(limit, timelimit.Long) // cutting a write leaves its outcome unknown
	}
	return limit
}

// limitAttempt runs each attempt under a watchdog, which then stays with the response body.
//
// Even under the caller's own deadline the attempt needs a context of ours. That is the one
// safe way to end a failed response whose body stalls, before its retry is sent.
func (l *layers) limitAttempt(next stack.Sender) stack.Sender {
	return func(a stack.Attempt) (r stack.Result) {
		w := l.watch(&a, next, &r)
		if w.hurried && r.Class == transport.Transient && !a.HadFairWait(r.Took) {
			r.Class = transport.Throttled // still worth a retry, but no failure
		}
		return r
	}
}

// watch makes the attempt a under a new watchdog, and leaves its result in r.
func (l *layers) watch(a *stack.Attempt, next stack.Sender, r *stack.Result) *watchdog {
	w := &watchdog{layers: l, call: a.Origin, limits: a.Limits}
	w.awaitHeaders(a)
	defer w.endWait() // covers both an error and a panic
	*r = next(*a)
	w.guardBody(r)
	return w
}
