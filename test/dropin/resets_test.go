package dropin_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// bases are what a stack may lie over, since each keeps net/http from resending in its own way.
var bases = map[string]func(*server) http.RoundTripper{
	"our base":              (*server).base,
	"our base in a wrapper": func(s *server) http.RoundTripper { return stub.Func(s.base().RoundTrip) },
	"net/http":              func(s *server) http.RoundTripper { return s.plain },
	"net/http in a wrapper": func(s *server) http.RoundTripper { return stub.Func(s.plain.RoundTrip) },
	"another stack of ours": func(s *server) http.RoundTripper { return tuned(s.plain, allOff) },
}

// overEachBase runs test against a server that makes moves, with and without TLS.
func overEachBase(t *testing.T, moves []move, test func(t *testing.T, s *server, base string)) {
	for base := range bases {
		for _, p := range []protocol{http2, h2c} {
			bubble(t, base+" "+string(p), func(t *testing.T) { test(t, serveMoves(t, p, moves...), base) })
		}
	}
}

func TestWriteWhoseStreamIsResetIsDeliveredOnce(t *testing.T) {
	requests := [][2]string{{"POST", "pay"}, {"POST", ""}, {"PUT", "put"}, {"DELETE", ""}}
	for name, moves := range map[string][]move{
		"at once":               {protocolError},
		"after an interim hint": {hintThenError},
		"after a refusal":       {refusedStream, protocolError},
		"after a shutdown":      {goAway, protocolError},
	} {
		for _, request := range short.Or(requests, requests[:2]) {
			t.Run(fmt.Sprint(name, request), func(t *testing.T) {
				overEachBase(t, moves, func(t *testing.T, s *server, base string) {
					assert.Error(t, call(t, resilienthttp.New(bases[base](s)), request[0], s.url, request[1]).Err)
					time.Sleep(time.Minute)
					assert.LessOrEqual(t, s.count(), len(moves))
				})
			})
		}
	}
}

func TestWriteIsDeliveredOnceAfterTheHostHasChangedProtocol(t *testing.T) {
	for name, moves := range map[string][]move{
		"at once": {protocolError}, "after an interim hint": {hintThenError}, "on a used connection": {answerOK, protocolError},
	} {
		for base := range bases {
			bubble(t, name+" "+base, func(t *testing.T) {
				s := serveMoves(t, http2, moves...)
				next := http.RoundTripper(stub.Func(func(*http.Request) (*http.Response, error) {
					return &http.Response{StatusCode: http.StatusOK, ProtoMajor: 1, Body: http.NoBody}, nil
				}))
				rt := resilienthttp.New(stub.Func(func(req *http.Request) (*http.Response, error) { return next.RoundTrip(req) }))
				assertAnswer(t, call(t, rt, "POST", s.url, "pay"), 200, "")
				if next = bases[base](s); moves[0] == answerOK {
					get(t, next, s.url)
				}
				assert.Error(t, call(t, rt, "POST", s.url, "pay").Err)
				assert.Equal(t, len(moves), s.count())
			})
		}
	}
}

func TestReadWhoseStreamIsResetKeepsToMaxAttempts(t *testing.T) {
	// The server gives in at last, or a loop that takes no time would never end.
	overEachBase(t, slices.Repeat([]move{protocolError}, 50), func(t *testing.T, s *server, base string) {
		if base == "another stack of ours" {
			t.Skip("two stacks multiply their attempts")
		}
		rt := resilienthttp.New(bases[base](s))
		for i, ctx := range []context.Context{t.Context(), within(t, 2*time.Second)} {
			assert.Error(t, stub.Get(ctx, rt, s.url).Err)
			assert.Equal(t, 3*(i+1), s.count())
		}
	})
}

func TestWriteThatWasNotProcessedGoesOn(t *testing.T) {
	for name, m := range map[string]move{"refused": refusedStream, "shut down": goAway} {
		for _, content := range []string{"pay", ""} {
			t.Run(name+" "+content, func(t *testing.T) {
				overEachBase(t, []move{m, m, m}, func(t *testing.T, s *server, base string) {
					got := call(t, resilienthttp.New(bases[base](s)), http.MethodPost, s.url, content)
					// There, net/http gives no way to tell a shutdown from a reset.
					if blind := base == "net/http in a wrapper" || content == "" && !strings.HasPrefix(base, "our base"); blind && m == goAway {
						assert.ErrorContains(t, got.Err, "stopped net/http from resending")
					} else {
						assertAnswer(t, got, 200, "")
					}
				})
			})
		}
	}
}

// onConn returns a context whose request calls f once, when it first has a connection.
func onConn(t *testing.T, f func(net.Conn)) context.Context {
	var once sync.Once
	return httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { once.Do(func() { f(info.Conn) }) }})
}

func TestResendsOfNetHTTP(t *testing.T) {
	bubble(t, "a reset write does not move to another used connection", func(t *testing.T) {
		s := serveMoves(t, h2c, oneAtATime, answerOK, answerOK, protocolError)
		get(t, s.plain, s.url)
		synctest.Wait()
		stub.Get(onConn(t, func(net.Conn) { get(t, s.plain, s.url) }), s.plain, s.url)
		synctest.Wait()
		require.EqualValues(t, 2, s.dialled.Load())
		assert.Error(t, call(t, resilienthttp.New(s.plain), http.MethodPost, s.url, "").Err)
		assert.Equal(t, 4, s.count())
	})
	bubble(t, "a write moves on from a connection that closed before it was written", func(t *testing.T) {
		s := serveMoves(t, h2c)
		get(t, s.plain, s.url)
		ctx := onConn(t, func(c net.Conn) { _ = c.Close(); time.Sleep(time.Millisecond) })
		assertAnswer(t, stub.Do(resilienthttp.New(s.plain), stub.Request(ctx, http.MethodPost, s.url, "")), 200, "")
	})
	bubble(t, "a read that has always been quick keeps to MaxAttempts", func(t *testing.T) {
		s := serveMoves(t, h2c, append([]move{answerOK}, slices.Repeat([]move{protocolError}, 50)...)...)
		rt := resilienthttp.New(s.plain)
		get(t, rt, s.url)
		assert.Error(t, get(t, rt, s.url).Err)
		assert.Equal(t, 1+3, s.count())
	})
	for _, base := range []string{"our base", "net/http"} {
		bubble(t, "a write that is never taken is tried 8 times over "+base, func(t *testing.T) {
			s := serveMoves(t, h2c, slices.Repeat([]move{goAway}, 50)...)
			assert.Error(t, call(t, resilienthttp.New(bases[base](s)), http.MethodPost, s.url, "pay").Err)
			assert.Equal(t, 8, s.count())
		})
	}
	for name, getBody := range map[string]func() (io.ReadCloser, error){"is nil": nil, "fails": func() (io.ReadCloser, error) { return nil, assert.AnError }} {
		bubble(t, "a refused write ends there if GetBody "+name, func(t *testing.T) {
			s := serveMoves(t, h2c, refusedStream)
			req := stub.Request(t.Context(), http.MethodPost, s.url, "pay")
			req.GetBody = getBody
			assert.ErrorContains(t, stub.Do(resilienthttp.New(s.plain), req).Err, "REFUSED_STREAM")
			assert.Equal(t, 1, s.count())
		})
	}
	bubble(t, "a call that a wrapper makes first is not taken for one", func(t *testing.T) {
		tokens, s := serveMoves(t, h2c), serveMoves(t, h2c)
		rt := resilienthttp.New(stub.Func(func(req *http.Request) (*http.Response, error) {
			stub.Get(req.Context(), tokens.plain, tokens.url)
			return s.plain.RoundTrip(req)
		}))
		assertAnswer(t, call(t, rt, http.MethodPost, s.url, "pay"), 200, "")
	})
}

func TestGuardAgainstResendsLeavesNoTrace(t *testing.T) {
	for name, header := range map[string][]string{"keyless": nil, "keyed": {key, "k"}} {
		bubble(t, name, func(t *testing.T) {
			s, written := serve(t, http1, reply(200, "")), []string{}
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{WroteHeaderField: func(name string, values []string) {
				written = append(written, name, values[0])
			}})
			req := stub.Request(ctx, http.MethodPost, s.url, "pay", header...)
			assert.Same(t, req, stub.Do(resilienthttp.New(s.plain), req).Resp.Request)
			assert.Subset(t, written, header)
		})
	}
}
