// Package breaker stops calling a host that is down, and finds out by probes
// when it is back. It measures the host and only the host: cancellations,
// malformed requests and deadlines too short to judge by count for nothing.
package breaker

import (
	"errors"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/enum"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// ErrOpen is the cause of a refusal by a breaker that is not closed.
var ErrOpen = errors.New("breaker: circuit is open")

// Mode says who decides a breaker's state.
type Mode int

// The modes of a breaker.
const (
	Automatic    Mode = iota // its own rules
	ForcedOpen               // it refuses every call
	ForcedClosed             // it lets every call through, and counts none
)

// String returns "automatic", "forced open" or "forced closed".
func (m Mode) String() string {
	return enum.Name(m, Automatic, "automatic", "forced open", "forced closed")
}

type decorator = stack.Decorator

// Transport is a circuit breaker for one dependency. It is safe for concurrent use.
type Transport struct {
	decorator
	host    *stack.Host
	circuit circuit
}

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	t := &Transport{host: stack.Join(next)}
	t.circuit.init(config.Build(DefaultConfig(), edits), t.host)
	t.host.Breaker = &t.circuit
	t.decorator = t.host.Decorate(!t.circuit.cfg.Disabled, t.gate, t.guard)
	return t
}

// RoundTrip sends req, or fails with a [*transport.RejectedError] around [ErrOpen].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.host.RoundTrip(req)
}

// State returns the breaker's state, and when it will next let a call probe.
// That time is zero while it is closed or forced open.
func (t *Transport) State() (state transport.BreakerState, nextProbe time.Time) {
	state, at := t.circuit.status()
	if at != mono.Never {
		nextProbe = time.Now().Add(mono.Until(at))
	}
	return state, nextProbe
}

// SetMode forces the breaker open or closed, or releases it with Automatic. A
// released breaker starts closed, with no failures counted.
func (t *Transport) SetMode(mode Mode) { t.report(nil, t.circuit.setMode(mode)) }

// gate refuses early, before a call has waited for a token or a slot in vain.
func (t *Transport) gate(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	if !t.circuit.Closed() {
		if _, err := t.await(c, req, t.circuit.peek); err != nil {
			return nil, err
		}
	}
	return next(c, req)
}

// guard admits a call and counts its result.
func (t *Transport) guard(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	pass, closed := t.circuit.freePass()
	if !closed {
		var err error
		if pass, err = t.await(c, req, t.circuit.admit); err != nil {
			return nil, err
		}
	}
	var result result // neither success nor failure, if there is a panic
	defer func() { t.report(req, t.circuit.record(pass, req, result)) }()
	t.announce(req, pass)

	resp, err := next(c, req)
	result = t.judge(c, resp)
	return resp, err
}

// await asks until the answer is yes, or cannot be within MaxWait and the deadline.
func (t *Transport) await(c *stack.Call, req *http.Request, ask func(*http.Request) (pass, *denial)) (pass, error) {
	limit := min(c.Start.Add(t.circuit.cfg.MaxWait), c.LastStart(t.host.Latency.Get()))
	for {
		admitted, no := ask(req)
		if no == nil {
			return admitted, nil
		}
		wait := mono.Until(min(no.until, limit))
		switch {
		case no.settling:
			wait = settleTime
		case wait <= 0, no.until > limit && !no.probing:
			return pass{}, c.Refuse(ErrOpen, transport.ReasonBreakerOpen, no.retryAfter())
		}
		if err := c.Sleep(req.Context(), wait, no.changed); err != nil {
			return pass{}, err
		}
	}
}

func (t *Transport) judge(c *stack.Call, resp *http.Response) result {
	a, slow := &c.Attempt, t.circuit.cfg.SlowCall
	r := result{began: c.Start, ended: a.Ended}
	switch {
	case a.Class == transport.Success && (slow == 0 || a.Took <= slow):
		r.verdict = success
	case a.Class == transport.Success:
		r.verdict = failure
	case a.Class != transport.Transient && a.Class != transport.Failed:
	case stack.Status(resp) == http.StatusInternalServerError:
		r.verdict = plain500
	default:
		r.verdict = failure
	}
	return r
}

// announce reports what admitting a call did.
func (t *Transport) announce(req *http.Request, p pass) {
	t.report(req, p.change)
	if p.wouldRefuse {
		t.host.Emit(req, transport.Event{Kind: transport.KindWouldRefuse, Reason: transport.ReasonBreakerOpen})
	}
}

func (t *Transport) report(req *http.Request, c change) {
	if c.from != c.to {
		t.host.Emit(req, transport.Event{Kind: transport.KindBreaker, From: stateName(c.from), To: stateName(c.to)})
	}
}
