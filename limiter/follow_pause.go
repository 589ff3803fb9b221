package limiter

import "time"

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
