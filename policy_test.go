package resilienthttp_test

import (
	"context"
	"math"
	"net/http"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/resilienthttp/resilienthttp"
	"github.com/resilienthttp/resilienthttp/internal/testkit/stub"
	"github.com/resilienthttp/resilienthttp/limiter"
	"github.com/resilienthttp/resilienthttp/retry"
	"github.com/resilienthttp/resilienthttp/transport"
)

type policy = resilienthttp.Policy

const (
	ms = time.Millisecond
	s  = time.Second
)

var ok, unavailable = stub.Status(200), stub.Status(503)

func attempts(n int) func(*policy) { return func(p *policy) { p.Retry.MaxAttempts = n } }

func policyFor(t *testing.T, url string, opts ...resilienthttp.Option) policy {
	rt := resilienthttp.New(ok, opts...)
	stub.Get(t.Context(), rt, url)
	require.Len(t, rt.Hosts(), 1)
	return rt.Hosts()[0].Policy
}

func TestMostSpecificPatternApplies(t *testing.T) {
	opts := []resilienthttp.Option{
		resilienthttp.WithHost("*.eu.example.com", attempts(11)),
		resilienthttp.WithHost(" HTTPS://Pay.EU.example.com./ ", attempts(12)),
		resilienthttp.WithHost("pay.eu.example.com:8443", attempts(13)),
		resilienthttp.WithHost("*.example.com", attempts(10)),
		resilienthttp.WithHost("[::1]", attempts(14)),
		resilienthttp.WithHost("secure.test:443", attempts(15)),
		resilienthttp.WithDefault(attempts(9)),
	}
	for url, want := range map[string]int{
		"https://example.com":              9,
		"https://notexample.com":           9,
		"https://a.b.example.com":          10,
		"https://shop.eu.example.com":      11,
		"http://PAY.eu.example.com.":       12,
		"https://pay.eu.example.com:8443/": 13,
		"http://[0:0::1]:8080":             14,
		"https://secure.test":              15,
		"http://secure.test":               9,
	} {
		assert.Equal(t, want, policyFor(t, url, opts...).Retry.MaxAttempts, url)
	}
}

func TestEditsStackAndRunOnce(t *testing.T) {
	runs := 0
	window := func(count int) func(*policy) {
		return func(p *policy) {
			runs++
			p.Limiter.Windows = append(p.Limiter.Windows, limiter.Window{Count: count, Per: s})
		}
	}
	got := policyFor(t, stub.URL,
		resilienthttp.WithHost("api.test", window(3)), resilienthttp.WithDefault(window(1)), resilienthttp.WithDefault(window(2)),
		resilienthttp.WithHost("*.test", window(99)), resilienthttp.WithHost("API.test.", window(4)))
	assert.Equal(t, []limiter.Window{{Count: 1, Per: s}, {Count: 2, Per: s}, {Count: 3, Per: s}, {Count: 4, Per: s}}, got.Limiter.Windows)
	assert.Equal(t, 5, runs)
}

func TestBadPolicyNamesHostFieldValueAndWhatIsAllowed(t *testing.T) {
	for want, edit := range map[string]func(*policy){
		"Retry.MaxAttempts is 0, must be at least 1":                             attempts(0),
		"Retry.BaseDelay is -1s, must be at least 0s":                            func(p *policy) { p.Retry.BaseDelay = -s },
		"Timeout.Total is 5ns, must be 0 or at least 1µs":                        func(p *policy) { p.Timeout.Total = 5 },
		"Limiter.Rate is NaN, must be finite and at least 0":                     func(p *policy) { p.Limiter.Rate = math.NaN() },
		"Bulkhead.MaxQueue is -1, must be at least 0":                            func(p *policy) { p.Bulkhead.MaxQueue = -1 },
		"Breaker.FailureRatio is 50, must be from 0 to 1":                        func(p *policy) { p.Breaker.FailureRatio = 50 },
		"Fallback.MaxStale is -1s, must be 0 or at least 1µs":                    func(p *policy) { p.Fallback.MaxStale = -s },
		"Priority is degrade.Priority(-7), must be":                              func(p *policy) { p.Priority = -7 },
		"Classify is nil, must be a function":                                    func(p *policy) { p.Classify = nil },
		"Priority is degrade.Priority(7), must be degrade.Optional, Standard or": func(p *policy) { p.Priority = 7 },
	} {
		bad := resilienthttp.WithHost("Pay.example.com", edit)
		err := resilienthttp.Validate(bad)
		require.ErrorContains(t, err, `resilienthttp: host "pay.example.com": `+want)
		assert.PanicsWithError(t, err.Error(), func() { resilienthttp.NewClient(bad) })
		assert.ErrorContains(t, resilienthttp.Validate(resilienthttp.WithDefault(edit)), "default policy: "+want)
	}
	assert.NoError(t, resilienthttp.Validate())
	assert.PanicsWithError(t, "resilienthttp: Retry.MaxAttempts is 0, must be at least 1", func() {
		retry.New(nil, func(c *retry.Config) { c.MaxAttempts = 0 })
	})
}

func TestBadPatternIsRefusedWithTheReason(t *testing.T) {
	for pattern, want := range map[string]string{
		"https://api.test/v1": "has a path", "api.test?x=1": "has a path or query", "me@api.test": "has userinfo",
		"api.test:http": "port must be", "api.test:0": "port must be", "api.test:70000": "port must be",
		"": "must be name", "*": "must be name", "api.*.test": "must be name", "a.test, b.test": "must be name",
	} {
		assert.ErrorContains(t, resilienthttp.Validate(resilienthttp.WithHost(pattern, nil)), want, pattern)
	}
}

func TestClassifierIsReplaceablePerHost(t *testing.T) {
	host := stub.NewHost(stub.Status(403), ok)
	rt := resilienthttp.New(host, resilienthttp.WithHost("api.test", func(p *policy) {
		p.Retry.BaseDelay = 0
		p.Classify = func(resp *http.Response, err error) transport.Class {
			if err == nil && resp.StatusCode == http.StatusForbidden {
				return transport.Throttled
			}
			return transport.Classify(resp, err)
		}
	}))
	assert.Equal(t, 200, stub.Get(t.Context(), rt, stub.URL).Status)
	host.Play(stub.Status(403), ok)
	assert.Equal(t, 403, stub.Get(t.Context(), rt, "https://other.test").Status)
}

func TestRootPackageLinksNoPrometheusRedisOrYAML(t *testing.T) {
	deps, err := exec.CommandContext(context.Background(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	assert.Contains(t, string(deps), "gobreaker")
	assert.NotRegexp(t, `prometheus|redis|yaml|(?m)^testing$`, string(deps))
}
