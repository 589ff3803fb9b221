package limiter

import (
	"math"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/quota"
)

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
		*m = mirror{limit: limit}
		m.meters.set(now, limits)
		for range 1 + len(f) { // r's request, and those in flight
			m.meters.record(now)
		}
	}
	cameBack := s.Limit * now.Sub(r.sent).Seconds() / limit.Per.Seconds() // since the server counted, on average
	m.trusted = s.Limit-s.Remaining <= float64(m.meters.usage(now)[0].Used)+cameBack
}
