package fleet

import (
	"time"

	"github.com/resilienthttp/resilienthttp/transport"
)

// A failing store is probed after 100 ms, then 200 ms, 400 ms and so on, up to 1 s.
const minBackoff, maxBackoff = 100 * time.Millisecond, time.Second

// health is how the store has been doing.
type health struct {
	fault      transport.Reason // why the latest booking failed; empty while the store works
	reported   transport.Reason // the fault that the observer was last told of
	outages    int              // how many have begun
	answeredAt time.Time        // when the store last answered a settled fleet
	failedAt   time.Time        // when the latest outage began
	probeAt    time.Time        // when a failing store is next tried
	backoff    time.Duration
	// settledAt is when the other replicas will have probed too, after an outage.
	// Until then they may be spending their shares, unknown to the store.
	settledAt time.Time
}

// record notes how a booking went. An empty fault is a success.
func (h *health) record(now time.Time, fault transport.Reason) {
	h.backoff = min(2*h.backoff, maxBackoff)
	switch {
	case h.fault == "" && fault != "":
		h.outages++
		h.failedAt, h.backoff = now, minBackoff
	case h.fault != "" && fault == "":
		// Nobody's backoff is longer than the outage, and a probe may be a little late.
		h.settledAt = now.Add(min(now.Sub(h.answeredAt), maxBackoff) + 2*minBackoff)
	}
	if h.fault, h.probeAt = fault, now.Add(h.backoff); fault == "" && now.After(h.settledAt) {
		h.answeredAt = now
	}
}

// startProbe reports whether a probe is due. If so, the caller must probe, and
// further probes are put off until that probe's result is recorded.
func (h *health) startProbe() bool {
	if h.fault == "" || time.Until(h.probeAt) > 0 {
		return false
	}
	h.probeAt = time.Now().Add(longestBooking)
	return true
}
