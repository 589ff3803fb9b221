package limiter

import "time"

// cautionFor is how long requests are rationed once a pause is over.
const cautionFor = time.Second

// pause obeys Retry-After. Where the server says nothing else, it also guesses
// that as many requests will get in after this pause as did before it. Past
// that number they go one by one, so that one is refused and not all.
type pause struct {
	until         time.Time
	before, after int // requests accepted before the pause and since
}

func (p *pause) wait(now time.Time, nth int, f *flights, guess bool) time.Duration {
	if left := p.until.Sub(now); left > 0 {
		return left
	}
	if !guess || now.Sub(p.until) >= cautionFor {
		return 0
	}
	if room := max(p.before-p.after, 1, p.after-p.before); float64(nth)+f.since(p.until) > float64(room) {
		return soon
	}
	return 0
}

func (p *pause) cutShort(now time.Time) {
	if p.until.After(now) {
		p.until = now
	}
}

func (p *pause) hear(now time.Time, r *report) {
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
