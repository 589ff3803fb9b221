package conn

import (
	"context"
	"errors"
	"net"
	"net/http/httptrace"
	"net/url"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/neterr"
	"github.com/resilienthttp/resilienthttp/internal/nethttp"
)

// A late dial is one whose attempt has stopped waiting for it. It goes on for up to
// lateDialLasts, and its connection then waits for up to lateOffer for another attempt.
const (
	lateDialLasts = 30 * time.Second
	lateOffer     = 2 * time.Second
)

// TimeoutFunc returns the error for a dial to addr that has taken longer than Timeout.Connect.
type TimeoutFunc func(addr string, limit time.Duration) net.Error

// connectTimeoutError marks an error from the [TimeoutFunc] on its way through net/http.
type connectTimeoutError struct{ netError }

type netError = net.Error

func (e connectTimeoutError) Unwrap() error { return e.netError }

// dialled is the result of a dial.
type dialled struct {
	conn net.Conn
	err  error
}

// offer hands d to a receiver. If none takes it before ctx ends, the connection is closed.
func (d dialled) offer(ctx context.Context, to chan<- dialled) {
	select {
	case to <- d:
	case <-ctx.Done():
		if d.err == nil && d.conn != nil {
			_ = d.conn.Close() // it was never used
		}
	}
}

// flight is a dial that runs on a goroutine of its own, so that it can outlast the wait for it.
type flight struct {
	ctx    context.Context
	stop   context.CancelFunc
	result chan dialled // with room for the one result
}

// dialFunc returns the dial function of a transport. It wraps the user's, but not the connections. A healthy host under the
// default Timeout.Connect is dialled by name, just as net/http would. Otherwise we choose the address.
func (hs *hosts) dialFunc(users nethttp.DialFunc, pin dial.Pin, forTLS bool) nethttp.DialFunc {
	takesAddresses := !forTLS && nethttp.IsNetDialer(users) // any other function may route or check by the name
	return func(ctx context.Context, network, target string) (net.Conn, error) {
		if nethttp.OnlyCloses(ctx) {
			return nil, net.ErrClosed
		}
		if mono.Virtual() {
			hs.virtual.Store(true)
		}
		entry := hs.acquire(&url.URL{Host: target}, pin) // the target may be a proxy
		defer entry.Release()
		h, connect := entry.Value, users
		limit, _ := dial.Timeout(ctx)
		if limit > 0 {
			connect = hs.withLimit(connect, limit)
		}
		if takesAddresses && (limit > 0 || h.pinned() || h.troubled()) {
			connect = h.byAddress(connect)
		}
		h.pool.Load().noteDial()
		h.dialling.Add(1)
		defer h.dialling.Add(-1)
		d := h.await(ctx, connect, network, target, h.late[forTLS])
		if d.err == nil { // or d.conn may hold a nil pointer
			h.latestAddress.Store(addressOf(d.conn))
		}
		return d.conn, d.err
	}
}

// await starts a dial, and returns its result or the connection of a late dial, whichever comes first. Under the
// default Timeout.Connect, a retriable attempt gives up after that time, and its own dial becomes a late one.
func (h *host) await(ctx context.Context, connect nethttp.DialFunc, network, target string, late chan dialled) (d dialled) {
	waiting, stopWaiting := context.WithCancelCause(ctx)
	defer stopWaiting(nil)
	own := &flight{result: make(chan dialled, 1)}
	own.ctx, own.stop = context.WithCancel(context.WithoutCancel(ctx))
	if _, limitSet := dial.Timeout(ctx); !limitSet && dial.IsRetriable(ctx) {
		timer := time.AfterFunc(dial.DefaultTimeout, func() {
			if dial.IsRetriable(ctx) { // once the attempt has ended, the dial is for net/http's pool
				stopWaiting(connectTimeoutError{h.newTimeout(target, dial.DefaultTimeout)})
			}
		})
		defer timer.Stop()
		own.ctx = pausingForLookup(own.ctx, timer, dial.DefaultTimeout, true)
	}
	go func() {
		if h.turns.Acquire(waiting, 1) != nil {
			own.result <- dialled{err: context.Cause(waiting)}
			return
		}
		defer h.turns.Release(1)
		conn, err := connect(own.ctx, network, target)
		own.result <- dialled{conn, err}
	}()

	select {
	case d = <-own.result:
		return d
	case d = <-late:
	case <-waiting.Done():
		d.err = context.Cause(waiting)
	}
	if !neterr.Is[connectTimeoutError](d.err) { // so no retry needs it
		own.stop()
	}
	h.lateDials.Store(own, nil)
	go h.finishLate(own, late)
	return d
}

// finishLate sees a late dial to its end, and offers its connection to the dials that are still awaited.
func (hs *hosts) finishLate(own *flight, late chan dialled) {
	defer hs.lateDials.Delete(own)
	timer := time.AfterFunc(lateDialLasts, own.stop)
	defer timer.Stop()
	if d := <-own.result; d.err == nil && d.conn != nil {
		timer.Reset(lateOffer)
		d.offer(own.ctx, late)
	}
}

// withLimit ends a dial after the limit that the user has set. If connect has several
// addresses to try, they are left to its own limit.
func (hs *hosts) withLimit(connect nethttp.DialFunc, limit time.Duration) nethttp.DialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		timedOut := connectTimeoutError{hs.newTimeout(addr, limit)}
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		timer := time.AfterFunc(limit, func() { cancel(timedOut) })
		defer timer.Stop()
		conn, err := connect(pausingForLookup(ctx, timer, limit, false), network, addr)
		if err != nil && errors.Is(context.Cause(ctx), timedOut) {
			return nil, timedOut
		}
		return conn, err
	}
}

// pausingForLookup returns a context for a dial whose lookup stops timer. The timer then starts
// afresh if the name has one address, or if the limit covers several.
func pausingForLookup(ctx context.Context, timer *time.Timer, limit time.Duration, coversSeveral bool) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		DNSStart: func(httptrace.DNSStartInfo) { timer.Stop() },
		DNSDone: func(info httptrace.DNSDoneInfo) {
			if coversSeveral || len(info.Addrs) == 1 {
				timer.Reset(limit)
			}
		},
	})
}
