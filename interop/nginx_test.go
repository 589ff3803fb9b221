package interop

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/program"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

const nginxConfig = `
daemon off;
pid nginx.pid;
error_log stderr crit;
events {}
http {
	access_log off;
	client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
	limit_req_zone $server_port zone=slow:64k rate=2r/s;
	limit_req_zone $server_port zone=fast:64k rate=50r/s;
	limit_req_status 429;
	upstream app { server %s; keepalive 16; }
	server {
		listen %s;
		ssl_certificate %[3]s;
		ssl_certificate_key %[3]s;
		proxy_http_version 1.1;
		proxy_set_header Connection "";
		proxy_next_upstream off;
		add_header Worker $pid always;
		location / { proxy_pass http://app; }
		location /hurried { proxy_pass http://app; proxy_read_timeout 1s; }
		location /slow { proxy_pass http://app; limit_req zone=slow burst=3 nodelay; add_header Retry-After 1 always; }
		location /fast { proxy_pass http://app; limit_req zone=fast burst=50 nodelay; }
	}
}`

// nginx is a real nginx in front of a server.
type nginx struct {
	*program.Process
	url     string
	backend *httptest.Server
	trusted *httptest.Server // lends its certificate
	start   func(directives string)
}

// behindNginx runs test over both protocols. The test starts nginx.
func behindNginx(t *testing.T, test func(t *testing.T, proxy func(http.HandlerFunc) *nginx)) {
	path := program.Find(t, "nginx", "nginx-light")
	t.Parallel()
	for _, p := range []struct{ name, scheme, listen string }{{"HTTP1", "http", ""}, {"HTTP2", "https", " ssl http2"}} {
		t.Run(p.name, func(t *testing.T) {
			test(t, func(h http.HandlerFunc) *nginx {
				addr := program.FreeAddr(t)
				n := &nginx{url: p.scheme + "://" + addr, backend: serve(t, h), trusted: serveHTTP2(t, nil)}
				config := writeFile(t, "nginx.conf",
					fmt.Appendf(nil, nginxConfig, n.backend.Listener.Addr(), addr+p.listen, certificateFile(t, n.trusted)))
				n.start = func(directives string) {
					n.Process = program.Start(t, addr, path, "-e", "stderr", "-p", filepath.Dir(config), "-c", config, "-g", directives)
				}
				return n
			})
		})
	}
}

const (
	withWorkers = "worker_processes 1;"
	oneProcess  = "master_process off;" // so that a kill leaves no worker serving
)

func certificateFile(t *testing.T, s *httptest.Server) string {
	key, err := x509.MarshalPKCS8PrivateKey(s.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	return writeFile(t, "server.pem", append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...))
}

func hello(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }

func TestNginx502IsCoveredByAStaleAnswerOrHandedOverWhole(t *testing.T) {
	behindNginx(t, func(t *testing.T, proxy func(http.HandlerFunc) *nginx) {
		n, events := proxy(hello), new(stub.Events)
		n.start(withWorkers)
		rt := newTransport(t, n.trusted, resilienthttp.WithObserver(events))
		require.Equal(t, "hello", stub.Get(t.Context(), rt, n.url+"/known").Content)
		n.backend.Close()

		known := stub.Get(t.Context(), rt, n.url+"/known")
		require.True(t, fallback.IsStale(known.Resp))
		assert.Equal(t, "hello", known.Content)
		assert.Contains(t, known.Resp.Header.Get("Cache-Status"), "fwd-status=502")

		unknown := stub.Get(t.Context(), rt, n.url+"/unknown")
		assert.Equal(t, http.StatusBadGateway, unknown.Status)
		assert.Regexp(t, `(?s)502 Bad Gateway.*</html>`, unknown.Content)
		assert.Len(t, events.Of(transport.KindRetry), 4)
	})
}

func TestNginx504IsRetriedOnlyWhenThatIsSafe(t *testing.T) {
	behindNginx(t, func(t *testing.T, proxy func(http.HandlerFunc) *nginx) {
		var book ledger
		n := proxy(func(w http.ResponseWriter, r *http.Request) {
			if book.note(r) == 1 {
				<-r.Context().Done()
			}
			hello(w, r)
		})
		n.start(withWorkers)
		rt := newTransport(t, n.trusted)

		assert.Equal(t, "hello", send(t, rt, http.MethodPost, n.url+"/hurried", "keyed", "Idempotency-Key", "k").Content)
		assert.Equal(t, 2, book.count("keyed"))
		assert.Equal(t, http.StatusGatewayTimeout, send(t, rt, http.MethodPut, n.url+"/hurried", "put").Status)
		assert.Equal(t, 1, book.count("put"))
	})
}

func TestNginx429IsWaitedOut(t *testing.T) {
	behindNginx(t, func(t *testing.T, proxy func(http.HandlerFunc) *nginx) {
		n, events := proxy(hello), new(stub.Events)
		n.start(withWorkers)
		rt := newTransport(t, n.trusted, resilienthttp.WithObserver(events))
		for _, got := range stub.Together(6, func(i int) stub.Result { return stub.Get(t.Context(), rt, n.url+"/slow?"+strconv.Itoa(i)) }) {
			assert.Equal(t, "hello", got.Content)
		}
		assert.Contains(t, events.Reasons(transport.KindRetry), transport.ReasonThrottled)
		assert.Empty(t, events.Of(transport.KindBreaker))
	})
}

func TestARateThatMatchesNginxProvokesNo429(t *testing.T) {
	behindNginx(t, func(t *testing.T, proxy func(http.HandlerFunc) *nginx) {
		n := proxy(hello)
		n.start(withWorkers)
		rt := newTransport(t, n.trusted, resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Limiter.Rate, p.Limiter.Burst = 50, 1 }))
		for _, got := range stub.Together(100, func(int) stub.Result { return send(t, rt, http.MethodPost, n.url+"/fast", "") }) {
			assert.Equal(t, http.StatusOK, got.Status)
		}
	})
}

func TestNginxReloadLosesNoIdempotentCall(t *testing.T) {
	behindNginx(t, func(t *testing.T, proxy func(http.HandlerFunc) *nginx) {
		var book ledger
		n := proxy(func(_ http.ResponseWriter, r *http.Request) { book.note(r) })
		n.start(withWorkers)
		rt := newTransport(t, n.trusted, idempotent)

		var calls atomic.Int64
		var workers sync.Map
		var generations atomic.Int32
		stop := keepCalling(t, 16, func() {
			id := calls.Add(1)
			for _, got := range []stub.Result{
				stub.Get(t.Context(), rt, fmt.Sprint(n.url, "/", id)),
				send(t, rt, http.MethodPut, n.url, "put"),
				send(t, rt, http.MethodPost, n.url, "keyed", "Idempotency-Key", order(id)),
			} {
				if assert.NoError(t, got.Err) && assert.Equal(t, http.StatusOK, got.Status) {
					if _, seen := workers.LoadOrStore(got.Resp.Header.Get("Worker"), true); !seen {
						generations.Add(1)
					}
				}
			}
			book.postOnce(t, rt, n.url, id)
		})
		for generation := range int32(6) {
			eventually(t, "a new worker answers", func() bool { return generations.Load() > generation })
			n.Signal(syscall.SIGHUP)
		}
		stop()
		book.checkNoneDoubled(t, calls.Load())
	})
}

func TestNginxKilledUnderLoadDoublesNoWriteAndIsFoundAgain(t *testing.T) {
	behindNginx(t, func(t *testing.T, proxy func(http.HandlerFunc) *nginx) {
		var book ledger
		n := proxy(func(w http.ResponseWriter, r *http.Request) {
			book.note(r)
			w.WriteHeader(http.StatusOK) // no body, which a kill could cut
		})
		n.start(oneProcess)
		rt := newTransport(t, n.trusted)
		require.NoError(t, stub.Get(t.Context(), rt, n.url+"/catalog").Err)

		var calls, fresh atomic.Int64
		stop := keepCalling(t, 16, func() {
			got := stub.Get(t.Context(), rt, n.url+"/catalog")
			if assert.NotNil(t, got.Resp, "a reader is always answered: %v", got.Err) && !fallback.IsStale(got.Resp) {
				fresh.Add(1)
			}
			book.postOnce(t, rt, n.url+"/orders", calls.Add(1))
		})
		eventually(t, "the load is up", func() bool { return fresh.Load() > 200 })
		n.Kill()
		eventually(t, "the breaker opens", func() bool { return rt.Hosts()[0].Breaker != transport.BreakerClosed })
		before := fresh.Load()
		n.start(oneProcess)
		eventually(t, "fresh answers are back", func() bool { return fresh.Load() > before+200 })
		stop()

		book.checkNoneDoubled(t, calls.Load())
		assert.Equal(t, transport.BreakerClosed, rt.Hosts()[0].Breaker)
		assert.Zero(t, rt.Hosts()[0].InFlight)
	})
}
