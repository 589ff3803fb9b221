package transport

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/dial"
)

// An HTTP/2 connection that stays silent for pingAfter is pinged, and is closed
// if pingTimeout passes with no reply. That is long, because the close fails
// every call on the connection.
const (
	pingAfter   = 5 * time.Second
	pingTimeout = 15 * time.Second
)

// NewBase returns a clone of from that is fit to lie under the decorators. It
// keeps idlePerHost idle connections to each host and twice that in all, gives
// up a dial after Timeout.Connect, and pings silent HTTP/2 connections. The
// proxy, dialer and TLS settings of from are kept.
func NewBase(from *http.Transport, idlePerHost int) http.RoundTripper {
	b := &base{pinged: tuned(from, idlePerHost), quiet: tuned(from, idlePerHost)}
	if b.pinged.HTTP2 == nil {
		b.pinged.HTTP2 = new(http.HTTP2Config)
	}
	if h2 := b.pinged.HTTP2; h2.SendPingTimeout == 0 {
		h2.SendPingTimeout, h2.PingTimeout = pingAfter, pingTimeout
	}
	return b
}

// base has a second pool of connections, which are not pinged. gRPC servers hang
// up on a client that pings a quiet stream, and behind a long upload a ping can
// wait in the socket until its time is up. It also serves a retry that suspects
// its connection of being dead.
type base struct{ pinged, quiet *http.Transport }

func (b *base) RoundTrip(req *http.Request) (*http.Response, error) {
	if body.NeedsTracking(req) || body.IsRPC(req) || dial.WantsSpare(req.Context()) {
		return b.quiet.RoundTrip(req)
	}
	return b.pinged.RoundTrip(req)
}

func (b *base) CloseIdleConnections() {
	b.pinged.CloseIdleConnections()
	b.quiet.CloseIdleConnections()
}

func tuned(from *http.Transport, idlePerHost int) *http.Transport {
	t := from.Clone()
	t.MaxIdleConnsPerHost = idlePerHost
	t.MaxIdleConns = max(idlePerHost, 2*idlePerHost) // the product may wrap
	if t.TLSClientConfig != nil && slices.Contains(t.TLSClientConfig.NextProtos, "h2") {
		t.ForceAttemptHTTP2 = true // or the clone would offer HTTP/2 and not speak it
	}
	switch {
	case t.DialContext != nil:
		t.DialContext = withConnectTimeout(t.DialContext)
	case t.Dial == nil: //nolint:staticcheck // a DialContext would silently replace the user's Dial
		t.DialContext = withConnectTimeout(new(net.Dialer).DialContext)
	}
	return t
}

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

func withConnectTimeout(connect dialFunc) dialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		limit := dial.Timeout(ctx)
		if limit == 0 {
			return connect(ctx, network, addr)
		}
		start := time.Now()
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		conn, err := connect(ctx, network, addr)
		if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() && time.Since(start) >= limit {
			return nil, &TimeoutError{Host: addr, Field: "Timeout.Connect", Limit: limit}
		}
		return conn, err
	}
}
