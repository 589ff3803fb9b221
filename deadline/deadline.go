// Package deadline carries a caller's deadline from one service to the next, so
// that none goes on working for a caller who has left. A [Transport] sends the
// time left in a header, and [Handler] turns that back into a deadline.
//
// Only the deadline of the request's context is sent. A policy's own timeouts
// end at the response headers, so a host that kept to them would cut healthy
// downloads.
package deadline

import (
	"net/http"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

// Config says whether and how a host is told the caller's deadline.
type Config struct {
	// Enabled switches the header on. A Policy starts with it off.
	Enabled bool

	// Header is [HeaderMillis], the default, or [HeaderGRPC].
	Header Header
}

// DefaultConfig returns the Config that a Policy starts from.
func DefaultConfig() Config { return Config{Header: HeaderMillis} }

// Validate reports each field that is out of range.
func (c Config) Validate() error {
	h := c.Header.canonical()
	return config.Check(h == HeaderMillis || h == HeaderGRPC, "Deadline.Header", `"`+c.Header+`"`,
		string(HeaderMillis+" or "+HeaderGRPC))
}

type decorator = stack.Decorator

// Transport tells one dependency how long its caller will wait. It is safe for concurrent use.
type Transport struct{ decorator }

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. To call it is to opt in, so the edits
// find Enabled set. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	t, cfg := new(Transport), DefaultConfig()
	cfg.Enabled = true
	cfg = config.Build(cfg, edits)
	stack.Decorate(t, next, stack.RankDeadline, func(ch *stack.Chain) { stateless{}.Join(cfg, ch) })
	return t
}

// RoundTrip sends req with the time left on its context, or as it is if that has
// no deadline. If req has the header already, the shorter time is sent.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return stack.RoundTrip(t, req)
}

// stateless is the package's [stack.Layer].
type stateless struct{}

func init() { stack.Provide(func() stack.Layer[Config] { return stateless{} }) }

func (stateless) Join(cfg Config, ch *stack.Chain) {
	if !cfg.Enabled {
		return
	}
	name := cfg.Header.canonical()
	ch.AddAttempt(stack.AtDeadline, func(next stack.Sender) stack.Sender {
		return func(a stack.Attempt) stack.Result {
			a.Req = name.announce(a.Req)
			return next(a)
		}
	})
}

// announce returns req with the time left on its context, if that has a deadline.
func (h Header) announce(req *http.Request) *http.Request {
	deadline, ok := req.Context().Deadline()
	if !ok {
		return req
	}
	return header.With(req, string(h), h.format(min(time.Until(deadline), h.read(req.Header))))
}
