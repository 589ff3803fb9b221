package limiter

import (
	"time"

	"github.com/resilienthttp/resilienthttp/transport"
)

// A failing store is probed after 100 ms, then 200 ms, 400 ms and so on, up to 1 s.
const minBackoff, maxBackoff = 100 * time.Millisecond, time.Second

// health is how the store has been doing.
type health struct {
	fault    transport.Reason // why the latest booking failed; empty while the store works
	reported transport.Reason // the fault that the observer was last told of
	askedAt  time.Time        // when the latest booking began
	workedAt time.Time        // when the store last answered outside an outage
	failedAt time.Time        // when the store last went from working to failing
	probeAt  time.Time        // when a failing store is next tried
	// settledAt is when the other replicas will have probed too, if the latest probe found the store back.
	// Until then they may be spending their shares unknown to the store, so the outage goes on.
	settledAt time.Time
}

// record notes how the booking that began at asked went. An empty fault is a success.
func (h *health) record(asked, now time.Time, fault transport.Reason) {
	if asked.Before(h.askedAt) { // a later booking has overtaken this one
		return
	}
	switch {
	case h.fault == "" && fault != "":
		h.failedAt = now
	case h.fault != "":
		// Each other replica probes within its backoff, which is at most the length of
		// the outage and at most maxBackoff. The rest is a margin for a late probe.
		h.settledAt = now.Add(min(now.Sub(h.workedAt), maxBackoff) + 2*minBackoff)
	case now.After(h.settledAt):
		h.workedAt = now
	}
	h.fault, h.askedAt, h.probeAt = fault, asked, now.Add(min(now.Sub(h.failedAt)+minBackoff, maxBackoff))
}

func (h *health) probeDue() bool { return h.fault != "" && time.Until(h.probeAt) <= 0 }

// startProbe reports whether a probe is due. If so, the caller must probe, and
// further probes are put off until that probe's result is recorded.
func (h *health) startProbe() bool {
	if !h.probeDue() {
		return false
	}
	h.probeAt = time.Now().Add(longestBooking)
	return true
}
