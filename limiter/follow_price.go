package limiter

import (
	"time"

	"github.com/resilienthttp/resilienthttp/internal/quota"
)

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
