package limiter_test

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/transport"
)

func TestEachDiscordChannelHasItsOwnQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(spent(5, "X-RateLimit-Bucket", "messages", "X-RateLimit-Limit", "1"))
		rt := limiter.New(host, follow)
		post := func(channel int, bot string) time.Duration {
			url := fmt.Sprintf("https://discord.test/api/v10/channels/%d/messages", channel)
			return stub.Do(rt, stub.Request(t.Context(), http.MethodPost, url, "hi", "Authorization", bot)).Took
		}
		for channel := range 10 {
			assert.Zero(t, post(channel, "a"))
		}
		assert.Equal(t, 5*time.Second, post(3, "a"))

		host.Play(stub.Status(429, "X-RateLimit-Bucket", "messages", "Retry-After", "7"), stub.Status(200))
		post(40, "a")
		assert.Zero(t, post(41, "a"), "one channel's 429 pauses no other")

		for i, global := range [][]string{{"X-RateLimit-Global", "True"}, {"X-RateLimit-Scope", "global"}} {
			host.Play(stub.Status(429, append(global, "Retry-After", "7")...), stub.Status(200))
			post(20, "a")
			assert.Zero(t, post(30+i, "b"), "another bot goes on")
			for _, r := range stub.Together(12, func(channel int) stub.Result { return stub.Result{Took: post(channel, "a")} }) {
				assert.Equal(t, 7*time.Second, r.Took)
			}
		}
	})
}

func TestQuotasOfAllHostsHaveOneBound(t *testing.T) {
	short.Skip(t, "makes thousands of calls")
	heap := func() int {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int(m.HeapAlloc)
	}
	for name, answer := range map[string]stub.Func{"no quota is stated": stub.Status(200), "each has a quota": spent(50)} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { // where no timer outlasts its call
				rt, before := following(answer, nil), heap()
				for i := range 20_000 {
					require.NoError(t, stub.Get(t.Context(), rt, fmt.Sprintf("https://host%d.test", i%10), "Api-Key", strconv.Itoa(i/10)).Err)
				}
				t.Logf("%d kB", (heap()-before)>>10)
				assert.Less(t, heap()-before, 8<<20)
				runtime.KeepAlive(rt)
			})
		})
	}
}

func TestHostsDoNotShareAQuota(t *testing.T) {
	rt := following(spent(50), nil)
	assert.NoError(t, stub.Get(t.Context(), rt, "https://a.test").Err)
	assert.NoError(t, stub.Get(t.Context(), rt, "https://b.test").Err)
	assert.ErrorIs(t, stub.Get(t.Context(), rt, "https://a.test").Err, limiter.ErrLimited)
}

func TestShopifyBucketIsFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var refused atomic.Int64
		shopify := func(v verdict) []string {
			return []string{"X-Shopify-Shop-Api-Call-Limit", fmt.Sprintf("%d/%d", v.limit-v.left, v.limit)}
		}
		start := time.Now()
		assert.Equal(t, 140, work(following(quotaServer(tokenBucket(40, 20*time.Second, 1), shopify, 50*ms, &refused), nil), 8, 140))
		assert.Zero(t, refused.Load())
		assert.InDelta(t, 50, time.Since(start).Seconds(), 2)
	})
}

func TestMonthlyQuotaIsObeyed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := limiter.New(spent(30*24*3600), follow)
		stub.Get(t.Context(), rt, stub.URL)
		requireRefused(t, stub.Get(t.Context(), rt, stub.URL), 30*24*time.Hour)
	})
}

func TestOneSlowAnswerRefusesNoQuickCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.After(20*time.Second, stub.Status(200)))
		rt := whole(host, nil, rate(100, 1))
		require.NoError(t, stub.GetWithin(time.Minute, rt, stub.URL).Err)
		host.Play(stub.After(10*ms, stub.Status(200)))
		for _, r := range stub.Together(2, func(int) stub.Result { return stub.GetWithin(time.Second, rt, stub.URL) }) {
			assert.NoError(t, r.Err)
		}
	})
}

// Each row's answers come one after another. Then some calls go and get no answer, and one more is made.
func TestWaitIsForecastFromTheServersFigures(t *testing.T) {
	tokens := func(left int, full time.Duration) stub.Func {
		return stub.Status(200, openAI("Tokens")(verdict{limit: 10_000, left: left, reset: full})...)
	}
	onlyLeft := func(tokens string) stub.Func { return stub.Status(200, "X-Ratelimit-Remaining-Tokens", tokens) }
	few := stub.Status(200, "RateLimit", `"a";r=2;t=5`, "RateLimit-Policy", `"a";q=2;w=60`)
	says := func(status, left, reset int, header ...string) stub.Func {
		return stub.Status(status, append(header, "RateLimit", fmt.Sprintf(`"a";r=%d;t=%d`, left, reset))...)
	}
	for name, tc := range map[string]struct {
		answers []stub.Func
		calls   int
		wait    time.Duration
	}{
		"a bucket refills at the pace that its reset implies": {[]stub.Func{stub.Status(200, openAI("Requests")(verdict{limit: 10, left: 5, reset: 10 * time.Second})...)}, 5, 2 * time.Second},
		"a line longer than the quota waits a window more":    {[]stub.Func{few}, 4, 65 * time.Second},
		"a limit holds though one answer leaves it out":       {[]stub.Func{few, stub.Status(200)}, 2, 5 * time.Second},
		"no reset means a second":                             {[]stub.Func{stub.Status(200, "X-RateLimit-Remaining", "0")}, 0, time.Second},
		"a later reset replaces the earlier":                  {[]stub.Func{says(200, 5, 5), says(200, 0, 20)}, 0, 20 * time.Second},
		"an earlier reset replaces the later":                 {[]stub.Func{says(200, 5, 20), says(200, 0, 5)}, 0, 5 * time.Second},
		"a refusal's reset is not rounded down":               {[]stub.Func{says(200, 5, 3), stub.After(400*ms, says(429, 0, 3))}, 0, 3 * time.Second},
		"a reset that has passed is not kept":                 {[]stub.Func{says(200, 5, 1), stub.After(time.Second, stub.Status(500)), says(200, 0, 1)}, 0, time.Second},
		"a figure that rises at once is believed":             {[]stub.Func{says(200, 1, 5), says(200, 3, 20)}, 3, 20 * time.Second},
		"a slow answer within its window is believed":         {[]stub.Func{stub.After(3*time.Second, says(200, 0, 20))}, 0, 20 * time.Second},
		"an answer slower than its window only counts":        {[]stub.Func{says(200, 1, 60), stub.After(5*time.Second, says(200, 9, 2))}, 0, 55 * time.Second},
		"Retry-After leaves a limit that has room":            {[]stub.Func{says(429, 2, 60, "Retry-After", "1"), stub.After(time.Second, stub.Status(200))}, 2, 58 * time.Second},
		"a lowered limit replaces the higher":                 {[]stub.Func{says(200, 50, 5, "RateLimit-Policy", `"a";q=100;w=60`), few}, 4, 65 * time.Second},
		"what others spend is not all taken for our cost":     {[]stub.Func{tokens(9000, 10*time.Second), tokens(2000, 80*time.Second)}, 2, 10 * time.Second},
		"a request costs one token until more is known":       {[]stub.Func{tokens(0, 20_000*time.Second)}, 0, 2 * time.Second},
		"tokens are priced though no limit is stated":         {[]stub.Func{onlyLeft("2000"), onlyLeft("1900")}, 19, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rt := limiter.New(stub.NewHost(append(tc.answers, stub.Hang())...), follow)
				work(rt, 1, len(tc.answers))
				for range tc.calls {
					go stub.Get(t.Context(), rt, stub.URL)
				}
				synctest.Wait()
				requireRefused(t, stub.GetWithin(time.Second, rt, stub.URL), tc.wait)
			})
		})
	}
}

func TestLongRequestBringsNoStaleFigure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := limiter.New(stub.NewHost(stub.After(10*time.Second, spent(20)), stub.Status(200, "X-RateLimit-Remaining", "9", "X-RateLimit-Reset", "20")), follow)
		go stub.Get(t.Context(), rt, stub.URL)
		for range 3 {
			time.Sleep(4 * time.Second)
			assert.Zero(t, stub.Get(t.Context(), rt, stub.URL).Took)
		}
	})
}

func TestWaitThatCanBeSatOutIsNotCutShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := limiter.New(spent(70), follow)
		stub.Get(t.Context(), rt, stub.URL)
		time.Sleep(time.Minute)
		assert.Equal(t, 10*time.Second, stub.Get(t.Context(), rt, stub.URL).Took)
	})
}

func TestWaitTooLongForOneCallIsCheckedForAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := limiter.New(stub.NewHost(spent(600), stub.Status(200)), follow, maxWait(time.Hour))
		stub.Get(t.Context(), rt, stub.URL)
		time.AfterFunc(time.Minute, func() { stub.GetWithin(time.Second, rt, stub.URL) })
		assert.Equal(t, time.Minute, stub.Get(t.Context(), rt, stub.URL).Took)
	})
}

func TestCallWithNoDeadlineChecksAWaitBeyondMaxWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := limiter.New(spent(600), follow)
		stub.Get(t.Context(), rt, stub.URL)
		time.Sleep(time.Minute)
		assert.NoError(t, stub.Get(t.Context(), rt, stub.URL).Err)
	})
}

func TestGlobalPauseLastsAMinuteAtMostAndShortensNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := func(scope string, status int, header ...string) stub.Func {
			return stub.Status(status, append(header, "X-RateLimit-Resource", scope)...)
		}
		host := stub.NewHost(in("a", 200), in("b", 200), in("c", 200),
			stub.After(ms, in("a", 429, "Retry-After", "100")), in("b", 429, "Retry-After", "7200", "X-RateLimit-Global", "true"), stub.Status(200))
		rt := limiter.New(host, follow, maxWait(time.Hour))
		get := func(path string) time.Duration { return stub.Get(t.Context(), rt, "https://api.test/"+path).Took }
		for _, path := range []string{"a", "b", "c", "a", "b"} {
			get(path)
		}
		took := stub.Together(2, func(i int) stub.Result { return stub.Result{Took: get([]string{"a", "c"}[i])} })
		assert.Equal(t, []stub.Result{{Took: 100 * time.Second}, {Took: time.Minute}}, took)
	})
}

func TestFailureAfterAResetDoesNotEndTheLimit(t *testing.T) {
	for _, status := range []int{429, 500} {
		synctest.Test(t, func(t *testing.T) {
			rt := limiter.New(stub.NewHost(spent(5), stub.Status(status), stub.Hang()), follow)
			work(rt, 1, 2)
			go stub.Get(t.Context(), rt, stub.URL)
			synctest.Wait()
			assert.ErrorIs(t, stub.GetWithin(100*ms, rt, stub.URL).Err, limiter.ErrLimited)
		})
	}
}

func TestIdleBucketFillsOnlyToItsSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Status(200, openAI("Requests")(verdict{limit: 10, left: 5, reset: 10 * time.Second})...), stub.Hang())
		rt := limiter.New(host, follow)
		work(rt, 1, 1)
		time.Sleep(time.Hour)
		stub.Together(30, func(int) stub.Result { return stub.GetWithin(time.Second, rt, stub.URL) })
		assert.Equal(t, 1+10, host.Count())
	})
}

func TestAsManyGoAfterAPauseAsWereAcceptedBefore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := stub.After(100*ms, stub.Status(200))
		host := stub.NewHost(stub.After(ms, stub.Status(429, "Retry-After", "2")), stub.After(100*ms, stub.Status(500)), slow)
		rt := limiter.New(host, follow)
		work(rt, 10, 10) // the 429 overtakes the other answers
		results := stub.Together(10, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL) })
		assert.Equal(t, 8, count(results, func(r stub.Result) bool { return r.Took == 2001*ms }))
	})
}

func TestOnlyTheLatestEightLimitsAreKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var n atomic.Int64
		rt := limiter.New(stub.Func(func(req *http.Request) (*http.Response, error) {
			i := n.Add(1)
			return stub.After(ms, stub.Status(200, "RateLimit", fmt.Sprintf(`"%d";r=%d;t=600`, i, i*i)))(req)
		}), follow)
		work(rt, 1, 9)
		assert.Equal(t, 4, work(rt, 4, 4), "the first limit had room for one, and the second has for four")
	})
}

func TestFirstBurstWaitsNoLongerThanACallMay(t *testing.T) {
	for name, tc := range map[string]struct{ maxWait, deadline, waits time.Duration }{
		"a thirtieth of its time": {time.Minute, 3 * time.Second, 100 * ms},
		"MaxWait":                 {200 * ms, time.Minute, 200 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var events stub.Events
				rt := resilienthttp.New(stub.After(2*time.Second, stub.Status(200)), resilienthttp.WithObserver(&events),
					limited(follow, maxWait(tc.maxWait)), resilienthttp.WithDefault(func(p *policy) { p.Bulkhead.Disabled = true }))
				stub.Together(97, func(int) stub.Result { return stub.GetWithin(tc.deadline, rt, stub.URL) })
				waits := events.Of(transport.KindWait)
				require.Len(t, waits, 1)
				assert.Equal(t, tc.waits, waits[0].Duration)
			})
		})
	}
}

func TestMethodsOfOnePathMayHaveTheirOwnQuotas(t *testing.T) {
	rt := limiter.New(stub.NewHost(stub.Status(200, "X-RateLimit-Bucket", "read"), spent(50, "X-RateLimit-Bucket", "write"), stub.Status(200)), follow)
	post := func() error { return stub.Do(rt, stub.Request(t.Context(), http.MethodPost, stub.URL, "x")).Err }
	require.NoError(t, stub.Get(t.Context(), rt, stub.URL).Err)
	require.NoError(t, post())
	require.NoError(t, stub.Get(t.Context(), rt, stub.URL).Err)
	assert.ErrorIs(t, post(), limiter.ErrLimited)
}

func TestIdleTimeDoesNotRaiseThePriceOfARequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(quotaServer(tokenBucket(10_000, 100*time.Second, 200), openAI("Tokens"), 0, new(atomic.Int64)))
		rt := limiter.New(host, follow, maxWait(0))
		work(rt, 1, 1)
		time.Sleep(time.Hour)
		work(rt, 1, 1)
		host.Play(stub.After(ms, stub.Status(200)))
		assert.Equal(t, 49, work(rt, 60, 60))
	})
}

func TestShortGlobalPauseDoesNotCutALongerOne(t *testing.T) {
	for name, longer := range map[string][]string{"of one scope": {"X-RateLimit-Bucket", "a"}, "of all scopes": {"X-RateLimit-Bucket", "b", "X-RateLimit-Global", "true"}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ok := stub.Status(200, "X-RateLimit-Bucket", "a")
				rt := following(stub.NewHost(ok,
					stub.After(10*ms, stub.Status(429, append(longer, "Retry-After", "8")...)),
					stub.After(10*ms, stub.Status(429, "X-RateLimit-Bucket", "b", "X-RateLimit-Global", "true", "Retry-After", "2")),
					stub.After(10*ms, stub.Status(503)), ok), nil)
				work(rt, 1, 1)
				for range 2 {
					go stub.GetWithin(time.Second, rt, stub.URL)
					time.Sleep(ms)
				}
				assert.Equal(t, 8008*ms, stub.Get(t.Context(), rt, stub.URL).Took, "the retry of the 503 waits out the longer pause")
			})
		})
	}
}

// Each row's quota is 2 a minute, and resets in 5 s.
func TestCallThatFitsTheNextWindowWaitsOnlyForTheReset(t *testing.T) {
	for name, tc := range map[string]struct {
		left  string
		slots int
	}{"calls that wait for a slot use what is left": {"2", 2}, "requests beyond what is left use nothing later": {"0", 10}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				figures := stub.After(10*ms, stub.Status(200, "RateLimit", `"a";t=5;r=`+tc.left, "RateLimit-Policy", `"a";q=2;w=60`))
				rt := following(stub.NewHost(figures, stub.Hang()), func(p *policy) { p.Bulkhead.MaxConcurrent = tc.slots })
				for _, key := range []string{"ours", "other", "other", "ours", "ours"} {
					go stub.Get(t.Context(), rt, stub.URL, "Api-Key", key)
					time.Sleep(2 * ms)
				}
				synctest.Wait()
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				requireRefused(t, stub.Get(ctx, rt, stub.URL, "Api-Key", "ours"), 5*time.Second)
			})
		})
	}
}

func TestUnstatedLimitIsGuessedFromTheMostThatWasSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(stub.Status(200, "RateLimit", `"a";r=100;t=10`), stub.Status(200, "RateLimit", `"a";r=0;t=2`), stub.Hang())
		rt := limiter.New(host, follow)
		work(rt, 1, 2)
		stub.Together(100, func(int) stub.Result { return stub.GetWithin(3950*ms, rt, stub.URL) })
		assert.Equal(t, 2+1+10, host.Count(), "one asks at the reset, and from a second later 100 in 10 s follow")
	})
}
