package retry

import (
	"cmp"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// foresee is the adapter under ObserveOnly. It makes one attempt, and notes whether another would have followed.
// Since nobody can say whether that would have failed, it spends nothing from the budget.
func (l *layer) foresee(c stack.Call) stack.Result {
	s := series{layer: l, call: c, latest: l.once(c)}
	s.safe = l.cfg.repeatable(&c) || l.cfg.GenerateKeys && !isPlainPutOrDelete(c.Req)
	s.most = cmp.Or(c.Options.MaxAttempts, l.cfg.MaxAttempts)
	if s.countLatest(); !s.worthRetrying() {
		return s.latest
	}
	if withheld := s.objection(s.asked()); withheld != "" {
		s.note(transport.KindRetryWithheld, withheld, 0)
	} else {
		s.note(transport.KindWouldRetry, whyRetried(&s.latest), 0)
	}
	s.refundIfPaid()
	return s.latest
}
