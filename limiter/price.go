package limiter

import (
	"time"

	"github.com/resilienthttp/resilienthttp/limiter/internal/quota"
)

// priceMemory is about how many responses a price is an average of.
const priceMemory = 50

// price learns what a request costs of a limit that counts tokens or bytes, from
// how fast that limit falls.
type price struct {
	spent, requests float64 // sums that fade
	refill          float64 // a second
	level           float64 // what remained for the request sent at
	at              time.Time
}

// inRequests takes in s, the answer to the request sent, and returns it as a number of requests.
func (p *price) inRequests(s quota.Statement, sent time.Time, newest bool) quota.Statement {
	if s.Steady && s.Reset >= time.Second { // a shorter one is too coarse to divide by
		p.refill = (s.Limit - s.Remaining) / s.Reset.Seconds()
	}
	level := p.level
	if !p.at.IsZero() {
		if s.Steady {
			level = min(level+p.refill*sent.Sub(p.at).Seconds(), s.Limit)
		}
		const kept = 1 - 1.0/priceMemory
		p.spent, p.requests = p.spent*kept+max(level-s.Remaining, 0), p.requests*kept+1
	}
	if newest || s.Remaining < level {
		p.level, p.at = s.Remaining, sent
	}
	// What others spend looks like our cost, so only so much of it is believed.
	each := max(min(p.spent/max(p.requests, 1), max(s.Limit, s.Remaining)/10), 1)
	s.Remaining, s.Limit = s.Remaining/each, s.Limit/each
	s.Steady = s.Steady && s.Limit > s.Remaining
	return s
}
