package dropin_test

import (
	"crypto/x509"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/metrics"
	"github.com/resilienthttp/resilienthttp/retry"
)

func TestDefaultTransportMayBeReplacedLater(t *testing.T) {
	bubble(t, "a mock gets the requests until it is removed", func(t *testing.T) {
		s := serve(t, http1, reply(200, "real"))
		replaceDefaultTransport(t, s.plain)
		rt := resilienthttp.New(nil)
		http.DefaultTransport = stub.Reply(200, "mocked")
		assertAnswer(t, get(t, rt, s.url), 200, "mocked")
		http.DefaultTransport = s.plain
		assertAnswer(t, get(t, rt, s.url), 200, "real")
	})
	bubble(t, "a wrapper around us makes no circle, and multiplies nothing", func(t *testing.T) {
		s, wrapped := serve(t, http1, reply(503, "down")), 0
		replaceDefaultTransport(t, s.plain)
		rt := resilienthttp.New(nil)
		http.DefaultTransport = stub.Func(func(req *http.Request) (*http.Response, error) {
			wrapped++
			return rt.RoundTrip(req)
		})
		assertAnswer(t, get(t, rt, s.url), 503, "down")
		assert.Equal(t, 3, s.count())
		s.play(reply(200, "ok"))
		assertAnswer(t, get(t, http.DefaultTransport, s.url), 200, "ok")
		assert.Equal(t, 2, wrapped)
	})
	bubble(t, "a replacement may add credentials, so its answers are not shared", func(t *testing.T) {
		replaceDefaultTransport(t, serve(t, http1).plain)
		rt := resilienthttp.New(nil)
		http.DefaultTransport = stub.NewHost(stub.Reply(200, "ann's", "Cache-Control", "max-age=60"), stub.Reply(503, "down"))
		assertAnswer(t, get(t, rt, stub.URL), 200, "ann's")
		time.Sleep(time.Second)
		assertAnswer(t, get(t, rt, stub.URL), 503, "down")
	})
}

func TestDefaultTransportMayBeSetUpUntilTheFirstCall(t *testing.T) {
	bubble(t, "with TLS roots", func(t *testing.T) {
		s := serve(t, http2, reply(200, "trusted"))
		roots := s.plain.TLSClientConfig.RootCAs
		s.plain.TLSClientConfig.RootCAs = x509.NewCertPool()
		replaceDefaultTransport(t, s.plain)
		rt := resilienthttp.New(nil, resilienthttp.WithHost(s.url, spread), resilienthttp.WithObserver(metrics.New()))
		s.plain.TLSClientConfig.RootCAs = roots
		assertAnswer(t, get(t, rt, s.url), 200, "trusted")
	})
	bubble(t, "with a proxy that may go by the caller, whose answers are then not shared", func(t *testing.T) {
		s := serve(t, http1, reply(200, "ann's", "Cache-Control", "max-age=60"))
		replaceDefaultTransport(t, s.plain)
		rt, asked := resilienthttp.New(nil), false
		s.plain.Proxy = func(*http.Request) (*url.URL, error) { asked = true; return nil, nil }
		assertAnswer(t, get(t, rt, s.url), 200, "ann's")
		assert.True(t, asked)
		s.play(reply(503, "down"))
		assertAnswer(t, get(t, rt, s.url), 503, "down")
	})
}

// valued is a wrapper that == would panic on.
type valued struct{ stub.Func }

func TestWhatReplacesAWrapperAroundUsIsUsed(t *testing.T) {
	for name, wrap := range map[string]wrapper{
		"a function": func(next http.RoundTripper) http.RoundTripper { return stub.Func(next.RoundTrip) },
		"a struct":   func(next http.RoundTripper) http.RoundTripper { return valued{next.RoundTrip} },
		"a pointer":  func(next http.RoundTripper) http.RoundTripper { return &valued{next.RoundTrip} },
	} {
		bubble(t, name, func(t *testing.T) {
			s, wrapped := serve(t, http1, reply(200, "real")), 0
			replaceDefaultTransport(t, s.plain)
			rt := retry.New(nil)
			http.DefaultTransport = wrap(stub.Func(func(req *http.Request) (*http.Response, error) {
				wrapped++
				require.Less(t, wrapped, 10, "a circle")
				return rt.RoundTrip(req)
			}))
			assertAnswer(t, get(t, rt, s.url), 200, "real")
			assertAnswer(t, get(t, rt, s.url), 200, "real")
			assert.Equal(t, 1, wrapped)
			http.DefaultTransport = wrap(stub.Reply(200, "mocked"))
			assertAnswer(t, get(t, rt, s.url), 200, "mocked")
		})
	}
}

func TestReplacementOfDefaultTransport(t *testing.T) {
	for name, replacement := range map[string]func(rt, plain http.RoundTripper) http.RoundTripper{
		"the client itself":          func(rt, _ http.RoundTripper) http.RoundTripper { return rt },
		"ours over the original one": func(_, plain http.RoundTripper) http.RoundTripper { return retry.New(plain) },
	} {
		bubble(t, "by "+name+" changes nothing", func(t *testing.T) {
			s := serve(t, http1, reply(200, "old", "Cache-Control", "max-age=60"), reply(503, "down"))
			replaceDefaultTransport(t, s.plain)
			rt := resilienthttp.New(nil)
			http.DefaultTransport = replacement(rt, s.plain)
			get(t, rt, s.url)
			assertStale(t, get(t, rt, s.url), "old")
		})
	}
	bubble(t, "by a wrapper around another client keeps that client's policy", func(t *testing.T) {
		replaceDefaultTransport(t, serve(t, http1).plain)
		rt, other := tuned(nil, allOff), resilienthttp.New(stub.NewHost(stub.Status(503), stub.Reply(200, "retried")))
		http.DefaultTransport = stub.Func(other.RoundTrip)
		assertAnswer(t, get(t, rt, stub.URL), 200, "retried")
	})
	bubble(t, "by a mock passes on its errors, and the request that it names", func(t *testing.T) {
		replaceDefaultTransport(t, serve(t, http1).plain)
		rt, req := resilienthttp.New(nil), stub.Request(t.Context(), http.MethodGet, stub.URL, "")
		naming := func(name func(*http.Request) *http.Request) stub.Func {
			return func(r *http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: http.StatusOK, Request: name(r)}, nil
			}
		}
		http.DefaultTransport = naming(func(r *http.Request) *http.Request { return r })
		assert.Same(t, req, stub.Do(rt, req).Resp.Request)
		http.DefaultTransport = naming(func(r *http.Request) *http.Request {
			return stub.Request(r.Context(), r.Method, "https://moved.test", "")
		})
		assert.Equal(t, "moved.test", stub.Do(rt, req).Resp.Request.URL.Host)
		http.DefaultTransport = stub.Fail(assert.AnError)
		assert.ErrorIs(t, stub.Do(rt, req).Err, assert.AnError)
	})
}
