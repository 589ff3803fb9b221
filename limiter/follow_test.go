package limiter_test

import (
	"context"
	"net/http"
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
	"github.com/resilienthttp/resilienthttp/internal/sim"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

const ms = time.Millisecond

type policy = resilienthttp.Policy

func follow(c *limiter.Config) { c.FollowServer = true }

// following is the whole stack, following the server.
func following(next http.RoundTripper, edit func(*policy), opts ...resilienthttp.Option) http.RoundTripper {
	on := resilienthttp.WithDefault(func(p *policy) { p.Limiter.FollowServer, p.Fallback.Disabled = true, true })
	return resilienthttp.New(next, append(opts, on, resilienthttp.WithDefault(edit))...)
}

// spent answers that nothing is left for so many seconds.
func spent(seconds int, header ...string) stub.Func {
	return stub.Status(http.StatusOK, append(header, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", strconv.Itoa(seconds))...)
}

// work has workers make n calls between them, and returns how many got a 200.
func work(rt http.RoundTripper, workers, n int) (answered int) {
	var taken, ok atomic.Int64
	stub.Together(workers, func(int) stub.Result {
		for taken.Add(1) <= int64(n) {
			if stub.GetWithin(time.Minute, rt, stub.URL).Status == http.StatusOK {
				ok.Add(1)
			}
		}
		return stub.Result{}
	})
	return int(ok.Load())
}

func requireRefused(t *testing.T, r stub.Result, retryAfter time.Duration) {
	t.Helper()
	require.ErrorIs(t, r.Err, limiter.ErrLimited)
	var rejected *transport.RejectedError
	require.ErrorAs(t, r.Err, &rejected)
	assert.InDelta(t, retryAfter, rejected.RetryAfter, float64(time.Microsecond))
	assert.Zero(t, r.Took)
}

func TestQuotaScenarioMeetsItsTargets(t *testing.T) {
	short.Skip(t, "makes thousands of calls")
	for _, s := range sim.Scenarios() {
		if s.Name != "quota" {
			continue
		}
		values := s.Run(t, func(base http.RoundTripper) http.RoundTripper { return following(base, nil) }, sim.Standard())
		for i, target := range s.Targets(t, true) {
			t.Logf("%s: %.1f", s.Figures[i].Name, values[i])
			assert.True(t, s.Figures[i].Meets(values[i], target), "%s is %v", s.Figures[i].Name, values[i])
		}
	}
}

// Each server allows 50 requests a second, so 1,000 calls need about 20 s.
func TestEachStyleOfServerIsFollowed(t *testing.T) {
	short.Skip(t, "makes thousands of calls")
	window := func() counter { return fixedWindow(50, time.Second) }
	long := func() counter { return fixedWindow(250, 5*time.Second) }
	bucket := func() counter { return tokenBucket(100, 2*time.Second, 1) }
	tokens := func() counter { return tokenBucket(100_000, 2*time.Second, 1000) }
	for _, tc := range []struct {
		name    string
		counter func() counter
		say     dialect
		latency time.Duration
		workers int
		refused int64
		within  time.Duration
	}{
		{"IETF, fixed window", window, ietf, 20 * ms, 32, 0, 21 * time.Second},
		{"IETF, long window", long, ietf, 20 * ms, 32, 0, 21 * time.Second},
		{"IETF, token bucket", bucket, ietf, 20 * ms, 32, 0, 21 * time.Second},
		{"IETF, slow answers", window, ietf, 200 * ms, 32, 0, 25 * time.Second},
		{"IETF, answers slower than the window", window, ietf, 2 * time.Second, 200, 150, 35 * time.Second}, // all 200 go before the first answer, and 50 fit
		{"GitHub", long, github, 20 * ms, 32, 0, 21 * time.Second},
		{"GitHub's names on a token bucket", bucket, github, 20 * ms, 32, 0, 30 * time.Second},
		{"Discord", window, discord, 20 * ms, 32, 0, 21 * time.Second},
		{"OpenAI requests", bucket, openAI("Requests"), 200 * ms, 32, 0, 21 * time.Second},
		{"OpenAI tokens", tokens, openAI("Tokens"), 200 * ms, 32, 0, 22 * time.Second},
		{"OpenAI's names on a fixed window", window, openAI("Requests"), 20 * ms, 32, 60, 23 * time.Second},
		{"Anthropic", bucket, anthropic, 200 * ms, 32, 0, 21 * time.Second},
		{"only Retry-After, fixed window", window, silent, 20 * ms, 32, 80, 23 * time.Second},
		{"only Retry-After, token bucket", bucket, silent, 20 * ms, 32, 120, 23 * time.Second},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var refused atomic.Int64
				time.Sleep(300 * ms) // out of step with the server
				start := time.Now()
				answered := work(following(quotaServer(tc.counter(), tc.say, tc.latency, &refused), nil), tc.workers, 1000)
				t.Logf("%d answered, %d refused by the server, in %v", answered, refused.Load(), time.Since(start))
				assert.GreaterOrEqual(t, answered, 1000-int(refused.Load()/3), "a call may meet a 429 on each of its attempts")
				assert.LessOrEqual(t, refused.Load(), tc.refused)
				assert.LessOrEqual(t, time.Since(start), tc.within)
			})
		})
	}
}

// The client holds nothing back until the first answer, and a retry waits 10 s at most.
func TestThousandCallsAtOnce(t *testing.T) {
	short.Skip(t, "makes thousands of calls")
	for name, tc := range map[string]struct {
		before  int
		latency time.Duration
		refused int
	}{
		"from a cold start":                   {0, 20 * ms, 50},
		"from a cold start with slow answers": {0, 200 * ms, 50},
		"after one answer":                    {1, 20 * ms, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var refused atomic.Int64
				time.Sleep(300 * ms) // out of step with the server
				rt := following(quotaServer(fixedWindow(50, time.Second), ietf, tc.latency, &refused), nil)
				work(rt, 1, tc.before)
				assert.Equal(t, 1000, work(rt, 1000, 1000))
				assert.LessOrEqual(t, int(refused.Load()), tc.refused)
			})
		})
	}
}

func TestFirstBurstWaitsOnlyASecondForAnAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		assert.Equal(t, 200, work(following(stub.After(8*time.Second, stub.Status(200)), nil), 200, 200))
		assert.Equal(t, 9*time.Second, time.Since(start))
	})
}

func TestGenerousQuotaSlowsNothing(t *testing.T) {
	short.Skip(t, "makes thousands of calls")
	for name, say := range map[string]dialect{"IETF": ietf, "GitHub": github, "OpenAI": openAI("Tokens"), "Anthropic": anthropic} {
		for _, latency := range []time.Duration{5 * ms, 500 * ms, 8 * time.Second} {
			t.Run(name+" in "+latency.String(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					var events stub.Events
					server := quotaServer(fixedWindow(100, time.Second), say, latency, new(atomic.Int64))
					rt := following(server, func(p *policy) { p.Bulkhead.Disabled = true }, resilienthttp.WithObserver(&events))
					var wg sync.WaitGroup
					for range 600 { // at 40% of the quota
						wg.Go(func() { assert.NoError(t, stub.Get(t.Context(), rt, stub.URL).Err) })
						time.Sleep(25 * ms)
					}
					wg.Wait()
					assert.Zero(t, len(events.Of(transport.KindPaced))) //nolint:testifylint // the list would be long
				})
			})
		}
	}
}

func TestRequestsInFlightCountAgainstTheQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Status(200, "RateLimit", `"a";r=3;t=20`), stub.Hang())
		rt := limiter.New(host, follow)
		stub.Get(t.Context(), rt, stub.URL)
		stub.Together(10, func(int) stub.Result { return stub.GetWithin(time.Second, rt, stub.URL) })
		assert.Equal(t, 1+3, host.Count())
	})
}

func TestLongRequestsDoNotCountTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Hang())
		rt := limiter.New(host, follow)
		for range 50 {
			go stub.Get(t.Context(), rt, stub.URL)
		}
		time.Sleep(5 * time.Second)
		host.Play(stub.Status(200, "RateLimit", `"a";r=10;t=20`))
		for range 3 {
			assert.Zero(t, stub.Get(t.Context(), rt, stub.URL).Took)
		}
	})
}

func TestSpentQuota(t *testing.T) {
	for name, answer := range map[string]stub.Func{
		"nothing remaining":              spent(20),
		"a 429 with Retry-After":         stub.Status(429, "Retry-After", "20"),
		"a 429 with Retry-After-Ms":      stub.Status(429, "Retry-After-Ms", "20000"),
		"a 429 with Azure's header":      stub.Status(429, "x-ms-retry-after-ms", "20000"),
		"Retry-After with a unit":        stub.Status(429, "Retry-After", "20s"),
		"one of two partitions":          stub.Status(200, "RateLimit", `"a";r=9;t=20;pk=:YQ==:, "a";r=0;t=20;pk=:Yg==:`),
		"a 403 with Retry-After":         stub.Status(403, "Retry-After", "20"),
		"a 403 with none remaining":      stub.Status(403, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "20"),
		"Retry-After beats a reset":      stub.Status(429, "Retry-After", "20", "RateLimit", `"a";r=0;t=600`),
		"a 429 with some remaining":      stub.Status(429, "Retry-After", "20", "RateLimit", `"a";r=9;t=1`),
		"the tighter of two limits":      stub.Status(200, "RateLimit", `"second";r=9;t=1, "minute";r=0;t=20`),
		"a steady refill, of 3 a minute": stub.Status(200, openAI("Requests")(verdict{limit: 3, reset: time.Minute})...),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var events stub.Events
				host := stub.NewHost(answer, stub.Status(200))
				rt := following(host, func(p *policy) { p.Retry.Disabled = true }, resilienthttp.WithObserver(&events))
				stub.Get(t.Context(), rt, stub.URL)

				requireRefused(t, stub.GetWithin(5*time.Second, rt, stub.URL), 20*time.Second)
				patient := stub.Get(t.Context(), rt, stub.URL)
				assert.Equal(t, http.StatusOK, patient.Status)
				assert.Equal(t, 20*time.Second, patient.Took.Round(ms))
				assert.Equal(t, []transport.Reason{transport.ReasonQuota}, events.Reasons(transport.KindRefusal))
				assert.Equal(t, []transport.Reason{transport.ReasonQuota}, events.Reasons(transport.KindPaced))
			})
		})
	}
}

func TestWhatIsNoQuotaHoldsNothing(t *testing.T) {
	for name, answer := range map[string]stub.Func{
		"a 503 with Retry-After":   stub.Status(503, "Retry-After", "20"),
		"a 202 with Retry-After":   stub.Status(202, "Retry-After", "20"),
		"a bare 429":               stub.Status(429),
		"Retry-After of ten years": stub.Status(429, "Retry-After", "315360000"),
		"an answer from a cache":   spent(20, "Age", "3"),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host := stub.NewHost(answer)
				start := time.Now()
				work(limiter.New(host, follow), 1, 3)
				assert.Equal(t, 3, host.Count())
				assert.Zero(t, time.Since(start))
			})
		})
	}
}

func TestLongWaitIsCheckedEachMinute(t *testing.T) {
	for name, answer := range map[string]stub.Func{
		"a reset":       spent(7200),
		"Retry-After":   stub.Status(429, "Retry-After", "7200"),
		"a slow refill": stub.Status(200, openAI("Requests")(verdict{limit: 1, reset: 2 * time.Hour})...),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				host := stub.NewHost(stub.After(20*ms, answer))
				rt := limiter.New(host, follow)
				stub.Get(t.Context(), rt, stub.URL)
				requireRefused(t, stub.Get(t.Context(), rt, stub.URL), 2*time.Hour)

				time.Sleep(time.Minute)
				work(rt, 10, 10)
				assert.Equal(t, 2, host.Count(), "one call checks, and the server confirms")

				host.Play(stub.After(20*ms, stub.Status(200)))
				time.Sleep(time.Minute)
				start := time.Now()
				assert.Equal(t, 100, work(rt, 10, 100))
				assert.Less(t, time.Since(start), time.Second)
			})
		})
	}
}

func TestUnansweredCheckHoldsOthersBriefly(t *testing.T) {
	for name, tc := range map[string]struct {
		first stub.Func
		took  time.Duration
	}{
		"a low rate":     {spent(20, "X-RateLimit-Limit", "5"), 21 * time.Second},
		"a high rate":    {spent(20, "X-RateLimit-Limit", "500"), 21 * time.Second},
		"a short window": {spent(1, "X-RateLimit-Limit", "500"), 1500 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rt := limiter.New(stub.NewHost(tc.first, stub.Hang(), stub.Status(200)), follow)
				stub.Get(t.Context(), rt, stub.URL)
				go stub.Get(t.Context(), rt, stub.URL)
				synctest.Wait()
				assert.Equal(t, tc.took, stub.Get(t.Context(), rt, stub.URL).Took)
			})
		})
	}
}

func TestQuotasAreKeptApart(t *testing.T) {
	type request struct{ url, name, value string }
	for _, tc := range []struct {
		name          string
		first, second request
		key           func(*http.Request) string
		shared        bool
	}{
		{name: "by Authorization", first: request{stub.URL, "Authorization", "a"}, second: request{stub.URL, "Authorization", "b"}},
		{name: "by API key", first: request{stub.URL, "x-api-key", "a"}, second: request{stub.URL, "x-api-key", "b"}},
		{name: "by tenant", first: request{stub.URL, "X-Tenant-Id", "a"}, second: request{stub.URL, "X-Tenant-Id", "b"}},
		{name: "by client", first: request{stub.URL, "Client-Id", "a"}, second: request{stub.URL, "Client-Id", "b"}},
		{name: "by cookie", first: request{stub.URL, "Cookie", "s=a"}, second: request{stub.URL, "Accept", "*/*"}},
		{name: "by query", first: request{stub.URL + "?apiKey=a", "A", ""}, second: request{stub.URL + "?apiKey=b", "A", ""}},
		{name: "by userinfo", first: request{"https://a@api.test", "A", ""}, second: request{"https://b@api.test", "A", ""}},
		{name: "not by path", first: request{stub.URL, "Api-Key", "a"}, second: request{stub.URL + "/b?page=2", "Api-Key", "a "}, shared: true},
		{name: "not by idempotency key", first: request{stub.URL, "Idempotency-Key", "a"}, second: request{stub.URL, "Idempotency-Key", "b"}, shared: true},
		{
			name: "by the key function", first: request{stub.URL, "A", ""}, second: request{stub.URL + "/b", "A", ""},
			key: func(req *http.Request) string { return req.URL.Path },
		},
		{
			name: "by nothing but the key function", first: request{stub.URL, "Authorization", "a"}, second: request{stub.URL, "Authorization", "b"},
			key: func(*http.Request) string { return "all" }, shared: true,
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rt := limiter.New(spent(20), follow, func(c *limiter.Config) { c.QuotaKey = tc.key })
				stub.Get(t.Context(), rt, tc.first.url, tc.first.name, tc.first.value)
				second := stub.Get(t.Context(), rt, tc.second.url, tc.second.name, tc.second.value)
				assert.Equal(t, tc.shared, second.Took > 0)
			})
		})
	}
}

func TestRoutesThatTheServerNamesAreKeptApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := limiter.New(stub.Func(func(req *http.Request) (*http.Response, error) {
			if strings.HasPrefix(req.URL.Path, "/search") {
				return spent(50, "X-RateLimit-Resource", "search")(req)
			}
			return stub.Status(200, "X-RateLimit-Resource", "core", "X-RateLimit-Remaining", "4000", "X-RateLimit-Reset", "900")(req)
		}), follow)
		stub.Get(t.Context(), rt, "https://api.test/search/code")
		for _, path := range []string{"/repos/go/net", "/repos/go/text", "/user"} {
			assert.Equal(t, http.StatusOK, stub.GetWithin(ms, rt, "https://api.test"+path).Status)
			requireRefused(t, stub.Get(t.Context(), rt, "https://api.test/search/issues"), 50*time.Second)
		}
	})
}

func TestSpentQuotaHoldsNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := following(stub.After(10*ms, spent(5)), func(p *policy) { p.Bulkhead.MaxConcurrent = 2 })
		for range 20 { // all pass the limiter before the first answer
			go stub.Get(t.Context(), rt, stub.URL, "Authorization", "greedy")
		}
		time.Sleep(time.Second)
		assert.Equal(t, 10*ms, stub.Get(t.Context(), rt, stub.URL, "Authorization", "modest").Took)
	})
}

func TestCallSentBackToWaitKeepsItsBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(10*ms, spent(2)))
		rt := following(host, func(p *policy) { p.Bulkhead.MaxConcurrent = 1 })
		stub.Together(3, func(int) stub.Result {
			return stub.Do(rt, stub.Request(t.Context(), http.MethodPost, stub.URL, "order"))
		})
		require.Equal(t, 3, host.Count())
		for i, seen := range host.Seen() {
			assert.Equal(t, "order", seen.Content)
			assert.Equal(t, time.Duration(i)*2010*ms, seen.At.Sub(host.Seen()[0].At))
		}
	})
}

func TestRetriesWaitForTheQuota(t *testing.T) {
	for _, tc := range []struct {
		reset         string
		maxWait, took time.Duration
		status, paced int
	}{{"5", time.Minute, 5 * time.Second, 200, 1}, {"25", time.Minute, 0, 503, 0}, {"5", time.Second, 0, 503, 0}} {
		synctest.Test(t, func(t *testing.T) {
			var events stub.Events
			host := stub.NewHost(stub.Status(503, "RateLimit", `"a";r=0;t=`+tc.reset), stub.Status(200))
			got := stub.Get(t.Context(), whole(host, &events, follow, maxWait(tc.maxWait)), stub.URL)
			assert.Equal(t, tc.status, got.Status)
			assert.Equal(t, tc.took, got.Took.Truncate(time.Second))
			assert.Len(t, events.Of(transport.KindPaced), tc.paced)
		})
	}
}

func TestHedgesGetOnlySpareQuota(t *testing.T) {
	for left, requests := range map[string]int{"1": 1, "2": 2} {
		synctest.Test(t, func(t *testing.T) {
			host := stub.NewHost(stub.Status(200, "RateLimit", `"a";t=2;r=`+left))
			rt := following(host, func(p *policy) { p.Retry.Hedge.Enabled, p.Retry.Hedge.Delay = true, 10*ms })
			work(rt, 1, 100) // earns a hedge
			host.Play(stub.After(5*time.Second, stub.Status(200)))
			assert.Equal(t, http.StatusOK, stub.Get(t.Context(), rt, stub.URL).Status)
			assert.Equal(t, 100+requests, host.Count())
		})
	}
}

func TestHedgeInFlightCountsAgainstTheQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Status(200, "RateLimit", `"a";t=20;r=2`))
		rt := following(host, func(p *policy) { p.Retry.Hedge.Enabled, p.Retry.Hedge.Delay = true, 10*ms })
		work(rt, 1, 100) // earns a hedge
		host.Play(stub.Hang())
		go stub.Get(t.Context(), rt, stub.URL)
		time.Sleep(time.Second)
		requireRefused(t, stub.GetWithin(time.Second, rt, stub.URL), 19*time.Second)
	})
}

func TestWaitingRetryGoesWhenAnAnswerShowsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plenty := stub.Status(200, "RateLimit", `"a";r=50;t=60`)
		rt := following(stub.NewHost(stub.After(200*ms, stub.Status(503, "RateLimit", `"a";r=0;t=8`)), stub.After(2*time.Second, plenty), plenty), nil)
		time.AfterFunc(100*ms, func() { stub.Get(t.Context(), rt, stub.URL) })
		assert.Equal(t, 2100*ms, stub.Get(t.Context(), rt, stub.URL).Took)
	})
}

func TestPanicsAndRefusalsLeakNoQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		two := stub.Status(200, "RateLimit", `"a";r=2;t=600`)
		host := stub.NewHost(two, func(*http.Request) (*http.Response, error) { panic("boom") }, stub.Hang(), two)
		rt := following(host, func(p *policy) { p.Bulkhead.MaxConcurrent, p.Bulkhead.MaxQueue = 1, 0 })
		stub.Get(t.Context(), rt, stub.URL)
		assert.Panics(t, func() { stub.Get(t.Context(), rt, stub.URL) })
		ctx, cancel := context.WithCancel(t.Context())
		go stub.Get(ctx, rt, stub.URL)
		synctest.Wait()
		for range 5 {
			assert.NotErrorIs(t, stub.Get(t.Context(), rt, stub.URL).Err, limiter.ErrLimited)
		}
		cancel()
		synctest.Wait()
		assert.Equal(t, http.StatusOK, stub.GetWithin(ms, rt, stub.URL).Status)
	})
}

func TestLongUnusedQuotasAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := limiter.New(spent(50), follow)
		get := func(key string) error { return stub.Get(t.Context(), rt, stub.URL, "Api-Key", key).Err }
		require.NoError(t, get("idle"))
		require.NoError(t, get("busy"))
		for i := range 4100 {
			require.NoError(t, get(strconv.Itoa(i)))
			require.ErrorIs(t, get("busy"), limiter.ErrLimited)
		}
		assert.NoError(t, get("idle"))
	})
}

func TestVersionInAPathDoesNotMakeRoutesAlike(t *testing.T) {
	rt := limiter.New(spent(50, "X-RateLimit-Resource", "search"), follow)
	require.NoError(t, stub.Get(t.Context(), rt, "https://api.test/v1/search").Err)
	assert.NoError(t, stub.Get(t.Context(), rt, "https://api.test/v1/users").Err)
}
