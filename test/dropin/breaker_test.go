package dropin_test

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

// touchy opens the breaker at the first failure.
func touchy(p *policy) { p.Breaker.Failures = 1 }

func TestCancellationLeavesTheBreakerClosed(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s, events := serve(t, p, hang), new(stub.Events)
		rt := tuned(s.base(), touchy, resilienthttp.WithObserver(events))
		for _, cause := range []error{errors.New("the user left"), &transport.TimeoutError{}, nil} {
			for range 30 {
				require.Error(t, stub.Get(canceledAfter(t, 2*time.Second, cause), rt, s.url).Err)
			}
		}
		assertNeverOpened(t, events)
	})
}

func TestImpatientCallerLeavesTheBreakerClosed(t *testing.T) {
	const impatience = 20 * time.Millisecond
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s, events := serve(t, p, after(200*time.Millisecond, reply(204, ""))), new(stub.Events)
		rt := tuned(s.base(), touchy, resilienthttp.WithObserver(events))
		for range 2 { // before its latency is known, and after
			for range 100 {
				require.Error(t, stub.GetWithin(impatience, rt, s.url).Err)
			}
			require.Error(t, stub.GetWithin(-time.Hour, rt, s.url).Err)
			require.Error(t, stub.Get(resilienthttp.WithTotalTimeout(t.Context(), impatience), rt, s.url).Err)
			require.Error(t, stub.Get(resilienthttp.WithAttemptTimeout(t.Context(), impatience), rt, s.url).Err)
			assertAnswer(t, get(t, rt, s.url), 204, "")
		}
		assertNeverOpened(t, events)
	})
}

func TestCallersMistakeLeavesTheBreakerClosed(t *testing.T) {
	mistakes := map[string]func(*http.Request){
		"a body shorter than declared": func(r *http.Request) { r.ContentLength = 100 },
		"a body longer than declared":  func(r *http.Request) { r.ContentLength = 1 },
		"a length with no body":        func(r *http.Request) { r.Body = nil },
		"a newline in the query":       func(r *http.Request) { r.URL.RawQuery = "a\nb" },
		"a newline in Host":            func(r *http.Request) { r.Host = "a\nb" },
		"a forbidden trailer":          func(r *http.Request) { r.ContentLength, r.Trailer = -1, http.Header{"Trailer": {"x"}} },
		"a bad Transfer-Encoding":      func(r *http.Request) { r.Header.Set("Transfer-Encoding", "gzip") },
		"a header that is too large":   func(r *http.Request) { r.Header.Set("Cookie", strings.Repeat("x", 1<<15)) },
		"a body that never comes": func(r *http.Request) {
			r.Body, r.GetBody = io.NopCloser(trickle(3, time.Minute)), nil
		},
	}
	maps.Copy(mistakes, malformations)
	for name, spoil := range mistakes {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				s, events := serveWith(t, p, func(s *http.Server) { s.MaxHeaderBytes = 1 << 10 }), new(stub.Events)
				rt := tuned(s.base(), touchy, resilienthttp.WithObserver(events))
				warm(t, s, rt, after(time.Second, reply(400, "bad")))
				req := stub.Request(t.Context(), http.MethodPut, s.url, "put")
				spoil(req)
				stub.Do(rt, req)
				assert.Empty(t, events.Of(transport.KindRetry))
				assertNeverOpened(t, events)
			})
		})
	}
}

func TestAnswerOfAWorkingHostLeavesTheBreakerClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, events := stub.NewHost(), new(stub.Events)
		rt := tuned(host, touchy, resilienthttp.WithObserver(events))
		for _, status := range []int{302, 400, 401, 404, 409, 422, 429, 501, 505} {
			host.Play(stub.Status(status))
			assert.Equal(t, status, get(t, rt, stub.URL).Status)
		}
		assertNeverOpened(t, events)
	})
}

func TestOurOwnQueuesLeaveTheBreakerClosed(t *testing.T) {
	for name, edit := range map[string]func(*policy){
		"for a slot":  func(p *policy) { p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 1, 50 },
		"for a token": func(p *policy) { p.Limiter.Rate = 1 },
	} {
		bubble(t, name, func(t *testing.T) {
			events := new(stub.Events)
			rt := tuned(stub.After(1700*time.Millisecond, stub.Status(204)), edit, resilienthttp.WithDefault(touchy), resilienthttp.WithObserver(events))
			stub.Together(100, func(int) stub.Result { return get(t, rt, stub.URL) })
			assert.NotEmpty(t, events.Of(transport.KindRefusal))
			assertNeverOpened(t, events)
		})
	}
}

func TestHungHostOpensTheBreaker(t *testing.T) {
	for name, limit := range map[string]time.Duration{"with no deadline": 0, "under Client.Timeout": 2 * time.Second} {
		t.Run(name, func(t *testing.T) {
			onEachProtocol(t, func(t *testing.T, p protocol) {
				s := serve(t, p, hang)
				client := throughClient(&http.Client{Transport: s.ours(), Timeout: limit})
				for range 5 {
					require.NotErrorIs(t, get(t, client, s.url).Err, breaker.ErrOpen)
				}
				got := get(t, client, s.url)
				assert.ErrorIs(t, got.Err, breaker.ErrOpen)
				assert.LessOrEqual(t, got.Took, time.Second)
			})
		})
	}
}

func TestSeldomCalledHostOpensOnTheFifthFailure(t *testing.T) {
	onEachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, hang)
		s.refuse.Store(100)
		rt := s.ours()
		for n := 1; n <= 5; n++ {
			time.Sleep(time.Minute)
			require.Error(t, get(t, rt, s.url).Err)
			assert.Equal(t, n == 5, stateOf(t, rt).Breaker == transport.BreakerOpen, "after call %d", n)
		}
	})
}

func TestBreakerIsSharedByEverySpellingOfAHostAndNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Reset())
		rt := tuned(host, func(p *policy) { p.Breaker.Failures, p.Breaker.Cooldown = 1, time.Hour })
		get(t, rt, "https://api.test/")
		host.Play(stub.Status(204))
		for _, same := range []string{"https://API.Test/", "https://api.test./", "https://api.test:443/x", "https://me@api.test"} {
			assert.ErrorIs(t, get(t, rt, same).Err, breaker.ErrOpen, same)
		}
		for _, other := range []string{"http://api.test/", "https://api.test:8443/", "https://eu.api.test/"} {
			assert.NoError(t, get(t, rt, other).Err, other)
		}
	})
}

func TestProbeThatProvesNothingGivesItsPlaceBack(t *testing.T) {
	type probe func(*testing.T, *stub.Host, http.RoundTripper)
	for name, spend := range map[string]probe{
		"it is cancelled": func(t *testing.T, host *stub.Host, rt http.RoundTripper) {
			host.Play(stub.Hang())
			require.Error(t, stub.Get(canceledAfter(t, time.Millisecond, nil), rt, stub.URL).Err)
		},
		"it is in a hurry": func(t *testing.T, host *stub.Host, rt http.RoundTripper) {
			host.Play(stub.Hang())
			require.Error(t, stub.GetWithin(time.Millisecond, rt, stub.URL).Err)
		},
		"it is refused below": func(t *testing.T, host *stub.Host, rt http.RoundTripper) {
			host.Play(stub.Fail(&transport.RejectedError{Err: limiter.ErrLimited}))
			require.ErrorIs(t, get(t, rt, stub.URL).Err, limiter.ErrLimited)
		},
		"it is throttled": func(t *testing.T, host *stub.Host, rt http.RoundTripper) {
			host.Play(stub.Status(429))
			require.Equal(t, 429, get(t, rt, stub.URL).Status)
		},
		"it panics": func(t *testing.T, host *stub.Host, rt http.RoundTripper) {
			host.Play(func(*http.Request) (*http.Response, error) { panic("below") })
			require.Panics(t, func() { get(t, rt, stub.URL) })
		},
	} {
		bubble(t, name, func(t *testing.T) {
			host := stub.NewHost(stub.Reset())
			rt := tuned(host, func(p *policy) { p.Breaker.Failures, p.Breaker.Cooldown = 1, time.Minute })
			get(t, rt, stub.URL)
			time.Sleep(time.Minute)
			spend(t, host, rt)
			require.Equal(t, transport.BreakerHalfOpen, stateOf(t, rt).Breaker)

			host.Play(stub.Reply(200, "back"))
			assertAnswer(t, get(t, rt, stub.URL), 200, "back")
			assert.Equal(t, transport.BreakerClosed, stateOf(t, rt).Breaker)
		})
	}
}

func TestUserCodeMayCallBackIntoTheClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rt *resilienthttp.Transport
		var inside atomic.Bool
		entered := map[string]bool{}
		reenter := func(from string) {
			if !inside.Swap(true) {
				defer inside.Store(false)
				entered[from] = true
				rt.Hosts()
				rt.Level()
				assert.NoError(t, rt.SetBreaker("api.test", breaker.Automatic))
				stub.Get(resilienthttp.WithMaxAttempts(t.Context(), 1), rt, stub.URL)
				get(t, rt, "https://"+strings.ReplaceAll(from, " ", "-")+".test/")
			}
		}
		host := stub.NewHost(stub.Reply(200, strings.Repeat("x", 2<<20)))
		unsized := stub.Func(func(req *http.Request) (*http.Response, error) {
			resp, err := host.RoundTrip(req)
			resp.ContentLength = -1 // so that it proves too large during a Read
			return resp, err
		})
		rt = tuned(unsized, func(p *policy) {
			p.Limiter.Rate = 100
			p.Classify = func(resp *http.Response, err error) transport.Class {
				reenter("Classify")
				return transport.Classify(resp, err)
			}
			maxStale(p)
			p.Fallback.Key = func(*http.Request) string { reenter("Key"); return "" }
			p.Fallback.Respond = func(*http.Request, fallback.Cause) *http.Response { reenter("Respond"); return nil }
		}, resilienthttp.WithObserver(transport.ObserverFunc(func(e transport.Event) {
			reenter(strings.TrimSpace(string(e.Kind) + " " + string(e.To)))
		})))

		get(t, rt, stub.URL)
		for _, answer := range []stub.Func{stub.Status(503), stub.Status(204)} {
			host.Play(answer)
			for range 100 {
				get(t, rt, stub.URL)
				time.Sleep(200 * time.Millisecond)
			}
		}
		for _, from := range []string{"Classify", "Key", "Respond", "call", "retry", "retry_withheld", "refusal", "not_stored"} {
			assert.True(t, entered[from], from)
		}
	})
}

func TestObserverOfTheBreakerMayCallBackIntoTheClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rt *resilienthttp.Transport
		var read []transport.BreakerState
		host := stub.NewHost(stub.Reset())
		rt = tuned(host, touchy, resilienthttp.WithObserver(transport.ObserverFunc(func(e transport.Event) {
			if e.Kind == transport.KindBreaker {
				read = append(read, stateOf(t, rt).Breaker)
				assert.Zero(t, get(t, rt, stub.URL).Took)
			}
		})))
		get(t, rt, stub.URL)
		time.Sleep(time.Minute)
		host.Play(stub.Status(204))
		get(t, rt, stub.URL)
		assert.Equal(t, []transport.BreakerState{transport.BreakerOpen, transport.BreakerHalfOpen, transport.BreakerClosed}, read)
	})
}
