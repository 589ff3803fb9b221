package dropin_test

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptrace"
	"net/http/httputil"
	"net/textproto"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/retry"
)

func TestWebSocketThroughAReverseProxyOutlivesEveryTimeout(t *testing.T) {
	for name, edit := range map[string]func(*policy){"by default": nil, "with every feature on": allOn} {
		bubble(t, name, func(t *testing.T) {
			backend := serve(t, http1, func(w http.ResponseWriter, _ *http.Request) {
				conn, buffered, err := http.NewResponseController(w).Hijack()
				if assert.NoError(t, err) {
					defer func() { _ = conn.Close() }()
					_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
					_, _ = io.Copy(conn, buffered.Reader)
				}
			})
			target, err := url.Parse(backend.url)
			require.NoError(t, err)
			proxy, rt := httputil.NewSingleHostReverseProxy(target), tuned(backend.base(), edit)
			proxy.Transport = rt
			front := serve(t, http1, proxy.ServeHTTP)

			resp, err := tuned(front.base(), edit).RoundTrip(stub.Request(t.Context(), http.MethodGet, front.url, "", "Connection", "Upgrade", "Upgrade", "websocket"))
			require.NoError(t, err)
			defer resp.Body.Close()
			require.Equal(t, http.StatusSwitchingProtocols, resp.StatusCode)
			require.Implements(t, (*io.Writer)(nil), resp.Body)
			assertEchoes(t, resp.Body.(io.Writer), resp.Body, 0, time.Minute, time.Hour)
			assert.Zero(t, stateOf(t, rt).InFlight)
		})
	}
}

func TestCloseIdleConnectionsReachesTheBase(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		for _, kind := range []string{"text/plain", "application/grpc"} {
			s := serve(t, p, reply(200, "ok"))
			client := &http.Client{Transport: s.ours()}
			dialsAfterACall := func() int32 {
				assertAnswer(t, call(t, throughClient(client), http.MethodPost, s.url, "post", "Content-Type", kind), 200, "ok")
				synctest.Wait()
				return s.dialled.Load()
			}
			assert.EqualValues(t, 1, dialsAfterACall())
			assert.EqualValues(t, 1, dialsAfterACall())
			client.CloseIdleConnections()
			assert.EqualValues(t, 2, dialsAfterACall())
		}
	})
}

// view is all that a caller can see of an exchange.
func view(got stub.Result) string {
	if got.Resp == nil {
		return fmt.Sprint("error: ", got.Err)
	}
	r := got.Resp
	r.Header.Del("Date")
	return fmt.Sprintln(r.Status, r.Proto, r.Header, r.ContentLength, r.TransferEncoding, r.Uncompressed, r.Close,
		r.TLS != nil, got.Content, got.Err, r.Trailer, r.Request.Method, r.Request.URL)
}

func TestCallerSeesWhatAPlainClientSees(t *testing.T) {
	zipped := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		z := gzip.NewWriter(w)
		_, _ = io.WriteString(z, "unzipped")
		_ = z.Close()
	}
	echo := func(w http.ResponseWriter, r *http.Request) {
		content, _ := io.ReadAll(r.Body)
		_, _ = fmt.Fprint(w, r.Method, " ", r.Header.Get("Cookie"), " ", string(content))
	}
	type script = []http.HandlerFunc
	for name, row := range map[string]struct {
		method, content string
		script          script
		shows           string
	}{
		"a 302 with a cookie":  {"POST", "form", script{reply(302, "", "Location", "/next", "Set-Cookie", "id=1"), echo}, "GET id=1"},
		"a 307 with a body":    {"POST", "form", script{reply(307, "", "Location", "/next"), echo}, "POST  form"},
		"a redirect loop":      {"GET", "", script{reply(302, "", "Location", "/")}, "10 redirects"},
		"declared trailers":    {"GET", "", script{flushed(reply(200, "ok", "Trailer", "X-Sum"), reply(200, "", "X-Sum", "42"))}, "X-Sum:[42]"},
		"undeclared trailers":  {"GET", "", script{flushed(reply(200, "ok", http.TrailerPrefix+"X-Sum", "42"))}, "X-Sum:[42]"},
		"trailers and no body": {"POST", "", script{flushed(reply(200, "", http.TrailerPrefix+"X-Sum", "42"))}, "X-Sum:[42]"},
		"transparent gzip":     {"GET", "", script{zipped}, "unzipped"},
		"a HEAD with a length": {"HEAD", "", script{reply(200, "", "Content-Length", "1234")}, "1234"},
		"a 304":                {"GET", "", script{reply(304, "", "ETag", `"v1"`)}, "304"},
		"a GET with a body":    {"GET", "query", script{echo}, "GET  query"},
		"an unknown method":    {"PROPFIND", "xml", script{echo}, "PROPFIND  xml"},
		"a body cut short":     {"GET", "", script{flushed(reply(200, "half", "Content-Length", "8"))}, "unexpected EOF"},
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				s := serve(t, p)
				see := func(rt http.RoundTripper) string {
					s.play(row.script...)
					jar, _ := cookiejar.New(nil)
					return view(call(t, throughClient(&http.Client{Transport: rt, Jar: jar}), row.method, s.url, row.content))
				}
				want := see(s.plain)
				require.Contains(t, want, row.shows)
				assert.Equal(t, want, see(s.ours()))
			})
		})
	}
}

func TestTraceHooksFireAsWithAPlainClient(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		for _, method := range []string{http.MethodGet, http.MethodPost} { // we trace a POST ourselves
			s := serve(t, p, after(time.Second, func(w http.ResponseWriter, r *http.Request) {
				w.WriteHeader(http.StatusEarlyHints)
				reply(200, "ok")(w, r)
			}))
			hooks := func(rt http.RoundTripper) []string {
				var mu sync.Mutex
				var fired []string
				note := func(hook string) {
					mu.Lock()
					defer mu.Unlock()
					fired = append(fired, hook)
				}
				ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
					GetConn:              func(string) { note("GetConn") },
					GotConn:              func(httptrace.GotConnInfo) { note("GotConn") },
					TLSHandshakeStart:    func() { note("TLSHandshakeStart") },
					WroteRequest:         func(httptrace.WroteRequestInfo) { note("WroteRequest") },
					GotFirstResponseByte: func() { note("GotFirstResponseByte") },
					Got1xxResponse:       func(int, textproto.MIMEHeader) error { note("Got1xxResponse"); return nil },
				})
				assertAnswer(t, stub.Do(rt, stub.Request(ctx, method, s.url, "content")), 200, "ok")
				mu.Lock()
				defer mu.Unlock()
				return slices.Clone(fired)
			}
			want := hooks(s.plain)
			require.Contains(t, want, "Got1xxResponse")
			assert.Equal(t, want, hooks(s.ours()), method)
		}
	})
}

func TestRequestOfAResponseCanBeSentAgain(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p)
		for name, wrap := range subjects() {
			s.play(reply(200, "first"), reply(200, "second"))
			client := throughClient(&http.Client{Transport: wrap(s.plain)})
			first := get(t, client, s.url)
			time.Sleep(time.Hour)
			assert.Equal(t, "second", stub.Do(client, first.Resp.Request).Content, name)
		}
	})
}

// replaceDefaultTransport rules out t.Parallel anywhere in this package.
func replaceDefaultTransport(t *testing.T, rt http.RoundTripper) {
	before := http.DefaultTransport
	t.Cleanup(func() { http.DefaultTransport = before })
	http.DefaultTransport = rt
}

func TestStacksNeverNestThroughDefaultTransport(t *testing.T) {
	for name, install := range map[string]func() http.RoundTripper{
		"the full stack": func() http.RoundTripper { return resilienthttp.New(nil) },
		"a decorator":    func() http.RoundTripper { return retry.New(nil) },
		"one around another": func() http.RoundTripper {
			return resilienthttp.New(retry.New(http.DefaultTransport))
		},
	} {
		bubble(t, name, func(t *testing.T) {
			s := serve(t, http1, reply(503, "down"))
			replaceDefaultTransport(t, s.plain)
			http.DefaultTransport = install()
			http.DefaultTransport = install()
			assertAnswer(t, get(t, throughClient(resilienthttp.NewClient()), s.url), 503, "down")
			assert.Equal(t, 3, s.count())
		})
	}
	bubble(t, "and a mock is used as it is", func(t *testing.T) {
		replaceDefaultTransport(t, stub.Reply(200, "mocked"))
		assertAnswer(t, get(t, throughClient(resilienthttp.NewClient()), stub.URL), 200, "mocked")
	})
}

func TestSloppyStubIsAcceptedAsByAPlainClient(t *testing.T) {
	content := func() io.ReadCloser { return io.NopCloser(strings.NewReader("content")) }
	for name, answer := range map[string]*http.Response{
		"only a status":            {StatusCode: http.StatusOK},
		"only a failing status":    {StatusCode: http.StatusServiceUnavailable},
		"not even a status":        {Body: content()},
		"a body with no length":    {StatusCode: http.StatusOK, Body: content()},
		"a length that is wrong":   {StatusCode: http.StatusOK, Body: content(), ContentLength: 2},
		"a 204 with a body":        {StatusCode: http.StatusNoContent, Body: content()},
		"a request with no URL":    {StatusCode: http.StatusOK, Request: new(http.Request)},
		"a length but no body":     {StatusCode: http.StatusOK, ContentLength: 7},
		"no response and no error": nil,
	} {
		t.Run(name, func(t *testing.T) {
			conforms(t, func(t *testing.T, wrap wrapper) {
				next := stub.Func(func(*http.Request) (*http.Response, error) {
					if answer == nil {
						return nil, nil
					}
					resp := *answer
					if resp.Body != nil {
						resp.Body = content()
					}
					return &resp, nil
				})
				want := call(t, throughClient(&http.Client{Transport: next}), http.MethodPut, stub.URL, "")
				got := call(t, throughClient(&http.Client{Transport: wrap(next)}), http.MethodPut, stub.URL, "")
				assert.Equal(t, []any{want.Status, want.Content, want.Err == nil}, []any{got.Status, got.Content, got.Err == nil})
				assert.NotPanics(t, func() { get(t, wrap(next), stub.URL) })
			})
		})
	}
}

func TestStubMayReturnOneResponseToManyCallers(t *testing.T) {
	conforms(t, func(t *testing.T, wrap wrapper) {
		canned := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}}
		rt := wrap(stub.Func(func(*http.Request) (*http.Response, error) {
			canned.Body = io.NopCloser(strings.NewReader("canned"))
			return canned, nil
		}))
		for range 10 {
			assertAnswer(t, get(t, rt, stub.URL), 200, "canned")
		}
	})
}

func TestUnusualRequestIsAccepted(t *testing.T) {
	conforms(t, func(t *testing.T, wrap wrapper) {
		s := serve(t, http1, reply(200, "ok"))
		s.plain.RegisterProtocol("file", http.NewFileTransportFS(fstest.MapFS{"note": {Data: []byte("ok")}}))
		rt := wrap(s.plain)
		for _, u := range []*url.URL{
			{Scheme: "http", Host: "api.test"},
			{Scheme: "http", Host: "api.test:", Path: "*"},
			{Scheme: "http", Host: "[fe80::1%eth0]:81", Path: "//"},
			{Scheme: "http", Host: "bücher.test", Path: "/\xff"},
			{Scheme: "http", Host: "api.test", Opaque: "/a%2Fb"},
			{Scheme: "http", Host: strings.Repeat("a.", 200) + "test"},
			{Scheme: "http", Host: ":80"},
			{Scheme: "file", Path: "/note"},
		} {
			req := &http.Request{URL: u, Header: http.Header{"X-None": nil}} // no method, Host or context
			want := stub.Do(s.plain, req)
			got := stub.Do(rt, req)
			assert.Equal(t, []any{want.Status, want.Content, want.Err}, []any{got.Status, got.Content, got.Err}, u)
		}
	})
}

func TestTransportUnderneathMayMakeCallsOfItsOwn(t *testing.T) {
	// As one that answers a challenge does, on the context that it was given.
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, reply(200, "ok"))
		rt := resilienthttp.New(stub.Func(func(req *http.Request) (*http.Response, error) {
			for _, step := range []string{"/challenge", "/discovery", "/token"} {
				if err := stub.Get(req.Context(), s.plain, s.url+step).Err; err != nil {
					return nil, err
				}
			}
			return s.plain.RoundTrip(req)
		}))
		assertAnswer(t, stub.Do(rt, stub.Request(context.Background(), http.MethodPost, s.url, "post")), 200, "ok")
	})
}
