// Package breaker stops calling a host that is down, and finds out when it is back.
//
// A breaker is in one of three states:
//
//   - Closed: every call passes, and its outcome is counted.
//   - Open: calls are refused with [ErrOpen], until a probe is due. A probe is
//     one of the caller's own calls, let through to see whether the host is back.
//   - Half-open: a probe has gone. Its success closes the breaker, and its failure opens it again.
//
// Only the host's own failures count, such as a 503, a lost connection, a timeout or a broken
// response body. A 429, a cancellation, a malformed request and a deadline too short to judge
// by count for nothing. There are two kinds of breaker, which move between the states by different rules.
//
// # Automatic
//
// This is the default. It counts a call as failed as soon as its first attempt has. A call with patience
// passes the breaker for each attempt, so each of those counts.
//
//   - It opens when the host has stopped answering: at least five calls have failed over at least
//     a second, with no success between. A host that is slow or seldom called gets longer.
//   - While open, it refuses only calls like those that failed. If /items/7 is broken, /items/8 is still sent,
//     but only a call with patience is retried.
//   - A probe is due after 50 refusals, or after about a fortieth of the outage so far: 3 s after two minutes.
//   - The success of any call sent since the failures began closes it.
//
// # Classic
//
// Changing any of the numbers that [Config] lists gives the textbook breaker, which gobreaker
// runs. It counts a call after its retries.
//
//   - It opens at Failures failures in a row, or when over FailureRatio of the calls in Window have failed.
//   - While open, it refuses every call for Cooldown.
//   - It then lets Probes calls through, and closes when that many have succeeded.
//
// # Waiting and overriding
//
// With MaxWait, or else with patience, a call waits for either kind in place of a refusal, and may go as the
// next probe. [Transport.SetMode] holds a breaker open or closed, whatever the host does.
package breaker

import (
	"errors"
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/enum"
	"github.com/resilienthttp/resilienthttp/internal/stack"
	"github.com/resilienthttp/resilienthttp/transport"
)

// ErrOpen is the cause of a refusal by a breaker that is not closed.
var ErrOpen = errors.New("breaker: circuit is open")

// Mode says who decides a breaker's state.
type Mode int

// The modes of a breaker.
const (
	Automatic    Mode = iota // it is not forced, and follows its own rules, whether automatic or classic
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
	state *state
}

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	t, cfg := &Transport{state: new(state)}, config.Build(DefaultConfig(), edits)
	t.state.Configure(cfg)
	stack.Decorate(t, next, stack.RankBreaker, func(ch *stack.Chain) { t.state.Join(cfg, ch) })
	return t
}

// RoundTrip sends req, or fails with a [*transport.RejectedError] around [ErrOpen].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return stack.RoundTrip(t, req)
}

// State returns the breaker's state, and when it will next let a call probe.
// That time is zero while it is closed or forced open.
func (t *Transport) State() (state transport.BreakerState, nextProbe time.Time) {
	state, nextProbe, _ = t.state.Status()
	return state, nextProbe
}

// SetMode forces the breaker open or closed, or releases it with Automatic. A
// released breaker starts closed, with no failures counted. Setting the present mode does nothing.
func (t *Transport) SetMode(mode Mode) { t.state.SetMode(mode) }
