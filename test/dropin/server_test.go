package dropin_test

import (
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

	h2 "golang.org/x/net/http2"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

type protocol string

const (
	http1 protocol = "HTTP1"
	http2 protocol = "HTTP2" // over TLS
	h2c   protocol = "h2c"   // HTTP/2 without TLS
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
	if p == http2 {
		s.plain.TLSClientConfig.CurvePreferences = []tls.CurveID{tls.CurveP256} // the quickest under the race detector
	}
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

// move is what a raw HTTP/2 server does with one stream. A handler cannot do these.
type move int

const (
	protocolError move = iota // resets the stream with that code
	refusedStream
	goAway        // shuts the connection down gracefully, before this stream
	hintThenError // sends 103, and then does as protocolError
	answerOK
	oneAtATime // allows one stream at a time from now on, and answers 200
)

// serveResets starts an HTTP/2 server that makes the move on the first n streams.
func serveResets(t *testing.T, m move, n int) *server {
	return serveMoves(t, http2, slices.Repeat([]move{m}, n)...)
}

// serveMoves starts a server that makes one move for each stream, and then answers 200.
func serveMoves(t *testing.T, p protocol, moves ...move) *server {
	var s *server
	speak := func(conn net.Conn) {
		_, _ = io.CopyN(io.Discard, conn, int64(len(h2.ClientPreface)))
		f := h2.NewFramer(conn, conn)
		_, _ = f.WriteSettings(), f.WriteSettingsAck()
		for {
			frame, err := f.ReadFrame()
			if err != nil {
				return
			}
			if frame.Header().Type == h2.FrameHeaders {
				play(f, frame.Header().StreamID, moves[min(s.arrive()-1, len(moves)):])
			}
		}
	}
	if p == h2c {
		t.Cleanup(func() { time.Sleep(time.Hour) }) // for the links to drain
		s = &server{network: newNetwork(), url: "http://api.test"}
		s.plain = &http.Transport{DialContext: s.dial, Protocols: new(http.Protocols)}
		s.plain.Protocols.SetUnencryptedHTTP2(true)
		t.Cleanup(func() { _ = s.Close() })
		go func() {
			for conn, err := s.Accept(); err == nil; conn, err = s.Accept() {
				go speak(conn)
			}
		}()
		return s
	}
	s = serveWith(t, http2, func(srv *http.Server) {
		srv.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){
			"h2": func(_ *http.Server, conn *tls.Conn, _ http.Handler) { speak(conn) },
		}
	})
	return s
}

// play makes the first of moves on a stream, or answers 200 if there is none.
func play(f *h2.Framer, stream uint32, moves []move) {
	answer := func(status string) {
		field := append([]byte{0x08, 3}, status...) // :status, as a literal
		_ = f.WriteHeaders(h2.HeadersFrameParam{StreamID: stream, BlockFragment: field, EndHeaders: true, EndStream: status == "200"})
	}
	switch {
	case len(moves) == 0, moves[0] == answerOK:
		answer("200")
	case moves[0] == oneAtATime:
		_ = f.WriteSettings(h2.Setting{ID: h2.SettingMaxConcurrentStreams, Val: 1})
		answer("200")
	case moves[0] == refusedStream:
		_ = f.WriteRSTStream(stream, h2.ErrCodeRefusedStream)
	case moves[0] == goAway:
		_ = f.WriteGoAway(max(stream, 2)-2, h2.ErrCodeNo, nil)
	case moves[0] == hintThenError:
		answer("103")
		fallthrough
	default:
		_ = f.WriteRSTStream(stream, h2.ErrCodeProtocol)
	}
}

// arrive counts a request that no handler sees, and returns its number.
func (s *server) arrive() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen = append(s.seen, new(delivery))
	return len(s.seen)
}
