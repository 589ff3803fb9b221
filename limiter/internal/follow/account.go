package follow

import (
	"slices"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/quota"
	"github.com/resilienthttp/resilienthttp/limiter/internal/pace"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	// trustFor is how long calls are refused on the server's word before a call is sent to check.
	trustFor = time.Minute
	// soon stands for a wait that the next response is likely to end.
	soon = 10 * time.Millisecond
)

// account is what is known of one owner's quota in one scope. It is the
// [pace.Meter] behind its own gate, whose lock guards every field below the gate.
type account struct {
	key   accountKey
	users int // calls that hold the account; guarded by the Table's lock

	gate       pace.Gate
	holds      pace.Holds   // turns of attempts that are waiting for other limits
	allowances []*allowance // oldest first
	pause      pause
	inFlight   inFlight
	checkedAt  time.Time // when the server last spoke of the quota
}

func newAccount(key accountKey) *account {
	a := &account{key: key}
	a.holds = pace.Holds{Limit: a, Queue: &a.gate.Attempts, Wake: a.gate.Wake, Revocable: true}
	a.gate.Init(transport.ReasonQuota, &a.holds)
	return a
}

// Wait implements [pace.Meter].
func (a *account) Wait(now time.Time, nth int) time.Duration {
	longest := a.pause.wait(now, nth, a.inFlight)
	for _, l := range a.allowances {
		longest = max(longest, l.wait(now, nth, a.inFlight))
	}
	return longest
}

// Take implements [pace.Meter]. The request counts as in flight until finish.
func (a *account) Take(now time.Time) bool {
	a.inFlight = append(a.inFlight, now)
	for _, l := range a.allowances {
		l.mirror.meters.Record(now)
	}
	return true
}

// pauseUntil extends the account's pause, for a refusal that another account met.
func (a *account) pauseUntil(until time.Time) {
	a.gate.Lock()
	defer a.gate.Unlock()
	if now := time.Now(); until.After(now) && until.After(a.pause.until) {
		a.pause.until, a.checkedAt = until, now
	}
}

// informed reports whether the server has said anything that is worth keeping.
func (a *account) informed() bool {
	a.gate.Lock()
	defer a.gate.Unlock()
	return len(a.allowances) > 0 || !a.pause.until.IsZero()
}

// recheck ends a wait that is longer than maxWait, if the server has not confirmed
// the wait for trustFor. So a mistaken "Retry-After: 80000" refuses calls for a
// minute, and not for 22 hours.
func (a *account) recheck(maxWait time.Duration) {
	a.gate.Lock()
	defer a.gate.Unlock()
	now := time.Now()
	if now.Sub(a.checkedAt) < trustFor || a.Wait(now, 1) <= max(maxWait, 0) {
		return
	}
	a.pause.cutShort(now)
	for _, l := range a.allowances {
		l.cutShort(now)
	}
	a.gate.Wake()
}

// finish takes the request sent at that time out of flight, if this account has
// such a request, and learns from r unless r is nil.
func (a *account) finish(sent time.Time, r *report) {
	a.gate.Lock()
	defer a.gate.Unlock()
	defer a.gate.Wake()
	a.inFlight = a.inFlight.without(sent)
	if r == nil {
		return
	}
	now := time.Now()
	a.pause.update(now, r)
	if r.refused || len(r.statements) > 0 {
		a.checkedAt = now
	}
	// Forget a limit that the server no longer names when it accepts a request sent after the limit's reset.
	a.allowances = slices.DeleteFunc(a.allowances, func(l *allowance) bool {
		return r.accepted && !r.sent.Before(l.reset) &&
			!slices.ContainsFunc(r.statements, func(s quota.Statement) bool { return s.Name == l.name })
	})
	for _, s := range r.statements {
		a.allowance(s.Name).update(now, s, r, a.inFlight)
	}
}

// allowance finds or adds the allowance called name. If there are too many, the oldest is dropped.
func (a *account) allowance(name string) *allowance {
	if i := slices.IndexFunc(a.allowances, func(l *allowance) bool { return l.name == name }); i >= 0 {
		return a.allowances[i]
	}
	if len(a.allowances) == quota.MaxStatements {
		a.allowances = slices.Delete(a.allowances, 0, 1)
	}
	l := newAllowance(name)
	a.allowances = append(a.allowances, l)
	return l
}
