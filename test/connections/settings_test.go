package connections_test

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/resilienthttp/resilienthttp/internal/testkit/memnet"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

type tenantKey struct{}

//nolint:staticcheck // Dial and DialTLS are deprecated, but net/http still obeys them
func TestEveryFieldOfTheTransportKeepsItsEffect(t *testing.T) {
	settings := map[string]setting{
		"Proxy": {memnet.HTTP1, func(tr *trial) {
			tr.from.Proxy = func(r *http.Request) (*url.URL, error) {
				tr.note("Proxy", r.Method, r.URL, r.Context().Value(tenantKey{}))
				return url.Parse("http://user:secret@proxy.test")
			}
		}, getAsTenant},
		"OnProxyConnectResponse": {memnet.Tunnel, func(tr *trial) {
			tr.from.OnProxyConnectResponse = func(ctx context.Context, proxy *url.URL, req *http.Request, resp *http.Response) error {
				tr.note("connected", ctx.Value(tenantKey{}), proxy, req.Host, resp.Status)
				return nil
			}
		}, getAsTenant},
		"ProxyConnectHeader": {memnet.Tunnel, func(tr *trial) { tr.from.ProxyConnectHeader = stub.Header("X-Key", "1") }, getAsTenant},
		"GetProxyConnectHeader": {memnet.Tunnel, func(tr *trial) {
			tr.from.GetProxyConnectHeader = func(ctx context.Context, proxy *url.URL, target string) (http.Header, error) {
				tr.note("header for", ctx.Value(tenantKey{}), proxy)
				return stub.Header("X-Target", target), nil
			}
		}, getAsTenant},
		"DialContext": {memnet.HTTP2, func(tr *trial) { tr.from.DialContext = tr.dialAndNote }, getAsTenant},
		"Dial":        {memnet.HTTP2, func(tr *trial) { tr.from.DialContext, tr.from.Dial = nil, withoutContext(tr.dialAndNote) }, nil},
		"DialTLSContext": {memnet.HTTP2, func(tr *trial) {
			tr.from.DialTLSContext, tr.from.DialTLS = tr.dialTLS, withoutContext(tr.Dial) // the newer one wins
		}, getAsTenant},
		"DialTLS":         {memnet.HTTP2, func(tr *trial) { tr.from.DialTLS = withoutContext(tr.dialTLS) }, nil},
		"TLSClientConfig": {memnet.HTTP2, func(tr *trial) { tr.from.TLSClientConfig.ServerName = "other.test" }, nil},
		"TLSHandshakeTimeout": {memnet.HTTP2, func(tr *trial) {
			tr.from.TLSHandshakeTimeout = time.Second
			tr.from.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
				defer tr.Silence()
				return tr.Dial(ctx, network, addr)
			}
		}, func(tr *trial) { tr.postOnce("/", "order") }},
		"DisableKeepAlives":   {memnet.HTTP1, func(tr *trial) { tr.from.DisableKeepAlives = true }, burst(2)},
		"DisableCompression":  {memnet.HTTP1, func(tr *trial) { tr.from.DisableCompression = true }, getAsTenant},
		"MaxIdleConnsPerHost": {memnet.HTTP1, func(tr *trial) { tr.from.MaxIdleConnsPerHost = idle + 10 }, burst(idle + 10)},
		"MaxIdleConns": {memnet.HTTP1, func(tr *trial) {
			tr.from.MaxIdleConns, tr.from.MaxIdleConnsPerHost = idle+5, idle+10
		}, burst(idle + 10)},
		"MaxIdleConnsPerHost, negative": {memnet.HTTP1, func(tr *trial) { tr.from.MaxIdleConnsPerHost = -1 }, burst(2)},
		"MaxConnsPerHost":               {memnet.HTTP1, func(tr *trial) { tr.from.MaxConnsPerHost = 2 }, burst(6)},
		"ExpectContinueTimeout": {memnet.HTTP1, func(tr *trial) { tr.from.ExpectContinueTimeout = time.Second }, func(tr *trial) {
			tr.get("/")
			tr.Silence()
			ctx, cancel := context.WithTimeout(tr.t.Context(), 2*time.Second)
			defer cancel()
			req := stub.Request(ctx, http.MethodPost, tr.url, "order", "Expect", "100-continue")
			req.Body, req.GetBody = &timedBody{ReadCloser: req.Body, tr: tr, since: time.Now()}, nil
			stub.Do(tr.rt, req)
		}},
		"TLSNextProto":      {memnet.HTTP2, func(tr *trial) { tr.from.TLSNextProto = nextProtos{} }, nil},
		"WriteBufferSize":   {memnet.HTTP1, func(tr *trial) { tr.spy(); tr.from.WriteBufferSize = 16 }, nil},
		"ReadBufferSize":    {memnet.HTTP1, func(tr *trial) { tr.spy(); tr.from.ReadBufferSize = 64 << 10 }, nil},
		"ForceAttemptHTTP2": {memnet.HTTPS1, func(tr *trial) { tr.from.ForceAttemptHTTP2 = true }, nil},
		"Protocols":         {memnet.HTTP2, speak((*http.Protocols).SetHTTP1), nil},
	}
	for _, p := range []memnet.Protocol{memnet.HTTP1, memnet.HTTP2} { // each has its own code for these
		suffix := map[bool]string{true: " on HTTP2"}[p.HTTP2]
		settings["IdleConnTimeout"+suffix] = setting{p, func(tr *trial) { tr.from.IdleConnTimeout = 5 * time.Minute }, func(tr *trial) {
			tr.get("/")
			for i := range 2 {
				time.Sleep(4 * time.Minute)
				tr.note(i, "open:", open(tr.Net))
			}
		}}
		settings["ResponseHeaderTimeout"+suffix] = setting{p, func(tr *trial) { tr.from.ResponseHeaderTimeout = time.Second / 2 },
			func(tr *trial) { tr.postOnce("/slow", "order") }}
		settings["MaxResponseHeaderBytes"+suffix] = setting{p, func(tr *trial) { tr.from.MaxResponseHeaderBytes = 1 << 10 },
			func(tr *trial) {
				tr.note(stub.Do(tr.rt, stub.Request(tr.t.Context(), http.MethodPost, tr.url+"/cookies", "order")).Status)
			}}
	}
	settings["DisableKeepAlives on HTTP2"] = setting{memnet.HTTP2, settings["DisableKeepAlives"].set, burst(1)}
	assertEveryField[http.Transport](t, settings, "HTTP2") // which has a test of its own
	if testing.Short() {                                   // these two open 5,000 connections
		delete(settings, "MaxIdleConns")
		delete(settings, "MaxIdleConnsPerHost")
	}
	compare(t, settings)
}

// getAsTenant sends a GET with a value in its context, and notes the first request that the server read.
func getAsTenant(tr *trial) {
	tr.do(stub.Request(context.WithValue(tr.t.Context(), tenantKey{}, "tenant"), http.MethodGet, tr.url, ""))
	head, _, _ := strings.Cut(string(tr.wire()), "\r\n\r\n")
	tr.note(head)
}

// burst makes n slow calls at once, and notes how many connections stay open.
func burst(n int) func(*trial) {
	return func(tr *trial) {
		began := time.Now()
		assertAnswered(tr.t, getTogether(tr.t, n, tr.rt, tr.url+"/slow")...)
		tr.note("took", time.Since(began), "open:", open(tr.Net))
	}
}
