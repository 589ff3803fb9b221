package conn

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"reflect"
	"time"
	"weak"

	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/nethttp"
)

// This file is MaxConnectionAge. The host has a private pool, which is replaced whole when it is that old.
//
// Under MaxConnsPerHost the old connections and the new must fit in the limit together. So HTTP/1 connections
// are closed one by one as each grows old, and an HTTP/2 pool is replaced by one that may use only the room that is free.

// mostJitter is the share of the age by which a host may be early, so that clients which start together do not dial together.
const mostJitter = 0.1

// usedConn is a connection, and when it was first given a request.
type usedConn struct {
	net.Conn
	since mono.Time
}

// tooOld reports whether what was made at that time has reached maxAge, less the host's jitter.
func (h *host) tooOld(made mono.Time, maxAge time.Duration) bool {
	return mono.Now().Sub(made) >= maxAge-time.Duration(h.jitter*float64(maxAge))
}

// renewOld stops using the connections of p if they may be too old for req. The age of those on the shared transport is unknown.
func (h *host) renewOld(p *pool, req *http.Request, maxAge time.Duration) {
	renewed := p.renewed.Load()
	if since := max(p.made, mono.Time(renewed)); since != 0 && !h.tooOld(since, maxAge) {
		return
	}
	room := 0 // no limit
	if h.limited() {
		if !p.renewed.CompareAndSwap(renewed, int64(mono.Now())) {
			return
		}
		if !p.http2.Load() {
			p.closeUnusedTo(req)
			return
		}
		if room = h.room(); room < 1 {
			if req.URL.Scheme == "https" { // with h2c, net/http would lose count of a busy connection
				p.transport.CloseIdleConnections()
			}
			return
		}
	}
	if !h.replace(p, room) {
		return
	}
	if p.http2.Load() {
		p.closeAfterStreams(req.Clone(req.Context()))
	} else if !p.private() {
		p.closeUnusedTo(req)
	}
}

// closeUnusedTo is [pool.closeUnused] for HTTP/1 in a transport that may serve other hosts than that of req.
func (p *pool) closeUnusedTo(req *http.Request) {
	if p.active.Load() == 0 {
		p.closeIdle(req, mostClosed)
	}
}

// closeAfterStreams has the HTTP/2 connection of a replaced pool close when its last stream ends. It first waits
// until no request is on its way there, since net/http would fail one whose body cannot be rewound.
func (p *pool) closeAfterStreams(like *http.Request) {
	time.AfterFunc(time.Second, func() {
		if p.active.Load() > 0 {
			p.closeAfterStreams(like)
		} else {
			nethttp.CloseHTTP2(p.transport, like)
		}
	})
}

// retireAt drains p once it is maxAge old, in case no request comes to replace it.
// Under MaxConnsPerHost a pool may outlive its age, so it is left to the idle timeout.
func (p *pool) retireAt(maxAge time.Duration) {
	if p.host.limited() {
		return
	}
	p.expiry.Do(func() {
		ref := weak.Make(p) // a long age must not keep a client that has been dropped
		time.AfterFunc(maxAge-mono.Now().Sub(p.made), func() {
			if p := ref.Value(); p != nil && p == p.host.pool.Load() {
				p.retire()
			}
		})
	})
}

// lastIfOld returns the request to send in place of req. Under MaxConnsPerHost, that
// asks the server to close an HTTP/1 connection which turns out to be too old.
func (p *pool) lastIfOld(req *http.Request, maxAge time.Duration) *http.Request {
	h := p.host
	if maxAge == 0 || !h.limited() {
		return req
	}
	header := req.Header.Clone()
	editable := header.Get("Connection") == "" // or it may be an upgrade
	sent := req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		if h.tooOld(h.firstUse(info.Conn), maxAge) && editable && p.http1() {
			header.Set("Connection", "close")
		}
		editable = false // net/http may still be writing it when it takes a second connection
	}}))
	sent.Header = header
	return sent
}

// firstUse returns when conn was first given a request, which may be now.
func (h *host) firstUse(conn net.Conn) mono.Time {
	entry := h.used.Add(reflect.ValueOf(conn), func() usedConn { return usedConn{conn, mono.Now()} })
	defer entry.Release()
	return entry.Value.since
}

// room returns how many connections MaxConnsPerHost allows beside those that are open.
// It counts at least one as open, since one may have been made before MaxConnectionAge was set.
func (h *host) room() int {
	open := 0
	for _, entry := range h.used.All() {
		// net/http sets no read deadline, so this only tells whether the connection has been closed.
		if err := entry.Value.SetReadDeadline(time.Time{}); !errors.Is(err, net.ErrClosed) && !errors.Is(err, io.ErrClosedPipe) {
			h.firstUse(entry.Value.Conn) // so that the table forgets closed ones first
			open++
		}
	}
	return h.shared.MaxConnsPerHost - max(open, 1)
}
