package nethttp

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"time"
)

// queueWait is how long [Close] waits for a connection where MaxConnsPerHost makes requests queue.
const queueWait = 10 * time.Millisecond

// Close closes up to most of the connections of t that could carry req now: an idle one of HTTP/1 at
// once, and one of HTTP/2 when its requests have ended. The dial functions of t must fail for a context that [OnlyCloses].
//
// net/http can only close the idle connections of all hosts at once. But it also closes the
// connection that it has given to a request with Close set, even if it cannot write that
// request. So t is given a request that no protocol can write, and not a byte is sent.
func Close(t *http.Transport, req *http.Request, most int) {
	ctx, stop := context.WithCancel(closing{context.WithoutCancel(req.Context())})
	defer stop()
	if t.MaxConnsPerHost > 0 {
		defer time.AfterFunc(queueWait, stop).Stop()
	}
	closed := 0
	bad := req.Clone(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
		if closed++; closed >= most {
			stop()
		}
	}}))
	bad.Method, bad.Body, bad.GetBody, bad.ContentLength, bad.Close = http.MethodGet, nil, nil, 0, true
	bad.URL.RawQuery = "\x00"         // which HTTP/1 refuses
	bad.Header.Set("Upgrade", "none") // which HTTP/2 refuses
	for before := -1; closed > before && ctx.Err() == nil; {
		before = closed
		_, _ = t.RoundTrip(bad) // it cannot succeed
	}
}

// closing is the context of the request that [Close] makes. It keeps the caller's values
// for the sake of a Proxy function, but hides the caller's trace.
type closing struct{ context.Context }

type closingKey struct{}

func (c closing) Value(key any) any {
	if key == (closingKey{}) {
		return true
	}
	value := c.Context.Value(key)
	if _, isTrace := value.(*httptrace.ClientTrace); isTrace {
		return nil
	}
	return value
}

// OnlyCloses reports whether a dial with ctx is for [Close], which has then run out of connections.
func OnlyCloses(ctx context.Context) bool { return ctx.Value(closingKey{}) != nil }

// Spurn is for a GotConn hook. It makes the first write to an HTTP/1 connection fail, and reports whether it
// could. As nothing has been sent, net/http then takes another connection, provided that it can rewind the body.
func Spurn(conn net.Conn) bool {
	if secure, ok := conn.(*tls.Conn); ok {
		if secure.ConnectionState().NegotiatedProtocol == "h2" {
			return false
		}
		conn = secure.NetConn()
	}
	_ = conn.SetWriteDeadline(time.Unix(1, 0)) // the Write below shows whether this has worked
	_, err := conn.Write(nil)
	return errors.Is(err, os.ErrDeadlineExceeded)
}
