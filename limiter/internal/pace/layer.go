package pace

import (
	"time"

	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// Layers makes s adopt limits, and returns the layers that keep calls and attempts within them.
func Layers(limits Limits, maxWait time.Duration, s *State) (stack.CallLayer, stack.AttemptLayer) {
	s.Set(limits)
	calls := func(next stack.Caller) stack.Caller {
		return func(c stack.Call) stack.Result {
			if refusal := s.calls.queue.pass(c, maxWait); refusal != nil {
				return *refusal
			}
			return next(c)
		}
	}
	attempts := func(next stack.Sender) stack.Sender {
		return func(a stack.Attempt) stack.Result {
			if refusal := s.attempts.queue.pass(a.Call, maxWait); refusal != nil {
				return *refusal
			}
			return next(a)
		}
	}
	return calls, attempts
}

// pass returns nil once c may go on.
func (q *Queue) pass(c stack.Call, maxWait time.Duration) (refusal *stack.Result) {
	delay, refusal := q.Await(c, maxWait, nil)
	q.Report(c, delay)
	return refusal
}
