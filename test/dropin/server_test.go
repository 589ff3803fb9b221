package dropin_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

type protocol string

const (
	http1 protocol = "HTTP1"
	http2 protocol = "HTTP2" // over TLS
)

var protocols = []protocol{http1, http2}

// onEachProtocol runs test in virtual time, once for each protocol.
func onEachProtocol(t *testing.T, test func(*testing.T, protocol)) {
	for _, p := range protocols {
		bubble(t, string(p), func(t *testing.T) { test(t, p) })
	}
}

// server is a net/http server that plays a script, one handler for each
// request, and repeats the last one.
type server struct {
	*network // nil on loopback
	url      string
	plain    *http.Transport

	mu     sync.Mutex
	script []http.HandlerFunc
	seen   []*delivery
}

// delivery is a request that a server received, with the part of its body that was kept.
type delivery struct {
	header  http.Header
	content string
}

// serve starts a server in memory, for use in a bubble.
func serve(t *testing.T, p protocol, script ...http.HandlerFunc) *server {
	return serveWith(t, p, func(*http.Server) {}, script...)
}

func serveWith(t *testing.T, p protocol, edit func(*http.Server), script ...http.HandlerFunc) *server {
	t.Cleanup(func() { time.Sleep(time.Hour) }) // for the links to drain
	s := &server{network: newNetwork(), script: script}
	ts := &httptest.Server{Listener: s.network, Config: &http.Server{Handler: s}}
	edit(ts.Config)
	s.start(t, p, ts)
	s.plain.DialContext = s.dial
	return s
}

// serveOnLoopback starts a server on a real socket, for use in real time.
func serveOnLoopback(t *testing.T, p protocol, script ...http.HandlerFunc) *server {
	s := &server{script: script}
	s.start(t, p, httptest.NewUnstartedServer(s))
	return s
}

func (s *server) start(t *testing.T, p protocol, ts *httptest.Server) {
	ts.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	ts.Config.BaseContext = func(net.Listener) context.Context { return t.Context() }
	if ts.EnableHTTP2 = p == http2; ts.EnableHTTP2 {
		ts.StartTLS()
	} else {
		ts.Start()
	}
	t.Cleanup(ts.Close)
	s.url, s.plain = ts.URL, ts.Client().Transport.(*http.Transport)
}

// base returns what a nil next stands for, set up to reach s.
func (s *server) base() http.RoundTripper { return transport.NewBase(s.plain, 1024) }

// ours returns the full stack over s.base.
func (s *server) ours(opts ...resilienthttp.Option) *resilienthttp.Transport {
	return resilienthttp.New(s.base(), opts...)
}

func (s *server) play(script ...http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.script = script
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	d := &delivery{header: r.Header.Clone()}
	s.mu.Lock()
	step := s.script[0]
	if len(s.script) > 1 {
		s.script = s.script[1:]
	}
	s.seen = append(s.seen, d)
	s.mu.Unlock()

	keep := func(content string) {
		s.mu.Lock()
		defer s.mu.Unlock()
		d.content = content
	}
	step(w, r.WithContext(context.WithValue(r.Context(), keepKey{}, keep)))
}

type keepKey struct{}

// store reads the body of r, and keeps it with its delivery.
func store(r *http.Request) {
	if content, _ := io.ReadAll(r.Body); len(content) > 0 {
		r.Context().Value(keepKey{}).(func(string))(string(content))
	}
}

func (s *server) deliveries() (all []delivery) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range s.seen {
		all = append(all, *d)
	}
	return all
}

func (s *server) count() int { return len(s.deliveries()) }

// reply stores the request and answers it. The header is given as pairs of name and value.
func reply(status int, content string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		store(r)
		for pair := range slices.Chunk(header, 2) {
			w.Header().Add(pair[0], pair[1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, content)
	}
}

// after stores the request, and does as then once d has passed.
func after(d time.Duration, then http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		store(r)
		if stub.Sleep(r.Context(), d) {
			then(w, r)
		}
	}
}

// flushed does each step in turn, and sends at once what it wrote.
func flushed(steps ...http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for _, step := range steps {
			step(w, r)
			w.(http.Flusher).Flush()
		}
	}
}

// write adds content to the response.
func write(content string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, content) }
}

// hang stores the request and sends nothing more.
func hang(_ http.ResponseWriter, r *http.Request) {
	store(r)
	<-r.Context().Done()
	panic(http.ErrAbortHandler)
}

// drop stores the request, and closes its connection or resets its stream.
func drop(_ http.ResponseWriter, r *http.Request) {
	store(r)
	panic(http.ErrAbortHandler)
}

// The HTTP/2 error codes with which a stream is reset.
const (
	protocolError = 1
	refusedStream = 7
)

// serveResets starts an HTTP/2 server that resets the first n streams with
// code, and answers 200 to the rest. A handler cannot choose the code.
func serveResets(t *testing.T, code byte, n int) *server {
	const headers, reset, settings, ack, endAll, status200 = 1, 3, 4, 1, 5, 0x88
	var s *server
	speak := func(conn io.ReadWriter) {
		send := func(kind, flags byte, stream []byte, payload ...byte) {
			_, _ = conn.Write(slices.Concat([]byte{0, 0, byte(len(payload)), kind, flags}, stream, payload))
		}
		_, _ = io.CopyN(io.Discard, conn, int64(len("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")))
		send(settings, 0, make([]byte, 4))
		send(settings, ack, make([]byte, 4))
		for frame := make([]byte, 9); ; {
			if _, err := io.ReadFull(conn, frame); err != nil {
				return
			}
			_, _ = io.CopyN(io.Discard, conn, int64(frame[1])<<8|int64(frame[2]))
			if stream := bytes.Clone(frame[5:]); frame[3] == headers && s.arrive() <= n {
				send(reset, 0, stream, 0, 0, 0, code)
			} else if frame[3] == headers {
				send(headers, endAll, stream, status200)
			}
		}
	}
	s = serveWith(t, http2, func(srv *http.Server) {
		srv.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){
			"h2": func(_ *http.Server, conn *tls.Conn, _ http.Handler) { speak(conn) },
		}
	})
	return s
}

// arrive counts a request that no handler sees, and returns its number.
func (s *server) arrive() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen = append(s.seen, new(delivery))
	return len(s.seen)
}
