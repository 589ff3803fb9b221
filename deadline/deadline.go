// Package deadline carries a caller's deadline from one service to the next, so
// that none goes on working for a caller who has left. A [Transport] sends the
// time left in a header, and [Handler] turns that back into a deadline.
//
// Only the deadline of the request's context is sent. A policy's own timeouts
// end at the response headers, so a host that kept to them would cut healthy
// downloads.
package deadline

import (
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/config"
	"github.com/resilienthttp/resilienthttp/internal/stack"
)

type decorator = stack.Decorator

// Transport tells one dependency how long its caller will wait. It is safe for concurrent use.
type Transport struct {
	decorator
	host   *stack.Host
	header Header
}

// New returns a Transport around next, or around a tuned clone of
// http.DefaultTransport if next is nil. To call it is to opt in, so the edits
// find Enabled set. It panics if the edited Config is not valid.
func New(next http.RoundTripper, edits ...func(*Config)) *Transport {
	cfg := DefaultConfig()
	cfg.Enabled = true
	cfg = config.Build(cfg, edits)
	t := &Transport{host: stack.Join(next), header: cfg.Header.canonical()}
	t.decorator = t.host.Decorate(cfg.Enabled, nil, t.announce)
	return t
}

// RoundTrip sends req with the time left on its context, or as it is if that has
// no deadline. If req has the header already, the shorter time is sent.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.host.RoundTrip(req)
}

// announce runs for each attempt, after every wait, so the time it sends is current.
func (t *Transport) announce(c *stack.Call, req *http.Request, next stack.Handler) (*http.Response, error) {
	deadline, ok := req.Context().Deadline()
	if !ok || req.Header == nil { // net/http refuses a nil Header
		return next(c, req)
	}
	name, left := string(t.header), min(time.Until(deadline), t.header.read(req.Header))

	told := *req
	told.Header = req.Header.Clone()
	maps.DeleteFunc(told.Header, func(key string, _ []string) bool { return strings.EqualFold(key, name) })
	told.Header.Set(name, t.header.format(left))
	return next(c, &told)
}
