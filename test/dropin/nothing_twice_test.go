package dropin_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

const key = "Idempotency-Key"

// warm leaves rt with a used connection to s, on which net/http is readier to
// resend, and then has s play script.
func warm(t *testing.T, s *server, rt http.RoundTripper, script ...http.HandlerFunc) {
	s.play(reply(200, "warm"))
	assertAnswer(t, get(t, rt, s.url+"/warm"), 200, "warm")
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.script, s.seen = script, nil
}

func TestKeylessPostIsDeliveredOnce(t *testing.T) {
	endings := map[string]http.HandlerFunc{
		"answered 500":       reply(500, "oops"),
		"answered 503":       reply(503, "busy", "Retry-After", "1"),
		"answered 429":       reply(429, "slow down"),
		"answered 408":       reply(408, "too slow"),
		"told to retry":      reply(500, "oops", "X-Should-Retry", "true"),
		"answered late":      after(45*time.Second, reply(200, "ok")),
		"not answered":       hang,
		"connection dropped": drop,
	}
	eager := func(p *policy) {
		p.Retry.MaxAttempts, p.Timeout.Attempt = 10, time.Second
		p.Retry.Hedge.Enabled, p.Retry.Hedge.Delay = true, time.Millisecond
	}
	for name, ending := range endings {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				s := serve(t, p)
				for _, rt := range []http.RoundTripper{s.ours(), tuned(s.base(), eager)} {
					for _, content := range []string{"pay", ""} {
						warm(t, s, rt, ending, reply(200, "twice"))
						got := call(t, rt, http.MethodPost, s.url, content)
						time.Sleep(time.Minute)
						assert.NotEqual(t, "twice", got.Content)
						assert.Equal(t, 1, s.count())
					}
				}
			})
		})
	}
}

func TestWriteThatOnlyLooksSafeIsDeliveredOnce(t *testing.T) {
	rows := map[string]struct {
		method string
		header http.Header
	}{
		"an empty key":            {"POST", http.Header{key: {""}}},
		"a key of spaces":         {"POST", http.Header{key: {"  "}}},
		"an empty key in quotes":  {"POST", http.Header{key: {`""`}}},
		"an empty X- key":         {"POST", http.Header{"X-" + key: {""}}},
		"PATCH":                   {"PATCH", http.Header{}},
		"an unknown method":       {"CHARGE", http.Header{}},
		"a method in lower case":  {"put", http.Header{}},
		"a POST that poses":       {"POST", http.Header{"X-Http-Method-Override": {"GET"}}},
		"If-None-Match":           {"PUT", http.Header{"If-None-Match": {"*"}}},
		"If-Match":                {"DELETE", http.Header{"If-Match": {`"v1"`}}},
		"If-Unmodified-Since":     {"PUT", http.Header{"If-Unmodified-Since": {"Sat, 01 Jan 2000 00:00:00 GMT"}}},
		"if-match in lower case":  {"PUT", http.Header{"if-match": {`"v1"`}}},
		"If-Match with blank key": {"PUT", http.Header{"If-Match": {`"v1"`}, key: {""}}},
	}
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p)
		rt := s.ours()
		for name, row := range rows {
			warm(t, s, rt, drop, reply(412, "against its own write"))
			req := stub.Request(t.Context(), row.method, s.url, "pay")
			req.Header = row.header
			assert.Error(t, stub.Do(rt, req).Err, name)
			assert.Equal(t, 1, s.count(), name)
			time.Sleep(time.Minute)
		}
	})
}

func TestSafeMarkCoversOneRequestAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		marked := resilienthttp.SafeToRepeat(stub.Request(t.Context(), http.MethodPost, stub.URL+"/search", "query"))
		sends := func(req *http.Request) int {
			host := stub.NewHost(stub.Status(503))
			stub.Do(resilienthttp.New(host), req)
			return host.Count()
		}
		assert.Equal(t, 3, sends(marked))
		assert.Equal(t, 1, sends(stub.Request(marked.Context(), http.MethodPost, stub.URL+"/pay", "pay")))
		assert.Equal(t, 1, sends(stub.Request(marked.Context(), http.MethodPost, stub.URL+"/search?save", "query")))
		assert.Equal(t, 1, sends(stub.Request(marked.Context(), http.MethodPatch, stub.URL+"/search", "query")))
	})
}

func TestKeyedPostIsResentWithTheSameKeyAndBytes(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p)
		rt := tuned(s.base(), func(p *policy) { p.Retry.GenerateKeys = true })
		for _, header := range []http.Header{{key: {"k1"}}, {"X-" + key: {"k2"}}, {"idempotency-key": {"k3"}}, {}} {
			warm(t, s, rt, reply(503, "busy"), reply(200, "paid"))
			req := stub.Request(t.Context(), http.MethodPost, s.url, "pay")
			req.Header = header
			assertAnswer(t, stub.Do(rt, req), 200, "paid")

			seen := s.deliveries()
			require.Len(t, seen, 2)
			assert.Equal(t, seen[0], seen[1])
			assert.Equal(t, "pay", seen[1].content)
			assert.Len(t, append(seen[1].header[key], seen[1].header["X-"+key]...), 1)
		}
	})
}

func TestPostThatNeverLeftIsResent(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, reply(200, "paid"))
		s.refuse.Store(1)
		assertAnswer(t, call(t, s.ours(), http.MethodPost, s.url, "pay"), 200, "paid")
		require.Equal(t, 1, s.count())
		assert.Equal(t, "pay", s.deliveries()[0].content)
	})
}

func TestRefusedDialIsNoProofThatAPostNeverLeft(t *testing.T) {
	bubble(t, "it was net/http's own second try", func(t *testing.T) {
		s := serveResets(t, protocolError, 1)
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{WroteHeaders: func() { s.refuse.Store(1) }})
		assert.Error(t, stub.Do(s.ours(), stub.Request(ctx, http.MethodPost, s.url, "pay")).Err)
		assert.Equal(t, 1, s.count())
	})
	bubble(t, "a wrapper then delivered it another way", func(t *testing.T) {
		s, other := serve(t, http1), stub.NewHost(stub.Status(503))
		s.refuse.Store(10)
		rt := resilienthttp.New(stub.Func(func(req *http.Request) (*http.Response, error) {
			assert.Error(t, stub.Do(s.plain, req).Err)
			return other.RoundTrip(req)
		}))
		assert.Equal(t, 503, call(t, rt, http.MethodPost, s.url, "").Status)
		assert.Equal(t, 1, other.Count())
	})
	bubble(t, "the transport underneath fires no hooks", func(t *testing.T) {
		n := newNetwork()
		n.refuse.Store(1)
		_, refused := n.dial(t.Context(), "", "")
		host := stub.NewHost(stub.Fail(refused))
		assert.ErrorIs(t, call(t, resilienthttp.New(host), http.MethodPost, stub.URL, "pay").Err, refused)
		assert.Equal(t, 1, host.Count())
	})
}

func TestConflictWithOurOwnAttemptIsNotTheAnswer(t *testing.T) {
	running := reply(409, "still running")
	impatient := func(p *policy) { p.Timeout.Attempt = 10 * time.Second }
	t.Run("the first attempt timed out", func(t *testing.T) {
		onEachProtocol(t, func(t *testing.T, p protocol) {
			s := serve(t, p, hang, running)
			assert.ErrorIs(t, call(t, tuned(s.base(), impatient), http.MethodPost, s.url, "pay", key, "k").Err, context.DeadlineExceeded)
			assert.Equal(t, 3, s.count())
		})
	})
	t.Run("the first attempt then finishes", func(t *testing.T) {
		onEachProtocol(t, func(t *testing.T, p protocol) {
			s := serve(t, p, hang, running, reply(200, "paid"))
			assertAnswer(t, call(t, tuned(s.base(), impatient), http.MethodPost, s.url, "pay", key, "k"), 200, "paid")
		})
	})
	t.Run("a used connection dropped", func(t *testing.T) {
		onEachProtocol(t, func(t *testing.T, p protocol) {
			s := serve(t, p)
			rt := s.ours()
			warm(t, s, rt, drop, running)
			got := call(t, rt, http.MethodPost, s.url, "pay", key, "k")
			assert.Error(t, got.Err, "got %d", got.Status)
		})
	})
	for name, size := range map[string]int{"a gateway gave up waiting": 10, "a gateway gave up at length": 100_000} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				s := serve(t, p, reply(504, strings.Repeat("x", size)), running)
				got := call(t, s.ours(), http.MethodPost, s.url, "pay", key, "k")
				if got.Resp != nil { // an error would do too, but not part of a response
					assert.NoError(t, got.Err)
					assert.Equal(t, []int{504, size}, []int{got.Status, len(got.Content)})
				}
			})
		})
	}
}

func TestTrueConflictReachesTheCaller(t *testing.T) {
	for name, refusedDials := range map[string]int32{"at once": 0, "after a dial that was refused": 1} {
		bubble(t, name, func(t *testing.T) {
			s := serve(t, http1, reply(409, "out of stock"))
			s.refuse.Store(refusedDials)
			assertAnswer(t, call(t, s.ours(), http.MethodPost, s.url, "pay", key, "k"), 409, "out of stock")
			assert.Equal(t, 1, s.count())
		})
	}
}

func TestOneShotBodyIsNeverResent(t *testing.T) {
	afterFourBytes := func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.CopyN(io.Discard, r.Body, 4)
		http.Error(w, "busy", http.StatusServiceUnavailable)
	}
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p)
		rt := s.ours()
		for _, method := range []string{http.MethodPut, http.MethodPost, http.MethodGet} {
			warm(t, s, rt, afterFourBytes, reply(200, "a shortened copy"))
			assertAnswer(t, stub.Do(rt, oneShot(t, method, s.url, strings.NewReader("whole content"), key, "k")), 503, "busy\n")
			assert.Equal(t, 1, s.count(), method)
		}
	})
}

func TestResendingOfAPostThatWasNotTakenGoesOn(t *testing.T) {
	bubble(t, "past idle connections that have died", func(t *testing.T) {
		s := serve(t, http1, after(time.Second, reply(200, "ok")))
		s.plain.MaxIdleConnsPerHost = 8
		for _, rt := range []http.RoundTripper{tuned(s.base(), allOff), s.ours(), resilienthttp.New(s.plain), resilienthttp.New(stub.Func(s.plain.RoundTrip))} {
			stub.Together(8, func(int) stub.Result { return get(t, rt, s.url) })
			synctest.Wait()
			s.eachLink(func(l *link) { l.broken.Store(true) })
			assertAnswer(t, call(t, rt, http.MethodPost, s.url, "pay"), 200, "ok")
		}
	})
}
