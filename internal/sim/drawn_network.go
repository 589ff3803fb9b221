package sim

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"strconv"
	"strings"
	"syscall"

	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// network is the base transport of a drawn world. It behaves as net/http does,
// and leaves all that the host does to a server.
type network struct{ *playing }

// Endpoints returns the URLs of the host's replicas, if base is that of a drawn
// world that has any. A contender may call those in place of the host.
func Endpoints(base http.RoundTripper) (urls []string) {
	n, _ := base.(network)
	for i := 0; n.playing != nil && i < n.plan.replicas; i++ {
		urls = append(urls, api+":"+strconv.Itoa(i+1))
	}
	return urls
}

// serverFor gives a request for the host itself to any replica, as a load balancer
// without health checks would. So a contender that only retries also gets past a bad one.
func (n network) serverFor(req *http.Request, e *errand, attempt string) *server {
	if port, err := strconv.Atoi(req.URL.Port()); err == nil {
		return n.servers[port-1]
	}
	if len(n.servers) == 1 {
		return n.servers[0]
	}
	return n.servers[n.dice(e.id+" replica "+attempt).IntN(len(n.servers))]
}

var serverAddr = &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 80} // reserved for examples, and never dialed

func (n network) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	ctx := req.Context()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	e := ctx.Value(errandKey{}).(*errand)
	// Luck depends on the call and the attempt's number alone, so the first attempt
	// at a call is as lucky for one contender as for another.
	attempt := strconv.FormatInt(e.dialed.Add(1), 10)
	server := n.serverFor(req, e, attempt)
	fate := server.fate(e.route, n.now(), n.dice(e.id+" attempt "+attempt))
	n.mu.Lock()
	n.requests = append(n.requests, record{method: string(e.verb), url: e.path, start: n.now()})
	n.mu.Unlock()

	trace := httptrace.ContextClientTrace(ctx)
	if trace == nil {
		trace = new(httptrace.ClientTrace)
	}
	if err := connect(ctx, trace, fate); err != nil {
		return nil, err
	}
	if err := upload(req, trace); err != nil {
		return nil, err
	}
	if e.landed.Add(1) == 2 && e.verb == keylessPost {
		n.repeated.Add(1)
	}
	status := server.serve(ctx, e, fate)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if status == 0 {
		return nil, &net.OpError{Op: "read", Net: "tcp", Addr: serverAddr, Err: os.NewSyscallError("read", syscall.ECONNRESET)}
	}
	if trace.GotFirstResponseByte != nil {
		trace.GotFirstResponseByte()
	}
	return respond(req, status, e.streamed && status == http.StatusOK), nil
}

// connect gets a connection, or fails to. A client can tell that a request never
// left because GetConn was called and GotConn was not.
func connect(ctx context.Context, trace *httptrace.ClientTrace, f fate) error {
	if trace.GetConn != nil {
		trace.GetConn("api.test:80")
	}
	if trace.ConnectStart != nil {
		trace.ConnectStart("tcp", serverAddr.String())
	}
	var err error
	if f.symptom == refusesDial {
		if !stub.Sleep(ctx, f.takes) {
			return context.Cause(ctx)
		}
		err = &net.OpError{Op: "dial", Net: "tcp", Addr: serverAddr, Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	}
	if trace.ConnectDone != nil {
		trace.ConnectDone("tcp", serverAddr.String(), err)
	}
	if err == nil && trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{Conn: tracedConn{}})
	}
	return err
}

// tracedConn is the connection that a trace is shown. It carries no bytes.
type tracedConn struct{ net.Conn }

func (tracedConn) LocalAddr() net.Addr  { return &net.TCPAddr{} }
func (tracedConn) RemoteAddr() net.Addr { return serverAddr }
func (tracedConn) Close() error         { return nil }

func upload(req *http.Request, trace *httptrace.ClientTrace) (err error) {
	if trace.WroteHeaders != nil {
		trace.WroteHeaders()
	}
	if req.Body != nil {
		_, err = io.Copy(io.Discard, req.Body)
	}
	if trace.WroteRequest != nil {
		trace.WroteRequest(httptrace.WroteRequestInfo{Err: err})
	}
	return err
}

// export is a streamed answer: about 100 KB of JSON lines.
var export = strings.Repeat(payload+"\n", 4000)

// A download is a body that is still arriving, so it fails once its request is canceled.
type download struct {
	ctx  context.Context
	rest io.Reader
}

func (d download) Read(p []byte) (int, error) {
	if d.ctx.Err() != nil {
		return 0, context.Cause(d.ctx)
	}
	return d.rest.Read(p)
}

// respond forbids storing, so that no contender can answer from a cache.
func respond(req *http.Request, status int, streamed bool) *http.Response {
	content, length := io.Reader(strings.NewReader(payload)), int64(len(payload))
	if streamed {
		content, length = download{req.Context(), strings.NewReader(export)}, -1
	}
	return &http.Response{
		StatusCode: status, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Request: req,
		Header:        http.Header{"Cache-Control": {"no-store"}},
		ContentLength: length, Body: io.NopCloser(content),
	}
}
