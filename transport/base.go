package transport

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/http2"

	"github.com/resilienthttp/resilienthttp/internal/body"
	"github.com/resilienthttp/resilienthttp/internal/delivery"
	"github.com/resilienthttp/resilienthttp/internal/dial"
)

// NewBase returns a clone of from, which must not be nil, that is fit to lie under the decorators. It
// keeps up to idle connections for reuse, to one host or to many, and as many
// again for long uploads and for RPC streams. It gives up a dial after Timeout.Connect, and pings silent HTTP/2 connections. The
// proxy, dialer and TLS settings of from are kept.
func NewBase(from *http.Transport, idle int) http.RoundTripper {
	return &base{
		usual:   tuned(from, idle, 5*time.Second, 15*time.Second),
		patient: tuned(from, idle, 30*time.Second, time.Minute),
		rpc:     tuned(from, idle, 6*time.Minute, time.Minute),
	}
}

// base has three pools of connections, which differ in how soon they ping and
// how long they wait for the reply. A missed reply fails every call on the connection.
type base struct {
	delivery.Safe
	usual *http.Transport
	// patient is for long uploads, behind which a ping waits in the socket. It also
	// serves a retry that suspects its usual connection of being dead.
	patient *http.Transport
	// rpc is for gRPC servers, which hang up on pings less than five minutes apart.
	rpc *http.Transport
}

func (b *base) RoundTrip(req *http.Request) (*http.Response, error) {
	delivery.Vouch(req.Context())
	switch {
	case body.IsRPC(req):
		return b.rpc.RoundTrip(req)
	case body.NeedsTracking(req), dial.WantsSpare(req.Context()):
		return b.patient.RoundTrip(req)
	}
	return b.usual.RoundTrip(req)
}

func (b *base) CloseIdleConnections() {
	b.usual.CloseIdleConnections()
	b.patient.CloseIdleConnections()
	b.rpc.CloseIdleConnections()
}

func tuned(from *http.Transport, idle int, pingAfter, pingTimeout time.Duration) *http.Transport {
	t := from.Clone()
	t.MaxIdleConns, t.MaxIdleConnsPerHost = idle, idle
	if t.HTTP2 == nil {
		t.HTTP2 = new(http.HTTP2Config)
	}
	if t.HTTP2.SendPingTimeout == 0 {
		t.HTTP2.SendPingTimeout, t.HTTP2.PingTimeout = pingAfter, pingTimeout
	}
	if from.TLSNextProto["h2"] != nil {
		useOwnHTTP2(t)
	}
	switch {
	case t.DialContext != nil:
		t.DialContext = withConnectTimeout(t.DialContext)
	case t.Dial == nil: //nolint:staticcheck // a DialContext would silently replace the user's Dial
		t.DialContext = withConnectTimeout(new(net.Dialer).DialContext)
	}
	return t
}

// useOwnHTTP2 gives t the HTTP/2 client of x/net. The one in Go 1.26 resends any
// request, without end, whose stream the server resets with PROTOCOL_ERROR.
func useOwnHTTP2(t *http.Transport) {
	if t.TLSClientConfig != nil {
		offered := t.TLSClientConfig.NextProtos
		defer func() { t.TLSClientConfig.NextProtos = offered }()
		t.TLSClientConfig.NextProtos = nil // the slice is shared with the transport that was cloned
	}
	_ = http2.ConfigureTransport(t) //nolint:staticcheck // deprecated in favour of the client that has the fault; it cannot fail on a new clone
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
