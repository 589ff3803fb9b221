package dropin_test

import (
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestRetriesReuseTheOneConnection(t *testing.T) {
	for _, size := range []int{4, 64 << 10} {
		t.Run(strconv.Itoa(size)+" bytes", func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				busy := reply(500, strings.Repeat("x", size)) // after a 503, the connection is left on purpose
				s := serve(t, p, busy, busy, reply(200, "ok"))
				s.plain.MaxConnsPerHost = 1
				assertAnswer(t, get(t, s.ours(), s.url), 200, "ok")
				assert.EqualValues(t, 1, s.dialled.Load())
			})
		})
	}
}

func TestLastFailedResponseArrivesWhole(t *testing.T) {
	long := strings.Repeat("why ", 50_000)
	bodies := map[string]struct {
		handler http.HandlerFunc
		want    string
	}{
		"short": {reply(503, "down for repairs"), "down for repairs"},
		"long":  {reply(503, long), long},
		"slow":  {flushed(reply(503, "down "), after(5*time.Second, write("for repairs"))), "down for repairs"},
	}
	stops := map[string]func(*policy){
		"after the last attempt":   nil,
		"when no token is left":    func(p *policy) { p.Limiter.Rate = 0.001 },
		"when a responder says no": func(p *policy) { p.Fallback.Respond = fallback.DropWrites() },
	}
	for name, body := range bodies {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				s := serve(t, p, body.handler)
				for stop, edit := range stops {
					got := get(t, tuned(s.plain, edit), s.url)
					assert.NoError(t, got.Err, stop)
					assert.Equal(t, 503, got.Status, stop)
					assert.Zero(t, strings.Compare(body.want, got.Content), stop)
				}
			})
		})
	}
}

func TestResponseSurvivesABreakerThatOpensDuringTheBackoff(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, reply(503, "busy", "Retry-After", "5", http.TrailerPrefix+"X-Sum", "42"))
		rt := s.ours()
		time.AfterFunc(time.Second, func() { assert.NoError(t, rt.SetBreaker("127.0.0.1", breaker.ForcedOpen)) })
		got := get(t, rt, s.url)
		assertAnswer(t, got, 503, "busy")
		assert.Equal(t, "42", got.Resp.Trailer.Get("X-Sum"))
		assert.Equal(t, 1, s.count())
	})
}

func TestFailedResponseThatNeverEndsDoesNotHoldUpTheRetry(t *testing.T) {
	for name, failure := range map[string]http.HandlerFunc{
		"it announces 64 KiB and sends one byte": flushed(reply(429, "x", "Content-Length", "65536"), hang),
		"it is an event stream":                  flushed(reply(503, "x", "Content-Type", "text/event-stream"), hang),
		"it is cut short":                        flushed(reply(503, "x", "Content-Length", "9"), drop),
		"it stalls inside a gzip header":         flushed(reply(503, "", "Content-Encoding", "gzip"), hang),
		"it drips": func(w http.ResponseWriter, r *http.Request) {
			for flushed(reply(503, "x"))(w, r); stub.Sleep(r.Context(), time.Millisecond); {
				flushed(write("x"))(w, r)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				s := serve(t, p, failure, reply(200, "ok"))
				s.plain.MaxConnsPerHost = 1
				got := get(t, s.ours(), s.url)
				assertAnswer(t, got, 200, "ok")
				assert.LessOrEqual(t, got.Took, 100*time.Millisecond)
			})
		})
	}
}

func TestCloseIsSafeTwiceAndDuringARead(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, flushed(reply(200, "{}", "Content-Length", "100"), hang))
		rt := s.ours()
		held := open(t, rt, s.url)
		defer held.Body.Close()

		for _, duringRead := range []bool{false, true} {
			resp := open(t, rt, s.url)
			var wg sync.WaitGroup
			if duringRead {
				wg.Go(func() {
					_, err := io.ReadAll(resp.Body)
					assert.Error(t, err)
				})
				synctest.Wait()
			}
			start := time.Now()
			for range 3 {
				wg.Go(func() { resp.Body.Close() })
			}
			wg.Wait()
			assert.Zero(t, time.Since(start))
			assert.Equal(t, 1, stateOf(t, rt).InFlight, "only the held response has a slot")

			_, err := resp.Body.Read(make([]byte, 1))
			assert.Error(t, err)
			assert.NotErrorIs(t, err, io.EOF, "a closed body must not pass for a whole one")
		}
	})
}

func TestResponseThatTheCallerNeverGetsIsClosed(t *testing.T) {
	failAt := func(kind transport.Kind) resilienthttp.Option {
		return resilienthttp.WithObserver(transport.ObserverFunc(func(e transport.Event) {
			if e.Kind == kind {
				panic("observer")
			}
		}))
	}
	for name, opt := range map[string]resilienthttp.Option{
		"a classifier panics": resilienthttp.WithDefault(func(p *policy) {
			p.Classify = func(*http.Response, error) transport.Class { panic("classifier") }
		}),
		"a responder panics": resilienthttp.WithDefault(func(p *policy) {
			p.Fallback.Respond = func(*http.Request, fallback.Cause) *http.Response { panic("responder") }
		}),
		"an observer of calls panics":    failAt(transport.KindCall),
		"an observer of retries panics":  failAt(transport.KindRetry),
		"an observer of the last panics": failAt(transport.KindRetryWithheld),
	} {
		bubble(t, name, func(t *testing.T) {
			var bodies ledger
			rt := resilienthttp.New(bodies.over(stub.Status(503)), opt)
			require.Panics(t, func() { get(t, rt, stub.URL) })
			bodies.assertEachClosedOnce(t)
			assert.Zero(t, stateOf(t, rt).InFlight)
		})
	}
	bubble(t, "the caller cancels during the backoff", func(t *testing.T) {
		var bodies ledger
		rt := resilienthttp.New(bodies.over(stub.Status(503, "Retry-After", "5")))
		require.Error(t, stub.Get(canceledAfter(t, time.Second, nil), rt, stub.URL).Err)
		bodies.assertEachClosedOnce(t)
	})
	bubble(t, "it came with an error", func(t *testing.T) {
		var bodies ledger
		both := errors.New("both")
		rt := resilienthttp.New(stub.Func(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, Body: bodies.add(http.NoBody)}, both
		}))
		require.ErrorIs(t, get(t, rt, stub.URL).Err, both)
		bodies.assertEachClosedOnce(t)
	})
}
