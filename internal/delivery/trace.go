package delivery

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync"

	"github.com/resilienthttp/resilienthttp/internal/nethttp"
)

// errResend is a lost connection to a classifier, so a request that is safe to
// repeat is retried in the usual way, within its attempts and the budget.
var errResend = fmt.Errorf("resilienthttp: stopped net/http from resending a request that the host may have processed: %w", io.ErrUnexpectedEOF)

var errInterims = errors.New("resilienthttp: the host's 1xx responses exceeded MaxResponseHeaderBytes")

// tracer follows one request through net/http, try by try. It is also the
// request's context, so that a [Safe] transport underneath can find it.
type tracer struct {
	context.Context
	req            http.Request // as it is sent
	hooks          httptrace.ClientTrace
	scope          Scope
	interimsHooked bool // a hook above takes the 1xx responses, and so sets their limit
	maybeHTTP2     bool // a connection without TLS is taken to speak HTTP/2

	mu                        sync.Mutex
	resends                   int  // still allowed
	vouched                   bool // a transport underneath resends only what was not processed
	sought                    bool
	resent                    bool
	headerLimit, interimBytes int64
	latest                    try
	tries                     int // on HTTP/2
}

// try is the sending of a request on one connection.
type try struct {
	conn     net.Conn
	begun    bool
	http2    bool
	written  bool
	answered bool
}

func (c *Courier) trace(req *http.Request, terms Terms, scope Scope) (*http.Response, Report, error) {
	Vouch(req.Context(), math.MaxInt64) // for a stack of ours above this one
	t := &tracer{scope: scope, maybeHTTP2: !c.http1.Load(), resends: terms.Resends, headerLimit: c.headerLimit}
	if above := httptrace.ContextClientTrace(req.Context()); above != nil {
		t.interimsHooked = above.Got1xxResponse != nil
	}
	t.hooks = httptrace.ClientTrace{
		GetConn:              t.getConn,
		GotConn:              t.gotConn,
		GotFirstResponseByte: func() { t.update(func() { t.latest.answered = true }) },
		Got1xxResponse:       t.gotInterim, // the host may have moved to HTTP/2 since its last answer
	}
	// These hooks cost allocations, and a request that is sure to use HTTP/1 needs neither.
	switch {
	case t.maybeHTTP2:
		t.hooks.WroteHeaders = func() { t.update(func() { t.latest.written = true }) }
	case c.mayUseH2C && req.URL.Scheme == "http":
		t.hooks.WroteHeaderField = t.wroteField
	}
	t.Context = httptrace.WithClientTrace(req.Context(), &t.hooks)

	t.req = *req.WithContext(t)
	traced := &t.req
	if !terms.Repeatable {
		hideBlankKeys(traced)
	}
	resp, err := c.base.RoundTrip(traced)
	if resp != nil && resp.Request == traced {
		resp.Request = req
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	// A base transport that fires no hooks proves nothing.
	return resp, Report{NeverLeft: err != nil && t.sought && !t.latest.begun, Resent: t.resent}, err
}

func (t *tracer) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
}

// gotInterim also keeps to net/http's limit on 1xx responses, which net/http leaves to any such hook.
func (t *tracer) gotInterim(_ int, h textproto.MIMEHeader) (err error) {
	size := len("HTTP/1.1 103 Early Hints\r\n\r\n")
	for name, values := range h {
		for _, value := range values {
			size += len(name) + len(value) + len(": \r\n")
		}
	}
	t.update(func() {
		t.latest.answered = false // the stream can still be reset
		if t.interimBytes += int64(size); t.interimBytes > t.headerLimit && !t.interimsHooked {
			err = errInterims
		}
	})
	t.scope.Interim()
	return err
}

// wroteField tells the protocol of a connection without TLS: only HTTP/2 has the field ":method".
func (t *tracer) wroteField(name string, _ []string) {
	if name == ":method" {
		t.update(func() { t.latest.http2 = true })
	}
}

func (t *tracer) getConn(string) {
	t.update(func() { t.sought = true })
	t.scope.Dialling(true)
}

// gotConn runs before anything is written, so it can still stop the new try.
func (t *tracer) gotConn(info httptrace.GotConnInfo) {
	t.scope.Dialling(false)
	if !t.beginTry(info) {
		t.scope.Cut(errResend)
	}
}

// beginTry reports whether a try may go ahead on the connection in info.
func (t *tracer) beginTry(info httptrace.GotConnInfo) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	previous := t.latest
	// net/http passes over only a used connection without writing to it. Without the hook, that cannot be known.
	t.latest = try{conn: info.Conn, begun: true, http2: t.speaksHTTP2(info.Conn), written: !info.Reused || !t.maybeHTTP2}
	if !previous.begun || previous.answered { // a transport underneath may make calls of its own
		return true
	}
	t.resent = true
	if !previous.http2 { // HTTP/1 resends an unsafe request only if nothing was written
		return true
	}
	// PROTOCOL_ERROR retires its connection, so the same one again means REFUSED_STREAM.
	if sameConn := info.Reused && nethttp.Identical(info.Conn, previous.conn); previous.written && !sameConn && !t.vouched {
		t.resends--
	}
	t.tries++
	return t.resends >= 0 && t.tries < maxTries
}

func (t *tracer) speaksHTTP2(conn net.Conn) bool {
	if secure, ok := conn.(*tls.Conn); ok {
		return secure.ConnectionState().NegotiatedProtocol == "h2"
	}
	return t.maybeHTTP2
}

type tracerKey struct{}

// Value implements context.Context.
func (t *tracer) Value(key any) any {
	if key == (tracerKey{}) {
		return t
	}
	return t.Context.Value(key)
}

// Safe is embedded in a transport that resends over HTTP/2 only what the server
// has not processed. Such a transport calls [Vouch] for each request.
type Safe struct{}

func (Safe) resendsSafely() {}

// Vouch tells the Courier above, through any wrappers in between, that resends
// of the request with this context are safe, and what the limit on its response headers is.
func Vouch(ctx context.Context, headerLimit int64) {
	if t, ok := ctx.Value(tracerKey{}).(*tracer); ok {
		t.update(func() { t.vouched, t.headerLimit = true, headerLimit })
	}
}

// hideBlankKeys stops HTTP/1 from taking a blank key as leave to resend. net/http
// looks only for the canonical name, and on the wire the case makes no difference.
func hideBlankKeys(req *http.Request) {
	for _, name := range [...]string{"Idempotency-Key", "X-Idempotency-Key"} {
		if values := req.Header[name]; len(values) > 0 {
			req.Header = maps.Clone(req.Header)
			delete(req.Header, name)
			req.Header[strings.ToLower(name)] = values
		}
	}
}
