package transport

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
)

// firstSweep is how soon a retired pool is looked at again. The wait then doubles, up to a minute.
const firstSweep = 100 * time.Millisecond

// pool is a set of connections to one host that are left together. To leave a connection
// is to send no more requests on it; those in flight run to their end. A pool tells a dead
// connection by the requests that fail on it, and sends no pings.
type pool struct {
	host      *host
	transport *http.Transport
	made      mono.Time

	addr    atomic.Value // the string address that new connections go to first
	http2   atomic.Bool
	open    atomic.Int32 // connections, apart from those of a user's TLS dialer
	active  atomic.Int32 // requests that await their headers
	answers atomic.Int64
	streak  atomic.Int32 // failures since the last good answer
}

func newPool(h *host) *pool {
	t := h.template.Clone()
	p := &pool{host: h, transport: t, made: mono.Now()}
	t.DialContext = p.dial
	if t.DialTLSContext != nil { // net/http needs the *tls.Conn itself, so it is not wrapped
		t.DialTLSContext = withConnectTimeout(t.DialTLSContext)
	}
	if h.http2 {
		useOwnHTTP2(t)
	}
	if mono.Virtual() {
		h.virtual.Store(true)
	}
	return p
}

func (p *pool) roundTrip(req *http.Request) (*http.Response, error) {
	answers, sent := p.answers.Load(), req
	var used *usage
	if answers == 0 || p.host.watched() {
		used, sent = traceUsage(req)
	}
	p.active.Add(1)
	defer p.active.Add(-1)
	resp, err := p.transport.RoundTrip(sent)
	if err != nil {
		p.failed(req.Context(), err, used, p.answers.Load() == answers)
		return nil, err
	}
	resp.Request = req
	if p.answers.Add(1) == 1 {
		p.http2.Store(resp.ProtoMajor > 1)
	}
	if unavailable(resp) {
		p.turnedAway(used)
	} else if p.streak.Load() != 0 {
		p.streak.Store(0)
	}
	return resp, nil
}

// unavailable reports whether another replica might have answered better than
// resp. A host that says when to come back speaks for all its replicas.
func unavailable(resp *http.Response) bool {
	if resp.StatusCode < http.StatusBadGateway || resp.StatusCode > http.StatusGatewayTimeout {
		return false
	}
	_, asksToWait := header.RetryAfter(resp.Header)
	return !asksToWait
}

// turnedAway leaves the connection that gave an unavailable answer. One of many
// HTTP/1 connections goes alone, since the others may lead to healthy replicas.
// The whole pool goes if that connection is not known, or if the address keeps failing.
func (p *pool) turnedAway(used *usage) {
	h, open, streak := p.host, int(p.open.Load()), p.streak.Add(1)
	h.watchedUntil.Store(int64(mono.Now().Add(watchTime)))
	switch c := used.connection(); {
	case c == nil: // which is at most once in a watchTime, so it is not charged in full
		h.replace(p, 1)
	case open <= 1, p.http2.Load(), streak > 1 && h.several.Load():
		h.replace(p, open)
	case h.afford(1):
		c.left.Store(true)
	}
}

// failed leaves what a request's error casts doubt on: the whole pool, or only its idle
// connections, which have probably died with the one that failed. Quiet says that no
// connection of the pool has answered since the request was sent.
func (p *pool) failed(ctx context.Context, err error, used *usage, quiet bool) {
	overtaken := errors.Is(context.Cause(ctx), dial.ErrSuperseded)
	deadline, hasDeadline := ctx.Deadline() // the error of a missed deadline need not be a timeout
	late := neterr.IsTimeout(err) || neterr.IsTimeout(context.Cause(ctx)) || hasDeadline && time.Until(deadline) <= 0
	switch {
	case ctx.Err() != nil && !late && !overtaken: // the caller has left
	case neterr.IsDial(err): // which says nothing of the open connections
	case used != nil && !used.connected.Load():
		p.leaveAddress() // but not the pool, where a slow dial may yet serve the next request
	case late, overtaken:
		if quiet {
			p.host.replace(p, 1)
		}
		if late {
			p.transport.CloseIdleConnections()
		}
	case classifyError(err) == Transient && !strings.Contains(err.Error(), "stream error: "):
		// A single reset may only be a server that closed an idle connection.
		if p.streak.Add(1) > 1 {
			p.host.replace(p, 1)
		}
		p.transport.CloseIdleConnections()
	}
}

func (p *pool) address() string {
	addr, _ := p.addr.Load().(string)
	return addr
}

func (p *pool) leaveAddress() {
	addr, _ := p.addr.Swap("").(string)
	p.host.shun(addr)
}

// idle estimates the idle HTTP/1 connections. It includes those whose response body is still being read.
func (p *pool) idle() int {
	if p == nil || p.http2.Load() {
		return 0
	}
	return int(max(p.open.Load()-p.active.Load(), 0))
}

// retire closes each connection once its requests have ended. net/http does not
// say when that is, so retire keeps looking.
func (p *pool) retire() {
	if p != nil {
		p.sweep(firstSweep)
	}
}

func (p *pool) sweep(wait time.Duration) {
	p.transport.CloseIdleConnections()
	// The first sweep may miss a request that has only just taken p. The connections
	// of a user's TLS dialer are not counted, so they are swept for about two minutes.
	if wait == firstSweep || p.open.Load() > 0 || p.active.Load() > 0 || p.host.dialer.dialsTLS && wait < time.Minute {
		time.AfterFunc(wait, func() { p.sweep(min(2*wait, time.Minute)) })
	}
}
