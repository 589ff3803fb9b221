package limiter

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// maxRetryWait is the longest that a retry waits for a quota, since it holds a slot meanwhile.
const maxRetryWait = 10 * time.Second

// errTurnLost sends a call back from the inner layer to the outer one.
var errTurnLost = errors.New("limiter: the quota ran out on the way to the wire")

// follower paces calls by what the server says of its quotas.
type follower struct {
	maxWait  time.Duration
	accounts *accounts
}

type quotaPass struct {
	pass
	owner   uint64
	account *account
}

// paceCall holds a call until its quota has room. If that room is gone by the
// time the call has a slot, the call gives the slot back and waits here again.
func (f *follower) paceCall(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	p := &quotaPass{pass: pass{call: c}, owner: f.accounts.ownerOf(req)}
	req = req.WithContext(context.WithValue(req.Context(), f, p))
	defer func() {
		if p.account != nil {
			p.void(&p.account.gate)
		}
	}()
	for last := mono.Now().Add(f.maxWait); ; {
		p.account = f.accounts.find(p.owner, req)
		p.account.doubt(mono.Until(min(last, c.Deadline)))
		held, err := p.account.calls.await(c, req, mono.Until(last))
		if err != nil {
			return nil, err
		}
		p.claimed = true
		p.account.calls.report(req, held)
		if resp, err := next(c, req); !errors.Is(err, errTurnLost) {
			return resp, err
		}
	}
}

// paceAttempt pays for one request, and learns from its response.
func (f *follower) paceAttempt(c *stack.Call, req *http.Request, next stack.Handler) (resp *http.Response, err error) {
	p := req.Context().Value(f).(*quotaPass)
	held, err := f.pay(c, req, p)
	if err != nil {
		return nil, err
	}
	sent := p.account.depart()
	defer func() { // also after a panic
		if resp == nil {
			p.account.land(sent, nil)
			return
		}
		r := newReport(resp, sent)
		if other := f.accounts.learn(p.owner, req, resp.Header); other != nil && other != p.account {
			other.land(time.Time{}, r)
			r = nil
		}
		p.account.land(sent, r)
	}()
	p.account.wire.report(req, held)
	return next(c, req)
}

// pay admits an attempt, which must then depart.
func (f *follower) pay(c *stack.Call, req *http.Request, p *quotaPass) (held time.Duration, err error) {
	a := p.account
	switch {
	case p.redeem(c):
		if !a.useClaim() {
			c.Attempt.Class = transport.Inconclusive
			return 0, errTurnLost
		}
	case c != p.call: // a hedge gets only what nobody else is waiting for
		if !a.useSpare() {
			c.Attempt.Class = transport.Inconclusive
			return 0, &transport.RejectedError{Err: ErrLimited}
		}
	default:
		a.claim()
		defer a.unclaim()
		return a.wire.await(c, req, min(f.maxWait, maxRetryWait))
	}
	return 0, nil
}
