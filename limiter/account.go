package limiter

import (
	"net/http"
	"slices"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/limiter/internal/quota"
	"github.com/resilienthttp/resilienthttp/transport"
)

const (
	// trustFor is how long calls are refused on the server's word before one goes to check it.
	trustFor = time.Minute
	// soon stands for a wait that the next response is likely to end.
	soon = 10 * time.Millisecond
)

// account is what is known of the quota of one credential. It is a meter, under its gate's lock.
type account struct {
	gate
	limits  []*allowance
	pause   pause
	flights flights
	heard   time.Time // the latest response, or check
}

func newAccount(host *stack.Host) *account {
	a := new(account)
	a.init(host, transport.ReasonQuota, a)
	return a
}

func (a *account) wait(now time.Time, nth int) time.Duration {
	longest := a.pause.wait(now, nth, &a.flights, len(a.limits) == 0)
	for _, l := range a.limits {
		longest = max(longest, l.wait(now, nth, &a.flights))
	}
	return longest
}

func (a *account) take(time.Time) bool {
	a.flights.boarding++
	return true
}

// useClaim turns a claim into a request, if there is still room for one.
func (a *account) useClaim() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	a.claims--
	a.calls.wake()
	return a.wait(now, 1) == 0 && a.take(now)
}

// useSpare admits a request if that keeps no other waiting.
func (a *account) useSpare() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	return a.wait(now, a.claims+a.calls.waiting+1) == 0 && a.take(now)
}

// depart returns the time at which an admitted request is sent.
func (a *account) depart() time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	a.flights.boarding--
	a.flights.sent = append(a.flights.sent, now)
	return now
}

// doubt ends a wait that is longer than patience, if the server has not confirmed it of late.
func (a *account) doubt(patience time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := time.Now()
	if now.Sub(a.heard) < trustFor || a.wait(now, 1) <= max(patience, 0) {
		return
	}
	a.heard = now
	a.pause.cutShort(now)
	for _, l := range a.limits {
		l.cutShort(now)
	}
	a.wake()
}

// report is what one response says.
type report struct {
	sent       time.Time
	statements []quota.Statement
	accepted   bool // the quota let the request in
	refused    bool // the quota did not
	retryAfter time.Duration
}

func newReport(resp *http.Response, sent time.Time) *report {
	r := &report{sent: sent, statements: quota.Read(resp.Header), refused: resp.StatusCode == http.StatusTooManyRequests}
	if r.refused || resp.StatusCode == http.StatusForbidden { // which is how GitHub refuses
		if wait, _ := header.RetryAfter(resp.Header); wait > 0 && wait <= quota.Longest {
			r.refused, r.retryAfter = true, wait
		}
	}
	r.accepted = !r.refused && resp.StatusCode < http.StatusInternalServerError
	return r
}

// land ends the flight that began at sent, if there is one, and takes in r unless it is nil.
func (a *account) land(sent time.Time, r *report) {
	a.mu.Lock()
	defer a.mu.Unlock()
	defer a.wake()
	a.flights.remove(sent)
	if r == nil {
		return
	}
	now := time.Now()
	a.pause.hear(now, r)
	if r.refused || len(r.statements) > 0 {
		a.heard = now
	}
	// A limit that has run its time, and that the server has stopped naming, is gone.
	a.limits = slices.DeleteFunc(a.limits, func(l *allowance) bool {
		return r.accepted && !r.sent.Before(l.reset) &&
			!slices.ContainsFunc(r.statements, func(s quota.Statement) bool { return s.Name == l.name })
	})
	for _, s := range r.statements {
		a.limit(s.Name).hear(now, s, r, &a.flights)
	}
}

// limit finds or adds the limit called name. The oldest makes way if there are too many.
func (a *account) limit(name string) *allowance {
	if i := slices.IndexFunc(a.limits, func(l *allowance) bool { return l.name == name }); i >= 0 {
		return a.limits[i]
	}
	if len(a.limits) == quota.MaxStatements {
		a.limits = slices.Delete(a.limits, 0, 1)
	}
	l := newAllowance(name)
	a.limits = append(a.limits, l)
	return l
}

// flights is the requests that await their responses.
type flights struct {
	boarding int         // admitted, and about to be sent
	sent     []time.Time // in order
}

// since counts those sent at t or later.
func (f *flights) since(t time.Time) float64 {
	i, _ := slices.BinarySearchFunc(f.sent, t, time.Time.Compare)
	return float64(f.boarding + len(f.sent) - i)
}

func (f *flights) remove(sent time.Time) {
	if i, ok := slices.BinarySearchFunc(f.sent, sent, time.Time.Compare); ok {
		f.sent = slices.Delete(f.sent, i, i+1)
	}
}
