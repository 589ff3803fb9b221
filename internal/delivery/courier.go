// Package delivery finds out whether a request left, and keeps net/http from
// delivering it twice.
//
// net/http sends a request again, unasked and without limit, when an HTTP/2
// server refuses its stream, shuts down gracefully or resets the stream with
// PROTOCOL_ERROR. After the first two the server has not processed the request.
// After the third it may have, and net/http does not say which one it met.
package delivery

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/nethttp"
)

// A request that the server has not processed is sent up to maxTries times, as
// net/http would. The pause between tries starts at firstPause and doubles.
const (
	maxTries   = 8
	firstPause = 5 * time.Millisecond
)

// Courier sends the requests of one host. It is safe for concurrent use.
type Courier struct {
	base     http.RoundTripper
	direct   bool // base is net/http itself, so nothing else looks at the request
	noResend bool // base is a Safe transport
	// mayUseH2C says that base may speak HTTP/2 without TLS, even after a response
	// over HTTP/1: it is set up for that, or it is a wrapper whose settings are hidden.
	mayUseH2C   bool
	headerLimit int64 // that of base, or net/http's default if it is hidden
	// http1 records that the latest response did not come over HTTP/2.
	http1 atomic.Bool
}

// NewCourier returns a Courier over base.
func NewCourier(base http.RoundTripper) *Courier {
	t, direct := base.(*http.Transport)
	_, safe := base.(interface{ resendsSafely() })
	mayUseH2C := !safe
	if direct {
		mayUseH2C = t.Protocols != nil && t.Protocols.UnencryptedHTTP2()
	}
	return &Courier{base: base, direct: direct, noResend: safe, mayUseH2C: mayUseH2C, headerLimit: nethttp.HeaderLimit(t)}
}

// Terms say how one request is to be sent.
type Terms struct {
	// Read says that the request changes nothing, so nobody needs its Report.
	Read bool
	// Repeatable says that the request may reach the host twice.
	Repeatable bool
	// Resends is how often net/http may send it again although the host may have
	// processed it. It is 0 unless the request is Repeatable.
	Resends int
}

// Report is what became of a request.
type Report struct {
	// NeverLeft says that the request provably got no connection. An error cannot
	// prove that: a failed dial may belong to net/http's own second try.
	NeverLeft bool
	// Resent says that net/http sent the request again after a try with no answer.
	Resent bool
}

// Scope is the context of a traced request.
type Scope interface {
	// Cut cancels the context with cause.
	Cut(cause error) bool
	// Interim is told of each 1xx response.
	Interim()
	// Dialling is told when the wait for a connection begins, and when it ends with one.
	Dialling(waiting bool)
}

// Follows reports whether a request needs to be traced, and so needs a [Scope].
// A read does only where HTTP/2 might resend it without end.
func (c *Courier) Follows(terms Terms) bool { return !terms.Read || !c.noResend && !c.http1.Load() }

// Send gives req to the base transport. Nil terms leave the request untraced;
// with any others, req must run in scope.
func (c *Courier) Send(req *http.Request, terms *Terms, scope Scope) (resp *http.Response, report Report, err error) {
	switch {
	case terms == nil:
		resp, err = c.base.RoundTrip(req)
	case !terms.Repeatable && c.direct && !c.http1.Load() && req.GetBody != nil:
		resp, report, err = c.sendWithoutGetBody(req, scope)
	default:
		resp, report, err = c.trace(req, *terms, scope)
	}
	if resp != nil && c.http1.Load() != (resp.ProtoMajor < 2) {
		c.http1.Store(resp.ProtoMajor < 2)
	}
	return resp, report, err
}

// sendWithoutGetBody hides req.GetBody from net/http, which then cannot resend
// the request, and returns an error that names what it met. If the server has
// not processed the request, it is sent again from here.
func (c *Courier) sendWithoutGetBody(req *http.Request, scope Scope) (*http.Response, Report, error) {
	for try, rc := 1, req.Body; ; try++ {
		once := *req
		once.Body, once.GetBody = rc, nil
		resp, report, err := c.trace(&once, Terms{}, scope)
		if resp != nil {
			resp.Request = req
		}
		if err == nil || try == maxTries || !nethttp.WantedGetBody(err) {
			return resp, report, err
		}
		select {
		case <-time.After(firstPause << (try - 1)):
		case <-req.Context().Done():
			return nil, report, err
		}
		var rewindErr error
		if rc, rewindErr = req.GetBody(); rewindErr != nil || rc == nil {
			return nil, report, err
		}
	}
}
