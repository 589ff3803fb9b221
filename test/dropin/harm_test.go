package dropin_test

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/fallback"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// byPath is a host that answers each path by the first word in it.
func byPath(routes map[string]stub.Func) stub.Func {
	return func(req *http.Request) (*http.Response, error) {
		first, _, _ := strings.Cut(req.URL.Path[1:], "/")
		return routes[first](req)
	}
}

var quick = stub.After(10*time.Millisecond, stub.Status(200))

// unanswered counts the results that are not a 200.
func unanswered(results []stub.Result) (n int) {
	for _, got := range results {
		if got.Status != 200 {
			n++
		}
	}
	return n
}

func TestRunOfBadItemsCostsABatchFewSoundOnes(t *testing.T) {
	const items, workers = 10_000, 8
	for _, takes := range short.Or([]time.Duration{0, 10 * time.Millisecond, 5 * time.Second}, []time.Duration{0}) {
		bubble(t, takes.String(), func(t *testing.T) {
			rt := resilienthttp.New(stub.Func(func(req *http.Request) (*http.Response, error) {
				if n, _ := strconv.Atoi(path.Base(req.URL.Path)); n >= 5000 && n < 5020 {
					return stub.After(takes, stub.Status(504))(req)
				}
				return quick(req)
			}))
			results := batch(items, workers, func(i int) stub.Result { return call(t, rt, http.MethodPut, fmt.Sprint(stub.URL, "/", i), "item") })
			assert.GreaterOrEqual(t, unanswered(results), 20)
			assert.LessOrEqual(t, unanswered(results), 20+50+workers, "the breaker may refuse 50 calls before a probe finds a sound item")
		})
	}
}

func TestOneBrokenURLLeavesItsNeighboursAlone(t *testing.T) {
	for _, tc := range []struct{ method, broken, others string }{
		{http.MethodPost, "/hooks/T1", "/hooks/T%d"},
		{http.MethodGet, "/objects/1", "/objects/%d"},
		{http.MethodGet, "/search?q=1", "/search?q=%d"},
	} {
		bubble(t, tc.broken, func(t *testing.T) {
			var hits atomic.Int64
			rt := resilienthttp.New(stub.Func(func(req *http.Request) (*http.Response, error) {
				if req.URL.RequestURI() == tc.broken {
					hits.Add(1)
					return stub.Status(503)(req)
				}
				return quick(req)
			}))
			send := func(uri string) stub.Result { return call(t, rt, tc.method, "https://api.test"+uri, "") }
			var backlog sync.WaitGroup
			backlog.Go(func() { stub.Paced(3000, 100*time.Millisecond, func(int) stub.Result { return send(tc.broken) }) })
			time.Sleep(10 * time.Second)
			assert.Less(t, hits.Load(), int64(300))
			assert.Zero(t, unanswered(stub.Paced(100, 2500*time.Millisecond, func(i int) stub.Result { return send(fmt.Sprintf(tc.others, i+2)) })))
			backlog.Wait()
		})
	}
}

func TestSlowCallsLeaveRoomForQuickOnes(t *testing.T) {
	for _, uri := range []string{"/slow/export", "/slow?wait=60s"} {
		bubble(t, uri, func(t *testing.T) {
			rt := resilienthttp.New(byPath(map[string]stub.Func{"items": quick, "slow": stub.After(20*time.Second, quick)}))
			var slow sync.WaitGroup
			slow.Go(func() {
				assert.Zero(t, unanswered(stub.Together(150, func(int) stub.Result { return get(t, rt, "https://api.test"+uri) })))
			})
			results := stub.Paced(500, 50*time.Millisecond, func(int) stub.Result { return stub.GetWithin(100*time.Millisecond, rt, stub.URL) })
			assert.Zero(t, unanswered(results))
			slow.Wait()
		})
	}
}

func TestCallsThatHoldABodyOpenMayCallAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := resilienthttp.New(quick)
		results := stub.Together(200, func(int) stub.Result {
			defer open(t, rt, stub.URL).Body.Close()
			return stub.GetWithin(time.Second, rt, stub.URL)
		})
		assert.Zero(t, unanswered(results))
	})
}

func TestOneRoutesLatencySaysNothingOfAnother(t *testing.T) {
	const slow = "https://api.test/slow"
	bubble(t, "a burst after a slow answer", func(t *testing.T) {
		rt := resilienthttp.New(byPath(map[string]stub.Func{"items": quick, "slow": stub.After(3*time.Second, quick)}))
		get(t, rt, slow)
		assert.Zero(t, unanswered(stub.Together(200, func(int) stub.Result { return stub.GetWithin(time.Second, rt, stub.URL) })))
	})
	bubble(t, "short deadlines after a quick answer", func(t *testing.T) {
		events := new(stub.Events)
		rt := resilienthttp.New(byPath(map[string]stub.Func{"items": quick, "slow": stub.After(500*time.Millisecond, quick)}), resilienthttp.WithObserver(events))
		get(t, rt, stub.URL)
		stub.Paced(10, time.Second, func(int) stub.Result { return stub.GetWithin(50*time.Millisecond, rt, slow) })
		assertNeverOpened(t, events)
	})
}

func TestHostThatHangsIsFoundOutWhateverItsPace(t *testing.T) {
	for name, tc := range map[string]struct{ usual, deadline time.Duration }{
		"from a cold start": {0, 800 * time.Millisecond},
		"a slow host":       {65 * time.Second, 120 * time.Second},
	} {
		bubble(t, name, func(t *testing.T) {
			host := stub.NewHost(stub.After(tc.usual, quick))
			rt := resilienthttp.New(host)
			send := func(int) stub.Result { return stub.GetWithin(tc.deadline, rt, stub.URL) }
			if tc.usual > 0 {
				require.Zero(t, unanswered(stub.Paced(20, time.Second, send)))
			}
			host.Play(stub.Hang())
			before := host.Count()
			stub.Paced(1000, tc.deadline/100, send)
			assert.NotEqual(t, transport.BreakerClosed, stateOf(t, rt).Breaker)
			assert.Less(t, host.Count()-before, 500)
		})
	}
}

func TestOverloadedHostIsSparedMostRetries(t *testing.T) {
	load := func(t *testing.T, answer stub.Func) float64 {
		host := stub.NewHost(quick)
		rt := resilienthttp.New(host)
		send := func(int) stub.Result { return get(t, rt, stub.URL) }
		stub.Paced(10, time.Second, send)
		host.Play(slices.Repeat([]stub.Func{stub.Status(503), stub.Status(503), answer}, 100)...)
		stub.Paced(60, time.Second, send)
		return float64(host.Count()-10) / 60
	}
	synctest.Test(t, func(t *testing.T) {
		assert.Less(t, load(t, stub.After(100*time.Millisecond, quick)), 1.4, "503s beside answers that have slowed")
		assert.Greater(t, load(t, quick), 2.0, "503s beside answers as quick as ever")
	})
}

func TestCallThatHasAFallbackNeverWaitsForAProbe(t *testing.T) {
	for name, fault := range map[string]stub.Func{"in a blip": stub.Status(503), "in a hang": stub.Hang()} {
		bubble(t, name, func(t *testing.T) {
			host, events := stub.NewHost(stub.After(time.Millisecond, stub.Status(200))), new(stub.Events)
			rt := tuned(host, func(p *policy) { p.Fallback.Respond = fallback.Fixed("text/plain", "") }, resilienthttp.WithObserver(events))
			time.AfterFunc(time.Second, func() { host.Play(fault) })
			stub.Paced(400, 10*time.Millisecond, func(int) stub.Result {
				return stub.GetWithin(10*time.Second, rt, stub.URL)
			})
			for _, wait := range events.Of(transport.KindWait) {
				require.NotEqual(t, transport.ReasonBreakerOpen, wait.Reason)
			}
		})
	}
}
