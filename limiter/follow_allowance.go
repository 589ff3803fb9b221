package limiter

import (
	"cmp"
	"math"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/quota"
)

const (
	// transit is the time within which the server is assumed to have counted a request.
	transit = time.Second
	// reorder is how far apart two requests must be sent for the server to count them in that order.
	reorder = 50 * time.Millisecond
)

// allowance follows one of the server's limits, measured in requests.
//
// Requests may go while the server's figure is above the number in flight: with 10
// remaining and 7 in flight, 3 more may go. A reset opens a new quota window but
// does not say how much is left in it, so a single request goes to ask. If the
// answer is slow to come, more requests follow at the limit's average rate.
type allowance struct {
	name      string
	remaining float64   // before the requests in flight are taken off
	counted   time.Time // requests sent before this time are already taken off remaining
	reset     time.Time // when the quota window ends
	freed     float64   // what comes back at reset, or 0 if the server has not said

	size       float64       // what remains when nothing is spent
	sizeStated bool          // size is the server's word and not a guess, so calls may be refused by it
	window     time.Duration // the time in which a whole size comes back
	steady     bool          // the limit refills all the time, like a token bucket, and not at reset
	refilledAt time.Time     // remaining includes the refill up to this time; zero until refilling starts

	newestSent time.Time // when the newest request that has been answered was sent
	answeredAt time.Time // when the latest answer came
	price      price
	mirror     mirror
}

// wait returns the time until the nth request from now may go.
func (l *allowance) wait(now time.Time, nth int, f moments) time.Duration {
	l.refill(now, f)
	room := l.remaining - float64(f.since(l.counted))
	switch missing := float64(nth) - room; {
	case missing <= 1e-6: // the server's figure comes first, since the mirror also counts requests that never arrived
		return 0
	case l.mirror.trusted:
		return l.mirror.meters.wait(now, nth)
	case l.steady:
		return max(clamp(missing*l.interval()), time.Microsecond)
	}
	untilReset := l.reset.Sub(now)
	if untilReset <= 0 {
		untilReset = soon
	}
	if !l.sizeStated {
		return untilReset
	}
	// With a size of 50 and no room, the 120th request goes two whole windows after the reset.
	ahead := float64(nth-1) - math.Floor(max(room, 0))
	return untilReset + clamp(math.Floor(ahead/l.size)*float64(l.window))
}

// interval returns the nanoseconds in which room for one request comes back, on average.
func (l *allowance) interval() float64 { return float64(l.window) / l.size }

// refill adds to remaining what has come back by now.
func (l *allowance) refill(now time.Time, f moments) {
	interval := l.interval()
	if !l.steady {
		if now.Before(l.reset) || l.size == 0 || l.mirror.trusted {
			return
		}
		// While the request that asks has no answer, others follow at the average rate, and at least one a second.
		interval = min(interval, float64(time.Second))
		if l.refilledAt.IsZero() {
			// The reset has just passed. Let at least one request go to ask, and
			// give its answer up to a second before the next request follows.
			l.remaining, l.counted = max(l.remaining+l.freed-float64(f.since(l.counted)), 1), l.reset
			patience := min(l.window/2, time.Second)
			l.refilledAt = l.reset.Add(max(patience-time.Duration(interval), 0))
		}
	}
	if now.After(l.refilledAt) {
		l.remaining = min(l.remaining+float64(now.Sub(l.refilledAt))/interval, max(l.remaining, l.size+float64(f.since(l.counted))))
		l.refilledAt = now
	}
}

// cutShort brings the reset forward to now.
func (l *allowance) cutShort(now time.Time) {
	l.mirror.trusted = false
	if l.reset.After(now) {
		l.reset, l.freed, l.steady, l.sizeStated, l.refilledAt = now, 0, false, false, time.Time{}
	}
}

// update learns from s, which is r's statement about this limit.
func (l *allowance) update(now time.Time, s quota.Statement, r *report, f moments) {
	s.Reset = cmp.Or(s.Reset, time.Second) // "0" means under a second; if no reset is stated, ask again in a second
	// newest says that the server surely counted this request after all others that have been answered.
	newest := !r.sent.Before(l.answeredAt) || r.sent.Sub(l.newestSent) > reorder
	l.answeredAt = now
	if s.Units {
		s = l.price.inRequests(s, r.sent, newest)
	}
	l.measure(s)
	l.mirror.update(now, s, r, f)
	switch {
	case r.sent.Before(l.counted): // remaining already allows for this request
		return
	case now.Sub(r.sent) > max(s.Reset, time.Second):
		// The figure may be for a quota window that is over, as when "reset in 2 s"
		// took 5 s to come. Count the request and ignore the figure.
		l.remaining--
		return
	}
	if newest {
		l.newestSent, l.counted = r.sent, r.sent.Add(-transit)
	} else if s.Remaining >= l.remaining {
		return // responses overtake each other: if 7 comes after 5, then 5 is the later figure
	}

	reset := now.Add(s.Reset)
	switch later := reset.Sub(l.reset); {
	case s.Remaining < 1 && r.retryAfter > 0: // Retry-After overrules the reset
		reset, s.Steady = now.Add(r.retryAfter), false
	case !r.refused && s.Remaining <= l.remaining && l.reset.After(now) && later > 0 && later <= time.Second:
		// Servers round up to seconds, so "3 s" now and "3 s" again 0.4 s later are
		// the same reset. Keep the earlier time.
		reset = l.reset
	}
	l.remaining, l.reset, l.freed, l.steady, l.refilledAt = s.Remaining, reset, s.Freed, s.Steady, time.Time{}
	if l.steady {
		l.refilledAt = now
	}
}

// measure sets size and window from s or, where s is silent, from the most that has been seen.
func (l *allowance) measure(s quota.Statement) {
	if l.sizeStated = s.Limit > 0; l.sizeStated {
		l.size = 0
	}
	l.size = max(l.size, s.Limit, s.Remaining, 1)
	switch {
	case s.Steady: // if 25 of 100 are spent and come back in 15 s, all 100 come back in 60 s
		l.window = max(clamp(float64(s.Reset)*l.size/(s.Limit-s.Remaining)), 1)
	case s.Window > 0:
		l.window = s.Window
	default:
		l.window = max(l.window, s.Reset, time.Second)
	}
}

// priceMemory is about how many responses a price is an average of.
const priceMemory = 50

// price learns what a request costs under a limit that counts other units, such as
// bytes or a model's tokens, from how fast the limit falls. If each response shows
// 200 units fewer, 9,000 remaining units are 45 requests.
type price struct {
	spent, requests float64   // units and requests, in sums where older responses weigh less
	refill          float64   // units that come back each second
	remaining       float64   // the server's latest figure, in units
	sent            time.Time // when the request that brought that figure was sent
}

// inRequests learns from s, which answers the request sent at that time, and
// returns s with its units converted to requests.
func (p *price) inRequests(s quota.Statement, sent time.Time, newest bool) quota.Statement {
	if s.Reset >= time.Second { // a shorter Reset is too coarse to divide by
		p.refill = (s.Limit - s.Remaining) / s.Reset.Seconds()
	}
	expected := p.remaining // what would remain if this request had cost nothing
	if !p.sent.IsZero() {
		if s.Steady {
			expected = min(expected+p.refill*sent.Sub(p.sent).Seconds(), s.Limit)
		}
		const kept = 1 - 1.0/priceMemory
		p.spent, p.requests = p.spent*kept+max(expected-s.Remaining, 0), p.requests*kept+1
	}
	if newest || s.Remaining < expected {
		p.remaining, p.sent = s.Remaining, sent
	}
	// What other clients spend of the quota looks like this client's cost. So a
	// request is never priced above a tenth of the limit: 1,000 units of 10,000.
	each := max(min(p.spent/max(p.requests, 1), max(s.Limit, s.Remaining)/10), 1)
	s.Remaining, s.Limit = s.Remaining/each, s.Limit/each
	return s
}

// mirror is the client's own copy of a limit of limiter.Handler, charged as requests are sent.
// The server's figures come one answer late, so a client that went by those alone would
// lose that time in each window. The copy is trusted while it accounts for all that the
// server has counted, which means that no other client spends the quota.
type mirror struct {
	meters  meters
	limit   Window // as the server states it; for a token bucket, Per is the time that it takes to fill
	trusted bool
}

// update compares the copy with s, which is r's statement about the limit.
func (m *mirror) update(now time.Time, s quota.Statement, r *report, f moments) {
	limit := Window{Count: int(min(s.Limit, math.MaxInt32)), Per: s.Window}
	if !s.Exact || limit.Count < 1 || limit.Per <= 0 {
		*m = mirror{}
		return
	}
	if limit != m.limit {
		// A window frees a place up to a sixtieth late, and the request may have been slow to arrive.
		limits := limitSet{Windows: []Window{{Count: limit.Count, Per: limit.Per + limit.Per/60 + min(limit.Per/100, 50*time.Millisecond)}}}
		if s.Steady { // a little slower than the server, so that a delay of one request is soon made up
			limits = limitSet{Rate: 0.99 * s.Limit / limit.Per.Seconds(), Burst: limit.Count}
		}
		*m = mirror{limit: limit, meters: newMeters(limits)}
		for range 1 + len(f) { // r's request, and those in flight
			m.meters.record(now)
		}
	}
	cameBack := s.Limit * now.Sub(r.sent).Seconds() / limit.Per.Seconds() // since the server counted, on average
	m.trusted = s.Limit-s.Remaining <= float64(m.meters.usage(now)[0].Used)+cameBack
}
