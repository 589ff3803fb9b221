package limiter

import (
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/quota"
)

const (
	// trustFor is how long calls are refused on the server's word before a call is sent to check.
	trustFor = time.Minute
	// soon stands for a wait that the next response is likely to end.
	soon = 10 * time.Millisecond
)

// report is what one response says of a quota. A 5xx is neither accepted nor refused.
type report struct {
	sent       time.Time // when the request was sent
	statements []quota.Statement
	accepted   bool // the quota let the request in
	refused    bool // the quota kept the request out
	retryAfter time.Duration
}

func newReport(resp *http.Response, sent time.Time) *report {
	r := &report{sent: sent}
	if age, _ := header.Amount(header.Get(resp.Header, "Age"), time.Second); age == 0 { // a cache's figures are old
		r.statements = quota.Read(resp.Header)
	}
	_, r.refused = quota.Refusal(resp)
	if wait, _ := header.RetryAfter(resp.Header); r.refused && wait <= quota.Longest {
		r.retryAfter = wait
	}
	r.accepted = !r.refused && resp.StatusCode < http.StatusInternalServerError
	return r
}

// account is what is known of one owner's quota in one scope. It is the [meter]
// behind its own gate, whose lock guards every field below the gate.
type account struct {
	owner uint64
	host  *follower

	gate
	allowances []*allowance // oldest first
	pause      pause
	inFlight   moments   // when each unanswered request was sent
	checkedAt  time.Time // when the server last spoke of the quota
}

// wait implements [meter].
func (a *account) wait(now time.Time, nth int) time.Duration {
	longest := a.pause.wait(now, nth, a.inFlight)
	if p := a.host.global.Load(); p != nil && p.owner == a.owner {
		longest = max(longest, p.until.Sub(now))
	}
	for _, l := range a.allowances {
		longest = max(longest, l.wait(now, nth, a.inFlight))
	}
	return longest
}

// take implements [meter]. The request counts as in flight until finish.
func (a *account) take(now time.Time) {
	a.inFlight = append(a.inFlight, now)
	for _, l := range a.allowances {
		l.mirror.meters.record(now)
	}
}

// hasRoom reports whether a request may go now.
func (a *account) hasRoom() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.wait(time.Now(), 1) == 0
}

// recheck ends a wait that is longer than maxWait, if the server has not confirmed
// the wait for trustFor. So a mistaken "Retry-After: 80000" refuses calls for a
// minute, and not for 22 hours.
func (a *account) recheck(maxWait time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	if now.Sub(a.checkedAt) < trustFor || a.wait(now, 1) <= max(maxWait, 0) {
		return
	}
	if a.pause.until.After(now) {
		a.pause.until = now
	}
	for _, l := range a.allowances {
		l.cutShort(now)
	}
	a.wake()
}

// finish takes the request sent at that time out of flight, if this account has
// such a request, and learns from r unless r is nil.
func (a *account) finish(sent time.Time, r *report) {
	a.mu.Lock()
	defer a.mu.Unlock()
	defer a.wake()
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
	l := &allowance{name: strings.Clone(name), remaining: math.Inf(1)}
	a.allowances = append(a.allowances, l)
	return l
}

// rationFor is how long requests are rationed once a pause is over.
const rationFor = time.Second

// pause obeys Retry-After. Since the server may give no figures, it also guesses
// that as many requests will be accepted after this pause as were before it.
//
// For example, if 50 were accepted before, 50 may go at once. Further requests start
// singly, and speed up as they are accepted, so that few of them meet the next 429.
type pause struct {
	until         time.Time
	before, after int // requests accepted before the pause, and since
}

// wait returns the time until the nth request from now may go.
func (p *pause) wait(now time.Time, nth int, f moments) time.Duration {
	if left := p.until.Sub(now); left > 0 {
		return left
	}
	if now.Sub(p.until) >= rationFor {
		return 0
	}
	// The room for requests in flight is what is left of the guess. Beyond the guess, it
	// starts at 1 and grows by 1 for each request that is accepted.
	if room := max(p.before-p.after, 1, p.after-p.before); nth+f.since(p.until) > room {
		return soon
	}
	return 0
}

// update learns from r. A straggler is a request sent before the latest pause ended,
// so its refusal can extend that pause but does not start a new count.
func (p *pause) update(now time.Time, r *report) {
	straggler := r.sent.Before(p.until)
	switch {
	case r.retryAfter > 0:
		if !straggler {
			p.before, p.after = p.after, 0
		}
		if until := now.Add(r.retryAfter); until.After(p.until) {
			p.until = until
		}
	case r.accepted && straggler:
		p.before++
	case r.accepted:
		p.after++
	}
}
