package transport

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/dial"
	"github.com/resilienthttp/resilienthttp/internal/hostname"
	"github.com/resilienthttp/resilienthttp/internal/mono"
	"github.com/resilienthttp/resilienthttp/internal/nethttp"
)

// A late dial is one whose attempt has stopped waiting for it. It goes on for up to
// lateDialLasts, and its connection then waits for up to lateOffer for another attempt.
const (
	lateDialLasts = 30 * time.Second
	lateOffer     = 2 * time.Second
)

// dialer is how the original transport makes its connections.
type dialer struct {
	connect    nethttp.DialFunc
	connectTLS nethttp.DialFunc // nil unless the user has a TLS dialer
	// standard says that connect is a net.Dialer's own method, and so may be given an
	// address in place of a name. A user's function may route or check by the name.
	standard bool
}

type dialled struct {
	conn net.Conn
	err  error
}

//nolint:staticcheck // Dial and DialTLS are deprecated, but net/http still obeys them
func newDialer(t *http.Transport) dialer {
	d := dialer{connect: either(t.DialContext, t.Dial), connectTLS: either(t.DialTLSContext, t.DialTLS)}
	if d.connect == nil {
		d.connect = new(net.Dialer).DialContext
	}
	d.standard = nethttp.IsNetDialer(d.connect)
	return d
}

func either(connect nethttp.DialFunc, old func(network, addr string) (net.Conn, error)) nethttp.DialFunc {
	if connect != nil || old == nil {
		return connect
	}
	return func(_ context.Context, network, addr string) (net.Conn, error) { return old(network, addr) }
}

// newTransport returns a transport whose dials to the name of pin, if that is set, go to its address.
func (hs *hosts) newTransport(pin dial.Pin) *http.Transport {
	hostAt := func(target string) *host { // which may be a proxy
		addr, _ := hostname.Of(&url.URL{Host: target})
		if addr.Name != pin.Name {
			return hs.find(hostKey{Addr: addr})
		}
		return hs.find(hostKey{addr, pin})
	}
	t := hs.template.New()
	t.DialContext = func(ctx context.Context, network, target string) (net.Conn, error) {
		h := hostAt(target)
		return h.dial(ctx, network, target, hs.dialer.connect, hs.dialer.standard, h.late)
	}
	if hs.dialer.connectTLS != nil {
		t.DialTLSContext = func(ctx context.Context, network, target string) (net.Conn, error) {
			h := hostAt(target)
			return h.dial(ctx, network, target, hs.dialer.connectTLS, false, h.lateTLS)
		}
	}
	return t
}

// dial returns a connection from connect, unwrapped. A healthy host under the default Timeout.Connect
// is dialled just as net/http would. Otherwise we choose the address, if connect takes addresses.
func (h *host) dial(ctx context.Context, network, target string, connect nethttp.DialFunc, takesAddresses bool, late chan net.Conn) (net.Conn, error) {
	if nethttp.OnlyCloses(ctx) {
		return nil, net.ErrClosed
	}
	if mono.Virtual() {
		h.virtual.Store(true)
	}
	limit, limitSet := dial.Timeout(ctx)
	if limit > 0 {
		connect = withLimit(connect, limit)
	}
	if takesAddresses && (limit > 0 || h.key.pin.Addr != "" || h.troubled()) {
		connect = h.byAddress(connect)
	}
	h.dialling.Add(1)
	defer h.dialling.Add(-1)
	conn, err := h.await(ctx, network, target, connect, late, !limitSet && dial.IsRetriable(ctx))
	if err == nil { // or conn may hold a nil pointer
		addr := addressOf(conn)
		h.mu.Lock()
		h.address = addr
		h.mu.Unlock()
	}
	return conn, err
}

// await runs a dial, and returns its result or the connection of a late dial, whichever comes
// first. If the attempt is retriable, it gives up after the default Timeout.Connect, and its own dial becomes a late one.
func (h *host) await(ctx context.Context, network, target string, connect nethttp.DialFunc, late chan net.Conn, retriable bool) (net.Conn, error) {
	own, cancel := context.WithCancel(context.WithoutCancel(ctx))
	waiting, stopWaiting := context.WithCancel(ctx)
	defer stopWaiting()
	dialCtx := own
	if retriable {
		var timer *time.Timer
		dialCtx, timer = afterLookup(own, dial.DefaultTimeout, true, func() {
			if dial.IsRetriable(ctx) { // once the attempt has ended, the dial is for net/http's pool
				stopWaiting()
			}
		})
		defer timer.Stop()
	}
	done := make(chan dialled)
	go func() {
		if h.turns != nil {
			if h.turns.Acquire(waiting, 1) != nil {
				cancel()
				return
			}
			defer h.turns.Release(1)
		}
		conn, err := connect(dialCtx, network, target)
		select {
		case done <- dialled{conn, err}:
		case <-waiting.Done():
			defer cancel()
			if err == nil && conn != nil {
				offer(own, conn, late)
			}
		}
	}()
	select {
	case d := <-done:
		return d.conn, d.err
	case conn := <-late:
		cancel()
		return conn, nil
	case <-waiting.Done():
	}
	if ctx.Err() != nil {
		cancel()
		return nil, ctx.Err()
	}
	lasts, release := context.WithTimeout(h.untilClosed(), lateDialLasts)
	context.AfterFunc(lasts, cancel)
	context.AfterFunc(own, release)
	return nil, connectTimeout(target, dial.DefaultTimeout)
}

// offer hands conn to a dial that is awaited, or closes it.
func offer(ctx context.Context, conn net.Conn, late chan<- net.Conn) {
	select {
	case late <- conn:
		return
	case <-ctx.Done():
	case <-time.After(lateOffer):
	}
	_ = conn.Close() // it was never used
}

// withLimit ends a dial after the limit that the user has set. If connect has several
// addresses to try, they are left to its own limit.
func withLimit(connect nethttp.DialFunc, limit time.Duration) nethttp.DialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		timedOut := connectTimeout(addr, limit)
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		traced, timer := afterLookup(ctx, limit, false, func() { cancel(timedOut) })
		defer timer.Stop()
		conn, err := connect(traced, network, addr)
		if err != nil && errors.Is(context.Cause(ctx), timedOut) {
			return nil, timedOut
		}
		return conn, err
	}
}

// afterLookup returns a context for a dial, and a timer that runs expire once that dial has taken the limit. A lookup
// stops the timer. It starts afresh if the name has one address, or if the limit covers several.
func afterLookup(ctx context.Context, limit time.Duration, coversSeveral bool, expire func()) (context.Context, *time.Timer) {
	timer := time.AfterFunc(limit, expire)
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		DNSStart: func(httptrace.DNSStartInfo) { timer.Stop() },
		DNSDone: func(info httptrace.DNSDoneInfo) {
			if coversSeveral || len(info.Addrs) == 1 {
				timer.Reset(limit)
			}
		},
	}), timer
}

func connectTimeout(addr string, limit time.Duration) error {
	return &TimeoutError{Host: addr, Field: "Timeout.Connect", Limit: limit}
}

func isConnectTimeout(err error) bool {
	cut, ours := errors.AsType[*TimeoutError](err)
	return ours && cut.Field == "Timeout.Connect"
}
