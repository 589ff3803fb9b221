package limiter

import (
	"errors"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// A store that has failed is tried again after firstProbe, and then ever less often.
const firstProbe, lastProbe = 100 * time.Millisecond, 2 * time.Second

// health is how a fleet's store has been doing.
type health struct {
	fault     transport.Reason // empty while it works
	announced transport.Reason // the fault that the observer knows of
	outages   int
	since     time.Time // when the latest began
	probeAt   time.Time
	backoff   time.Duration
}

// record takes in how a round trip went.
func (h *health) record(now time.Time, fault transport.Reason) {
	h.backoff = min(2*h.backoff, lastProbe)
	if h.fault == "" && fault != "" {
		h.outages++
		h.since, h.backoff = now, firstProbe
	}
	h.fault, h.probeAt = fault, now.Add(h.backoff)
}

// startProbe reports whether the caller is the one to try a failed store again.
func (h *health) startProbe() bool {
	if h.fault == "" || time.Until(h.probeAt) > 0 {
		return false
	}
	h.probeAt = time.Now().Add(lastProbe)
	return true
}

func faultOf(err error) transport.Reason {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, ErrDenied):
		return transport.ReasonDenied
	case stack.IsTimeout(err):
		return transport.ReasonTimeout
	case transport.Classify(nil, err) == transport.Transient:
		return transport.ReasonConnection
	}
	return transport.ReasonError
}
