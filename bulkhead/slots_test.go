package bulkhead_test

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/bulkhead"
	"github.com/resilienthttp/resilienthttp/internal/testkit/short"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
)

// limitTo gives every host so many slots. Calls with an X-Tenant header share them by tenant, except on the route /common.
func limitTo(slots int) []resilienthttp.Option {
	return []resilienthttp.Option{
		resilienthttp.WithHost("api.test", func(p *resilienthttp.Policy) {
			p.Bulkhead.MaxConcurrent = slots
			p.Partition = func(r *http.Request) string { return r.Header.Get("X-Tenant") }
		}),
		resilienthttp.WithRoute("api.test", "/common", func(p *resilienthttp.Policy) { p.Partition = nil }),
	}
}

const commonURL = "https://api.test/common"

// takesAsAsked answers after the time in the request's Takes header.
func takesAsAsked(req *http.Request) (*http.Response, error) {
	d, _ := time.ParseDuration(req.Header.Get("Takes"))
	return stub.After(d, ok)(req)
}

func TestTenantsShareWidensWhenOtherCallsLeave(t *testing.T) {
	type call func(rt http.RoundTripper)
	ask := func(url, takes string) *http.Request {
		return stub.Request(context.Background(), http.MethodGet, url, "", "X-Tenant", "b", "Takes", takes)
	}
	closeAfter := func(d time.Duration) call {
		return func(rt http.RoundTripper) {
			if resp, err := rt.RoundTrip(ask(stub.URL, "0s")); err == nil {
				time.Sleep(d)
				resp.Body.Close()
			}
		}
	}
	for name, tc := range map[string]struct {
		other  call
		leaves time.Duration
	}{
		"another tenant's calls":       {func(rt http.RoundTripper) { stub.Do(rt, ask(stub.URL, "1s")) }, s},
		"its bodies":                   {closeAfter(s), s},
		"its abandoned bodies":         {closeAfter(12 * s), 5 * s},
		"calls on a route without one": {func(rt http.RoundTripper) { stub.Do(rt, ask(commonURL, "1s")) }, s},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rt := resilienthttp.New(stub.Func(takesAsAsked), limitTo(20)...)
				for range 16 {
					go tc.other(rt)
				}
				synctest.Wait()
				for _, got := range stub.Together(16, func(int) stub.Result { return stub.Get(t.Context(), rt, stub.URL, "X-Tenant", "a", "Takes", "10s") }) {
					assert.Equal(t, 200, got.Status)
					assert.LessOrEqual(t, got.Took, tc.leaves+10*s)
				}
			})
		})
	}
}

func TestReloadThatRaisesTheLimitAdmitsTheWaitersAtOnce(t *testing.T) {
	for _, url := range []string{stub.URL, commonURL} {
		synctest.Test(t, func(t *testing.T) {
			host := stub.NewHost(stub.After(10*s, ok))
			rt := resilienthttp.New(host, limitTo(2)...)
			time.AfterFunc(s, func() { assert.NoError(t, rt.Reload(limitTo(20)...)) })
			for _, got := range stub.Together(16, func(int) stub.Result { return stub.Get(t.Context(), rt, url) }) {
				assert.LessOrEqual(t, got.Took, 11*s, url)
			}
		})
	}
}

func TestReloadThatCutsTheLimitAdmitsNobodyUntilTheSurplusHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := resilienthttp.New(stub.Func(takesAsAsked), limitTo(20)...)
		for i := range 8 {
			go stub.Get(t.Context(), rt, commonURL, "Takes", strconv.Itoa(i+1)+"s")
		}
		synctest.Wait()
		require.NoError(t, rt.Reload(limitTo(5)...))
		assert.Equal(t, 4*s, stub.Get(t.Context(), rt, commonURL).Took)
	})
}

func TestWorkersThatFitTheSlotsAndTheQueueAreNeverRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := bulkhead.New(stub.After(ms, ok), sized(2, 3))
		stub.Together(5, func(int) (got stub.Result) {
			for range 100 {
				assert.NoError(t, stub.Get(t.Context(), rt, stub.URL).Err)
			}
			return got
		})
	})
}

func TestNoSlotIsLostOrMadeAmidReloadsAndCancellations(t *testing.T) {
	for seed := range short.Or[uint64](10, 2) {
		synctest.Test(t, func(t *testing.T) {
			random, host := rand.New(rand.NewPCG(seed, 0)), stub.NewHost(stub.After(3*ms, ok))
			rt := resilienthttp.New(host, limitTo(10)...)
			var calls sync.WaitGroup
			for i := range 600 {
				if i%10 == 0 {
					time.Sleep(ms)
					require.NoError(t, rt.Reload(limitTo(1+random.IntN(10))...))
				}
				ctx, cancel := context.WithCancel(t.Context())
				time.AfterFunc(time.Duration(1+random.IntN(8))*ms, cancel)
				req := stub.Request(ctx, http.MethodGet, []string{stub.URL, commonURL}[i%2], "", "X-Tenant", strconv.Itoa(random.IntN(3)))
				calls.Go(func() {
					if resp, err := rt.RoundTrip(req); err == nil {
						_, _ = io.Copy(io.Discard, resp.Body)
					}
				})
			}
			calls.Wait()
			assert.LessOrEqual(t, host.Peak(), 10, "seed %d", seed)

			require.NoError(t, rt.Reload(limitTo(20)...))
			for url, want := range map[string]int{stub.URL: 16, commonURL: 20} {
				host.Play(stub.After(s, ok))
				unqueued := 0
				for _, got := range stub.Together(30, func(int) stub.Result { return stub.Get(t.Context(), rt, url) }) {
					if got.Took == s {
						unqueued++
					}
				}
				assert.Equal(t, want, unqueued, "seed %d, %s", seed, url)
			}
		})
	}
}
