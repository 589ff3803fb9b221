package retry

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// budgetPoll is how often the first of the calls that wait for the budget looks at it again.
const budgetPoll = 100 * time.Millisecond

// patient is the series of a call with patience. Each of its attempts passes the breaker and
// the limits anew, and waits there if need be.
//
// While the host is down or throttling, such a call goes on past its usual attempts. To keep a
// bad item from stalling a batch, it counts strikes: failures that point at the request and
// not at the host. A plain 500 is one, and so is a failure after which other calls succeed.
// It gives up after as many strikes as it has usual attempts.
type patient struct {
	series
	strikes  int
	unjudged mono.Time // when the first failed attempt since the last strike was sent, or zero
}

// persist runs the calls that have patience, and passes on the others.
func (l *layer) persist(next stack.Caller) stack.Caller {
	return func(c stack.Call) stack.Result {
		if c.Patience == 0 {
			return next(c)
		}
		p := &patient{series: series{layer: l, call: c}}
		p.pass = func(c stack.Call) stack.Result {
			c.Repeater, c.LastChance = p, p.lastChance()
			return next(c)
		}
		return p.run(p.retry)
	}
}

// Attempt implements stack.Repeater.
func (p *patient) Attempt(c stack.Call) (r stack.Result) {
	p.attempt(&c, false, &r)
	return r
}

// capped reports whether MaxAttempts has been changed from its default, which patience does not override.
func (p *patient) capped() bool {
	return p.call.Options.MaxAttempts != 0 || p.cfg.MaxAttempts != defaultAttempts
}

// lastChance reports whether the call may be lost if its next attempt fails.
func (p *patient) lastChance() bool {
	return !p.safe || !canReplay(p.call.Req) || p.strikes+1 >= p.most || p.capped() && p.left() <= 1
}

// retry waits and makes the next attempt, or says why there is none.
func (p *patient) retry() (withheld transport.Reason) {
	asked, left := p.asked(), p.call.PatienceLeft()
	if cut, ours := errors.AsType[*transport.TimeoutError](p.latest.Err); left == 0 && ours && cut.Field == "Timeout.Total" {
		return transport.ReasonDeadline // only patience gives an attempt the automatic limit afresh
	}
	if asked >= left { // the patience cannot help, so the usual rules apply
		return p.series.retry()
	}
	if p.latest.Status() == http.StatusInternalServerError {
		p.strikes++
	}
	switch {
	case p.strikes >= p.most, p.capped() && p.left() <= 0:
		return transport.ReasonAttempts
	case !hasBodyToSend(&p.call):
		return transport.ReasonBody
	case !p.mayResend():
		return transport.ReasonUnsafe
	case asked > p.cfg.MaxRetryAfter && p.cfg.MaxRetryAfter != defaultMaxRetryAfter:
		return transport.ReasonRetryAfter
	}
	delay := min(max(p.delay(asked), min(p.timeToTell(), left/2)), left)
	if withheld = p.backOff(delay); withheld != "" {
		return withheld
	}
	if p.strikeIfOthersSucceed(); p.strikes >= p.most {
		return transport.ReasonAttempts
	}
	if free := asked >= freeWait && p.left() > 0; !free && !p.awaitBudget() {
		if p.call.Req.Context().Err() != nil {
			return stopped
		}
		return transport.ReasonBudget
	}
	return p.sendAgain(delay)
}

// ambiguous reports whether the latest failure may be the request's fault as well as the host's.
func (p *patient) ambiguous() bool {
	r := &p.latest
	arrived := r.MayHaveArrived && !neterr.IsDial(r.Err)
	return arrived && r.Class != transport.Throttled && r.Status() != http.StatusInternalServerError
}

// strikeIfOthersSucceed counts a strike if the host has answered a request that was sent after
// one of the call's failed attempts. So an outage, however long, is one strike at most.
func (p *patient) strikeIfOthersSucceed() {
	if !p.ambiguous() {
		return
	}
	p.unjudged = cmp.Or(p.unjudged, p.latest.Sent())
	// Under an open breaker, the answers were for another tenant or route.
	if p.answeredSince(p.unjudged) && !p.breakerOpen(&p.call) {
		p.strikes, p.unjudged = p.strikes+1, 0
	}
}

func (p *patient) answeredSince(sent mono.Time) bool {
	return p.call.Service.Evidence.Host().NewestSuccess > sent
}

// timeToTell returns the least delay after which other calls will have shown whether the host is up.
func (p *patient) timeToTell() time.Duration {
	if !p.ambiguous() || p.failsOver() {
		return 0
	}
	delay := 2 * p.call.Service.Evidence.Host().Latency
	if p.cfg.MaxDelay != defaultMaxDelay {
		return min(delay, p.cfg.MaxDelay)
	}
	return delay
}

// errUnaffordable keeps a call waiting for the budget. No caller sees it.
var errUnaffordable = errors.New("retry: the budget is spent")

// awaitBudget waits until the next attempt may go. It reports false if the patience or the context ends first.
func (p *patient) awaitBudget() bool {
	last := p.call.Wait(transport.ReasonBudget, func(bool) stack.Ruling {
		if p.affordable() {
			return stack.Ruling{}
		}
		return stack.Ruling{Cause: errUnaffordable, Until: p.call.PatientUntil(), Again: mono.Now().Add(budgetPoll), Line: p.budget.waiters()}
	})
	return last.Cause == nil
}

// affordable pays for the next attempt, unless something else bounds it. After a failure, an
// open breaker lets only probes through, and at a host that answers others the strikes end the call.
func (p *patient) affordable() bool {
	r := &p.latest
	if r.Class != transport.Throttled && (p.breakerOpen(&p.call) || p.answeredSince(r.Sent())) {
		return true
	}
	p.paid = p.budget.spend(0)
	return p.paid
}
