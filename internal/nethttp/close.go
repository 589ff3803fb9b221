package nethttp

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"runtime"
	"time"
)

const (
	// queueWait is how long [Close] waits for an idle connection where MaxConnsPerHost makes requests queue.
	queueWait = 10 * time.Millisecond
	// stuckWait is how long it waits otherwise, as for an HTTP/2 connection that is full or cannot be written to.
	stuckWait = 100 * time.Millisecond
)

// longAgo is a deadline that has passed. It is read and never written.
var longAgo = time.Unix(1, 0)

// Close closes up to most of the connections of t that could carry req now: an idle one of HTTP/1 at
// once, and one of HTTP/2 when its requests have ended. Under MaxConnsPerHost a busy one of HTTP/2 is kept, since
// net/http would dial another beside it. The dial functions of t must fail for a context that [OnlyCloses].
//
// net/http can only close the idle connections of all hosts at once. But it also closes the
// connection that it has given to a request with "Connection: close", even if it cannot write that
// request. So t is given a request that no protocol can write, and not a byte is sent.
func Close(t *http.Transport, req *http.Request, most int) {
	ctx, stop := context.WithCancel(closing{context.WithoutCancel(req.Context())})
	defer stop()
	limited, wait := t.MaxConnsPerHost > 0, stuckWait
	if limited {
		wait = queueWait
	}
	timer := time.AfterFunc(wait, stop)
	defer timer.Stop()
	for closed := 0; closed < most && ctx.Err() == nil; {
		var found net.Conn
		bad, busy := unwritable(req), false
		trace := &httptrace.ClientTrace{
			GotConn: func(info httptrace.GotConnInfo) {
				if found, busy = info.Conn, limited && !info.WasIdle; !busy {
					bad.Header.Set("Connection", "close")
					closed++
				}
			},
			WroteRequest: func(httptrace.WroteRequestInfo) { // HTTP/2 does not get this far
				timer.Reset(stuckWait)
				leaveToReader(found)
			},
		}
		_, _ = t.RoundTrip(bad.WithContext(httptrace.WithClientTrace(ctx, trace)))
		switch {
		case found == nil:
			return
		case busy:
			time.Sleep(queueWait / 4) // the stream that has just failed takes a moment to end
		default:
			timer.Reset(wait)
		}
	}
}

// CloseHTTP2 closes the HTTP/2 connection of t that would carry req, when its requests have ended. Unlike [Close],
// it does so under MaxConnsPerHost too, so the caller must see to that limit.
func CloseHTTP2(t *http.Transport, req *http.Request) {
	ctx, stop := context.WithTimeout(closing{context.WithoutCancel(req.Context())}, stuckWait)
	defer stop()
	bad := unwritable(req).WithContext(ctx)
	bad.Close = true
	_, _ = t.RoundTrip(bad) //nolint:bodyclose // it cannot be written, so it has no response
}

// leaveToReader runs on the goroutine that writes to an HTTP/1 connection, after a write has failed. It has
// the goroutine that reads close the connection instead, unless conn does not obey deadlines.
//
// net/http counts a connection as idle just before the reader hands over a response with no body. If the writer
// closed the connection then, another call would lose that response. So the reader's next Read is made
// to fail, and the writer ends without reporting its error, which net/http offers no other way to hold back.
func leaveToReader(conn net.Conn) {
	if Spurn(conn) && conn.SetReadDeadline(longAgo) == nil {
		runtime.Goexit()
	}
}

// unwritable returns a request that is routed as req is, and that no protocol can write.
func unwritable(req *http.Request) *http.Request {
	bad := &http.Request{Method: http.MethodGet, URL: new(*req.URL), Host: req.Host, Header: http.Header{}}
	maps.Copy(bad.Header, req.Header)
	bad.Header.Del("Connection")
	bad.Body = io.NopCloser(http.NoBody) // which cannot be rewound, so net/http tries no second connection
	bad.URL.RawQuery = "\x00"            // which HTTP/1 refuses
	bad.Header.Set("Upgrade", "none")    // which HTTP/2 refuses
	return bad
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
	secure, ok := conn.(*tls.Conn)
	if ok && secure.ConnectionState().NegotiatedProtocol == "h2" {
		return false
	}
	for ; ok; secure, ok = conn.(*tls.Conn) { // a tunnel through a proxy may be TLS in TLS
		conn = secure.NetConn()
	}
	_ = conn.SetWriteDeadline(longAgo) // the Write below shows whether this has worked
	if _, err := conn.Write(nil); !errors.Is(err, os.ErrDeadlineExceeded) {
		_ = conn.SetWriteDeadline(time.Time{}) // it is to be used after all
		return false
	}
	return true
}
