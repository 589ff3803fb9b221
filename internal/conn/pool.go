package conn

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/header"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/internal/nethttp"
)

// A transport that is drained is swept after firstSweep, and at doubling times up to
// lastSweep. A connection that is busy for longer closes by its idle timeout.
const (
	firstSweep         = 100 * time.Millisecond
	lastSweep          = 2 * time.Minute
	privateIdleTimeout = 90 * time.Second // if the user has set none
)

// mostClosed bounds the connections that one failure closes, since other requests may keep making new ones.
const mostClosed = 1 << 12

// pool is one host's connections in one transport. It tells a dead connection by the
// requests that fail on it, and sends no pings.
type pool struct {
	host      *host
	transport *http.Transport
	made      mono.Time // zero for the shared transport

	http2   atomic.Bool
	active  atomic.Int32 // requests that await their headers
	answers atomic.Int64
	streak  atomic.Int32 // failures since the last good answer

	// These are for MaxConnectionAge.
	renewed atomic.Int64 // a mono.Time: when the pool was last found too old under MaxConnsPerHost
	expiry  sync.Once

	// These are for the door: see [pool.send].
	conns     atomic.Int32 // an estimate: the most requests that were in flight at once, less what was closed
	newcomers atomic.Int32 // requests that await their headers on what is taken for a new connection
	quickest  atomic.Int64 // the time of the quickest answer on a new connection; 0 if there is none
}

func (p *pool) private() bool { return p.transport != p.host.shared }

// http1 reports whether the pool is known to speak HTTP/1.
func (p *pool) http1() bool { return p.answers.Load() > 0 && !p.http2.Load() }

// size estimates how many connections a new pool would have to make.
func (p *pool) size() int {
	if p.http2.Load() {
		return 1
	}
	return max(int(p.active.Load()), 1)
}

func (p *pool) roundTrip(req *http.Request, maxAge time.Duration) (*http.Response, error) {
	answers := p.answers.Load()
	sent, used := p.host.trace(p.lastIfOld(req, maxAge))
	resp, err := p.send(sent)
	if err != nil {
		p.failed(req, err, used(), p.answers.Load() == answers)
		if marked, ok := err.(connectTimeoutError); ok { //nolint:errorlint // an error that net/http has wrapped is kept whole
			err = marked.netError
		}
		return nil, err
	}
	resp.Request = req
	p.http2.Store(resp.ProtoMajor > 1)
	p.answers.Add(1)
	if unavailable(resp) {
		p.turnedAway(req, used())
	} else {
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

// turnedAway leaves the connection that gave an unavailable answer. One of many HTTP/1
// connections goes alone, since the others may lead to healthy replicas. The whole pool goes if
// that connection is not known or could not be left, or if the address keeps failing.
func (p *pool) turnedAway(req *http.Request, conn net.Conn) {
	h := p.host
	addressFails := p.streak.Add(1) > 1 && h.several.Load()
	switch h.noteTrouble(); {
	case conn == nil, p.http2.Load(), h.hasLeft(conn), addressFails && !h.limited():
		h.leavePool(p, req, conn)
	case h.afford(1):
		h.leaveConn(conn)
	}
}

// failed leaves what a request's error casts doubt on: the whole pool, or only its idle
// connections, which have probably died with the one that failed. Quiet says that no
// connection of the pool has answered since the request was sent.
func (p *pool) failed(req *http.Request, err error, conn net.Conn, quiet bool) {
	h, ctx := p.host, req.Context()
	overtaken := errors.Is(context.Cause(ctx), dial.ErrSuperseded)
	deadline, hasDeadline := ctx.Deadline() // the error of a missed deadline need not be a timeout
	late := neterr.IsTimeout(err) || neterr.IsTimeout(context.Cause(ctx)) || hasDeadline && time.Until(deadline) <= 0
	switch {
	case ctx.Err() != nil && !late && !overtaken: // the caller has left
	case neterr.IsDial(err): // which says nothing of the open connections
	case (late || overtaken) && conn == nil && h.dialling.Load() > 0, neterr.Is[connectTimeoutError](err):
		h.noteTrouble() // but the pool stays, where a slow dial may yet serve the next request
	case late, overtaken:
		if quiet {
			h.leavePool(p, req, conn)
		}
		if late {
			p.closeIdle(req, mostClosed)
		}
	case neterr.IsTransient(err) && !nethttp.IsStreamReset(err):
		// A single reset may only be a server that closed an idle connection.
		if p.streak.Add(1) > 1 {
			h.leavePool(p, req, conn)
		}
		p.closeIdle(req, mostClosed)
	}
}

// closeIdle closes up to most of the idle HTTP/1 connections that could carry req.
func (p *pool) closeIdle(req *http.Request, most int) {
	if p.http1() {
		nethttp.Close(p.transport, req, most)
	}
}

// retire is for a pool that is to get no more requests. The shared transport still serves other hosts.
func (p *pool) retire() {
	if p.private() {
		drain(p.closeUnused)
	}
}

// closeUnused closes the idle connections of a private pool, unless a request awaits its headers. net/http counts
// a connection as idle just before it hands over a response with no body, and to close it then would lose that response.
func (p *pool) closeUnused() {
	if p.private() && p.active.Load() == 0 {
		p.transport.CloseIdleConnections()
	}
}

// ended counts a request out. The last on a pool that has been replaced closes what is idle.
func (p *pool) ended() {
	if p.active.Add(-1) == 0 && p != p.host.pool.Load() {
		p.closeUnused()
	}
}

// drain closes each connection of a transport once its requests have ended. net/http does not
// say when that is, so drain keeps calling closeIdle.
func drain(closeIdle func()) {
	closeIdle()
	for wait := firstSweep; wait < lastSweep; wait *= 2 {
		time.AfterFunc(wait, closeIdle)
	}
}
