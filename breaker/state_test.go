package breaker_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/breaker"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/transport"
)

// policy edits the breaker of a whole client, which makes no retries.
func policy(edit func(*breaker.Config)) resilienthttp.Option {
	return resilienthttp.WithDefault(func(p *resilienthttp.Policy) {
		p.Retry.MaxAttempts = 1
		edit(&p.Breaker)
	})
}

func TestNewNumbersApplyOnceItClosesHoweverOftenTheyAreReloaded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := resilienthttp.New(stub.NewHost(unavailable, ok, unavailable), policy(classic(1, 1)))
		stub.Get(t.Context(), rt, stub.URL)
		for range 2 {
			require.NoError(t, rt.Reload(policy(classic(5, 1))))
		}
		stub.Sleep(t.Context(), s)
		for _, want := range []int{200, 503, 503} {
			assert.Equal(t, want, stub.Get(t.Context(), rt, stub.URL).Status)
		}
	})
}

func TestDisablingAnOpenBreakerClosesIt(t *testing.T) {
	for _, mode := range []breaker.Mode{breaker.Automatic, breaker.ForcedOpen} {
		synctest.Test(t, func(t *testing.T) {
			rt := resilienthttp.New(unavailable, policy(classic(1, 1)))
			require.NoError(t, rt.SetBreaker("api.test", mode))
			stub.Get(t.Context(), rt, stub.URL)
			require.Equal(t, open, rt.Hosts()[0].Breaker)
			require.NoError(t, rt.Reload(policy(func(c *breaker.Config) { c.Disabled = true })))
			assert.Equal(t, 503, stub.Get(t.Context(), rt, stub.URL).Status)
			assert.Equal(t, closed, rt.Hosts()[0].Breaker, mode)
		})
	}
}

func TestObserveOnlyReportsNoRefusalOfACallThatWouldOnlyBeHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var events stub.Events
		rt := resilienthttp.New(unavailable, resilienthttp.WithObserver(&events), policy(func(c *breaker.Config) { c.ObserveOnly = true }))
		for range 10 {
			assert.Equal(t, stub.Result{Status: 503}, statusOf(stub.Get(t.Context(), rt, stub.URL)))
		}
		assert.Empty(t, events.Of(transport.KindWouldRefuse))
	})
}

func TestResumedDownloadIsOneFailureThoughOtherBodiesEndWellMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := stub.NewHost(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path != "/file" {
				return ok(req)
			}
			resp, err := broken(req)
			resp.Header.Set("ETag", `"v1"`)
			return resp, err
		})
		rt := resilienthttp.New(host, resilienthttp.WithDefault(func(p *resilienthttp.Policy) { p.Breaker.Failures = 2 }))
		time.AfterFunc(10*ms, func() { // during the backoff before the download is resumed
			for range 8 {
				stub.Get(t.Context(), rt, stub.URL)
			}
		})
		got := stub.Get(t.Context(), rt, "https://api.test/file")
		require.Error(t, got.Err)
		require.GreaterOrEqual(t, got.Took, 20*ms, "it was resumed")
		host.Play(stub.Status(500))
		stub.Do(rt, stub.Request(t.Context(), "POST", stub.URL, "x"))
		assert.Equal(t, closed, rt.Hosts()[0].Breaker)
	})
}
