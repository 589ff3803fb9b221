package timeout

import (
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// A cutter acts on a time limit that has passed, which the given policy field holds. Its
// methods run in an alarm, which may neither stop its own timer nor run a user's code.
type cutter interface {
	// cutAttempt reports false if the attempt has its result already.
	cutAttempt(w *watchdog, field string, limit time.Duration) bool
	cutBody(w *watchdog, field string, limit time.Duration)
}

// enforcer is the usual cutter.
type enforcer struct{}

func (enforcer) cutAttempt(w *watchdog, field string, limit time.Duration) bool {
	return w.Cut(w.timeout(field, limit))
}

func (enforcer) cutBody(w *watchdog, field string, limit time.Duration) {
	w.body.FailWith(w.timeout(field, limit))
	go func() {
		w.Cancel()
		body.Interrupt(w.body.Inner())
	}()
}

// observer is the cutter under ObserveOnly. It notes a limit as soon as that passes, since a call that hangs may never end.
type observer struct{}

func (o observer) cutAttempt(w *watchdog, field string, limit time.Duration) bool {
	w.spared = w.timeout(field, limit)
	o.cutBody(w, field, limit)
	return true
}

func (observer) cutBody(w *watchdog, field string, limit time.Duration) {
	rule := transport.Rule{Name: transport.RuleName(field), Span: limit}
	go w.call.Note(transport.Event{Kind: transport.KindWouldTimeOut, Reason: transport.ReasonTimeout, Rule: rule})
}

// foresee returns the attempt layer under ObserveOnly. It shows the layers above a timeout in place of an answer that came too late.
func (l *layers) foresee(classify transport.Classifier) stack.AttemptLayer {
	return func(next stack.Sender) stack.Sender {
		return func(a stack.Attempt) stack.Result {
			var r stack.Result
			cut := l.watch(&a, next, &r).spared
			if cut == nil {
				return r
			}
			return stack.Result{
				Err: cut, Class: classify(nil, cut), TimedOut: true, Instead: &r,
				Sends: r.Sends, MayHaveArrived: r.MayHaveArrived, Ended: r.Ended, Took: r.Took,
			}
		}
	}
}
